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
    from nbdispatch.api.gradients import check_grad as check_grad
    from nbdispatch.api.gradients import grad as grad
    from nbdispatch.api.gradients import hessian as hessian
    from nbdispatch.api.gradients import jacobian as jacobian
    from nbdispatch.api.gradients import value_and_grad as value_and_grad
    from nbdispatch.api.plugins import add_backend as add_backend
    from nbdispatch.api.programs import Program as Program
    from nbdispatch.api.programs import record as record
    from nbdispatch.api.programs import trace as trace
    from nbdispatch.api.registry import make_attrs as make_attrs
    from nbdispatch.api.registry import registry as registry
    from nbdispatch.api.settings import dispatch as dispatch
    from nbdispatch.api.settings import get_policy as get_policy
    from nbdispatch.api.settings import pin as pin
    from nbdispatch.api.settings import policy as policy
    from nbdispatch.api.settings import set_policy as set_policy
    from nbdispatch.api.stats import reset_stats as reset_stats
    from nbdispatch.api.stats import stats as stats
    from nbdispatch.backends.plugins import Backend as Backend
    from nbdispatch.notebook.panel import panel as panel
    from nbdispatch.numpy._array import Array as Array
    from nbdispatch.numpy._composite import op as op
    from nbdispatch.numpy._module import Module as Module
    from nbdispatch.ops.attrs import Attrs as Attrs
    from nbdispatch.runtime.errors import FallbackError as FallbackError
    from nbdispatch.runtime.policy.learned_fallbacks import rules as rules
    from nbdispatch.runtime.policy.policies import Policy as Policy
    from nbdispatch.runtime.policy.policies import Rule as Rule

_NAMES = {
    "_version": ["__version__"],
    "api.gradients": ["check_grad", "grad", "hessian", "jacobian", "value_and_grad"],
    "api.plugins": ["add_backend"],
    "api.programs": ["Program", "record", "trace"],
    "api.registry": ["make_attrs", "registry"],
    "api.settings": ["dispatch", "get_policy", "pin", "policy", "set_policy"],
    "api.stats": ["reset_stats", "stats"],
    "backends.plugins": ["Backend"],
    "notebook.panel": ["panel"],
    "numpy._array": ["Array"],
    "numpy._composite": ["op"],
    "numpy._module": ["Module"],
    "ops.attrs": ["Attrs"],
    "runtime.errors": ["FallbackError"],
    "runtime.policy.learned_fallbacks": ["rules"],
    "runtime.policy.policies": ["Policy", "Rule"],
}
"""Each module is imported when one of its names is first used."""
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
if not TYPE_CHECKING:  # a type checker goes by the imports above
    __all__ = sorted(_HOMES.keys() - {"__version__"})


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        from nbdispatch.ops.guesses import did_you_mean

        raise AttributeError(f"module 'nbdispatch' has no attribute {name!r}{did_you_mean(name, _HOMES)}")
    return globals().setdefault(name, getattr(_import_module(f"nbdispatch.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return list(_HOMES)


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
