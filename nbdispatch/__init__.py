"""Run unchanged NumPy code on every core or on a GPU, with NumPy's answers.

In a notebook: `%load_ext nbdispatch`, then `%%dispatch` above a slow cell.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from nbdispatch.api.decorator import dispatch
    from nbdispatch.api.gradients import check_grad, grad, value_and_grad
    from nbdispatch.api.programs import Program, record, trace
    from nbdispatch.api.registry import registry
    from nbdispatch.api.settings import get_policy, pin, policy, reset_stats, set_policy, stats
    from nbdispatch.backends.plugins import Backend
    from nbdispatch.notebook.panel import panel
    from nbdispatch.numpy._array import Array
    from nbdispatch.numpy._composite import op
    from nbdispatch.numpy._module import Module
    from nbdispatch.ops.attrs import Attrs, make_attrs
    from nbdispatch.runtime.errors import FallbackError
    from nbdispatch.runtime.policies import Policy, Rule
    from nbdispatch.runtime.rules import rules

__version__ = "0.1.0"
__all__ = [
    "Array",
    "Attrs",
    "Backend",
    "FallbackError",
    "Module",
    "Policy",
    "Program",
    "Rule",
    "check_grad",
    "dispatch",
    "get_policy",
    "grad",
    "make_attrs",
    "op",
    "panel",
    "pin",
    "policy",
    "record",
    "registry",
    "reset_stats",
    "rules",
    "set_policy",
    "stats",
    "trace",
    "value_and_grad",
]

_HOMES = {
    "Array": "numpy._array",
    "Attrs": "ops.attrs",
    "Backend": "backends.plugins",
    "FallbackError": "runtime.errors",
    "Module": "numpy._module",
    "Policy": "runtime.policies",
    "Program": "api.programs",
    "Rule": "runtime.policies",
    "check_grad": "api.gradients",
    "dispatch": "api.decorator",
    "grad": "api.gradients",
    "make_attrs": "ops.attrs",
    "op": "numpy._composite",
    "panel": "notebook.panel",
    "record": "api.programs",
    "registry": "api.registry",
    "rules": "runtime.rules",
    "trace": "api.programs",
    "value_and_grad": "api.gradients",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        hint = "" if name.startswith("_") else _import_module("difflib").get_close_matches(name, __all__, n=1)
        raise AttributeError(
            f"module 'nbdispatch' has no attribute {name!r}"
            + (f"; did you mean {hint[0]!r}?" if hint else "")
        )
    value = getattr(_import_module(f"nbdispatch.{_HOMES.get(name, 'api.settings')}"), name)
    return globals().setdefault(name, value)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: "InteractiveShell") -> None:
    _import_module("nbdispatch.notebook.extension").load(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    _import_module("nbdispatch.notebook.extension").unload(shell)
