"""Which arrays went into each variable of plain code, as far as `reader` has read its source."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from nbdispatch.program.views import outermost
from nbdispatch.runtime import spellings
from nbdispatch.runtime.device.harmless import CONTAINERS
from nbdispatch.runtime.recording.reach import UNKNOWN, within_reach
from nbdispatch.runtime.recording.sources import value_of

Arrays = frozenset[int | str]
"""By id. One that an op took or gave is the program's whatever became of it, and goes by its variable."""

_PARTS = (ast.Attribute, ast.Subscript)
UNCHANGING = (int, float, complex, str, np.generic, type, ModuleType, FunctionType, type(None))


class Flow(NamedTuple):
    """What went into a value."""

    carried: Arrays = frozenset()
    """Plain arrays that it is, holds or is a view of."""
    read: Arrays = frozenset()
    """Plain arrays that it was computed from."""
    is_seen: bool = False
    """Whether it is or holds an `nd.Array`."""

    @property
    def reports(self) -> bool:
        return self.is_seen and not self.carried

    @property
    def computed(self) -> "Flow":
        return Flow(read=self.carried | self.read, is_seen=self.reports)


def joined(flows: Iterable[Flow]) -> Flow:
    carried, read, is_seen = zip(Flow(), *flows, strict=True)
    return Flow(frozenset().union(*carried), frozenset().union(*read), any(is_seen))


def path_of(node: ast.AST) -> tuple[Any, ...]:
    """`w[i]` is a part of `w`, but `self.w` and `d["w"]` are variables of their own."""
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(str(key))):
            return (*path, key) if (path := path_of(owner)) else ()
        case ast.Subscript(owner) | ast.Starred(owner):
            return path_of(owner)
    return ()


def identity(value: Any) -> tuple[int]:
    """The path that all names of one object share, as do all views of one array."""
    return (id(outermost(value) if type(value) is np.ndarray else value),)


@dataclass
class Findings:
    op: ast.AST | None
    """The node that is running an op."""
    known: Any
    """Gives a true value for a scalar of the program's."""
    reads: set[tuple[int, int | str]] = field(default_factory=set)
    """The line of an op, and an array that decides its operands or whether it runs."""
    measured: set[int | str] = field(default_factory=set)
    arrays: dict[Any, Any] = field(default_factory=dict)
    reached: dict[int, tuple[Any, list[Any]]] = field(default_factory=dict)
    entered: list[FunctionType] = field(default_factory=list)


class Variables:
    """Those of one function. `names` has what they hold now."""

    def __init__(self, names: Mapping[str, Any], findings: Findings) -> None:
        self.names, self.findings = names, findings
        self.stored: dict[tuple[Any, ...], Flow] = {}
        self.values: dict[ast.AST | None, Any] = {}
        self.condition: Arrays = frozenset()
        """What decides whether the code at hand runs, as do the conditions on earlier jumps."""
        self.jumps: dict[bool, Arrays] = {False: frozenset(), True: frozenset()}
        """By whether they leave the function, and not just the loop."""
        self.returned, self.leaked, self.used = Flow(), Flow(), Flow()

    def value(self, node: ast.AST | None) -> Any:
        if node not in self.values:
            self.values[node] = value_of(node, self.names)
        return self.values[node]

    @property
    def control(self) -> Flow:
        return Flow(read=self.condition.union(*self.jumps.values()))

    @contextmanager
    def under(self, flow: Flow) -> Iterator[None]:
        outer = self.condition
        self.condition |= flow.computed.read
        yield
        self.condition = outer

    def note(self, node: Any, operands: Flow, is_op: bool) -> None:
        """An op in a branch that is not taken counts too."""
        if (is_running := node is self.findings.op) or is_op:
            read = self.control.read | (operands.read if is_running else frozenset())
            self.findings.reads |= {(node.lineno, array) for array in read}

    def item(self, node: ast.expr, flow: Flow, item: Any = UNKNOWN) -> Flow:
        """An item of what the node gives. A row is a view, but an element has been read."""
        value = self.value(node)
        if type(value) is np.ndarray:
            return flow if value.ndim > 1 else flow.computed
        is_kept = type(value) in CONTAINERS or isinstance(node, ast.List | ast.Tuple)
        return flow if is_kept or self.is_whole(item) else flow.computed

    def is_whole(self, item: Any) -> bool:
        if type(item) in (tuple, list):
            return all(self.is_whole(part) or type(part) in (int, str) for part in item)
        return (
            type(item) is np.ndarray or type(item) in spellings.own_types or bool(self.findings.known(item))
        )

    def paths(self, node: ast.expr, value: Any) -> list[tuple[Any, ...]]:
        """The node's own, and those that it shares with its aliases."""
        paths = [path_of(node), () if value is UNKNOWN or isinstance(value, UNCHANGING) else identity(value)]
        if isinstance(node, _PARTS) and (owner := self.value(node.value)) is not UNKNOWN:
            paths.append(identity(owner) + path_of(node)[len(path_of(node.value)) :])
        return list(filter(None, paths))

    def computed(self, flow: Flow) -> Flow:
        self.used = joined([self.used, Flow(read=flow.computed.read)])
        return flow.computed

    def measured(self, flow: Flow) -> Flow:
        """A shape may depend on values too. It gets a check, if a variable holds the array."""
        self.findings.measured |= flow.carried
        return flow.computed if "" in flow.carried else Flow(read=flow.read)

    def held(self, name: str, value: Any) -> Flow:
        if type(value) in spellings.own_types:
            return Flow(is_seen=True)
        reached, known = self.findings.reached, self.findings.known
        if id(value) not in reached:
            reached[id(value)] = value, within_reach(value)
        arrays = {id(array): array for array in reached[id(value)][1] if type(array) is np.ndarray}
        self.findings.arrays |= arrays
        scalars = [name for item in reached[id(value)][1] if id(item) not in arrays and known(item)]
        return Flow(frozenset((*arrays, *scalars)))

    def variable(self, node: ast.expr, value: Any) -> Flow:
        own, paths = self.held(name := ast.unparse(node), value), self.paths(node, value)
        roots = {path[0] for path in paths}
        parts = {identity(self.findings.arrays[key]) for key in own.carried if type(key) is int}
        stored = joined(
            flow
            for key, flow in self.stored.items()
            if key in parts
            or (key[0] in roots and any(key[: len(path)] == path[: len(key)] for path in paths))
        )
        read = stored.read - {id(value)}
        if own.is_seen and (stored.is_seen or not stored.carried):
            return Flow(read=read, is_seen=True)
        if not isinstance(node, ast.Name) and value is not UNKNOWN:
            return own._replace(read=read)
        carried = frozenset(key or name for key in stored.carried)
        flow = Flow(own.carried | carried, read, stored.is_seen)
        return flow.computed if isinstance(value, np.generic) and not own.carried else flow

    def is_sized(self, node: ast.expr) -> bool:
        """Whether `len` runs no code of the user's."""
        return type(self.value(node)) in (*CONTAINERS, *spellings.own_types, np.ndarray)

    def is_view(self, node: ast.expr, flow: Flow) -> bool:
        arrays = [self.findings.arrays[key] for key in flow.carried if type(key) is int]
        value = self.value(node)
        return type(value) is np.ndarray and any(identity(value) == identity(array) for array in arrays)
