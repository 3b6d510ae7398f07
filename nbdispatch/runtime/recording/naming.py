"""What the source calls a program's values and constants. Only an export's wording depends on it."""

import ast
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

from nbdispatch.backends.flags import is_ours, user_frame
from nbdispatch.program.listing import Listing, Ref, Spelling, Statement, as_name
from nbdispatch.runtime.recording.sources import SyntaxIndex, source_of, value_of
from nbdispatch.runtime.recording.values import scopes_of
from nbdispatch.runtime.relay import caller


class Wording(NamedTuple):
    """Of one op or call in the source."""

    node: Any = None
    targets: tuple[str, ...] = ()
    """What its results are assigned to. An empty name is no variable."""
    is_returned: bool = False


def _name(node: Any) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _wording(source: SyntaxIndex, node: Any) -> Wording:
    parent: Any = source.parents.get(node)
    match node, parent, source.parents.get(parent):
        case ast.AugAssign(target), _, _:
            return Wording(node, (_name(target),))
        case _, ast.Assign([target, *_], value) | ast.AnnAssign(target, _, value), _ if value is node:
            return Wording(node, tuple(map(_name, getattr(target, "elts", [target]))))
        case _, ast.Tuple(values), ast.Assign([ast.Tuple(targets)], value) if value is parent:
            return Wording(node, tuple(map(_name, targets[values.index(node) :][:1])))
    return Wording(node, (), isinstance(parent, ast.Return | ast.Lambda))


def _operands(node: Any, statement: Statement) -> list[Any]:
    match node:
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]) | ast.AugAssign(left, _, right):
            return [left, right]
        case ast.UnaryOp(_, operand) | ast.Subscript(operand) | ast.Attribute(operand):
            return [operand]
        case ast.Call(function, args) if not any(isinstance(arg, ast.Starred) for arg in args):
            return [getattr(function, "value", None)] * (statement.spelling is Spelling.METHOD) + args
    return []


def _pairs(nodes: Sequence[Any], args: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    for node, arg in zip(nodes, args, strict=False):
        if isinstance(node, ast.List | ast.Tuple) and isinstance(arg, list | tuple):
            yield from _pairs(node.elts, arg)
        else:
            yield node, arg


def _formula(node: Any, scope: Mapping[str, Any], found: dict[str, Any]) -> ast.expr:
    """Arithmetic on numbers, with `dt` for `self.dt`. Raises LookupError for anything else."""
    match node:
        case ast.Constant(int() | float() | complex()):
            return node
        case ast.BinOp(left, op, right):
            return ast.BinOp(_formula(left, scope, found), op, _formula(right, scope, found))
        case ast.UnaryOp(op, operand):
            return ast.UnaryOp(op, _formula(operand, scope, found))
        case ast.Name() | ast.Attribute() if type(value := value_of(node, scope)) in (int, float, complex):
            found[name := as_name(_name(node))] = value
            return ast.Name(name)
    raise LookupError


class Naming:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.wordings: dict[tuple[int, int], tuple[CodeType, Wording]] = {}
        """By the id of a code, which is kept so that the id stays its own, and an offset."""
        self.makers: dict[Ref, Any] = {}
        """The node of the op that made each value."""
        self.formulas: dict[tuple[int, bool], dict[int, str]] = {}

    def wording(self, frame: FrameType) -> Wording:
        code = frame.f_code
        if (site := (id(code), frame.f_lasti)) not in self.wordings:
            source = source_of(code, frame.f_globals)
            node = source and source.op_at(*next(islice(code.co_positions(), frame.f_lasti // 2, None)))
            self.wordings[site] = code, _wording(source, node) if source and node else Wording()
        return self.wordings[site][1]

    def look(self, statement: Statement, swapped: bool) -> Wording:
        """Names the operands of an op that has begun, and gives its node and the names for its results."""
        frame = caller(user_frame())
        node, *_ = wording = self.wording(frame)
        if not node or not node.lineno <= statement.place.line <= node.end_lineno:
            return Wording()
        nodes = _operands(node, statement)[:: -1 if swapped else 1]
        for operand, arg in _pairs(nodes, statement.args):
            is_item = isinstance(operand, ast.Subscript)  # of a list or a dict, unless an op made it
            name = _name(operand.value if is_item else operand)
            if isinstance(arg, Ref) and name and self.makers.get(arg) is not operand:
                self.listing.names.setdefault(arg, as_name(name))
        if (key := (id(node), swapped)) not in self.formulas:
            self.formulas[key] = self._formulas(frame, nodes, statement.args)
        statement.formulas = self.formulas[key]
        while wording.is_returned and frame.f_back and not is_ours(frame.f_back):
            wording = self.wording(frame := frame.f_back)
        return Wording(node, wording.targets)

    def _formulas(self, frame: FrameType, nodes: list[Any], args: Sequence[Any]) -> dict[int, str]:
        formulas = {}
        for position, (node, arg) in enumerate(zip(nodes, args, strict=False)):
            if type(arg) in (int, float, complex) and not isinstance(node, ast.Constant):
                found: dict[str, Any] = {}
                try:
                    text = ast.unparse(_formula(node, ChainMap(*scopes_of(frame)), found))
                except LookupError:
                    continue
                formulas[position] = text
                for name, value in found.items():
                    self.listing.constants.setdefault(name, value)
        return formulas

    def assign(self, refs: Sequence[Ref], wording: Wording) -> None:
        self.makers |= dict.fromkeys(refs, wording.node)
        names = wording.targets
        if len(refs) == len(names):
            self.listing.names |= {ref: as_name(name) for ref, name in zip(refs, names, strict=True) if name}
