"""A program as the source of one Python function, for NumPy or CuPy. Names in it stay names."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from nbdispatch.ops.tables import OPERATORS
from nbdispatch.program.ir import Value
from nbdispatch.program.listing import Listing, Ref, Spelling, Statement, inlined, last_uses
from nbdispatch.program.text import call_text, index_text, literal_text, type_text

_MODULES = {
    "numpy": ("np", "import numpy as np", "from scipy import special"),
    "cupy": ("cp", "import cupy as cp\nimport numpy as np", "from cupyx.scipy import special"),
}
_CHECKS = {"truth": "bool({0}) is not {1}", "shape": "{0}.shape != {1}", "value": "{0} != {1}"}


class _Compound(str):
    """The text of an expression that needs brackets to be an operand."""


def _number(value: complex) -> str:
    if isinstance(value, complex):
        return f"complex({_number(value.real)}, {_number(value.imag)})"
    return repr(value) if not isinstance(value, float) or math.isfinite(value) else f"float({str(value)!r})"


class _PythonWriter:
    def __init__(self, listing: Listing, module: str) -> None:
        self.listing, self.module = listing, module
        self.texts: dict[Ref, str] = {ref: name for name, ref in listing.inputs.items()}

    def text(self, value: Any) -> str:
        if isinstance(value, Ref):
            return self.texts[value]
        if isinstance(value, np.generic):
            return f"np.{type(value).__name__}({_number(value.item())})"
        if isinstance(value, bool | int | float | complex):
            return _Compound(text) if (text := _number(value)).startswith("-") else text
        if isinstance(value, np.dtype):
            has_name = value.isbuiltin == 1 and value.kind in "biufc"
            return self.text(value.type) if has_name else f"np.dtype({value.str!r})"
        if isinstance(value, type):
            return value.__name__ if value.__module__ == "builtins" else f"np.{value.__name__}"
        if isinstance(value, slice):
            return f"slice{self.text((value.start, value.stop, value.step))}"
        return literal_text(value, self.text)

    def operand(self, value: Any) -> str:
        text = self.text(value)
        return f"({text})" if isinstance(text, _Compound) else text

    def code(self, statement: Statement) -> str:
        op, args = statement.op, statement.args
        match statement.spelling:
            case Spelling.CHECK:
                test = _CHECKS[op].format(self.operand(args[0]), self.text(args[1]))
                test = f"{self.operand(args[0])} == {self.operand(args[0])}" if args[1] != args[1] else test
                return f"if {test}:\n        raise ValueError({mismatch(statement)!r})"
            case Spelling.WINDOW:
                return self.window(self.operand(args[0]), **statement.kwargs)
            case Spelling.ATTRIBUTE:
                return f"{self.operand(args[0])}.{op}"
            case Spelling.METHOD:
                return call_text(f"{self.operand(args[0])}.{op}", args[1:], statement.kwargs, self.text)
            case Spelling.FUNCTION:
                function = op if op.startswith("special.") else f"{self.module}.{op}"
                return call_text(function, args, statement.kwargs, self.text)
        if op in ("getitem", "setitem"):
            item = f"{self.operand(args[0])}[{index_text(args[1], self.text)}]"
            return item if op == "getitem" else f"{item} = {self.text(args[2])}"
        symbol = OPERATORS[op].symbol
        if statement.spelling is Spelling.IN_PLACE:
            return f"{self.text(args[0])} {symbol}= {self.text(args[1])}"
        if symbol == "abs":
            return f"abs({self.text(args[0])})"
        operands = list(map(self.operand, args))
        return _Compound(symbol + operands[0] if len(args) == 1 else f" {symbol} ".join(operands))

    def window(self, base: str, base_strides: Any, dtype: Any, shape: Any, offset: Any, strides: Any) -> str:
        shape, dtype, offset, strides = map(self.text, (shape, dtype, offset, strides))
        memory = f"{base}.ravel('K'), {offset}" if self.module == "np" else f"{base}.data + {offset}"
        return f"{self.module}.ndarray({shape}, {dtype}, {memory}, {strides})"


def mismatch(check: Statement) -> str:
    what = {
        "truth": "took a branch on a value",
        "shape": "used the shape of an array",
        "value": "used a value",
    }[check.op]
    where = f" at line {check.place.line}" if check.place.line else ""
    return f"the recorded code {what}{where} that is different for these inputs; record it again with them"


def _body(listing: Listing, writer: _PythonWriter) -> list[str]:
    """A variable is used again once its value is dead, so the function keeps few arrays alive."""
    updated = {
        statement.args[0] for statement in listing.statements if statement.spelling is Spelling.IN_PLACE
    }
    inline = inlined(listing) - updated
    needed_until = last_uses(listing)
    for statement in reversed(listing.statements):  # an inlined one's operands are read where it is written
        if statement.result in inline:
            for ref in statement.operands:
                needed_until[ref] = max(needed_until[ref], needed_until[statement.results[0]])
    dying: dict[int, list[str]] = defaultdict(list)
    lines, free, count = [], list[str](), 0
    for number, statement in enumerate(listing.statements):
        if statement.spelling is Spelling.WINDOW:
            base, strides = writer.operand(statement.args[0]), writer.text(statement.kwargs["base_strides"])
            error = "raise ValueError('an array has another memory layout')"
            lines.append(f"if {base}.strides != {strides}:\n        {error}")
        code = writer.code(statement)
        free += dying.pop(number, ())
        if statement.result in inline:
            writer.texts[statement.results[0]] = code
            continue
        for ref in statement.results:
            writer.texts[ref] = free.pop() if free else f"t{(count := count + 1)}"
            dying[max(needed_until[ref], number + 1)].append(writer.texts[ref])
        is_one_tuple = isinstance(statement.result, tuple) and len(statement.result) == 1
        targets = ", ".join(map(writer.text, statement.results)) + "," * is_one_tuple
        lines.append(f"{targets} = {code}" if targets else code)
    return [*lines, f"return {writer.text(listing.returns)}"]


def _type_check(name: str, wanted: Value) -> str:
    """Lengths that the code read, and dtypes that it passed on, are constants in the program."""
    message = f"the input {name!r} must be an array of {type_text(wanted)}"
    dtype = wanted.dtype.name if wanted.dtype.isnative and wanted.dtype.kind not in "SU" else wanted.dtype.str
    differs = f"{name}.shape != {wanted.shape} or {name}.dtype != {dtype!r}"
    return f"if {differs}:\n        raise ValueError({message!r})"


def to_python(listing: Listing, library: str) -> str:
    if library not in _MODULES:
        raise ValueError(f"programs are exported for 'numpy' or 'cupy', not for {library!r}")
    module, imports, special = _MODULES[library]
    imports += f"\n{special}" * any(statement.op.startswith("special.") for statement in listing.statements)
    checks = [_type_check(name, listing.types[ref.number]) for name, ref in listing.inputs.items()]
    body = "\n    ".join([*checks, *_body(listing, _PythonWriter(listing, module))])
    return f"{imports}\n\n\ndef program({', '.join(listing.inputs)}):\n    {body}\n"
