"""Run unchanged NumPy code on every core or on a GPU, with NumPy's answers.

In a notebook: `%load_ext nbdispatch`, then `%%dispatch` above a slow cell.
"""

import sys as _sys
from importlib import import_module as _import_module
from importlib import machinery as _machinery
from importlib import util as _util

# Not from `typing`: under `python -m nbdispatch`, modules of the user's could still hide what that imports.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from nbdispatch._version import __version__ as __version__
    from nbdispatch.api.decorator import dispatch
    from nbdispatch.api.gradients import check_grad, grad, value_and_grad
    from nbdispatch.api.programs import Program, record, trace
    from nbdispatch.api.registry import registry
    from nbdispatch.api.settings import get_policy, pin, policy, set_policy
    from nbdispatch.api.stats import reset_stats, stats
    from nbdispatch.backends.plugins import Backend
    from nbdispatch.notebook.panel import panel
    from nbdispatch.numpy._array import Array
    from nbdispatch.numpy._composite import op
    from nbdispatch.numpy._module import Module
    from nbdispatch.ops.attrs import Attrs, make_attrs
    from nbdispatch.runtime.errors import FallbackError
    from nbdispatch.runtime.policy.learned_fallbacks import rules
    from nbdispatch.runtime.policy.policies import Policy, Rule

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
    "__version__": "_version",
    "Array": "numpy._array",
    "Attrs": "ops.attrs",
    "Backend": "backends.plugins",
    "FallbackError": "runtime.errors",
    "Module": "numpy._module",
    "Policy": "runtime.policy.policies",
    "Program": "api.programs",
    "Rule": "runtime.policy.policies",
    "check_grad": "api.gradients",
    "dispatch": "api.decorator",
    "grad": "api.gradients",
    "make_attrs": "ops.attrs",
    "op": "numpy._composite",
    "panel": "notebook.panel",
    "record": "api.programs",
    "registry": "api.registry",
    "reset_stats": "api.stats",
    "rules": "runtime.policy.learned_fallbacks",
    "stats": "api.stats",
    "trace": "api.programs",
    "value_and_grad": "api.gradients",
}


def __getattr__(name: str) -> object:
    if name not in __dir__():
        from nbdispatch.ops.guesses import did_you_mean

        raise AttributeError(f"module 'nbdispatch' has no attribute {name!r}{did_you_mean(name, __all__)}")
    value = getattr(_import_module(f"nbdispatch.{_HOMES.get(name, 'api.settings')}"), name)
    return globals().setdefault(name, value)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: "InteractiveShell") -> None:
    _import_module("nbdispatch.notebook.extension").load(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    _import_module("nbdispatch.notebook.extension").unload(shell)


def _is_built(package: str) -> bool:
    return _machinery.PathFinder.find_spec("_hooks", [f"{package}/runtime"]) is not None


def _give_way_to_an_install() -> None:
    """In the root of a clone, Python finds the source folder first, and that may have no C extensions."""
    for entry in _sys.path:
        spec = _machinery.PathFinder.find_spec(__name__, [entry])
        if spec and spec.loader and any(map(_is_built, spec.submodule_search_locations or ())):
            _sys.modules[__name__] = installed = _util.module_from_spec(spec)
            return spec.loader.exec_module(installed)


if not _is_built(__path__[0]):
    _give_way_to_an_install()
