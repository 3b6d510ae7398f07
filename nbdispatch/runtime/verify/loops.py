"""`--verify` for a compiled loop: run a turn compiled, undo it, and compare what the interpreter makes of it.

Compiled code has no effect but on the data that it can reach, so all of that is saved first. A sample of the
turns is checked: the first few, and then as many as take a fifth of the time."""

import random
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from operator import is_
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.program.ir import Place
from nbdispatch.runtime.frames import ITEMS, POSITION, is_quiet
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.stats.counters import note
from nbdispatch.runtime.unbound import UNBOUND

_FIRST_TURNS = 3
_PATIENCE = 4
"""Times as long as a check took, until the next."""
_MOST_OBJECTS = 1_000_000
_SEQUENCES = (list, tuple, deque)
_CHANGE_A_SET = (set.add, set.discard, set.pop, set.remove)
_HOLDERS: dict[type, Callable[[list[Any]], Iterable[Any]]] = {
    type(iter({})): dict.fromkeys,
    type(iter({}.values())): lambda items: dict(enumerate(items)).values(),
    type(iter({}.items())): lambda items: dict(items).items(),
    type(iter(set())): set,
}
"""For the iterators whose own copy is one over a list, which the code would not take."""


class _TooMuch(Exception):
    pass


def _slots(kind: type) -> list[Any]:
    return [
        each for base in kind.__mro__ for each in vars(base).values() if type(each) is MemberDescriptorType
    ]


def _attempt(read: Callable[..., Any], *args: Any) -> Any:
    try:
        return read(*args)
    except (AttributeError, ValueError):
        return UNBOUND


def _restore_items(sequence: Any, items: list[Any]) -> None:
    """Only if it has changed, since an outer loop over a deque would notice."""
    if len(sequence) != len(items) or not all(map(is_, sequence, items)):
        sequence.clear()
        sequence.extend(items)


def _restore_entries(mapping: Any, entries: list[tuple[Any, Any]]) -> None:
    """Filling it anew would close its gaps, and a loop over it would then skip keys."""
    while len(mapping) > len(entries):
        mapping.popitem()
    if not all(key is entry[0] for key, entry in zip(mapping, entries, strict=False)):
        mapping.clear()
    for key, item in entries:
        mapping[key] = item


def _changes_a_set(code: Any) -> bool:
    """The order of a set depends on its history, which cannot be put back."""
    callees = (getattr(each, "callee", None) for each in code.alive)
    return any(callee is method for callee in callees for method in _CHANGE_A_SET)


class _State:
    """Of all that some objects lead to: a picture of each that can be compared, and how to put them back."""

    def __init__(self, objects: Iterable[Any], namespace: dict[str, Any]) -> None:
        self._numbers = {id(namespace): 0}
        self._alive: list[Any] = []
        self._undo: list[Callable[[], Any]] = []
        self.pictures = list(map(self._picture, objects))

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def _picture(self, value: Any) -> Any:
        kind = type(value)
        if kind in (bool, int, str, bytes, range) or value is None or value is UNBOUND:
            return kind, value
        if issubclass(kind, float | complex | np.generic):
            return kind, repr(value)
        if kind is not tuple and id(value) in self._numbers:
            return self._numbers[id(value)]
        if len(self._alive) > _MOST_OBJECTS:
            raise _TooMuch
        self._alive.append(value)
        self._numbers[id(value)] = len(self._numbers) if kind is not tuple else 0
        return kind, self._contents(value)

    def _contents(self, value: Any) -> Any:
        kind, random_module = type(value), sys.modules.get("numpy.random")
        if kind is np.ndarray:
            copy = value.copy()
            self._undo += [lambda: np.copyto(value, copy)] * value.flags.writeable
            return (
                value.dtype,
                value.shape,
                (np.where(copy != copy, np.nan, copy) if copy.dtype.kind in "fc" else copy).tobytes(),
            )
        if kind in _SEQUENCES or issubclass(kind, tuple):
            items = list(tuple.__iter__(value) if issubclass(kind, tuple) else value)
            self._undo += [partial(_restore_items, value, items)] * (kind in (list, deque))
            return list(map(self._picture, items))
        if kind is set:
            return value.copy()
        if issubclass(kind, dict) and kind.__module__ in ("builtins", "collections"):
            entries = list(value.items())
            self._undo.append(partial(_restore_entries, value, entries))
            return self._picture(tuple(entries))
        if kind is CellType:
            held = _attempt(getattr, value, "cell_contents")
            self._undo.append(
                lambda: (
                    delattr(value, "cell_contents")
                    if held is UNBOUND
                    else setattr(value, "cell_contents", held)
                )
            )
            return self._picture(held)
        if kind is random.Random:
            state = value.getstate()
            self._undo.append(lambda: value.setstate(state))
            return state
        if random_module and kind in (random_module.Generator, random_module.RandomState):
            state = value.__getstate__() or value.bit_generator.state
            is_legacy = kind is random_module.RandomState
            self._undo.append(
                lambda: value.set_state(state) if is_legacy else setattr(value.bit_generator, "state", state)
            )
            return self._picture(state)
        return self._attributes(value)

    def _attributes(self, value: Any) -> Any:
        if isinstance(value, type | ModuleType | FunctionType):
            return None
        held = (
            {slot: _attempt(slot.__get__, value) for slot in _slots(type(value))}
            if hasattr(type(value), "__slots__")
            else {}
        )
        self._undo.append(
            lambda: [slot.__set__(value, each) for slot, each in held.items() if each is not UNBOUND]
        )
        return self._picture((*held.values(), _attempt(object.__getattribute__, value, "__dict__")))


