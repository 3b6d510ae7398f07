"""Where the variables of rewritten code live. A compiled loop takes each kind in its own way."""

import ast
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import NamedTuple

from nbdispatch.runtime.frames import local_names

_NESTED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_KEEP_LOCALS = frozenset({"locals", "vars", "exec"})


def names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {child.id for node in nodes for child in ast.walk(node) if type(child) is ast.Name}


class Namespace(NamedTuple):
    """By default that of a cell, where all are globals."""

    locals: frozenset[str] = frozenset()
    """Generated statements take these back."""
    cells: frozenset[str] = frozenset()
    """These are handed over in the closure of a lambda."""
    has_roots: bool = True
    """Not where the code may hold the dict through which the locals are read."""

    @classmethod
    def of_function(cls, code: CodeType) -> "Namespace":
        cells = frozenset(code.co_cellvars + code.co_freevars)
        return cls(local_names(code) - cells, cells, _KEEP_LOCALS.isdisjoint(code.co_names))

    @classmethod
    def of_source(cls, statements: Sequence[ast.stmt], cells: Iterable[str] = ()) -> "Namespace":
        """For code that may become the body of a function, as under `%%timeit`."""
        nodes = [node for statement in statements for node in ast.walk(statement)]
        declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        names = {node.id for node in nodes if isinstance(node, ast.Name)}
        names |= {getattr(node, "asname", None) or getattr(node, "name", None) or "" for node in nodes}
        nested = (node for node in nodes if isinstance(node, _NESTED + _COMPREHENSIONS))
        captured = frozenset({*cells, *names_in(nested)} - declared)
        every = {name.partition(".")[0] for name in names}
        return cls(frozenset(every - declared - captured), captured, _KEEP_LOCALS.isdisjoint(names))
