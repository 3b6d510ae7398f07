"""`nd.Array`: the explicit handle on an array, which may stay on a device between calls."""

import functools
import operator
from typing import Any

import numpy as np

from nbdispatch.numpy import _hooks, _storage
from nbdispatch.numpy._calls import Args, Invocation, Kwargs, Primitive, Stored
from nbdispatch.numpy._function import named
from nbdispatch.numpy._operators import SETITEM, Method, Operators
from nbdispatch.ops.guesses import did_you_mean
from nbdispatch.ops.registry import by_callee
from nbdispatch.ops.tables import words
from nbdispatch.runtime.scopes import recording

_DLPACK_CPU = (1, 0)
_COPY_OUT = words("dump dumps item tobytes tofile tolist")
_LAYOUT = words("flags strides")


@_hooks.own
class Array(Stored, Operators):
    """An array that is dispatched, and that stays on its device between calls.

    It has an ndarray's operators, methods and indexing. `numpy.asarray(array)` gives the ndarray, with
    no copy, and from then on the data stays on the host. `nd.Array(data)` copies.
    """

    __slots__ = ()
    __module__ = "nbdispatch"

    def __new__(cls, data: Any, dtype: Any = None) -> "Array":
        array: Array = named("array")(data, dtype)
        return array

    def __init_subclass__(cls) -> None:
        raise TypeError("nd.Array cannot be subclassed")

    @property
    def device(self) -> str:
        """The backend that has a copy of the data, or "cpu"."""
        return self._storage.device.name if self._storage.device else "cpu"

    def _current(self) -> Any:
        """The value, for a look that keeps no reference to it."""
        _storage.bring_home(self._storage, self._value)
        return self._value

    def _read(self) -> Any:
        """The same, where what is read goes on to steer other work."""
        value = self._current()
        if (recorder := recording.get()) is not None:
            recorder.before_use(None, value)
        return value

    def _export(self) -> Any:
        self._storage.is_private = False
        return self._read()

    def _call_foreign(self, function: Method, args: Args, kwargs: Kwargs) -> Any:
        call = Invocation(SETITEM, args, kwargs)
        if call.interceptor is not None or not call.arrays:
            return NotImplemented
        for array in call.arrays:
            assert isinstance(array, Array)
            array._export()
        return function(*call.args, **call.kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self._read() if copy else self._export(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return np.asarray(self._export()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __setitem__(self, index: Any, value: Any) -> None:
        __tracebackhide__ = True
        SETITEM._apply((self, index, value))

    real = Operators.real.setter(lambda self, value: self.real.__setitem__(..., value))
    imag = Operators.imag.setter(lambda self, value: self.imag.__setitem__(..., value))

    def __bool__(self) -> bool:
        value = self._current()
        if (recorder := recording.get()) is not None:
            recorder.before_test(None, value)
        return bool(value)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._read(), ndigits)

    def __format__(self, spec: str) -> str:
        return format(self._current(), spec)

    def __str__(self) -> str:
        return str(self._current())

    def __repr__(self) -> str:
        return "A" + repr(np.asarray(self._current()))[1:]

    def __deepcopy__(self, memo: object) -> Any:
        return Array._wrap(self._read().__deepcopy__(memo)) if self.dtype.hasobject else self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (np.array(self._read()),)

    def __getattr__(self, name: str) -> Any:
        """The rest of an ndarray's attributes, such as `flat` and `ctypes`, which lead to its memory."""
        if name.startswith("_"):
            raise AttributeError(f"'Array' object has no attribute {name!r}")
        if not hasattr(np.ndarray, name):
            raise AttributeError(f"'Array' object has no attribute {name!r}{did_you_mean(name, dir(self))}")
        return getattr(self._value if name in _LAYOUT else self._export(), name)

    def __dir__(self) -> list[str]:
        return [name for name in dir(np.ndarray) if not name.startswith("_")]


def _method(unbound: Method) -> Method:
    apply = Primitive(by_callee[unbound], _hooks.for_call(unbound))._apply

    @functools.wraps(unbound)
    def method(self: Array, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return apply((self if type(self._value) is np.ndarray else named("asarray")(self), *args), kwargs)

    return method


def _reading(function: Method) -> Method:
    return lambda self, /, *args, **kwargs: function(np.asarray(self._read()), *args, **kwargs)


for _name, _unbound in vars(np.ndarray).items():
    if _name in _COPY_OUT:
        setattr(Array, _name, functools.wraps(_unbound)(_reading(_unbound)))
    elif callable(_unbound) and _unbound in by_callee:
        setattr(Array, _name, _method(_unbound))
for _convert in (float, int, complex, operator.index):
    setattr(Array, f"__{_convert.__name__}__", _reading(_convert))
