"""What a program depends on besides its instructions.

A program must never take the wrong branch. Where the code looks at a scalar or a shape, the program
gets a check. Where an array goes to code that cannot be seen, the program can no longer be replayed,
unless nothing that follows could depend on it.
"""

import warnings
from typing import Any

import numpy as np

from nbdispatch.program.ir import Place
from nbdispatch.program.listing import MOST_INSTRUCTIONS, MOST_LEVELS, Listing, Ref, Spelling, Statement
from nbdispatch.runtime.device import harmless
from nbdispatch.runtime.recording.reach import within_reach
from nbdispatch.runtime.recording.values import Owes, Values, unwrapped

_MOST_OMISSIONS = 20
_ROOM_FOR_CHECKS = 100
_TOO_LONG = "The recording reached its limit of {:,} instructions, and stopped."


def leaves_of(value: Any, levels: int = MOST_LEVELS) -> list[Any]:
    value = unwrapped(value)
    if type(value) is slice:
        return [value.start, value.stop, value.step]
    if type(value) not in harmless.CONTAINERS or not levels:
        return [value]
    items = [*value, *value.values()] if type(value) is dict else value
    return [leaf for item in items for leaf in leaves_of(item, levels - 1)]


class Dependence:
    def __init__(self, keep_inputs: bool) -> None:
        self.listing = Listing()
        self.values = Values(self.listing, keep_inputs, self.found_write)
        self.is_active = True
        self.checked: set[tuple[str, Ref]] = set()
        self.bools: dict[bool, list[tuple[Ref, Place]]] = {False: [], True: []}
        self.has_array_work = False
        self.doubts: list[Statement | str] = []
        """Checks and refusals that matter only if the code goes on to compute or to branch."""

    def emit(self, statement: Statement) -> None:
        self.settle_doubts()
        self.listing.statements.append(statement)
        self.has_array_work |= not self.is_on_keywords(statement)
        if self.is_active and len(self.listing.statements) >= MOST_INSTRUCTIONS - _ROOM_FOR_CHECKS:
            self.is_active = False
            self.listing.refusal = text = _TOO_LONG.format(MOST_INSTRUCTIONS)
            self.listing.omitted.append(text)
            warnings.warn(text, UserWarning, stacklevel=2)

    def is_on_keywords(self, statement: Statement) -> bool:
        """Whether it is Python's own arithmetic, on keywords alone."""
        return statement.spelling in (Spelling.OPERATOR, Spelling.BUILTIN) and all(
            self.values.owes(ref) is Owes.KEYWORDS and not self.listing.types[ref.number].shape
            for ref in statement.operands
        )

    def fix_keywords(self, place: Place) -> None:
        for ref, value in self.listing.keywords.values():
            self.check("value", ref, value, place)

    def settle_doubts(self) -> None:
        doubts, self.doubts = self.doubts, []
        for doubt in doubts:
            if isinstance(doubt, str):
                self.refuse(doubt)
            elif len(self.listing.statements) < MOST_INSTRUCTIONS:
                self.listing.statements.append(doubt)
            else:
                self.refuse("The recording reached its limit of instructions.")

    def check(self, what: str, ref: Ref | None, seen: Any, place: Place) -> None:
        if ref and not self.values.is_constant(ref) and (what, ref) not in self.checked:
            self.checked.add((what, ref))
            self.doubts.append(Statement(what, Spelling.CHECK, (ref, seen), place=place))

    def check_scalar(self, what: str, scalar: Any, place: Place) -> None:
        if isinstance(scalar, np.bool):
            for ref, where in self.bools[bool(scalar)]:
                self.check("truth", ref, bool(scalar), place if place.line else where)
            self.bools[bool(scalar)] = []
        elif isinstance(scalar, np.generic):
            if scalar.dtype.kind in "iufc" and scalar.dtype.char not in "gG":
                seen = bool(scalar) if what == "truth" else scalar
                self.check(what, self.values.known(scalar), seen, place)
            elif self.values.known(scalar):
                self.escape(place, "uses a value that a program cannot hold", may_write=False)
        elif type(scalar) in (float, complex):
            self.check(what, self.values.known(scalar), bool(scalar) if what == "truth" else scalar, place)

    def check_shape(self, array: Any, place: Place) -> None:
        if not (ref := self.values.known(array)):
            self.values.measured.update([id(array)] * (type(array) is np.ndarray))
        elif ref in self.listing.inputs.values():
            self.listing.any_shape.discard(ref)
        elif isinstance(array, np.ndarray):
            self.check("shape", ref, array.shape, place)

    def escape(self, place: Place, what: str, may_write: bool = True) -> None:
        text = f"{f'Line {place.line}' if place.line else 'The code'} {what}."
        if text not in self.listing.omitted and len(self.listing.omitted) < _MOST_OMISSIONS:
            self.listing.omitted.append(text)
        self.doubts.append(text)
        if may_write:
            self.look_away()

    def use(self, place: Place, value: Any, what: str, may_write: bool = False) -> None:
        """The code does something with `value` that the program cannot repeat."""
        leaves = leaves_of(value)
        for leaf in leaves:
            self.check_scalar("value", leaf, place)
        arrays = harmless.arrays_in(leaves)
        owed = [self.values.owes(self.values.known(array)) for array in arrays or ()]
        if arrays is None or Owes.KEYWORDS in owed:
            self.fix_keywords(place)
        if arrays is None:  # an object of unknown kind, which may hold arrays
            if self.has_array_work or any(isinstance(item, np.ndarray) for item in within_reach(leaves)):
                self.escape(place, what)
        elif Owes.INPUTS in owed or (owed and may_write):
            self.escape(place, what, may_write)
        elif may_write:  # as `exec` can, though it is handed nothing
            self.look_away()

    def refuse(self, reason: str | None) -> None:
        if reason:
            self.listing.refusal = self.listing.refusal or reason
            self.values.watch.stop()

    def found_write(self, array: Any) -> None:
        calls = [doubt for doubt in self.doubts if isinstance(doubt, str)][-1:]  # the likely cause
        name = self.values.name_of(array)
        self.refuse(" ".join([*calls, f"Code that the recording cannot see changed {name}."]))

    def look_away(self) -> None:
        """Code that no hook sees is about to run, which is harmless only if it changes no array."""
        if not self.listing.refusal:
            self.values.watch.look_away()
