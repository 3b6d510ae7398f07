"""From the source of plain code: which arrays it computed on, on its way to one call or operator.

No hook sees `s = x.sum()` in plain code, so a program would take `s` for a constant. What the source does
not show, such as the inside of the user's other functions, counts as reading nothing.
"""

import ast
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from nbdispatch.ops.op import Kind
from nbdispatch.ops.tables import KINDS, words

_UNKNOWN = object()
_READ_NO_VALUES = words("""
    dtype empty_like id isinstance itemsize len nbytes ndim ones_like result_type shape size strides type
    zeros_like
""")
_PASS_ON = KINDS[Kind.VIEW] | words("""
    array_split dict enumerate hsplit iter list reversed sliding_window_view split tuple vsplit zip
""")
_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.While)
_JUMPS = (ast.Break, ast.Continue, ast.Return)


class Flow(NamedTuple):
    """What went into a value."""

    carried: tuple[Any, ...] = ()
    """Plain arrays that it is, holds or is a view of."""
    read: tuple[Any, ...] = ()
    """Plain arrays that it was computed from."""
    is_seen: bool = False
    """Whether an op on it reports itself."""


def _joined(flows: Iterable[Flow]) -> Flow:
    carried, read, is_seen = zip(Flow(), *flows, strict=True)
    return Flow(sum(carried, ()), sum(read, ()), any(is_seen))


def _computed(flow: Flow) -> Flow:
    return Flow(is_seen=True) if flow.is_seen else Flow(read=flow.carried + flow.read)


def _name_of(callee: ast.AST) -> str:
    return getattr(callee, "id", None) or getattr(callee, "attr", "")


