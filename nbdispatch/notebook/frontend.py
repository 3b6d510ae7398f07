"""What the JupyterLab extension asks of the kernel."""

from typing import Any

from IPython import get_ipython

from nbdispatch.notebook.cells import cells_of
from nbdispatch.runtime import scopes


def state() -> str:
    return f"loaded {scopes.current().policy}" if cells_of(get_ipython()) else "installed"


def load() -> None:
    shell: Any = get_ipython()
    shell.extension_manager.load_extension("nbdispatch")


def choose(policy: str) -> None:
    load()
    scopes.change_current({"policy": policy})


def sidebar() -> Any:
    from nbdispatch.notebook.panel import shared_panel

    return shared_panel()
