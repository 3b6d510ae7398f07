"""The recorder: what the code does with values between its ops, and what a program returns."""

import ast
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import islice
from numbers import Number
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any, cast

import numpy as np

from nbdispatch.backends.flags import user_frame
from nbdispatch.program.ir import NOWHERE, Place
from nbdispatch.program.listing import (
    ATTRIBUTES,
    BUILTINS,
    CHOOSERS,
    Listing,
    Ref,
    Spelling,
    Statement,
    refs_in,
)
from nbdispatch.program.text import names_of
from nbdispatch.program.views import outermost
from nbdispatch.runtime import spellings
from nbdispatch.runtime._hooks import OpSpelling, Plan
from nbdispatch.runtime.device import harmless
from nbdispatch.runtime.recording import holders, scalar_calls
from nbdispatch.runtime.recording.composites import CompositeCall
from nbdispatch.runtime.recording.dependence import leaves_of
from nbdispatch.runtime.recording.origins import Origins
from nbdispatch.runtime.recording.reach import UNKNOWN, attribute, library_of, names_read, within_reach
from nbdispatch.runtime.recording.sources import globals_read
from nbdispatch.runtime.recording.statements import Begun, Instructions
from nbdispatch.runtime.recording.values import Unrecordable, scopes_of, unwrapped, variables
from nbdispatch.runtime.user_code import is_users

_MOST_HINTS = 32
_REALS = {int, float, np.float16, np.float32, np.float64, *(np.dtype(code).type for code in "bBhHiIlLqQ")}
_PARSE_NUMBERS = ("eval", "float", "float64", "int")


