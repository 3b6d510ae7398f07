"""Run unchanged NumPy code on every core or on a GPU, with NumPy's answers.

In a notebook: `%load_ext nbdispatch`, then `%%dispatch` above a slow cell.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from nbdispatch.api.decorator import dispatch
    from nbdispatch.api.settings import get_policy, pin, policy, reset_stats, set_policy, stats
    from nbdispatch.notebook.panel import panel
    from nbdispatch.runtime.errors import FallbackError
    from nbdispatch.runtime.policies import Policy, Rule
    from nbdispatch.runtime.rules import rules

__version__ = "0.1.0"
__all__ = [
    "FallbackError",
    "Policy",
    "Rule",
    "dispatch",
    "get_policy",
    "panel",
    "pin",
    "policy",
    "reset_stats",
    "rules",
    "set_policy",
    "stats",
]

_HOMES = {
    "FallbackError": "runtime.errors",
    "Policy": "runtime.policies",
    "Rule": "runtime.policies",
    "dispatch": "api.decorator",
    "panel": "notebook.panel",
    "rules": "runtime.rules",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'nbdispatch' has no attribute {name!r}")
    value = getattr(_import_module(f"nbdispatch.{_HOMES.get(name, 'api.settings')}"), name)
    return globals().setdefault(name, value)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: "InteractiveShell") -> None:
    _import_module("nbdispatch.notebook.extension").load(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    _import_module("nbdispatch.notebook.extension").unload(shell)
