"""The machine code of an elementwise expression, called as `copy_rows` in `arrays.c` is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbdispatch.compiler.types import Type

LANES = 8
_ORDERINGS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
_BITWISE = {f"bitwise_{name}": f"{name} {{t}} {{0}}, {{1}}" for name in ("and", "or", "xor")}
_OF_INTEGERS = {
    "add": "add {t} {0}, {1}",
    "subtract": "sub {t} {0}, {1}",
    "multiply": "mul {t} {0}, {1}",
    "square": "mul {t} {0}, {0}",
    "negative": "sub {t} zeroinitializer, {0}",
    "equal": "icmp eq {t} {0}, {1}",
    "not_equal": "icmp ne {t} {0}, {1}",
    **_BITWISE,
}
TEMPLATES = {
    "f": {
        "add": "fadd {t} {0}, {1}",
        "subtract": "fsub {t} {0}, {1}",
        "multiply": "fmul {t} {0}, {1}",
        "divide": "fdiv {t} {0}, {1}",
        "square": "fmul {t} {0}, {0}",
        "negative": "fneg {t} {0}",
        "absolute": "@fabs",
        "sqrt": "@sqrt",
        "equal": "fcmp oeq {t} {0}, {1}",
        "not_equal": "fcmp une {t} {0}, {1}",
    },
    **{
        kind: _OF_INTEGERS
        | {name: f"icmp {sign}{test} {{t}} {{0}}, {{1}}" for name, test in _ORDERINGS.items()}
        | {"minimum": f"@{sign}min", "maximum": f"@{sign}max"}
        for kind, sign in ("is", "uu")
    },
    "b": _BITWISE | {"invert": "icmp eq {t} {0}, zeroinitializer"},
}
"""By the kind of the operands and the ufunc's name. IEEE 754 fixes the bits of those on floats, whose
orderings are left out because they would raise a flag for a NaN."""


class Step(NamedTuple):
    name: str
    """A ufunc's, or "cast"."""
    args: Sequence[int]
    """Operands are numbered first, and then the steps."""
    result: Type


def _cast(source: Type, target: Type) -> str:
    wide = np.dtype(target.of).itemsize - np.dtype(source.of).itemsize
    sign = "s" if source.kind == "i" else "u"
    if target.kind == "f":
        return f"{sign}itofp" if source.kind != "f" else "fpext" if wide > 0 else "fptrunc"
    return "bitcast" if source.parts == target.parts else "sext" if sign == "s" else "zext"


class _Writer:
    def __init__(self, operands: Sequence[Type], steps: Sequence[Step], declarations: set[str]) -> None:
        self.types, self.steps = (
            [*(kind.element for kind in operands), *(step.result for step in steps)],
            steps,
        )
        self.count, self.declarations = len(operands), declarations
        self.lines: list[str] = []
        self.data: list[str] = []

    def emit(self, text: str) -> str:
        self.lines.append(f"%k{len(self.lines)} = {text}")
        return f"%k{len(self.lines) - 1}"

    def access(self, index: int, offset: str, lanes: int, stored: str = "") -> str:
        part = self.types[index if index < self.count else -1].parts[0]
        own, held = _vector(part, lanes), _vector("i8" if part == "i1" else part, lanes)
        place = self.emit(f"getelementptr i8, i8* {self.data[index]}, i64 {offset}")
        place = f"{held}* {self.emit(f'bitcast i8* {place} to {held}*')}, align 1"
        if stored:
            stored = stored if own == held else self.emit(f"zext {own} {stored} to {held}")
            self.lines.append(f"store {held} {stored}, {place}")
            return stored
        value = self.emit(f"load {held}, {place}")
        return value if own == held else self.emit(f"icmp ne {held} {value}, zeroinitializer")

    def splat(self, index: int, value: str) -> str:
        part = self.types[index].parts[0]
        first = self.emit(f"insertelement {_vector(part, LANES)} undef, {part} {value}, i32 0")
        return self.emit(
            f"shufflevector {_vector(part, LANES)} {first}, {_vector(part, LANES)} undef, "
            f"<{LANES} x i32> zeroinitializer"
        )

    def body(self, fixed: dict[int, str], strides: Sequence[str], index: str, lanes: int) -> None:
        offsets = {stride: self.emit(f"mul i64 {index}, {stride}") for stride in dict.fromkeys(strides)}
        values = [fixed.get(n) or self.access(n, offsets[strides[n]], lanes) for n in range(self.count)]
        for name, args, result in self.steps:
            source = self.types[args[0]]
            kind, operands = _vector(source.parts[0], lanes), [values[arg] for arg in args]
            if name == "cast":
                text = f"{_cast(source, result)} {kind} {operands[0]} to {_vector(result.parts[0], lanes)}"
            elif (text := TEMPLATES[source.kind][name]).startswith("@"):
                suffix = f"v{lanes}" * (lanes > 1) + {"double": "f64", "float": "f32"}.get(*source.parts * 2)
                function = f"{kind} @llvm.{text[1:]}.{suffix}"
                self.declarations.add(f"declare {function}({', '.join([kind] * len(args))})")
                text = f"call {function}({', '.join(f'{kind} {operand}' for operand in operands)})"
            else:
                text = text.format(*operands, t=kind)
            values.append(self.emit(text))
        self.access(self.count, offsets[strides[-1]], lanes, values[-1])


