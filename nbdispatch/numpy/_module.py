"""`nd.Module`: a module whose ops are dispatched."""

import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from nbdispatch.numpy import _composite, _hooks
from nbdispatch.numpy._function import make_function
from nbdispatch.ops import registry
from nbdispatch.ops.guesses import did_you_mean
from nbdispatch.runtime.policy.policies import Policy, admit, find_policy


@_hooks.own
class Module(ModuleType):
    """A module whose ops are dispatched, take `backend=` and return an `nd.Array`.

    A name is a registered op first, then one of `inject`, and then the wrapped module's own.
    """

    __module__ = "nbdispatch"

    def __init__(self, module: ModuleType, inject: Mapping[str, Any] | None = None) -> None:
        if not isinstance(module, ModuleType):
            raise TypeError(f"nd.Module wraps a module, not {type(module).__name__}")
        if inject is not None and not (isinstance(inject, Mapping) and all(type(n) is str for n in inject)):
            raise TypeError("inject must be a mapping from names to values")
        super().__init__(module.__name__, module.__doc__)
        self._wrap(module, inject or {}, [])

    def _wrap(self, module: ModuleType, inject: Mapping[str, Any], policy: list[tuple[str, Any]]) -> None:
        self._wrapped, self._injected, self._policy = module, dict(inject), policy
        self._parts: list[Module] = []
        public = (name for name in dir(module) if not name.startswith("_"))
        self.__all__ = list(dict.fromkeys([*getattr(module, "__all__", public), *inject]))

    def set_policy(self, policy: str | Policy | None) -> None:
        """Give this module's ops a policy of their own, those imported earlier too. None takes it away.

        It outranks the current policy, and gives way to a scope's or a cell's.
        """
        if isinstance(policy, Policy):
            self._policy[:] = [("policy", admit(policy)), ("custom", policy)]
        else:
            self._policy[:] = [] if policy is None else [("policy", find_policy(policy).name)]
        for part in self._parts:
            part.set_policy(policy)

    def get_policy(self) -> str | Policy | None:
        """The module's own policy, if it has one."""
        return self._policy[-1][1] if self._policy else None

    def __getattr__(self, name: str) -> Any:
        if "_wrapped" not in vars(self) or name in ("__path__", "__file__"):
            raise AttributeError(name)
        try:
            own = getattr(self._wrapped, name)
        except AttributeError as error:
            return self._other(name, error)
        op = registry.op_of(own) if callable(own) else None
        if op is None and self._wrapped.__name__ == "numpy.random":  # its methods hide what they are bound to
            op = registry.registry.get(f"random.{name}")
        if op is None:
            return self._injected.get(name, own)
        return vars(self).setdefault(name, make_function(op, own, self, name))

    def _other(self, name: str, error: AttributeError) -> Any:
        """For a name that the wrapped module lacks."""
        if self._wrapped.__name__ == "numpy" and name in _composite.by_name:
            return _composite.by_name[name]
        if name in self._injected:
            return self._injected[name]
        if name.startswith("_") or "has no attribute" not in str(error) or "\n" in str(error):
            raise error  # NumPy says what has replaced a name
        raise AttributeError(
            f"module {self.__name__!r} has no attribute {name!r}{did_you_mean(name, dir(self))}"
        )

    def __dir__(self) -> list[str]:
        return sorted({*dir(self._wrapped), *self.__all__, "get_policy", "set_policy"})

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.modules.get(self.__name__) is self:
            return import_module, (self.__name__,)
        return _rebuild, (self._wrapped.__name__, self._injected, self.get_policy())

    def __repr__(self) -> str:
        return f"<dispatched module {self._wrapped.__name__!r}>"


def _rebuild(name: str, inject: Mapping[str, Any], policy: str | Policy | None) -> Module:
    module = Module(import_module(name), inject)
    module.set_policy(policy)
    return module


def become(package: Any, wrapped: ModuleType, inject: Mapping[str, Any], parts: Iterable[str]) -> None:
    """Turn an imported package into a Module, with importable parts that follow its policy."""
    package.__class__ = Module
    package._wrap(wrapped, inject, _composite.module_policy)
    for name in parts:
        part = Module(getattr(wrapped, name))
        part.__name__ = f"{package.__name__}.{name}"
        sys.modules[part.__name__] = vars(package)[name] = part
        package._parts.append(part)
