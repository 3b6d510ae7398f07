"""What every handle has of an ndarray's interface: operators, shape, iteration and NumPy's protocols."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nbdispatch.numpy import _hooks
from nbdispatch.numpy._calls import Args, Handle, Kwargs, Primitive
from nbdispatch.numpy._function import function_for, named
from nbdispatch.ops.registry import registry
from nbdispatch.ops.tables import OPERATORS, QUERIES
from nbdispatch.runtime.scopes import recording

Method = Callable[..., Any]

GETITEM, SETITEM = named("getitem"), named("setitem")
_ASK_THE_TYPE = {np.may_share_memory, np.shares_memory, *(getattr(np, name) for name in QUERIES)}
"""These read none of an array's values."""


def innermost(thing: Any) -> Any:
    while isinstance(thing, Handle):
        thing = thing._value
    return thing


class Operators(Handle):
    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def _call_foreign(self, function: Method, args: Args, kwargs: Kwargs) -> Any:
        """A function that NumPy hands over and that is no op."""
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        callee = ufunc if method == "__call__" else getattr(ufunc, method)
        if kwargs and len(kwargs.get("out", ())) == 1:
            kwargs["out"] = kwargs["out"][0]
        function = function_for(callee)
        return function._apply(args, kwargs) if function else self._call_foreign(callee, args, kwargs)

    def __array_function__(self, callee: Method, types: object, args: Args, kwargs: Kwargs) -> Any:
        __tracebackhide__ = True
        if function := function_for(callee):
            return function._apply(args, kwargs)
        if callee in (np.shape, np.size):
            self.shape  # noqa: B018 (a recording must know)
        elif callee not in _ASK_THE_TYPE:
            return self._call_foreign(callee, args, kwargs)
        return callee(*map(innermost, args), **{name: innermost(value) for name, value in kwargs.items()})

    def __getitem__(self, index: Any) -> Any:
        __tracebackhide__ = True
        return GETITEM._apply((self, index))

    def __divmod__(self, other: Any) -> Any:
        return named("divmod")(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return named("divmod")(other, self)

    def __copy__(self) -> Any:
        return named("copy")(self)

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self._value.shape
        if (recorder := recording.get()) is not None and not isinstance(self._value, Handle):
            recorder.read(None, self._value, "shape", shape)
        return shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(named("any")(self == item))

    ndim = property(operator.attrgetter("_value.ndim"))
    dtype = property(operator.attrgetter("_value.dtype"))
    itemsize = property(operator.attrgetter("_value.itemsize"))
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(lambda self: self.transpose())
    mT = property(lambda self: named("matrix_transpose")(self))
    real = property(lambda self: named("real")(self))
    imag = property(lambda self: named("imag")(self))


def _operator_method(op: str, prefix: str) -> Method:
    apply = Primitive(registry[op], _hooks.for_operator(op, prefix == "i"), writes=prefix == "i")._apply

    def unary(self: Handle) -> Any:
        __tracebackhide__ = True
        return apply((self,))

    def forward(self: Handle, other: Any) -> Any:
        __tracebackhide__ = True
        return apply((self, other))

    def reflected(self: Handle, other: Any) -> Any:
        __tracebackhide__ = True
        return apply((other, self))

    return reflected if prefix == "r" else unary if OPERATORS[op].is_unary else forward


for _op, _operator in OPERATORS.items():
    for _prefix in ("", "r", "i") if _operator.in_place else ("",):
        setattr(Operators, _operator.method(_prefix), _operator_method(_op, _prefix))
