"""The handle that stands for an array while a gradient is taken, and puts each op on the tape."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from nbdispatch.autodiff.movement import updated
from nbdispatch.autodiff.rules import NoGradient, OperandPath
from nbdispatch.autodiff.snapshots import Snapshots, is_unchanged
from nbdispatch.autodiff.tape import Tape
from nbdispatch.autodiff.users import UsersCall
from nbdispatch.autodiff.vjps import DECOMPOSED, RULES, check_arguments, vjp_for
from nbdispatch.backends.nested import rebuilt
from nbdispatch.numpy import _hooks
from nbdispatch.numpy._array import Array
from nbdispatch.numpy._calls import DEEPEST, INERT, Args, Handle, Kwargs, Primitive
from nbdispatch.numpy._composite import Composite
from nbdispatch.numpy._function import named
from nbdispatch.numpy._operators import GETITEM, Method, Operators, innermost
from nbdispatch.ops.guesses import did_you_mean
from nbdispatch.ops.op import Op, Vjp
from nbdispatch.ops.signatures import signature_of
from nbdispatch.ops.tables import ALIASES, OPERATORS, facts_of

Found = list[tuple[OperandPath, "Tracer"]]

_NESTS = (list, tuple)
_ESCAPES = (
    "a value whose gradient is being taken cannot become {}, which would lose the gradient. Use NumPy's "
    "functions and operators on it (`X @ w`, not `X.dot(w)`), build arrays with np.stack or xp.array, "
    "and store it only in arrays made by np.zeros_like"
)


@_hooks.own
class Tracer(Operators):
    """Its value is an `nd.Array`, a NumPy scalar, or a tracer of an earlier tape."""

    __slots__ = ("_node", "_source", "_tape", "_version", "_versions")

    def __init__(self, value: Any, tape: Tape, node: int) -> None:
        self._value, self._tape, self._node = value, tape, node
        self._versions: list[int] | None = None
        """Shared among views of one array: how often any of them has been written to."""
        self._version = 0
        self._source: tuple[Tracer, Any] | None = None
        """The array and the index that this is a view by."""

    def _is_current(self) -> bool:
        return not self._versions or self._versions[0] == self._version

    def _check_current(self) -> None:
        if not self._is_current():
            raise NoGradient(
                "an in-place update", "where another view of the array is used afterwards. Update a copy"
            )

    def _intercept(self, primitive: Primitive, args: Args, kwargs: Kwargs) -> Any:
        __tracebackhide__ = True
        return _trace(primitive, args, kwargs)

    def _snapshot(self, snapshots: Snapshots) -> "Tracer":
        self._check_current()
        value = self._value if self._tape.is_open else snapshots.of(self._value)
        return Tracer(value, self._tape, self._node)

    def _is_at(self, snapshot: "Tracer") -> bool:
        return self._is_current() and self._tape is snapshot._tape and self._node == snapshot._node

    def _call_foreign(self, function: Method, args: Args, kwargs: Kwargs) -> NoReturn:
        raise NoGradient(getattr(function, "__name__", "the function"))

    def _become(self, new: "Tracer") -> None:
        """No memory is written to: this tracer, and the array that it was sliced from, take new values."""
        if self._source:
            whole, index = self._source
            whole._become(updated(whole, new, index))
        elif self._versions:
            self._versions[0] += 1
        self._value, self._tape, self._node = new._value, new._tape, new._node
        self._version = self._versions[0] if self._versions else 0

    def __setitem__(self, index: Any, value: Any) -> None:
        __tracebackhide__ = True
        if not self._tape.is_open or type(innermost(self)) is not np.ndarray:
            raise TypeError("this traced value does not support item assignment")
        self._become(updated(self, value, index))

    def _untraced(self, wanted: str) -> Any:
        if self._tape.is_open:
            raise TypeError(_ESCAPES.format(wanted))
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self._untraced("a plain ndarray"), dtype, copy=copy)

    def __float__(self) -> float:
        return float(self._untraced("a float"))

    def item(self, *args: Any) -> Any:
        return self._untraced("a float").item(*args)

    def tolist(self) -> Any:
        return self._untraced("a list").tolist()

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.pos, (self._untraced("a pickle"),)

    def __int__(self) -> int:
        self._check_current()
        return int(self._value)

    def __bool__(self) -> bool:
        self._check_current()
        return bool(self._value)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._value, ndigits)

    def __format__(self, spec: str) -> str:
        return format(self._value, spec)

    def __repr__(self) -> str:
        return f"Traced({self._value})"

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return named("astype")(self if self.ndim else self[...], dtype, copy=copy)

    def copy(self, order: str = "C") -> Any:
        return named("copy")(self, order)

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def flatten(self, order: str = "C") -> Any:
        return named("ravel")(self, order).copy()

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return named("reshape")(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Any:
        return named("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        hint = ", which has no gradient" if hasattr(np.ndarray, name) else did_you_mean(name, dir(np.ndarray))
        raise AttributeError(f"a traced array has no attribute {name!r}{hint}")


def _method(name: str) -> Method:
    return lambda self, /, *args, **kwargs: named(name)._apply((self, *args), kwargs)


def _in_place(function: Method) -> Method:
    def in_place(self: Tracer, other: Any) -> Any:
        __tracebackhide__ = True
        new = function(self, other)
        if not self._tape.is_open or type(innermost(self)) is not np.ndarray:
            return new
        fits = type(new) is Tracer and (new.shape, new.dtype) == (self.shape, self.dtype)
        self._become(new if fits else updated(self, new, ...))
        return self

    return in_place


for _name in vars(np.ndarray).keys() - vars(Tracer).keys():
    _facts = facts_of(ALIASES.get(_name, _name))
    if _facts.method in ("same", "similar") and not _facts.writes_first:
        setattr(Tracer, _name, _method(_name))
for _operator in OPERATORS.values():
    if _operator.in_place:
        setattr(Tracer, _operator.method("i"), _in_place(_operator.function))


def _tracers(things: Any, path: OperandPath = ()) -> Iterator[tuple[OperandPath, Tracer]]:
    for position, thing in enumerate(things):
        if type(thing) is Tracer:
            yield (*path, position), thing
        elif isinstance(thing, _NESTS) and len(path) <= DEEPEST:
            yield from _tracers(thing, (*path, position))


def _peeled(thing: Any, tape: Tape, depth: int = 0) -> Any:
    if type(thing) is Tracer:
        return thing._value if thing._tape is tape else thing
    if isinstance(thing, _NESTS) and depth <= DEEPEST:
        return rebuilt(thing, [_peeled(item, tape, depth + 1) for item in thing])
    return thing


def _by_position(primitive: Primitive, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """Rules know their operands by position."""
    kwargs, moved = dict(kwargs), list(args)
    for parameter in list(signature_of(primitive._op.function).parameters.values())[len(args) :]:
        if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD or not any(_tracers(kwargs.values())):
            break
        moved.append(kwargs.pop(parameter.name, parameter.default))
    if any(_tracers(kwargs.values())):
        raise NoGradient(primitive._op.name, "for an argument that can only be passed by keyword")
    return tuple(moved), kwargs


def _is_discrete(result: Any) -> bool:
    if isinstance(result, _NESTS):
        return all(map(_is_discrete, result))
    return type(result) in (bool, int, str) or (hasattr(result, "dtype") and result.dtype.kind in "biu")


def _trace(primitive: Primitive, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    op, name = primitive._op, primitive._op.name
    if primitive._writes or (kwargs and kwargs.get("out") is not None):
        raise NoGradient(name, "when it writes to an array that is not traced. Write `a = a + x`")
    if isinstance(primitive, Composite) and not primitive._vjp:
        return op.function(*args, **kwargs)
    if name in DECOMPOSED:
        check_arguments(name, DECOMPOSED[name], len(args), tuple(kwargs))
        if (result := DECOMPOSED[name](*args, **kwargs)) is not NotImplemented:
            return result
    if kwargs and any(_tracers(kwargs.values())):
        args, kwargs = _by_position(primitive, args, kwargs)
    operands = len(rule) if type(rule := RULES.get(name)) is tuple else 0
    tape, found, values = _peel(args, operands)
    if tape is None:
        raise NoGradient(name, "for a traced value in this place")
    if isinstance(primitive, Composite) and tape.is_open:
        return _trace_users(primitive, tape, found, values, kwargs)
    result = primitive._apply(values, kwargs)
    if not tape.is_open:
        return result
    if op.stepwise and type(result) is Array and any(result is own._value for _, own in found):
        raise NoGradient(name, "when it writes to a traced array. Assign its result")
    kind = result.dtype.kind if hasattr(result, "dtype") else ""
    if op.stepwise or (kind != "f" and _is_discrete(result)):
        return result
    parents, kept = _parents(op, found, values, kwargs), values
    if not op.linear:
        kept, kwargs = _as_they_are(tape, found, values), kwargs and tape.snapshots.of(kwargs)
    if kind == "f" and type(op.function) is np.ufunc:
        return Tracer(result, tape, tape.add((result.shape, parents, result, kept, kwargs, None)))

    def traced(value: Any, part: int | None) -> Any:
        if op.one_result_each and part is not None and _is_view_of_constant(value, args[part], tape):
            return value
        new = Tracer(value, tape, tape.add((value.shape, parents, result, kept, kwargs, part)))
        for _, operand in found:
            if _is_view(value, operand):
                _note_view(new, operand, kept[1] if primitive is GETITEM else NotImplemented)
        return new

    return _each_real(name, result, traced)


def _as_they_are(tape: Tape, found: Found, values: Args) -> Args:
    """The arguments, safe from later updates. A traced value is never written to."""
    for value in values:
        if type(value) not in INERT and value is not found[0][1]._value and value is not found[-1][1]._value:
            return tape.snapshots.of(values, {id(tracer._value) for _, tracer in found})  # type: ignore[no-any-return]
    return values


def _each_real(name: str, result: Any, change: Callable[[Any, int | None], Any]) -> Any:
    """`change` gets each of an op's results that has a gradient, and which of several it is."""

    def changed(value: Any, part: int | None = None) -> Any:
        if hasattr(value, "dtype") and value.dtype.kind == "f":
            return change(value, part)
        if _is_discrete(value):
            return value
        raise NoGradient(name, "for a result that is not a real array")

    is_several = isinstance(result, _NESTS)
    return rebuilt(result, map(changed, result, range(len(result)))) if is_several else changed(result)


