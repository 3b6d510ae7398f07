"""An op's arguments that are not arrays: typed, immutable and hashable."""

import contextlib
import inspect
import operator
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from nbdispatch.ops import fields, registry
from nbdispatch.ops.fields import Field
from nbdispatch.ops.guesses import did_you_mean
from nbdispatch.ops.op import Kind, Op
from nbdispatch.ops.signatures import signature_of

Schema = Mapping[str, Field]

_DEEPEST = 32
_REQUIRED = inspect.Parameter.empty
_NO_VALUE = vars(np)["_NoValue"]
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def _frozen(value: Any, depth: int = 0) -> Any:
    if not isinstance(value, list | tuple | dict | set):
        return value
    if depth > _DEEPEST:
        raise ValueError(f"an attribute is nested more than {_DEEPEST} deep")
    if isinstance(value, dict):
        return Attrs("", {key: _frozen(item, depth + 1) for key, item in value.items()})
    return frozenset(value) if isinstance(value, set) else tuple(_frozen(item, depth + 1) for item in value)


def _key(value: Any) -> Any:
    """Slices have no hash before Python 3.12."""
    if isinstance(value, slice):
        return slice, _key((value.start, value.stop, value.step))
    return tuple(map(_key, value)) if isinstance(value, tuple) else value


class Attrs(Mapping[str, Any]):
    """The arguments of an op that are not arrays. Read them as attributes or as a mapping."""

    __slots__ = ("_op", "_values")
    _op: str
    _values: dict[str, Any]

    def __init__(self, op: str, values: dict[str, Any]) -> None:
        object.__setattr__(self, "_op", op)
        object.__setattr__(self, "_values", values)

    def _unknown(self, name: str) -> str:
        return f"{self._op or 'it'} has no attribute {name!r}{did_you_mean(name, self._values)}"

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            raise KeyError(self._unknown(name))
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(name if name.startswith("_") else self._unknown(name))
        return self._values[name]

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("attributes cannot be changed; make others with nd.make_attrs")

    __delattr__ = __setattr__

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset((name, _key(value)) for name, value in self._values.items()))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        # `np.dtype(float) == None` holds, so the place of each None is compared too.
        return self._values == dict(other) and all((v is None) == (other[k] is None) for k, v in self.items())

    def __dir__(self) -> list[str]:
        return [*self._values, "get", "get_int", "get_int_tuple", "get_str", "items", "keys", "values"]

    def __reduce__(self) -> tuple[Any, ...]:
        return Attrs, (self._op, self._values)

    def __repr__(self) -> str:
        return f"Attrs({', '.join(f'{name}={value!r}' for name, value in self._values.items())})"

    def _as(self, name: str, description: str, convert: Callable[[Any], Any]) -> Any:
        try:
            return convert(self[name])
        except TypeError:
            raise TypeError(f"{name} is {reprlib.repr(self[name])}, which is not {description}") from None

    def get_int(self, name: str) -> int:
        """The attribute as an int. A bool counts as one."""
        return int(self._as(name, "an int", operator.index))

    def get_int_tuple(self, name: str) -> tuple[int, ...]:
        """The attribute as a tuple of ints. One int gives a tuple of one."""

        def convert(value: Any) -> tuple[int, ...]:
            return tuple(map(operator.index, value if isinstance(value, tuple) else [value]))

        return tuple(self._as(name, "a tuple of ints", convert))

    def get_str(self, name: str) -> str:
        """The attribute as a str. A dtype gives its name."""
        return str(
            self._as(name, "a str", lambda v: v if isinstance(v, np.dtype) else fields.TEXT.convert(v))
        )


def _field(op: Op, parameter: inspect.Parameter) -> Field | None:
    name, default = parameter.name, parameter.default
    field = fields.BY_OP.get((op.name, name)) or fields.BY_NAME.get(name)
    if op.kind is Kind.RANDOM and name in ("shape", "n"):  # of a distribution
        return None
    if parameter.kind in _VARIADIC or (not field and (default is _REQUIRED or name in fields.OPERANDS)):
        return None
    field = field or fields.ANY
    if default is _NO_VALUE:
        return field
    is_dtype = name == "dtype" and default is not None and default is not _REQUIRED
    return field._replace(default=np.dtype(default) if is_dtype else _frozen(default))


@lru_cache(maxsize=2048)
def schema_of(op: Op) -> Schema | None:
    """None for a user's op, whose attributes are a plain dictionary."""
    if op.kind is Kind.COMPOSITE and not op.name.startswith("ext."):
        return None
    found = {name: _field(op, p) for name, p in signature_of(op.function).parameters.items()}
    return MappingProxyType({name: field for name, field in found.items() if field})


def _checked(op: Op, name: str, field: Field, value: Any) -> Any:
    if value is None and (field.default is None or name in ("axis", "dtype", "copy", "order")):
        return None
    try:
        return field.convert(_frozen(value))
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{op.name}: {name} must be {field.type}, not {reprlib.repr(value)}") from None


def _typed(op: Op, schema: Schema, given: Mapping[str, Any]) -> Attrs:
    for name in given.keys() - schema.keys():
        raise TypeError(f"{op.name} has no attribute {name[:40]!r}{did_you_mean(name, schema)}")
    checked = {name: _checked(op, name, schema[name], value) for name, value in given.items()}
    defaults = {name: field.default for name, field in schema.items() if field.default is not _REQUIRED}
    return Attrs(op.name, defaults | checked)


def make_attrs(op: str, /, **given: Any) -> Attrs:
    """The attributes of an op, checked against their types and bounds, with the defaults filled in.

    A user's op has no schema, and takes any hashable values. Lists become tuples.
    """
    found = registry.find(op)
    schema = schema_of(found)
    attrs = Attrs(found.name, _frozen(given)._values) if schema is None else _typed(found, schema, given)
    for name in (schema or {}).keys() - attrs.keys():
        raise TypeError(f"{found.name} needs the attribute {name!r}")
    for name, value in attrs.items():
        try:
            hash(_key(value))
        except TypeError:
            raise TypeError(f"{found.name}: {name} must be hashable, not {type(value).__name__}") from None
    return attrs


def _tolerated(value: Any) -> Any:
    try:
        hash(_key(frozen := _frozen(value)))
    except (TypeError, ValueError):
        return f"<{type(value).__name__}>"
    return frozen


def attrs_of(
    op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], is_operand: Callable[[Any], bool]
) -> Attrs:
    """The attributes of a call of `op.function`. What does not fit the schema gives the dictionary form.

    An argument beyond the named parameters is called `arg3`, by its position.
    """
    parameters = signature_of(op.function).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    named = {names[n] if n < len(names) else f"arg{n}": value for n, value in enumerate(args)} | dict(kwargs)
    given = {
        name: _tolerated(value)
        for name, value in named.items()
        if not (is_operand(value) or value is _NO_VALUE or (name == "out" and value is None))
    }
    if (schema := schema_of(op)) is not None and given.keys() <= schema.keys():
        with contextlib.suppress(TypeError, ValueError):
            return _typed(op, schema, given)
    return Attrs(op.name, given)
