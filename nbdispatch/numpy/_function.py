"""An op as the dispatch module gives it: NumPy's function, dispatched, with the keyword `backend`."""

import inspect
from functools import cache, cached_property, lru_cache
from operator import attrgetter
from types import ModuleType
from typing import Any

import numpy as np

from nbdispatch.numpy import _hooks
from nbdispatch.numpy._calls import Primitive
from nbdispatch.numpy._hooks import Run
from nbdispatch.ops import registry
from nbdispatch.ops.op import Op
from nbdispatch.ops.signatures import signature_of
from nbdispatch.runtime import scopes


@_hooks.own
class Function(Primitive):
    def __init__(self, op: Op, callee: Run, module: ModuleType | None = None, name: str = "") -> None:
        super().__init__(op, _hooks.for_call(callee), writes=op.name == "setitem")
        self._module = module
        self.__wrapped__, self.__doc__ = callee, callee.__doc__
        self.__name__ = self.__qualname__ = name or callee.__name__

    def __call__(self, /, *args: Any, backend: str | None = None, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        policy = self._module._policy if self._module else ()
        if backend is None and not policy:
            return self._apply(args, kwargs)
        token = scopes.scope.set(_hooks.scope_for(backend, tuple(policy)))
        try:
            return self._apply(args, kwargs)
        finally:
            scopes.scope.reset(token)

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return signature_of(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._module is None:
            return named, (self._op.name,)
        return attrgetter(self.__name__), (self._module,)


@_hooks.own
class Ufunc(Function):
    def __getattr__(self, name: str) -> Any:
        """`nin`, `types` and the like, and the methods, which are ops too."""
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self.__wrapped__, name)
        op = registry.op_of(value) if callable(value) else None
        if op:
            value = vars(self)[name] = Function(op, value, self._module, f"{self.__name__}.{name}")
        return value

    def __dir__(self) -> list[str]:
        return dir(self.__wrapped__)


def make_function(op: Op, callee: Run, module: ModuleType | None = None, name: str = "") -> Function:
    return (Ufunc if isinstance(callee, np.ufunc) else Function)(op, callee, module, name)


@lru_cache(maxsize=4096)
def function_for(callee: Run) -> Function | None:
    """For one of NumPy's own callables, outside any module. None if it is no op."""
    op = registry.op_of(callee)
    return make_function(op, callee) if op else None


@cache
def named(name: str) -> Function:
    op = registry.find(name)
    return make_function(op, op.function)