def _vector(part: str, lanes: int) -> str:
    return part if lanes == 1 else f"<{lanes} x {part}>"


def kernel_text(
    operands: Sequence[Type],
    steps: Sequence[Step],
    repeated: set[int],
    is_long: bool,
    has_rows: bool,
    declarations: set[str],
) -> str:
    """All after the function's name. The operands in `repeated` are expected to have a step of 0.

    The output overlaps no operand, so the last vector may cover elements again."""
    writer, numbers = _Writer(operands, steps, declarations), range(len(operands) + 1)
    lines = writer.lines

    def loaded(base: str, kind: str, index: int) -> str:
        return writer.emit(
            f"load {kind}, {kind}* {writer.emit(f'getelementptr {kind}, {kind}* {base}, i64 {index}')}"
        )

    lines += ["(i8** %args, i64* %counts, i64* %steps, i64* %row_steps) nounwind {", "entry:"]
    count, rows = loaded("%counts", "i64", 0), loaded("%counts", "i64", 1) if has_rows else "1"
    writer.data = starts = [loaded("%args", "i8*", n) for n in numbers]
    scalars = {n: writer.access(n, "0", 1) for n, kind in enumerate(operands) if not kind.is_array}
    strides = ["0" if n in scalars else loaded("%steps", "i64", n) for n in numbers]
    fixed = {n: writer.splat(n, value) for n, value in scalars.items() if is_long}
    sizes = [
        str(np.dtype(kind.of).itemsize * (n not in repeated))
        for n, kind in enumerate([*operands, steps[-1].result])
    ]
    fits = writer.emit(f"icmp sge i64 {count}, {LANES}")
    for n in (n for n in numbers if n not in scalars and is_long):
        fits = writer.emit(f"and i1 {fits}, {writer.emit(f'icmp eq i64 {strides[n]}, {sizes[n]}')}")
    lines += ["br label %row", "row:", "%number = phi i64 [0, %entry], [%following, %done]"]
    if has_rows:
        offsets = [writer.emit(f"mul i64 %number, {loaded('%row_steps', 'i64', n)}") for n in numbers]
        writer.data = [
            writer.emit(f"getelementptr i8, i8* {start}, i64 {offset}")
            for start, offset in zip(starts, offsets, strict=True)
        ]
    if is_long:
        lines += [
            f"br i1 {fits}, label %spread, label %single",
            "spread:",
            f"%last = sub i64 {count}, {LANES}",
        ]
        fixed |= {n: writer.splat(n, writer.access(n, "0", 1)) for n in repeated - scalars.keys()}
        lines += ["br label %wide", "wide:", "%start = phi i64 [0, %spread], [%capped, %wide]"]
        writer.body(fixed, sizes, "%start", LANES)
        lines += [
            f"%further = add i64 %start, {LANES}",
            "%is_inside = icmp slt i64 %further, %last",
            "%capped = select i1 %is_inside, i64 %further, i64 %last",
            "%has_more = icmp slt i64 %start, %last",
            "br i1 %has_more, label %wide, label %done",
        ]
    else:
        lines.append("br label %single")
    lines += ["single:", "%index = phi i64 [0, %row], [%next, %single]"]
    writer.body(scalars, strides, "%index", 1)
    lines += [
        "%next = add i64 %index, 1",
        f"%goes_on = icmp slt i64 %next, {count}",
        "br i1 %goes_on, label %single, label %done",
    ]
    lines += ["done:", "%following = add i64 %number, 1", f"%has_rows = icmp slt i64 %following, {rows}"]
    return "\n".join([*lines, "br i1 %has_rows, label %row, label %end", "end:", "ret void", "}"])
