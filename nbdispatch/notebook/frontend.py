"""What the JupyterLab extension asks of the kernel, and what it is told."""

import os
from typing import Any

from IPython import get_ipython

from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.cells import cells_of
from nbdispatch.notebook.choices import choose_setting
from nbdispatch.notebook.delivery import Message, delivery
from nbdispatch.notebook.threads import import_alone
from nbdispatch.runtime import scopes

COMM_ID = "nbdispatch"


def state() -> str:
    """`direct` is `loaded`, in a kernel that has an `Attendant` at work."""
    if not cells_of(get_ipython()):
        return "installed"
    return f"{'direct' if delivery.is_direct else 'loaded'} {scopes.current().policy}"


def load() -> None:
    shell: Any = get_ipython()
    shell.extension_manager.load_extension("nbdispatch")


def choose(policy: str) -> None:
    load()
    choose_setting("policy", policy)


def sidebar() -> Any:
    from nbdispatch.notebook.panel import shared_panel

    return shared_panel()


class Attendant:
    """Answers and informs the extension while cells run, when a request for any of the above would wait."""

    def __init__(self) -> None:
        self._told, self._process = "", os.getpid()
        delivery.serve(COMM_ID, self._answer)

    def tell(self) -> None:
        with activity.lock:
            if self._told != (now := state()) and os.getpid() == self._process:
                self._told = now
                delivery.send(COMM_ID, {"news": now})

    def leave(self) -> None:
        self.tell()
        delivery.withdraw(COMM_ID)

    def _answer(self, request: Message) -> None:
        answer: dict[str, Any] = {"status": "ok"}
        try:
            match request["content"]["data"]:
                case {"call": "choose", "args": [str(policy)]}:
                    choose(policy)
                case {"call": "sidebar"}:
                    import_alone("nbdispatch.notebook.panel")
                    answer["data"] = sidebar()._repr_mimebundle_()
        except Exception as error:
            answer = {"status": "error", "evalue": str(error)}
        delivery.send(COMM_ID, answer, request)
