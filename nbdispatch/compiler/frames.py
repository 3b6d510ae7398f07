"""The frame of a compiled loop: its slots, its inputs, and the calls of helpers. See also `frame.h`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbdispatch.compiler.emitter import BasicBlock, Emitter, address
from nbdispatch.compiler.types import FACTS, POINTER, UNION, Type
from nbdispatch.compiler.values import Typed
from nbdispatch.runtime.native import hooks

FRAME = (POINTER, "%frame")
_SLOT_WORDS = 4


@dataclass(eq=False)
class Variable:
    """Each assignment is also stored in its slot, so that the code can leave at no cost."""

    name: str
    word: int
    """0 for one that the interpreter never needs."""
    composites: dict[Type, tuple[hooks.Layout, list["Variable"]]] = field(default_factory=dict)


class Frames(Emitter):
    def __init__(self) -> None:
        super().__init__()
        self.words = _SLOT_WORDS  # so that no slot is at 0
        self.owned: dict[int, None] = {}
        self.layouts: dict[Type, hooks.Layout] = {}
        self.inputs: list[hooks.Input] = []
        self.alive: list[Any] = []
        """What the machine code has the address of."""

    def new_words(self, count: int = _SLOT_WORDS) -> int:
        self.words += count
        return self.words - count

    def variable(self, name: str = "") -> Variable:
        return Variable(name, self.new_words())

    def slot_for(self, value: Typed) -> Variable:
        """Only one that lends a value to a helper may hold a view."""
        return Variable("", self.new_words(_SLOT_WORDS + 2 * value.type.ndim * (value.type.form == "VIEW")))

    def offset(self, word: int) -> int:
        return FACTS["words"] + 8 * word

    def layout(self, kind: Type) -> hooks.Layout:
        if kind not in self.layouts:
            dtype = np.dtype(kind.of) if kind.is_numpy or kind.is_array else None
            self.layouts[kind] = hooks.Layout(
                form=FACTS[kind.form], type=kind.of, dtype=dtype, ndim=kind.ndim
            )
        return self.layouts[kind]

    def tag(self, value: Typed | Type) -> str:
        if isinstance(value, Typed):
            return value.part if value.type is UNION else self.tag(value.type)
        return str(id(self.layout(value)))

    def has_type(self, value: Typed, kind: Type) -> str:
        if value.type is not UNION:
            return "true" if value.type == kind else "false"
        return self.pure(f"icmp eq i64 {value.part}, {self.tag(kind)}")

    def pointer_to(self, value: Any) -> str:
        self.alive.append(value)
        return address(id(value))

    def read_slot(self, word: int, examples: Mapping[Type, Any], block: BasicBlock | None = None) -> Typed:
        """It has one of those types."""
        loaded: dict[tuple[int, str], str] = {}

        def part(place: int, kind: str) -> str:
            if (place, kind) not in loaded:
                loaded[place, kind] = self.load("%frame", self.offset(place), kind, block)
            return loaded[place, kind]

        options = [
            Typed(
                kind,
                [part(word + 2 - kind.is_reference + n, each) for n, each in enumerate(kind.parts)],
                example,
                home=block or self.block,
            )
            for kind, example in examples.items()
        ]
        return options[0] if len(options) == 1 else Typed(UNION, [part(word, "i64")], items=options)

    def write_slot(self, variable: Variable, value: Typed, owns: bool) -> None:
        """For a value of one type, or a union of those that are one part or none."""
        word, tag = variable.word, self.tag(value)
        if value.type.form == "COMPOSITE":
            if value.type not in variable.composites:
                items = [self.slot_for(item) for item in value.items]
                words = tuple(item.word for item in items)
                layout = hooks.Layout(form=FACTS["COMPOSITE"], type=value.type.of, items=words)
                variable.composites[value.type] = layout, items
                self.alive.append(layout)
            tag = str(id(variable.composites[value.type][0]))
        self.store("%frame", self.offset(word), "i64", tag)
        if value.type is UNION:
            self.store("%frame", self.offset(word + 2), *self._payload(value))
        elif value.type.is_reference and owns:
            self.owned[word + 1] = None
            place = self.pointer("%frame", self.offset(word + 1), "i8")
            self.do(self.call_text("hold", "void", FRAME, (POINTER, place), (POINTER, value.part)))
        elif value.type.form == "VIEW":
            assert not owns
            fields = [value.details["data"], *value.details["shape"], *value.details["strides"]]
            for n, part in enumerate([value.part, *fields], 1):
                self.store("%frame", self.offset(word + n), POINTER if n < 3 else "i64", part)
        else:
            for n, (kind, part) in enumerate(zip(value.type.parts, value.parts, strict=True)):
                self.store("%frame", self.offset(word + 2 - value.type.is_reference + n), kind, part)

    def _payload(self, union: Typed) -> tuple[str, str]:
        options = [option for option in union.items if option.parts]
        if len({(option.type.parts[0], option.part) for option in options}) == 1:
            return options[0].type.parts[0], options[0].part
        result = "0"
        for option in options:
            kind, part = option.type.parts[0], option.part
            if kind in ("float", "double"):
                width = "i32" if kind == "float" else "i64"
                kind, part = width, self.pure(f"bitcast {kind} {part} to {width}")
            part = part if kind == "i64" else self.pure(f"zext {kind} {part} to i64")
            result = (
                part if result == "0" else self.select(self.has_type(union, option.type), "i64", part, result)
            )
        return "i64", result

    def new_input(
        self, way: str, owner: int, key: Any, examples: Mapping[Type, Any], is_variable: bool = False
    ) -> Typed:
        word, layouts = self.new_words(), self.layouts_of(examples)
        self.owned[word + 1] = None
        self.inputs.append(
            hooks.Input(
                way=FACTS[way], owner=owner, key=key, layouts=layouts, word=word, is_variable=is_variable
            )
        )
        value = self.read_slot(word, examples, self.entry)
        value.slot = 0 if is_variable else word
        return value

    def layouts_of(self, types: Iterable[Type]) -> tuple[hooks.Layout, ...]:
        """The narrow ones first, since the first that fits is taken."""
        return tuple(
            map(self.layout, sorted(types, key=lambda kind: (kind.form == "OBJECT", kind.form == "INSTANCE")))
        )

    def operation(self, args: Sequence[int], results: Iterable[Type], **details: Any) -> hooks.Operation:
        kept = self.new_words(1 + FACTS["RING"])
        self.owned |= dict.fromkeys(range(kept, self.words))
        layouts = self.layouts_of(results)
        return hooks.Operation(args=tuple(args), layouts=layouts, out=self.new_words(), kept=kept, **details)

    def call_helper(self, name: str, operation: hooks.Operation, *more: tuple[str, str]) -> str:
        return self.emit(self.call_text(name, "i32", FRAME, (POINTER, self.pointer_to(operation)), *more))