def _pairs(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target that an assignment unpacks to, with as little of the value as it can depend on."""
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    match value:
        case ast.Tuple(parts) | ast.Call(ast.Name("zip"), parts) if len(parts) == len(target.elts):
            pass
        case ast.Call(ast.Name("enumerate"), [items, *_]) if len(target.elts) == 2:
            parts = [ast.Constant(0), items]
        case _:
            parts = [value] * len(target.elts)
    for item, part in zip(target.elts, parts, strict=True):
        yield from _pairs(item, part)


def _variable(node: ast.expr) -> str:
    """`w[i]` is a part of `w`, but `self.w` and `d["w"]` are variables of their own."""
    while isinstance(node, ast.Subscript) and not isinstance(getattr(node.slice, "value", None), str):
        node = node.value
    return ast.unparse(node)


class Source:
    """A file's or a cell's syntax tree, indexed."""

    def __init__(self, text: str) -> None:
        self.parents: dict[ast.AST, Any] = {}
        self.by_end: dict[tuple[Any, Any], list[Any]] = defaultdict(list)
        self.stores: dict[str, list[tuple[Any, ast.expr, ast.expr]]] = defaultdict(list)
        """For each variable: the statement, the target and the value."""
        for node in ast.walk(ast.parse(text)):
            self.parents |= dict.fromkeys(ast.iter_child_nodes(node), node)
            match node:
                case ast.Call() | ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.Subscript():
                    self.by_end[node.end_lineno, node.end_col_offset].append(node)
                case ast.AugAssign(target, _, value):
                    self.by_end[node.end_lineno, node.end_col_offset].append(node)
                    self._store(node, target, value)
                case ast.Assign(targets, value):
                    for target in targets:
                        self._store(node, target, value)
                case ast.For(target, value) | ast.NamedExpr(target, value) | ast.AnnAssign(target, _, value):
                    self._store(node, target, value or ast.Constant(None))

    def _store(self, node: ast.AST, target: ast.expr, value: ast.expr) -> None:
        for part, source in _pairs(target, value):
            self.stores[_variable(part)].append((node, part, source))

    def node_at(self, positions: Any) -> Any:
        nodes = self.by_end.get((positions.end_lineno, positions.end_col_offset), [])
        return min(nodes, key=lambda node: node.col_offset != positions.col_offset, default=None)

    def around(self, node: ast.AST) -> list[Any]:
        """The node and those that enclose it, up to its function."""
        nodes = [node]
        while not isinstance(nodes[-1], _SCOPES):
            nodes.append(self.parents[nodes[-1]])
        return nodes


class Flows:
    """For a running frame. `names` has its variables, and the lines before `first_line` do not count."""

    def __init__(
        self, source: Source, names: Mapping[str, Any], first_line: int, is_seen: Callable[[Any], bool]
    ) -> None:
        self.source, self.names, self.first_line, self.is_seen = source, names, first_line, is_seen
        self.followed: set[ast.AST] = set()

    def read_for(self, node: Any) -> tuple[Any, ...]:
        """The arrays that decide the node's operands, or whether it runs."""
        flows = list(map(self.flow, ast.iter_child_nodes(node)))
        if isinstance(store := self.source.parents[node], ast.Assign) and node in store.targets:
            flows.append(self.flow(store.value))
        for outer in self.source.around(node)[1:-1]:
            if getattr(outer, "lineno", 0) < self.first_line:
                continue
            if isinstance(outer, ast.For):
                flows.append(self.flow(outer.iter))
            inner = ast.walk(outer) if isinstance(outer, _LOOPS) else ()
            exits = [n for n in inner if isinstance(n, ast.If) and isinstance(n.body[-1], _JUMPS)]
            for branch in [outer] * isinstance(outer, ast.If | ast.While | ast.IfExp) + exits:
                flows.append(_computed(self.flow(branch.test)))
        return _joined(flows).read

    def value(self, node: ast.AST) -> Any:
        """What a variable holds, found without running any code of the user's."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.names.get(name, _UNKNOWN)
            case ast.Attribute(owner, name) if (found := self.value(owner)) is not _UNKNOWN:
                if isinstance(found, ModuleType):
                    return vars(found).get(name, _UNKNOWN)
                return inspect.getattr_static(found, name, _UNKNOWN)
            case ast.Subscript(owner, index) if type(found := self.value(owner)) in (dict, list, tuple):
                items = found if type(found) is dict else dict(enumerate(found))
                return items.get(key, _UNKNOWN) if type(key := self.value(index)) in (int, str) else _UNKNOWN
        return _UNKNOWN

    def flow(self, node: ast.AST) -> Flow:
        value = self.value(node)
        if self.is_seen(value):
            return Flow(is_seen=True)
        own = Flow((value,) * (type(value) is np.ndarray))
        match node:
            case ast.JoinedStr() | ast.Lambda() | ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                return Flow()
            case ast.Attribute(attr=name) | ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if (
                name in _READ_NO_VALUES
            ):
                return Flow()
            case ast.Name():
                return _joined([own, self.assigned(node, value)])
            case ast.Attribute() | ast.Subscript() if own.carried or np.isscalar(value):
                return _joined([own, self.assigned(node, value)])
        parts = _joined(map(self.flow, ast.iter_child_nodes(node)))
        match node:
            case ast.Call(callee) if _name_of(callee) not in _PASS_ON:
                return _computed(parts)
            case ast.BinOp() | ast.UnaryOp() | ast.Compare():
                return _computed(parts)
            case ast.Subscript(owner, index) if type(array := self.value(owner)) is np.ndarray:
                items = index.elts if isinstance(index, ast.Tuple) else [index]
                indices = self.flow(index)
                is_element = len(items) == array.ndim and all(map(_may_be_integer, items))
                return _computed(parts) if is_element or indices.carried or indices.read else parts
        return parts

    def assigned(self, node: Any, value: Any) -> Flow:
        """What the stores that can reach this use of a variable read."""
        around = self.source.around(node)
        stores = [
            store
            for store in self.source.stores.get(_variable(node), ())
            if store[0].lineno >= self.first_line and self.source.around(store[0])[-1] is around[-1]
        ]

        def is_before(store: Any) -> bool:
            end = store.iter if isinstance(store, ast.For) else store
            return (end.end_lineno, end.end_col_offset) <= (node.lineno, node.col_offset)

        def hides_earlier(store: Any, target: ast.expr) -> bool:
            is_whole = ast.unparse(target) == _variable(node) and not isinstance(store, ast.AugAssign)
            return is_whole and is_before(store) and self.source.parents[store] in around

        last = max((s for s, target, _ in stores if hides_earlier(s, target)), key=_start, default=None)
        loops = {n for n in around if isinstance(n, _LOOPS) and n.lineno >= self.first_line}
        loops -= set(self.source.around(last) if last else ())
        read: tuple[Any, ...] = ()
        for store, target, source in stores:
            reaches = is_before(store) and (not last or _start(store) >= _start(last))
            if target not in self.followed and (reaches or loops.intersection(self.source.around(store))):
                self.followed.add(target)
                flow = self.flow(source)
                copies = isinstance(store, ast.AugAssign) or isinstance(value, np.generic)
                copies |= isinstance(target, ast.Subscript) and type(value) is np.ndarray
                read += (_computed(flow) if copies else flow).read
        return Flow(read=tuple(array for array in read if array is not value))


def _start(node: Any) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _may_be_integer(index: ast.expr) -> bool:
    return not isinstance(index, ast.Slice) and type(getattr(index, "value", 0)) not in (
        type(None),
        type(...),
    )
