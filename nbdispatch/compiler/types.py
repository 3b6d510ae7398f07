"""The types that compiled code tells apart, and the type of an object."""

from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.unbound import UNBOUND

FACTS = hooks.FACTS
POINTER = "i8*"


class Type(NamedTuple):
    form: str
    """One of `FORMS` in `frame.h`, or UNION, or LAZY for an array expression that has not been computed."""
    of: Any = None
    """The class, an array's class of elements, the constant, or a function's code."""
    ndim: int = 0
    """Or a composite's number of items."""

    def __str__(self) -> str:
        name = getattr(self.of, "__name__", None) or getattr(self.of, "co_name", None) or str(self.of)
        if self.is_array:
            return f"{name}[{', '.join(':' * self.ndim)}]"
        return "object" if self.form == "OBJECT" else "unbound" if self.form == "UNBOUND" else str(name)

    @property
    def is_number(self) -> bool:
        return self in PARTS and self.form != "CHAR"

    @property
    def is_array(self) -> bool:
        return self.form in ("NDARRAY", "VIEW", "LAZY")

    @property
    def is_numpy(self) -> bool:
        return self.form == "NUMPY"

    @property
    def is_reference(self) -> bool:
        return self.form in ("NDARRAY", "INSTANCE", "FUNCTION", "OBJECT")

    @property
    def parts(self) -> tuple[str, ...]:
        """The LLVM types of the registers that hold it."""
        return (POINTER,) if self.is_reference else PARTS.get(self, ())

    @property
    def kind(self) -> str:
        """A number's or an array's, as a dtype has it."""
        return _KINDS[self.of]

    @property
    def element(self) -> "Type":
        return NUMBERS[np.dtype(self.of).type]


BOOL, INT, FLOAT = Type("BOOL", bool), Type("INT", int), Type("FLOAT", float)
COMPLEX, CHAR = Type("COMPLEX", complex), Type("CHAR", str)
NP_BOOL, INT64, FLOAT32, FLOAT64 = (Type("NUMPY", of) for of in (np.bool, np.int64, np.float32, np.float64))
BIG_INT, STR, LIST, TUPLE = (Type("INSTANCE", of) for of in (int, str, list, tuple))
NONE, OBJECT, NOTHING, UNION = Type("CONSTANT"), Type("OBJECT"), Type("UNBOUND"), Type("UNION")

_INTEGERS = [np.dtype(code) for code in "bBhHiIlLqQ"]
PARTS: dict[Type, tuple[str, ...]] = {
    **{BOOL: ("i1",), INT: ("i64",), FLOAT: ("double",), COMPLEX: ("double", "double"), CHAR: ("i64",)},
    **{NP_BOOL: ("i1",), FLOAT32: ("float",), FLOAT64: ("double",)},
    Type("NUMPY", np.complex128): ("double", "double"),
    **{Type("NUMPY", dtype.type): (f"i{8 * dtype.itemsize}",) for dtype in _INTEGERS},
}
NUMBERS: dict[type, Type] = {each.of: each for each in PARTS if each is not CHAR}
NANS = {Type("INSTANCE", each.of): each for each in (FLOAT, FLOAT64)}
"""The types of a NaN that is kept as an object, and those of its value."""
_KINDS = {of: np.dtype(of).kind for of in NUMBERS}
_SAMPLES = {STR: "1", BIG_INT: 2**64} | {kind: kind.of("nan") for kind in NANS}
_LIBRARY_CALLABLES = (np.ufunc, type(np.sum))


def instance(of: type) -> Type:
    return Type("INSTANCE", of)


def array(element: Type, ndim: int) -> Type:
    return Type("NDARRAY", element.of, ndim)


def exactly(value: Any) -> Type:
    """The type of that one object. 1 equals True, and a dtype equals much else, so those are told apart."""
    return Type("CONSTANT", value, value.num + 2 if isinstance(value, np.dtype) else int(type(value) is int))


def _hashes_by_identity(metaclass: Any) -> bool:
    return metaclass.__hash__ is type.__hash__


def _is_constant(value: Any) -> bool:
    """Whether code may be specialised to this very object, which must then keep no data alive."""
    kind = type(value)
    if kind is BuiltinFunctionType:
        return value.__self__ is None or type(value.__self__) is ModuleType
    if kind is FunctionType:
        return str(value.__module__).startswith(("numpy", "nbdispatch")) and not value.__closure__
    if kind is np.ufunc:
        return not value.__name__.endswith("(vectorized)")
    if issubclass(kind, np.dtype):
        return value is np.dtype(value.type)
    is_class = issubclass(kind, type) and _hashes_by_identity(kind)
    return (
        value is None
        or value is ...
        or is_class
        or kind is ModuleType
        or issubclass(kind, _LIBRARY_CALLABLES)
    )


def type_of(value: Any) -> Type:
    """It runs no code of the user's."""
    kind = type(value)
    if type(kind) is type and kind in NUMBERS and (kind is not int or -(2**63) <= value < 2**63):
        return NUMBERS[kind]
    if kind is np.ndarray and value.dtype.type in NUMBERS and 0 < value.ndim <= FACTS["MOST_AXES"]:
        is_plain = value.flags.aligned and value.dtype.isnative and value.dtype.metadata is None
        return Type("NDARRAY", value.dtype.type, value.ndim) if is_plain else OBJECT
    if value is UNBOUND:
        return NOTHING
    if kind is dict and (
        "__builtins__" in value or "__spec__" in value
    ):  # globals, which may be in registers
        return OBJECT
    if _is_constant(value):
        return exactly(value)
    if kind is FunctionType:
        return Type("FUNCTION", value.__code__)
    return instance(kind) if _hashes_by_identity(type(kind)) else OBJECT


def type_held(value: Any) -> Type:
    """Of an object that exists already. A NaN stays one, since containers find it by its identity alone."""
    kind = type_of(value)
    return instance(kind.of) if kind.is_number and value != value else kind


def sample_of(kind: Type) -> Any:
    """A value of that type on which most functions work, or UNBOUND."""
    if kind.is_array:
        values = np.ones((3,) * kind.ndim, kind.of)
        return values + np.eye(3, dtype=kind.of) if kind.ndim == 2 else values
    if kind.form == "CONSTANT":
        return kind.of
    return kind.of(1) if kind in PARTS else _SAMPLES.get(kind, UNBOUND)