class Recorder(Instructions):
    def __init__(self, is_plain: Callable[[CodeType], bool], keep_inputs: bool) -> None:
        super().__init__(keep_inputs)
        self.is_plain = is_plain
        self.origins: Origins | None = None
        self.composites: list[CompositeCall] = []
        self.has_mixed_choice = False
        """Whether `min` or `max` had scalars of two types, so that a replay can meet other dtypes."""

    def expect_plain_code(self) -> None:
        """Between any two ops, and with no hook to say so."""
        self.values.watch.keep_shadows()
        self.values.has_fixed_shapes = True
        self.origins = Origins(self.values, self.is_plain, self.check_shape)

    def start(
        self, statement: Statement, leaves: list[Any], is_operator: bool = False, swapped: bool = False
    ) -> Begun:
        if self.origins and not self.listing.refusal:
            self.refuse(self.origins.look())
        return super().start(statement, leaves, is_operator, swapped)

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
        if not (name := scalar_calls.NAMES.get(spelling)):
            return super().begin(place, spelling, values, keywords, written, swapped, guarded)
        if not guarded:
            return None
        is_listed = name in CHOOSERS and len(values) == 1 and type(values[0]) in (list, tuple)
        scalars = tuple(values[0]) if is_listed else values
        is_real = all(type(x) in _REALS for x in scalars) and len(scalars) > (name in CHOOSERS)
        if keywords or not is_real or not any(map(self.values.known, scalars)):
            self.before_call(place, BUILTINS[name], values)
            return None
        self.has_mixed_choice |= name in CHOOSERS and len(set(map(type, scalars))) > 1
        begun = self.start(Statement(name, Spelling.BUILTIN, self.encoded(scalars, place), place=place), [])
        if name not in CHOOSERS or len(values) == spelling.arity:
            return begun
        # The result is one of the operands, and cannot be told from it. So the same one must win again.
        winner = BUILTINS[name](scalars)
        self.end(begun, chosen := scalar_calls.distinct(winner))
        if chosen is not winner:
            args = begun.statement.result, self.encoded(winner, place)
            self.end(
                super().start(Statement("equal", Spelling.OPERATOR, args, place=place), []),
                bool(chosen == winner),
            )
        return None

    @contextmanager
    def composite(self, name: str, args: Any, kwargs: Any, *how: Any) -> Iterator[list[Any]]:
        """Around an op's body, which puts its result in the list. `how` are the rest of a CompositeCall."""
        results: list[Any] = []
        try:
            place = Place("", user_frame().f_lineno)
            args, kwargs = self.encoded((args, kwargs), place)
            whole = Statement(name, Spelling.FUNCTION, args, kwargs, place=place)
        except Unrecordable:
            whole = None
        first = len(self.listing.statements)
        yield results
        refs = tuple(map(self.values.known, leaves_of(results)))
        if whole and all(refs):
            whole.result = cast(tuple[Ref, ...], refs)
            self.composites.append(CompositeCall(whole, self.listing.statements[first:], *how))
        elif (text := f"The implementations of {name}, whose body ran instead.") not in self.listing.omitted:
            self.listing.omitted.append(text)

    def refreshed(self, place: Place, array: Any) -> None:
        self.values.watch.refreshed(array)

    def read(self, place: Place, owner: Any, key: Any, value: Any) -> None:
        if type(owner) is np.ndarray or self.values.known(owner):
            if key in ATTRIBUTES:
                try:
                    statement = Statement(key, Spelling.ATTRIBUTE, (self.encoded(owner, place),), place=place)
                except Unrecordable as error:
                    return self.escape(place, str(error))
                self.end(self.start(statement, [owner]), value)
            elif key in ("shape", "size", "nbytes", "strides"):
                self.check_shape(owner, place)
            elif (
                key == "dtype"
                and self.has_mixed_choice
                and self.values.known(owner) not in self.listing.inputs.values()
            ):
                self.check("dtype", self.values.known(owner), value, place)
            return None
        if type(owner) in harmless.CONTAINERS or type(owner) in (str, range):
            self.use(place, key, "looks something up by an array")
        if type(value) is np.ndarray and not self.values.known(value):
            recent = dict(islice(self.values.hints.items(), _MOST_HINTS))
            self.values.hints = {id(value): key if isinstance(key, str) else "x", **recent}
        return None

    def begin_item(self, place: Place, array: Any, index: int) -> Begun | None:
        """Iterating and unpacking take items with no hook of their own."""
        return self.begin(place, spellings.getitem, (array, index), None, None, False, True)

    def took(self, place: Place, iterator: Any, item: Any) -> None:
        state = iterator.__reduce__() if type(iterator) is harmless.ARRAY_ITERATOR else None
        if state and type(array := state[1][0]) is np.ndarray:
            self.check_shape(array, place)
            if begun := self.begin_item(place, array, int(state[2]) - 1):
                self.end(begun, item)
        elif arrays := harmless.read_by_iterating(iterator):
            self.use(place, arrays, "iterates over the elements of an array")
        elif (
            arrays is None
            and any(isinstance(leaf, Number | np.bool) for leaf in leaves_of(item))
            and (type(iterator) is not GeneratorType or self.is_plain(iterator.gi_code))
        ):
            self.use_unseen(place, iterator, "iterates")

    def before_test(self, place: Place, value: Any) -> None:
        value = unwrapped(value)
        if type(value) is np.ndarray and value.ndim and value.size > 1:  # it is unpacked
            self.check_shape(value, place)
            has_elements = value.ndim == 1 and not self.values.is_constant(self.values.known(value))
            for index in range(len(value) if has_elements else 0):
                if begun := self.begin_item(place, value, index):
                    self.end(begun, item := value[index])
                    self.check_scalar("value", item, place)
            return
        if type(value) is np.ndarray and value.size == 1:
            if value.ndim:  # it may be unpacked
                self.check_shape(value, place)
            self.settle_doubts()
            ref = self.values.ref_for(value, place, self.emit)
            self.emit(Statement("truth", Spelling.CHECK, (ref, bool(value)), place=place))
        elif isinstance(value, np.generic) or type(value) in (float, complex):
            self.check_scalar("truth", value, place)
        elif type(value) not in harmless.CONTAINERS:
            self.use(place, value, "asks an object for its truth or its items")
        self.settle_doubts()

    def before_use(self, place: Place, value: Any) -> None:
        is_tuple = (
            isinstance(value, tuple) and type(value) in harmless.CONTAINERS and type(value) is not tuple
        )
        if is_tuple and isinstance(self.naming.wording(user_frame()).node, ast.Subscript):
            return  # as in `np.linalg.eigh(a)[0]`
        if type(value) not in spellings.own_types:
            self.use(place, value, "takes a value out of the program's sight")

    def before_store(self, place: Place, container: Any) -> None:
        if type(container) not in (list, dict) and type(container) not in spellings.own_types:
            self.use(place, container, "stores in a way that a program cannot repeat", may_write=True)

    def before_set(self, place: Place, owner: Any, name: str) -> None:
        """The store runs code: NumPy's, or a setter."""
        if isinstance(unwrapped(owner), np.ndarray):
            self.refuse(f"Line {place.line} sets {name} of an array, which a program cannot repeat.")
        elif type(owner) not in (type, type(np.empty(0).flags)):
            self.use(place, owner, f"sets {name} by code that the recording cannot see into", may_write=True)

    def use_unseen(self, place: Place, value: Any, what: str) -> None:
        if reached := within_reach(value):
            self.use(place, reached, f"{what} in code that the recording cannot see into")

    def use_variables(self, place: Place, names: Sequence[str]) -> None:
        scope = ChainMap(*scopes_of(user_frame())) if names else ChainMap()
        for name in names:
            self.use_unseen(place, unwrapped(scope.get(name)), f"uses {name}")

    def barrier(self, place: Place, value: Any, names: tuple[str, ...] | None) -> None:
        """`names` are the variables that the code which follows reads, where it runs as written."""
        self.look_away()
        self.use_variables(place, names or ())
        if type(enter := attribute(type(value), "__enter__")) is FunctionType and is_users(enter):
            reached = [getattr(value, "__dict__", None), globals_read(enter)]
            self.use_unseen(place, reached, "enters a context")
        leaves = [] if type(unwrapped(value)) is np.ndarray else leaves_of(value)
        held = [
            leaf for leaf in leaves if isinstance(leaf, np.ndarray | np.generic) or self.values.known(leaf)
        ]
        self.use(place, held, "takes an array out of the program's sight")

    def before_call(self, place: Place, callee: Any, args: tuple[Any, ...]) -> None:
        owner = getattr(callee, "__self__", None) if type(callee) in harmless.BOUND_METHODS else None
        function = getattr(callee, "__func__", callee) if owner is not None else callee
        is_ours = library_of(function) == "nbdispatch" or type(owner) in spellings.own_types
        if is_ours or harmless.keeps_arguments(callee, args):
            return  # ours reports what it does
        is_numpys = isinstance(function, np.ufunc) or type(function) is type(np.sum)
        if is_numpys and any(type(arg) in spellings.own_types for arg in args):
            return  # NumPy passes the call on
        if harmless.makes_text(callee):
            return self.before_format(place, args)
        name = str(getattr(function, "__name__", type(callee).__name__))
        if harmless.measures(callee, args):
            for arg in args:
                self.check_shape(unwrapped(arg), place)
            return None
        if (callee is eval or callee is exec) and args and type(args[0]) is str:
            with suppress(SyntaxError, ValueError):  # the call will raise it
                self.use_variables(place, names_read(ast.parse(args[0].strip())))
        reads_text = self.has_formatted and name in _PARSE_NUMBERS and str in map(type, args)
        if reads_text or (isinstance(function, FunctionType) and is_users(function)):
            return self.escape(place, f"calls {name}, which the recording cannot see into")
        if (wrapped := attribute(function, "__wrapped__")) is not UNKNOWN:
            self.use_unseen(place, wrapped, f"calls {name}, and so may read an array")
        given = [arg for arg in (owner, *args) if not isinstance(arg, ModuleType)]
        plain = [arg for arg in given if type(arg) not in spellings.own_types]
        may_write = harmless.read_by_call(callee, args) is None
        return self.use(place, plain, f"hands data to {name}, which the recording cannot see into", may_write)

    # The end

    def returned(self, value: Any) -> Any:
        """What a traced function gave. A bool that only one instruction could have made is that one's."""
        value = unwrapped(value)
        if isinstance(value, np.bool) and len(self.bools[bool(value)]) == 1:
            return self.bools[bool(value)][0][0]
        if type(value) is dict and all(type(key) in (str, int) for key in value):
            return {key: self.returned(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self.returned, value))
        return self.encoded(value, NOWHERE)

    def living_results(self, where: FrameType | dict[str, Any]) -> dict[str, Any]:
        made = {ref for statement in self.listing.statements for ref in statement.results}

        def result_of(value: Any) -> Ref | None:
            return ref if (ref := self.values.known(unwrapped(value))) in made else None

        named: dict[str, Any] = {name: ref for name, value in variables(where) if (ref := result_of(value))}
        alive = self.values.held_arrays()
        scalars = self.values.scalars  # a scalar is alive if more than its entry and this call refer to it
        alive += [scalars[key][1] for key in scalars if sys.getrefcount(scalars[key][0]) > 2]
        numbered, rest = names_of(self.listing), made.intersection(alive) - set(named.values())
        named |= holders.held(variables(where), result_of, rest)
        rest -= set(refs_in(named))
        unnamed = {numbered[ref]: ref for ref in sorted(rest, key=lambda ref: ref.number)}
        return named | {name + "_" * (name in named): ref for name, ref in unnamed.items()}

    def finish(self, returns: Any) -> Listing:
        listing, self.is_active = self.listing, False
        failed = {begun.statement for begun in self.unfinished}
        if failed:
            text = f"Line {min(statement.place.line for statement in failed)} raised an error."
            listing.omitted.append(text)
            if not listing.refusal and listing.statements[-1] not in failed:
                self.refuse(text)
        ran = [statement for statement in listing.statements if statement not in failed]
        listing.statements = [*self.values.prelude, *ran]
        listing.returns = returns
        if self.values.has_fixed_shapes:
            listing.any_shape.clear()
        if not listing.refusal:
            self.values.watch.check_all()
            self.check_types(array for array, _ in self.values.alive())
        if not listing.refusal:
            self.refuse(self.origins.last_look() if self.origins else None)
        self.values.watch.stop()
        return listing