def _trace_users(op: Composite, tape: Tape, found: Found, values: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    call = UsersCall(op, tape, [(path, tracer._value) for path, tracer in found], values, kwargs)
    parents: list[tuple[Vjp, int]] = [(partial(call.vjp, path), tracer._node) for path, tracer in found]
    for _, operand in found:
        if not is_unchanged(call.given_for(operand._value), operand._value):
            operand._versions = operand._versions or [0]
            operand._versions[0] += 1

    def traced(value: Any, part: int | None) -> Any:
        node = tape.add((value.shape, parents, call.result, (), {}, part))
        new = Tracer(call.result if part is None else call.result[part], tape, node)
        for _, operand in found:
            if operand._is_current() and _is_view(value, call.given_for(operand._value)):
                _note_view(new, operand, NotImplemented)
        return new

    traced_result = _each_real(op._op.name, call.made, traced)
    call.forget_originals()
    return traced_result


def _converted(operand: Any) -> Any:
    if isinstance(operand, np.ndarray) and not isinstance(operand, np.memmap):  # it has its own arithmetic
        raise NoGradient(f"an op on a {type(operand).__name__}")
    return named("asarray")(operand)


def _peel(args: Args, operands: int) -> tuple[Tape | None, Found, Args]:
    """The latest tape among the arguments, its tracers, and the arguments with those tracers' values.

    The first `operands` become arrays, so that a rule's own ops are dispatched whichever of them they take.
    """
    found: Found = []
    values, tape = list(args), None
    for position, arg in enumerate(args):
        if position < operands and type(arg) not in INERT and not isinstance(arg, Handle):
            arg = values[position] = Array._wrap(arg) if type(arg) is np.ndarray else _converted(arg)
        if type(arg) is Tracer:
            found.append(((position,), arg))
        elif isinstance(arg, _NESTS):
            found += _tracers(arg, (position,))
    for _, tracer in found:
        if tracer._versions:
            tracer._check_current()
        if tape is None or tracer._tape.level > tape.level:
            tape = tracer._tape
    own = []
    for path, tracer in found:
        if tracer._tape is tape:
            own.append((path, tracer))
            if len(path) == 1:
                values[path[0]] = tracer._value
            elif values[path[0]] is args[path[0]]:
                values[path[0]] = _peeled(args[path[0]], tape)
    return tape, own, tuple(values)


def _parents(op: Op, found: Found, args: Args, kwargs: Kwargs) -> list[tuple[Vjp, int]]:
    if rule := RULES.get(op.name):
        return [(vjp_for(op.name, rule, path, len(args), *kwargs), tracer._node) for path, tracer in found]
    if op.reads_no_values:  # but traced values may be stored in its result
        return []
    raise NoGradient(op.name)


def _is_view(view: Any, of: Any) -> bool:
    if type(view) is Tracer and type(of) is Tracer and view._versions and view._versions is of._versions:
        return True
    result, array = innermost(view), innermost(of)
    base = result if result.base is None else result.base
    return type(array) is np.ndarray and (array is base or array.base is base)


def _is_view_of_constant(value: Any, operand: Any, tape: Tape) -> bool:
    """Such a result changes when the operand does."""
    is_traced = type(operand) is Tracer and operand._tape is tape
    return not is_traced and _is_view(value, operand)


def _note_view(new: Tracer, operand: Tracer, index: Any) -> None:
    new._versions = operand._versions = operand._versions or [0]
    new._version = operand._version
    new._source = None if index is NotImplemented else (operand, index)
