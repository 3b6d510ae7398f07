"""Turn the ops that the hooks report into a program's instructions."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbdispatch.backends import catalogue
from nbdispatch.backends.device import Device
from nbdispatch.program.estimates import element_seconds
from nbdispatch.program.ir import Place, Value
from nbdispatch.program.listing import MOST_LEVELS, Ref, Spelling, Statement, is_recordable
from nbdispatch.program.storage import TYPES
from nbdispatch.program.views import outermost
from nbdispatch.runtime import spellings
from nbdispatch.runtime._hooks import OpSpelling, Plan
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.recording.dependence import Dependence, leaves_of
from nbdispatch.runtime.recording.naming import Naming, Wording
from nbdispatch.runtime.recording.values import Memory, Owes, Unrecordable, is_followed, unwrapped

_LONGEST_CONSTANT = 10_000
_NUMBERS = (bool, int, float, complex)
_CONSTANTS = (*_NUMBERS, str, type(None), type(...))


@dataclass(eq=False)
class Begun:
    """An op that has started, or is deferred."""

    statement: Statement
    owes: Owes
    arrays: list[Callable[[], Any]]
    """Weak references to its array arguments."""
    is_operator: bool
    wording: Wording
    stored: tuple[Any, Any] | None = None
    """The array and the index of an item assignment, while it runs."""
    has_ended: bool = False


def _spelled(
    spelling: OpSpelling, args: tuple[Any, ...], kwargs: dict[str, Any], written: Any, swapped: bool
) -> tuple[str, Spelling, tuple[Any, ...], dict[str, Any]]:
    """A hook's op as a program has it."""
    name = spelling.op.name
    if spelling is spellings.setitem or spelling is spellings.getitem:
        return name, Spelling.OPERATOR, args if written is None else (written, ..., *args), {}
    if spelling.operator >= 0:
        if type(written) is np.ndarray:
            return name, Spelling.IN_PLACE, args, {}
        kinds = [np.dtype(getattr(arg, "dtype", type(arg))).kind for arg in args if name == "multiply"]
        if "c" in kinds and any(getattr(arg, "ndim", 0) for arg in args):
            # The order of a complex product's factors shows in its last bit. A function keeps it.
            return name, Spelling.FUNCTION, args[::-1] if swapped else args, {}
        return name, Spelling.OPERATOR, args, {}
    kwargs = kwargs | dict(spelling.attrs if spelling.spelled is None else spelling.spelled)
    kwargs |= {} if written is None else {"out": written}
    if "ufunc" in kwargs:
        return kwargs.pop("ufunc").__name__, Spelling.FUNCTION, args, kwargs
    return name, Spelling.METHOD if spellings.is_method(spelling) else Spelling.FUNCTION, args, kwargs


def _can_be_result(value: Any) -> bool:
    if type(value) in (np.ndarray, hooks.Deferred) or isinstance(value, np.generic):
        return value.dtype.kind not in "OV"
    return type(value) in _NUMBERS