class Recorders:
    """What the hooks talk to: the recorders of one thread or task, innermost last."""

    def __init__(self, *members: Recorder) -> None:
        self.members = members

    def _active(self) -> list[Recorder]:
        return [member for member in self.members if member.is_active]

    def begin(self, *details: Any) -> dict[Recorder, Begun] | None:
        return {member: begun for member in self._active() if (begun := member.begin(*details))} or None

    def composite(self, *details: Any) -> AbstractContextManager[list[Any]]:
        """Only a recording that is to be compared needs it."""
        keeping = [member for member in self._active() if member.values.copies is not None]
        return keeping[-1].composite(*details) if keeping else nullcontext([])

    def stores_to(self, array: Any) -> int:
        """A count that grows whenever an instruction writes to the array's memory."""
        return sum(member.stores[id(outermost(array))] for member in self.members)

    def end(self, record: dict[Recorder, Begun], result: Any) -> None:
        for member, begun in record.items():
            member.end(begun, result)

    def ran(self, records: Any, where: Plan | str, seconds: float) -> None:
        records = records if isinstance(records, list) else [records]
        for member in self.members:
            if statements := [record[member].statement for record in records if member in record]:
                member.ran(statements, where, seconds)

    def __getattr__(self, name: str) -> Any:
        def tell(place: Place | None, *details: Any) -> None:
            for member in self._active():
                getattr(member, name)(place or NOWHERE, *details)

        return vars(self).setdefault(name, tell)
