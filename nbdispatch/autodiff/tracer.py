"""The handle that stands for an array while a gradient is taken, and puts each op on the tape."""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from nbdispatch.autodiff.indexing import Flat, at_index, composed, is_element, overwritten, updated
from nbdispatch.autodiff.rules import Atomic, AtOnce, GradientRule, NoGradient, OperandPath, untraced
from nbdispatch.autodiff.snapshots import Snapshots, is_unchanged
from nbdispatch.autodiff.tape import Tape
from nbdispatch.autodiff.users import UsersCall
from nbdispatch.autodiff.vjps import (
    COMPLEX,
    DECOMPOSED,
    EVERYTHING,
    RULES,
    SharedWork,
    check_arguments,
    vjp_for,
)
from nbdispatch.backends.nested import rebuilt
from nbdispatch.numpy import _hooks
from nbdispatch.numpy._array import Array
from nbdispatch.numpy._calls import DEEPEST, INERT, Args, Handle, Kwargs, Primitive
from nbdispatch.numpy._composite import Composite
from nbdispatch.numpy._function import named
from nbdispatch.numpy._operators import GETITEM, Method, Operators, innermost
from nbdispatch.ops.guesses import did_you_mean
from nbdispatch.ops.op import Op, Vjp
from nbdispatch.ops.registry import registry
from nbdispatch.ops.signatures import signature_of
from nbdispatch.ops.tables import ALIASES, OPERATORS, facts_of, words
from nbdispatch.runtime.scopes import recording

Found = list[tuple[OperandPath, "Tracer"]]

_NESTS = (list, tuple)
_TAKE_LISTS = words("array asarray asanyarray linalg.multi_dot select")
_float64, _TINY, _HUGE = np.float64, sys.float_info.min, sys.float_info.max
_NUMBERS = (np.float64, float, int)
_NO_KEYWORDS: Kwargs = {}
_TRANSPOSED, _RESHAPED = object(), object()
"""In place of an index: for the view `.T`, and for one that has its array's elements in C order."""
_RESHAPES = words("reshape ravel squeeze expand_dims atleast_1d atleast_2d")
_ESCAPES = (
    "a value whose gradient is being taken cannot become {}, which would lose the gradient. It has reached "
    "a library function that has no gradient, or code of yours whose source could not be followed. Write "
    "that step with NumPy's functions, or give it a gradient with `@nd.op` and `.defvjp`"
)


