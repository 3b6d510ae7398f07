"""Constants as the source wrote them, such as `0.5 * dt`, where that gives the recorded number."""

import ast
import operator
from collections.abc import Container, Mapping
from functools import cache
from typing import Any

from nbdispatch.program.listing import Listing

_ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_LONGEST = 200


def _value(node: ast.expr, constants: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(int() | float() | complex() as number):
            return number
        case ast.Name(name):
            return constants[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, constants)
        case ast.BinOp(left, op, right):
            first, second = _value(left, constants), _value(right, constants)
            if not isinstance(op, ast.Pow) or (abs(second) <= 64 and abs(first) < 1e300):
                return _ARITHMETIC[type(op)](first, second)
    raise LookupError


def sound_formulas(listing: Listing, taken: Container[str]) -> dict[str, str]:
    """Those that are right wherever they stand, each with its code. A file's text may be anything."""
    constants = {name: value for name, value in listing.constants.items() if name not in taken}

    @cache
    def read(text: str) -> tuple[str, str]:
        try:
            node = ast.parse(text[:_LONGEST], mode="eval").body
            return repr(_value(node, constants)), ast.unparse(node)
        except (ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):
            return "", ""

    verdicts: dict[str, bool] = {}
    for statement in listing.statements:
        for position, text in statement.formulas.items():
            arg = statement.args[position] if 0 <= position < len(statement.args) else None
            verdicts[text] = verdicts.get(text, True) and read(text)[0] == repr(arg)
    return {text: read(text)[1] for text, is_sound in verdicts.items() if is_sound}


def names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
