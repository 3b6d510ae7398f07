"""The source of plain code, and what its expressions stand for in a running frame."""

import ast
import builtins
import linecache
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from nbdispatch.ops.op import Kind
from nbdispatch.ops.tables import KINDS
from nbdispatch.runtime.recording.reach import UNKNOWN, attribute, names_read, outer_variables

_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_OPS = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.AugAssign)
_PLAIN = (bool, int, str, type(None), type(...))
_ARITHMETIC = {
    ast.Add: int.__add__,
    ast.Sub: int.__sub__,
    ast.Mult: int.__mul__,
    ast.FloorDiv: int.__floordiv__,
    ast.Mod: int.__mod__,
}


class SyntaxIndex:
    """A file's or a cell's syntax tree, with its nodes by position."""

    def __init__(self, text: str) -> None:
        self.parents: dict[ast.AST, Any] = {}
        self.by_end: dict[tuple[Any, Any], list[Any]] = defaultdict(list)
        self.by_line: dict[int, list[Any]] = defaultdict(list)
        """Functions and `with` statements."""
        self.attributes: dict[tuple[Any, Any], ast.Attribute] = {}
        self.stores: list[ast.Name] = []
        for node in ast.walk(ast.parse(text)):
            self.parents |= dict.fromkeys(ast.iter_child_nodes(node), node)
            if isinstance(node, _OPS):
                self.by_end[node.end_lineno, node.end_col_offset].append(node)
            match node:
                case ast.FunctionDef() | ast.Lambda():
                    self.by_line[[*getattr(node, "decorator_list", ()), node][0].lineno].append(node)
                case ast.Name(_, ast.Store() | ast.Del()):
                    self.stores.append(node)
                case ast.Attribute():
                    self.attributes[node.end_lineno, node.end_col_offset] = node
                case ast.With(items):
                    for line in {node.lineno, *(item.context_expr.lineno for item in items)}:
                        self.by_line[line].append(node)

    def node_at(self, positions: Any) -> Any:
        nodes = self.by_end.get((positions.end_lineno, positions.end_col_offset), [])
        return min(nodes, key=lambda node: node.col_offset != positions.col_offset, default=None)

    def op_at(self, line: Any, end_line: Any, column: Any, end_column: Any) -> Any:
        """The op or the attribute that starts there too. A method's call may start at the method's name."""
        nodes = [*self.by_end.get((end_line, end_column), []), self.attributes.get((end_line, end_column))]
        exact = [node for node in nodes if node and (node.lineno, node.col_offset) == (line, column)]
        return next(iter(exact or [node for node in nodes if isinstance(node, ast.Call)]), None)

    def definition(self, code: CodeType) -> Any:
        nodes = [node for node in self.by_line[code.co_firstlineno] if not isinstance(node, ast.With)]
        return nodes[0] if len(nodes) == 1 else None

    def assigned(self, statements: list[Any]) -> set[str]:
        lines = range(statements[0].lineno, statements[-1].end_lineno + 1) if statements else ()
        return {node.id for node in self.stores if node.lineno in lines}

    def recorded(self, node: Any, first_line: int) -> list[ast.stmt]:
        """The statements of the node's function from that line on, or those of the `with` at that line."""
        block = next((n for n in self.by_line[first_line] if isinstance(n, ast.With)), None)
        while node and node is not block and not isinstance(node, _SCOPES):
            node = self.parents[node]
        node = node or block
        return body_of(node) if node and node is block else list(_from_line(body_of(node), first_line))


def body_of(node: Any) -> list[ast.stmt]:
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node)]
    return node.body if node else []


def _from_line(nodes: Any, line: int) -> Iterator[ast.stmt]:
    for node in nodes:
        if isinstance(node, ast.stmt) and node.lineno >= line:
            yield node
        elif not isinstance(node, _SCOPES):
            yield from _from_line(ast.iter_child_nodes(node), line)


@lru_cache(maxsize=8)
def _parsed(text: str) -> SyntaxIndex | None:
    try:
        return SyntaxIndex(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def source_of(code: CodeType, scope: dict[str, Any]) -> SyntaxIndex | None:
    return _parsed("".join(linecache.getlines(code.co_filename, scope)))


def globals_read(function: FunctionType) -> list[Any]:
    source, outer = source_of(function.__code__, function.__globals__), outer_variables(function)
    if definition := source and source.definition(function.__code__):
        return [outer.get(name) for node in body_of(definition) for name in names_read(node)]
    return list(outer.values())


def _is_plain(value: Any) -> bool:
    """Whether NumPy can take it as an index, a shape or an axis, and run no code of the user's."""
    if type(value) in (tuple, slice):
        return all(map(_is_plain, value if type(value) is tuple else (value.start, value.stop, value.step)))
    return type(value) in _PLAIN or isinstance(value, np.integer | np.dtype) or value is float


def value_of(node: ast.AST | None, names: Mapping[str, Any]) -> Any:
    """What a variable holds now, or a part or a view of that. Anything else is UNKNOWN."""
    try:
        return _value_of(node, names)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return UNKNOWN


def _value_of(node: ast.AST | None, names: Mapping[str, Any]) -> Any:
    match node:
        case None | ast.Constant():
            return node and node.value
        case ast.Name(name):
            return names[name] if name in names else vars(builtins)[name]
        case ast.Tuple(items):
            return tuple(value_of(item, names) for item in items)
        case ast.Slice():  # its bounds do not decide whether it gives a view
            bounds = [value_of(part, names) for part in (node.lower, node.upper, node.step)]
            return slice(*bounds) if _is_plain(tuple(bounds)) else slice(None)
        case ast.UnaryOp(ast.USub(), operand) if type(number := value_of(operand, names)) is int:
            return -number
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            if {type(a := value_of(left, names)), type(b := value_of(right, names))} == {int}:
                return _ARITHMETIC[type(op)](a, b)
        case ast.Attribute(owner, name):
            is_own = type(found := value_of(owner, names)) is np.ndarray
            is_own &= name in ("T", "mT", "real", "imag", "shape", "size", "dtype")
            return getattr(found, name) if is_own else attribute(found, name)
        case ast.Subscript(owner, index) if _is_plain(key := value_of(index, names)):
            if type(found := value_of(owner, names)) in (dict, list, tuple, np.ndarray):
                return found[key]
        case ast.Call(ast.Attribute(owner, name), args, keywords) if name in KINDS[Kind.VIEW]:
            found, given = value_of(owner, names), [value_of(arg, names) for arg in args]
            named = {str(keyword.arg): value_of(keyword.value, names) for keyword in keywords}
            array, *rest = given if found is np else [found, *given]
            if type(array) is np.ndarray and _is_plain((*rest, *named.values())):
                return getattr(found, name)(*given, **named)
    return UNKNOWN