@_hooks.own
class Tracer(Operators):
    """Its value is an `nd.Array`, a NumPy scalar, or a tracer of an earlier tape."""

    __slots__ = ("_is_private", "_node", "_source", "_tape", "_version", "_versions")

    def __init__(self, value: Any, tape: Tape, node: int) -> None:
        self._value, self._tape, self._node = value, tape, node
        self._versions: list[int] | None = None
        """Shared among views of one array: how often any of them has been written to."""
        self._version = 0
        self._source: tuple[Tracer, Any] | None = None
        """The array and the index that this is a view by."""
        self._is_private = False
        """Whether no node and no other tracer has its memory, so that a store need not copy it."""

    def _is_current(self) -> bool:
        return not self._versions or self._versions[0] == self._version

    def _refresh(self) -> None:
        """A view is taken again after a write to its array."""
        if self._is_current():
            return
        if not self._source:
            raise NoGradient(
                "an in-place update", "where another view of the array is used afterwards. Update a copy"
            )
        whole, index = self._source
        if index is _RESHAPED:
            self._take(whole.reshape(self._value.shape))
        else:
            self._take(whole.transpose() if index is _TRANSPOSED else whole[index])

    def _intercept(self, primitive: Primitive, args: Args, kwargs: Kwargs) -> Any:
        __tracebackhide__ = True
        if isinstance(primitive, Composite) and not primitive._vjp:
            return self._tape.follow(primitive._op.function)(*args, **kwargs)
        return _trace(primitive, args, kwargs)

    def _snapshot(self, snapshots: Snapshots) -> "Tracer":
        self._refresh()
        self._is_private = False
        value = self._value if self._tape.is_open else snapshots.of(self._value)
        return Tracer(value, self._tape, self._node)

    def _is_at(self, snapshot: "Tracer") -> bool:
        return self._is_current() and self._tape is snapshot._tape and self._node == snapshot._node

    def _call_foreign(self, function: Method, args: Args, kwargs: Kwargs) -> Any:
        if function in (np.array2string, np.array_repr, np.array_str) and args:
            return function(np.array(untraced(args[0])), *args[1:], **kwargs)
        raise NoGradient(getattr(function, "__name__", "the function"))

    def _take(self, new: Any) -> None:
        if type(new) is Tracer:
            self._value, self._tape, self._node = new._value, new._tape, new._node
        else:  # this tracer has outlived its tape
            self._value = new
        self._version = self._versions[0] if self._versions else 0
        self._is_private = False

    def _become(self, new: Any) -> None:
        """This tracer, and the array that it is a view of, take new values."""
        if self._source:
            whole, index = self._source
            if index is _TRANSPOSED:
                whole._become(new.transpose())
            elif index is _RESHAPED:
                whole._become(new.reshape(whole._value.shape))
            else:
                whole[index] = new
        elif self._versions:
            self._versions[0] += 1
        self._take(new)

    def _view(self, index: Any) -> "Tracer":
        """What the index selects, as a view even where NumPy would copy."""
        part = self[index]
        view = part if type(part) is Tracer else Tracer(part, self._tape, self._node)
        _note_view(view, self, index)
        return view

    def _in_whole(self, index: Any) -> tuple["Tracer", Any] | None:
        """The array that this is a view of, and the index there. That spares taking the view again."""
        if not self._source:
            return None
        whole, own = self._source
        found = composed(own, index, whole._value.shape)
        return None if found is None else (whole, found)

    def __getitem__(self, index: Any) -> Any:
        __tracebackhide__ = True
        if self._source and not self._is_current() and (found := self._in_whole(index)):
            return found[0][found[1]]
        tape = self._tape
        if tape.is_open and self._is_current() and is_element(self._value, index):
            node = tape.add(((), [(at_index, self._node)], None, (None, index), _NO_KEYWORDS, None))
            return Tracer(self._value._value[index], tape, node)
        is_private = self._is_private and self._is_current()
        part = _trace(GETITEM, (self, index), _NO_KEYWORDS)
        if is_private and type(part) is Tracer and self._tape.is_open:
            if part._source:  # a copy of the part now saves one of the whole at the next store
                part._value = named("copy")(part._value)
            self._is_private = True
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        __tracebackhide__ = True
        if type(innermost(self)) is not np.ndarray:
            raise TypeError(f"'numpy.{self.dtype}' object does not support item assignment")
        if found := self._in_whole(index):
            found[0][found[1]] = value
            return
        self._refresh()
        self._become(_trace(overwritten if self._is_private else updated, (self, value, index), _NO_KEYWORDS))
        self._is_private = self._tape.is_open and not self._source

    def _untraced(self, wanted: str) -> Any:
        self._refresh()
        if self._tape.is_open:
            raise TypeError(_ESCAPES.format(wanted))
        self._is_private = False
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self._untraced("a plain ndarray"), dtype, copy=copy)

    def __float__(self) -> float:
        return float(self._untraced("a float"))

    def __complex__(self) -> complex:
        return complex(self._untraced("a complex number"))

    def item(self, *args: Any) -> Any:
        """While the tape is open, a traced scalar stands for the float."""
        if not self._tape.is_open:
            return self._untraced("a float").item(*args)
        index = args[0] if len(args) == 1 else args
        if not args and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        element = self[index] if type(index) is tuple and args else self.reshape(-1)[index or 0]
        return element.astype(np.result_type(self.dtype, np.float64))

    def tolist(self) -> Any:
        if not self._tape.is_open:
            return self._untraced("a list").tolist()
        return [row.tolist() for row in self] if self.ndim else self.item()

    def _plain(self) -> Any:
        """The value, for a use that has no gradient."""
        self._refresh()
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.pos, (self._untraced("a pickle"),)

    def __int__(self) -> int:
        return int(self._plain())

    def __bool__(self) -> bool:
        return bool(self._plain())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._plain(), ndigits)

    def __floor__(self) -> int:
        return math.floor(float(untraced(self)))

    def __ceil__(self) -> int:
        return math.ceil(float(untraced(self)))

    __trunc__ = __int__

    def __format__(self, spec: str) -> str:
        return format(self._plain(), spec)

    def __repr__(self) -> str:
        value = self._plain() if self._source else self._value
        return f"Traced({value})" if self._tape.is_open else str(value)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if type(innermost(self)) is np.ndarray:
            return named("astype")(self, dtype, copy=copy)
        return self if self.dtype == dtype else named("astype")(self[...], dtype)[()]

    @property
    def flat(self) -> Flat:
        return Flat(self)

    def put(self, *args: Any, **kwargs: Any) -> None:
        named("put")(self, *args, **kwargs)

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = named("sort")(self, *args, **kwargs)

    def copy(self, order: str = "C") -> Any:
        return named("copy")(self, order)

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def flatten(self, order: str = "C") -> Any:
        return named("ravel")(self, order).copy()

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return named("reshape")(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Any:
        view = named("transpose")(self, axes[0] if len(axes) == 1 else axes or None)
        if not axes and type(view) is Tracer and view._versions:
            view._source = self, _TRANSPOSED
        return view

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        hint = ", which has no gradient" if hasattr(np.ndarray, name) else did_you_mean(name, dir(np.ndarray))
        raise AttributeError(f"a traced array has no attribute {name!r}{hint}")


def _method(name: str) -> Method:
    return lambda self, /, *args, **kwargs: named(name)._apply((self, *args), kwargs)


def _arithmetic(name: str, is_reflected: bool) -> Method:
    """An operator. Its usual case is spelled out, since that sets the cost of a solver's step."""
    general = getattr(Operators, OPERATORS[name].method("r" * is_reflected))
    apply = Primitive(registry[name], _hooks.for_operator(name, False))._apply
    on_floats, rule = OPERATORS[name].function, RULES[name]
    (left, left_reads), (right, right_reads) = (vjp_for(name, rule, (n,), 2) for n in range(2))
    own_vjp, own_reads, other_vjp = (right, right_reads, left) if is_reflected else (left, left_reads, right)

    def method(self: Tracer, other: Any) -> Any:
        __tracebackhide__ = True
        tape, kind = self._tape, type(other)
        if not tape.is_open or tape.complex or (self._versions and not self._is_current()):
            return general(self, other)
        if kind in _NUMBERS:
            a, b, parents, reads = self._value, other, [(own_vjp, self._node)], own_reads
        elif kind is Tracer and other._tape is tape and (not other._versions or other._is_current()):
            a, b, reads = self._value, other._value, left_reads | right_reads
            parents = [(own_vjp, self._node), (other_vjp, other._node)]
            other._is_private = False
        else:
            return general(self, other)
        self._is_private = False
        if is_reflected:
            a, b = b, a
        # Python's floats have NumPy's bits. Where NumPy might warn, it does the op itself.
        is_quiet = type(a) in _NUMBERS and type(b) in _NUMBERS and b and recording.get() is None
        result = on_floats(float(a), float(b)) if is_quiet else 0.0
        result = _float64(result) if _TINY < abs(result) < _HUGE else apply((a, b))
        kept = a if reads & 2 else None, b if reads & 4 else None
        shape = () if type(result) is _float64 else result.shape
        tape.nodes.append((shape, parents, result if reads & 1 else None, kept, _NO_KEYWORDS, None))
        return Tracer(result, tape, len(tape.nodes) - 1)

    return method


def _in_place(function: Method) -> Method:
    def in_place(self: Tracer, other: Any) -> Any:
        __tracebackhide__ = True
        new = function(self, other)
        if type(innermost(self)) is not np.ndarray:
            return new
        fits = type(new) is Tracer and (new.shape, new.dtype) == (self.shape, self.dtype)
        if fits and self.ndim > 1:  # the layout decides whether a later `ravel` is a view
            fits = innermost(new).strides == innermost(self).strides
        if not fits and not np.can_cast(new.dtype, self.dtype, "same_kind"):
            raise TypeError(f"Cannot cast the result of an update from {new.dtype} to {self.dtype}")
        self._become(new if fits else updated(self, new, ...))
        return self

    return in_place


for _name in vars(np.ndarray).keys() - vars(Tracer).keys():
    _facts = facts_of(ALIASES.get(_name, _name))
    if _facts.method in ("same", "similar") and (not _facts.writes_first or _name in DECOMPOSED):
        setattr(Tracer, _name, _method(_name))
for _name in "add", "subtract", "multiply", "divide":
    for _prefix in "", "r":
        setattr(Tracer, OPERATORS[_name].method(_prefix), _arithmetic(_name, bool(_prefix)))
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


def _into(out: Any, primitive: Primitive, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    name = primitive._op.name
    if type(out) is not Tracer:
        raise NoGradient(name, "when it writes to an array that is not traced. Write `a = a + x`")
    others = {key: value for key, value in kwargs.items() if key != "out"}
    is_ufunc = type(primitive._op.function) is np.ufunc
    where = others.pop("where", True) if is_ufunc else True
    if where is not True:  # elsewhere the op may be undefined, and so may its gradient
        where = named("broadcast_to")(where, out.shape)
        args = tuple(np.broadcast_to(arg, out.shape)[where] if np.ndim(arg) else arg for arg in args)
    result = primitive._apply(args, others)
    if not is_ufunc and np.shape(result) != out.shape:
        raise ValueError(f"the result of {name} has the shape {np.shape(result)}, and `out` {out.shape}")
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"Cannot cast the result of {name} from {result.dtype} to {out.dtype}")
    out[... if where is True else where] = result
    return out


def _as_operand(arg: Any) -> Any:
    return named("array")(arg) if isinstance(arg, _NESTS) and any(_tracers(arg)) else arg


def _trace(primitive: Primitive, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    op, name = primitive._op, primitive._op.name
    if primitive._writes or (kwargs and kwargs.get("out") is not None):
        return _into(kwargs.get("out"), primitive, args, kwargs)
    if name in DECOMPOSED:
        check_arguments(name, DECOMPOSED[name], len(args), tuple(kwargs))
        operands = args if name in _TAKE_LISTS else map(_as_operand, args)
        if (result := DECOMPOSED[name](*operands, **kwargs)) is not NotImplemented:
            return result
    if kwargs and any(_tracers(kwargs.values())):
        args, kwargs = _by_position(primitive, args, kwargs)
    rule = RULES.get(name)
    tape, found, values = _peel(args, len(rule) if type(rule) is tuple else 0)
    if tape is None:
        raise NoGradient(name, "for a traced value in this place")
    if isinstance(primitive, Composite) and tape.is_open:
        return _trace_users(primitive, tape, found, values, kwargs)
    result = primitive._apply(values, kwargs)
    if not tape.is_open:
        return result
    if type(result) is complex:  # Python's own answer, to `1j * np.float64(2)`
        result = np.complex128(result)
    if op.stepwise and type(result) is Array and any(result is own._value for _, own in found):
        raise NoGradient(name, "when it writes to a traced array. Assign its result")
    kind = result.dtype.kind if hasattr(result, "dtype") else ""
    if (kind != "f" and _is_discrete(result)) or (op.stepwise and (kind != "c" or name != "sign")):
        return result
    if tape.complex and any(own._node in tape.complex for _, own in found):
        _check_complex(op)
    parents, reads = _parents(op, rule, found, len(values), kwargs)
    kept = _as_they_are(tape, found, values, reads >> 1)
    kwargs = tape.snapshots.of(kwargs) if kwargs else _NO_KEYWORDS
    y = result if reads & 1 or not kind else None
    if kind == "f" and (
        type(op.function) is np.ufunc or type(primitive) is Atomic or isinstance(result, float)
    ):
        return Tracer(result, tape, tape.add((result.shape, parents, y, kept, kwargs, None)))

    def traced(value: Any, part: int | None) -> Any:
        if op.one_result_each and part is not None and _is_view_of_constant(value, args[part], tape):
            return value
        new = Tracer(value, tape, tape.add((value.shape, parents, y, kept, kwargs, part)))
        if value.dtype.kind == "c":
            _check_complex(op)
            tape.complex.add(new._node)
        for _, operand in found if type(primitive) is not Atomic else ():
            if _is_view(value, operand):
                is_reshaped = name in _RESHAPES and _is_in_c_order(operand) and _is_in_c_order(new)
                other = _RESHAPED if is_reshaped else NotImplemented
                _note_view(new, operand, kept[1] if primitive is GETITEM else other)
        return new

    return _each_inexact(name, result, traced)


def _check_complex(op: Op) -> None:
    if op.name not in COMPLEX and not op.reads_no_values:
        raise NoGradient(op.name, "for complex values")


def _as_they_are(tape: Tape, found: Found, values: Args, reads: int) -> Args:
    """The arguments that have a bit in `reads`, safe from later updates. A traced value is safe already."""
    kept = tuple([value if reads >> n & 1 else None for n, value in enumerate(values)])
    for value in kept:
        if type(value) not in INERT and value is not found[0][1]._value and value is not found[-1][1]._value:
            return tape.snapshots.of(kept, {id(tracer._value) for _, tracer in found})  # type: ignore[no-any-return]
    return kept


def _each_inexact(name: str, result: Any, change: Callable[[Any, int | None], Any]) -> Any:
    """`change` gets each of an op's results that has a gradient, and which of several it is."""

    def changed(value: Any, part: int | None = None) -> Any:
        if hasattr(value, "dtype") and value.dtype.kind in "fc":
            return change(value, part)
        if _is_discrete(value):
            return value
        raise NoGradient(name, "for a result that is not an array of numbers")

    is_several = isinstance(result, _NESTS)
    return rebuilt(result, map(changed, result, range(len(result)))) if is_several else changed(result)


def _trace_users(op: Composite, tape: Tape, found: Found, values: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    if any(tracer._node in tape.complex for _, tracer in found):
        _check_complex(op._op)
    tape.has_users_vjp = True
    call = UsersCall(op, tape, [(path, tracer._value) for path, tracer in found], values, kwargs)
    parents: list[tuple[Vjp, int]] = [(partial(call.vjp, path), tracer._node) for path, tracer in found]
    for _, operand in found:
        if not is_unchanged(call.given_for(operand._value), operand._value):
            operand._versions = operand._versions or [0]
            operand._versions[0] += 1

    def traced(value: Any, part: int | None) -> Any:
        node = tape.add((value.shape, parents, call.result, (), {}, part))
        if value.dtype.kind == "c":
            _check_complex(op._op)
        new = Tracer(call.result if part is None else call.result[part], tape, node)
        for _, operand in found:
            if operand._is_current() and _is_view(value, call.given_for(operand._value)):
                _note_view(new, operand, NotImplemented)
        return new

    traced_result = _each_inexact(op._op.name, call.made, traced)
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
            tracer._refresh()
        tracer._is_private = False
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


def _parents(
    op: Op, rule: GradientRule | None, found: Found, count: int, kwargs: Kwargs
) -> tuple[list[tuple[Vjp, int]], int]:
    """The vjp and the node of each traced operand, and the bits of what those vjps read."""
    if rule is None:
        if op.reads_no_values:  # but traced values may be stored in its result
            return [], 0
        raise NoGradient(op.name)
    parents, reads = [], 0
    for path, tracer in found:
        vjp, own = vjp_for(op.name, rule, path, count, *kwargs)
        parents.append((vjp, tracer._node))
        reads |= own
    if type(rule) is AtOnce:
        shared = SharedWork(rule).vjp
        return [(partial(shared, path), tracer._node) for path, tracer in found], EVERYTHING
    return parents, reads


def _is_view(view: Any, of: Any) -> bool:
    if type(view) is Tracer and type(of) is Tracer and view._versions and view._versions is of._versions:
        return True
    result, array = innermost(view), innermost(of)
    base = result if result.base is None else result.base
    return type(array) is np.ndarray and (array is base or array.base is base)


def _is_in_c_order(tracer: Tracer) -> bool:
    """In plain NumPy, where a part that we have copied is a view."""
    if not tracer._source:
        return bool(innermost(tracer).flags.c_contiguous)
    whole, index = tracer._source
    *leading, last = index if type(index) is tuple and index else (index,)
    is_whole_rows = isinstance(last, int | np.integer) or (type(last) is slice and last.step in (None, 1))
    is_block = is_whole_rows and all(isinstance(part, int | np.integer) for part in leading)
    return (index is _RESHAPED or is_block) and _is_in_c_order(whole)


def _is_view_of_constant(value: Any, operand: Any, tape: Tape) -> bool:
    """Such a result changes when the operand does."""
    is_traced = type(operand) is Tracer and operand._tape is tape
    return not is_traced and _is_view(value, operand)


def _note_view(new: Tracer, operand: Tracer, index: Any) -> None:
    new._versions = operand._versions = operand._versions or [0]
    new._version = operand._version
    new._source = None if index is NotImplemented else (operand, index)