def _copy_of(iterator: Any) -> Any:
    """It is good for one item."""
    make, args, *state = iterator.__reduce__()
    if holder := _HOLDERS.get(type(iterator)):
        return iter(holder(args[0][:1]))
    copy = make(*(_copy_of(arg) if hasattr(arg, "__next__") else arg for arg in args))
    if state and state[0] is not None:
        copy.__setstate__(state[0])
    return copy


class LoopCheck:
    def __init__(self, place: Place) -> None:
        self._place, self._checks, self._next_at = place, 0, 0.0
        self._expected: tuple[Any, ...] | None = None

    def _state(
        self, variables: dict[str, Any], visit: hooks.Visit, code: hooks.MachineCode, inputs: list[Any]
    ) -> _State:
        names = visit.frame.f_globals
        values = [
            (variables if output.owner < 0 else names).get(output.name, UNBOUND) for output in code.outputs
        ]
        return _State([*values, *inputs], names)

    def _compare(self, visit: hooks.Visit) -> None:
        assert self._expected
        (frame, position, code, inputs, pictures), self._expected = self._expected, None
        if frame != id(visit.frame) or position != visit.locals[POSITION]:
            return
        names = [*(output.name for output in code.outputs), *["data that it changes"] * len(inputs)]
        found = self._state(visit.locals, visit, code, inputs).pictures
        wrong = next(
            (name for name, ours, theirs in zip(names, pictures, found, strict=True) if ours != theirs), None
        )
        text = f"another value than Python for {wrong}, in turn {position}"
        note(
            self._place,
            reasons.MISMATCH(self._place.line, "the compiled loop", text) if wrong else reasons.VERIFIED,
        )

    def _rehearse(self, visit: hooks.Visit, code: hooks.MachineCode, inputs: list[Any]) -> None:
        variables, names, items = visit.locals.copy(), visit.frame.f_globals, visit.locals[ITEMS]
        if _changes_a_set(code):
            return note(self._place, reasons.LOOP_NOT_VERIFIED("it changes a set"))
        if hasattr(type(items), "__next__"):
            if not is_quiet(items) or type(items).__module__ == "itertools":
                return note(self._place, reasons.LOOP_NOT_VERIFIED("its items cannot be taken twice"))
            variables[ITEMS] = _copy_of(items)
        inputs = [
            each
            for each, given in zip(inputs, code.inputs, strict=True)
            if not given.is_variable and given.key != "__globals__"
        ]
        assigned = {
            output.name: names.get(output.name, UNBOUND) for output in code.outputs if output.owner >= 0
        }
        before = self._state(variables, visit, code, inputs)
        try:
            if hooks.run_one_turn(code, variables, names, visit.cells):
                pictures = self._state(variables, visit, code, inputs).pictures
                self._expected = id(visit.frame), visit.locals[POSITION] + 1, code, inputs, pictures
        finally:
            before.restore()
            for name, value in assigned.items():
                names.pop(name, None) if value is UNBOUND else names.update({name: value})
        return None

    def at_turn(self, visit: hooks.Visit, code: hooks.MachineCode, inputs: list[Any]) -> bool:
        """Whether the interpreter is to take the turn."""
        started = time.perf_counter()
        if not self._expected and started < self._next_at:
            return False
        try:
            if has_compared := bool(self._expected):
                self._compare(visit)
            is_due = self._checks < _FIRST_TURNS or not has_compared
            if is_due:
                self._checks += 1
                self._rehearse(visit, code, inputs)
        except (_TooMuch, RecursionError):
            note(self._place, reasons.LOOP_NOT_VERIFIED("it reaches too many objects"))
        if self._checks >= _FIRST_TURNS:
            self._next_at = max(self._next_at, started + (1 + _PATIENCE) * (time.perf_counter() - started))
        return self._expected is not None