class Instructions(Dependence):
    def __init__(self, keep_inputs: bool) -> None:
        super().__init__(keep_inputs)
        self.unfinished: set[Begun] = set()
        self.has_formatted = False
        self.naming = Naming(self.listing)
        self.stores: Counter[int] = Counter()
        """By the id of an array that owns memory: how many instructions may have written to that."""

    def before_format(self, place: Place, value: Any) -> None:
        self.has_formatted |= any(
            isinstance(leaf, np.ndarray) or self.values.known(leaf) for leaf in leaves_of(value)
        )

    def encoded(self, value: Any, place: Place, levels: int = MOST_LEVELS) -> Any:
        value = unwrapped(value)
        kind = type(value)
        if kind is hooks.Deferred and value.record and (begun := value.record.get(self)):
            return begun.statement.result
        if kind is np.ndarray:
            return self.values.ref_for(value, place, self.emit)
        if is_followed(value) and (ref := self.values.known(value)):
            return ref
        if kind in TYPES.values() and kind not in (np.longdouble, np.clongdouble):
            self.check_scalar("value", value, place)
            return value
        if kind in _CONSTANTS or (kind is type and value in TYPES.values()):
            return value
        if isinstance(value, np.dtype) and value.kind not in "OV" and not value.metadata:
            return value
        if kind is slice:
            return slice(*self.encoded((value.start, value.stop, value.step), place, levels))
        if isinstance(value, list | tuple | range) and levels and len(value) <= _LONGEST_CONSTANT:
            items = [self.encoded(item, place, levels - 1) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
        if kind is dict and levels and all(type(key) in (str, int) for key in value):
            return {key: self.encoded(item, place, levels - 1) for key, item in value.items()}
        raise Unrecordable(f"uses a {kind.__name__} that a program cannot hold")

    def begin(
        self,
        place: Place,
        spelling: OpSpelling,
        values: tuple[Any, ...],
        keywords: Any,
        written: Any,
        swapped: bool,
        guarded: bool,
    ) -> Begun | None:
        if any(type(value) in spellings.own_types for value in values) and spelling is not spellings.setitem:
            return None  # it will report the op itself
        leaves, is_operator = leaves_of((values, written)), spelling.operator >= 0
        if is_operator and np.ndarray not in map(type, values) and not all(map(spellings.is_plain, values)):
            self.operate_on_others(place, spelling, values)
            return None
        touches = any(
            isinstance(leaf, np.ndarray | hooks.Deferred | np.bool) or self.values.known(leaf)
            for leaf in leaves
        )
        self.values.watch.look_back()
        is_arithmetic = is_operator or isinstance(spelling.function, np.ufunc)
        if not touches and (is_arithmetic or not is_recordable(spelling.op)):
            return None  # arithmetic on constants, or a source of inputs
        if not guarded:
            self.refuse(f"Line {place.line} was compiled before the recording began.")
        try:
            if not is_recordable(spelling.op):
                raise Unrecordable(f"calls {spelling.op.name}, which a program cannot repeat")
            name, how, args, kwargs = _spelled(spelling, *spellings.split(values, keywords), written, swapped)
            statement = Statement(
                name, how, self.encoded(args, place), self.encoded(kwargs, place), place=place
            )
        except Unrecordable as error:
            computed = [leaf for leaf in leaves if type(leaf) is not hooks.Deferred]
            self.use(place, computed, str(error), may_write=True)
            return None
        begun = self.start(statement, leaves, is_operator, swapped and how is Spelling.FUNCTION)
        self.values.has_fixed_shapes |= name in ("squeeze", "unstack") or (
            name == "multiply" and self.may_swap(statement, swapped)
        )
        if self.values.watch.shadows is not None:
            self.check_operands(begun, args)
        return begun

    def may_swap(self, statement: Statement, swapped: bool) -> bool:
        """Whether NumPy's order of two complex factors depends on their size, as the right is a temporary."""
        if statement.spelling is not Spelling.FUNCTION or len(statement.args) != 2:
            return False
        left, right = statement.args[:: -1 if swapped else 1]
        is_complex = self.listing.types[left.number].dtype.kind == "c" if type(left) is Ref else False
        is_complex |= isinstance(left, complex | np.complexfloating) and bool(left.real and left.imag)
        if not is_complex or type(right) is not Ref or right in self.listing.names:
            return False
        return self.listing.types[right.number].dtype.kind == "c"

    def check_types(self, arrays: Iterable[Any]) -> None:
        for array in arrays:
            ref = self.values.known(array)
            if ref and self.listing.types[ref.number] != Value(array.dtype, array.shape):
                return self.found_write(array)

    def check_operands(self, begun: Begun, args: tuple[Any, ...]) -> None:
        """That they hold what the program has put in them. Indexing is concerned with a part alone."""
        watch, op, arrays = self.values.watch, begun.statement.op, [held() for held in begun.arrays]
        self.check_types(arrays)
        indexed = args[0] if op in ("getitem", "setitem") and type(args[0]) is np.ndarray else None
        others = arrays if indexed is None else [x for x in leaves_of(args[1:]) if type(x) is np.ndarray]
        for array in others:
            watch.check(array)
        if indexed is not None and op == "getitem":
            watch.check(indexed, args[1])
        elif indexed is not None:
            indices = [x for x in leaves_of(args[1]) if type(x) is np.ndarray]
            if any(np.may_share_memory(indexed, index) for index in indices):
                watch.check(indexed)
            else:
                begun.stored = indexed, args[1]

    def operate_on_others(self, place: Place, spelling: OpSpelling, values: tuple[Any, ...]) -> None:
        if type(values[0]) is str and spelling.op.name == "remainder":
            self.before_format(place, values[1])
        elif spelling.op.name != "add" or not all(type(value) in (list, tuple) for value in values):
            self.use(place, values, "computes with an object that a program cannot hold")

    def start(
        self, statement: Statement, leaves: list[Any], is_operator: bool = False, swapped: bool = False
    ) -> Begun:
        owes = max(map(self.values.owes, statement.operands), default=Owes.NOTHING)
        self.emit(statement)
        arrays: list[Any] = [weakref.ref(leaf) for leaf in leaves if type(leaf) is np.ndarray]
        begun = Begun(statement, owes, arrays, is_operator, self.naming.look(statement, swapped))
        self.unfinished.add(begun)
        return begun

    def end(self, begun: Begun, result: Any) -> None:
        statement = begun.statement
        if begun.has_ended:  # a deferred op has its array now
            if statement.results and type(result) is np.ndarray:
                self.values.bind(result, statement.results[0])
                self.values.watch.note(result)
            return
        begun.has_ended = True
        self.unfinished.discard(begun)
        is_store = statement.spelling is Spelling.IN_PLACE or statement.op == "setitem"
        is_store |= "out" in statement.kwargs or result is None
        # An operator's result can be one of its operands too: a temporary that NumPy has reused.
        arrays = [array for held in begun.arrays if (array := held()) is not None]
        is_argument = any(result is array for array in arrays) and not begun.is_operator
        if is_store or is_argument or "overwrite_input" in statement.kwargs:
            self.stores.update(id(outermost(array)) for array in arrays)
            for written in [begun.stored] if begun.stored else zip(arrays):
                self.values.watch.note(*written)
            begun.stored = None
        if is_store or is_argument:
            for ref in statement.operands:
                memory = self.values.memory[ref.number]
                memory.owes = max(memory.owes, begun.owes)
            return
        items = result if isinstance(result, tuple | list) else [result]
        if not all(map(_can_be_result, items)):
            what = f"gets a {type(result).__name__} from {statement.op}, which a program cannot hold"
            return self.escape(statement.place, what)
        refs = [self.result(begun, item) for item in items]
        statement.result = tuple(refs) if items is result else refs[0]
        self.naming.assign(refs, begun.wording)

    def result(self, begun: Begun, value: Any) -> Ref:
        statement, is_view = begun.statement, type(value) is np.ndarray and value.base is not None
        base = next(iter(statement.operands), None) if is_view else None
        memory = self.values.memory[base.number] if base else Memory(Owes.NOTHING)
        memory.owes = max(memory.owes, begun.owes)
        ref = self.values.new(value, memory)
        self.values.bind(value, ref)
        watch = self.values.watch
        if type(value) is np.ndarray and not (is_view and watch.has_shadow(value)):
            watch.note(value)
        if isinstance(value, np.bool):
            self.bools[bool(value)].append((ref, statement.place))
        elif type(value) in (bool, int):  # which nothing can follow
            self.check("value", ref, value, statement.place)
        return ref

    def ran(self, statements: list[Statement], where: Plan | str, seconds: float) -> None:
        backend = where if isinstance(where, str) else where.backend
        is_timed = not issubclass(catalogue.class_of(backend), Device)
        weights, number = [1.0] * len(statements), None
        if not isinstance(where, str):
            self.listing.kernels[number := len(self.listing.kernels) + 1] = where.job.work
            if len(statements) == len(where.job.work.instructions):
                weights = list(map(element_seconds, where.job.work.instructions))
        for statement, weight in zip(statements, weights, strict=True):
            statement.backend, statement.kernel = backend, number
            statement.seconds = seconds * weight / sum(weights) if is_timed else None
