"""What source and code say about the variables of a frame."""

import ast
import dis
import inspect
import itertools
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any, cast

import numpy as np

from nbdispatch.ops.tables import words

ITEMS, POSITION = "@items", "@position"
"""The names under which a loop's iterable, and how far it has come, are handed over with its variables."""
CONSUMERS = {each.__name__: each for each in (all, any, dict, list, max, min, set, sorted, sum, tuple)}
"""The builtins that may be given a generator's items later than it makes them."""
_SEE_THE_FRAME = words(
    "locals vars dir eval exec breakpoint super _getframe currentframe getrefcount resize stack"
)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_SEQUENCES = (list, tuple, str, range, np.ndarray)
_CONTAINERS: tuple[Any, ...] = ([], (), "", "é", range(0), {}, {}.values(), {}.items(), set(), reversed([]))
_HOLD_THEIR_ITEMS = {type(iter(each)) for each in _CONTAINERS}
_HOLD_THEIR_ITEMS |= {itertools.combinations, itertools.permutations, itertools.product}
_OURS = re.compile(r"nbdispatch\.|numpy|<")


def is_of_function(code: CodeType) -> bool:
    """Its name cannot tell: IPython 7 renames a cell's code."""
    return bool(code.co_flags & inspect.CO_OPTIMIZED)


@lru_cache(maxsize=256)
def local_names(code: CodeType) -> frozenset[str]:
    """With its own cells. From Python 3.12 code lists a comprehension's variable, even beside a global."""
    if not is_of_function(code):
        return frozenset()
    names = {*code.co_varnames, *code.co_cellvars} - {*code.co_freevars}
    if not names.isdisjoint(code.co_names):
        names -= {each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL")}
    return frozenset(name for name in names if name[0] != ".")


def sees_its_frame(code: CodeType) -> bool:
    """Whether it may notice that its variables are elsewhere, or that one more frame refers to them."""
    names = _SEE_THE_FRAME.intersection(code.co_names)
    return bool(names - {"stack"} or (names and {"inspect", "traceback"} & {*code.co_names}))


def assigned_names(loop: ast.For | ast.While) -> list[str]:
    """Those that a turn may bind or delete in the loop's own scope."""
    names: dict[str, None] = {}
    stack: list[Any] = [loop.target if isinstance(loop, ast.For) else loop.test, *loop.body, *loop.orelse]
    while stack:
        node = stack.pop()
        kind = type(node)
        if kind is ast.Name:
            names |= {} if type(node.ctx) is ast.Load else {node.id: None}
            continue
        bound = (
            node.asname or node.name.partition(".")[0] if kind is ast.alias else getattr(node, "name", None)
        )
        names |= dict.fromkeys(filter(None, [bound, getattr(node, "rest", None)]))
        for field in node._fields:
            if not (field == "body" and kind in _SCOPES) and not (
                field == "target" and kind is ast.comprehension
            ):
                child = getattr(node, field, None)
                stack += [
                    each for each in (child if type(child) is list else [child]) if isinstance(each, ast.AST)
                ]
    return list(names)


def leaves_loop(block: Sequence[ast.stmt]) -> bool:
    """Also true of a `break` in a nested loop."""
    return any(
        isinstance(node, ast.Break | ast.Continue) for statement in block for node in ast.walk(statement)
    )


class _OnThisThread:
    """Stands for a filter's pattern of modules."""

    def __init__(self, modules: Any) -> None:
        self.modules, self.thread = modules, threading.get_ident()

    def match(self, module: str) -> bool:
        return self.thread == threading.get_ident() and bool(not self.modules or self.modules.match(module))


@contextmanager
def filtered(action: str, module: Any = _OURS, message: str = "") -> Iterator[None]:
    """A filter for the warnings of our own work. `catch_warnings` would make every line warn anew."""
    filters: Any = warnings.filters
    entry = (action, re.compile(message) if message else None, Warning, here := _OnThisThread(module), 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        filters[:], here.thread = (
            [each for each in filters if each is not entry],
            0,
        )  # it may have been copied


def leave_to_sum(error: BaseException) -> None:
    """Compiled code adds a generator's items up itself, at no columns, where `sum` would have no frame."""
    if (entry := error.__traceback__) and entry.tb_lasti >= 0:
        *_, start, end = next(
            itertools.islice(entry.tb_frame.f_code.co_positions(), entry.tb_lasti // 2, None)
        )
        error.__traceback__ = entry.tb_next if start == end == 0 else entry


def why_no_root(loop: ast.For | ast.While) -> tuple[str, int] | None:
    """What in a loop would notice if a turn were finished in another frame, and its line."""
    for node in ast.walk(loop):
        match node:
            case ast.Yield() | ast.YieldFrom() | ast.Await() | ast.AsyncFor() | ast.AsyncWith():
                return "a yield or an await", node.lineno
            case ast.Name(name) if name in _SEE_THE_FRAME - {"stack", "resize", "dir"}:
                return f"a call of {name}", node.lineno
            case ast.Attribute(_, "_getframe" | "currentframe" | "getrefcount" | "resize" as name):
                return f"a call of {name}", node.lineno
            case ast.Name(ctx=ast.Del()):  # the loop's own frame would keep the object alive
                return "a del of a variable", node.lineno
            case ast.keyword("stacklevel") | ast.alias("*"):
                return "code that depends on its frame", node.lineno
    return None


def is_quiet(iterator: Any) -> bool | None:
    """True for an iterator that can run no code of the user's."""
    kind = type(iterator)
    if kind in (enumerate, zip):
        return all(map(is_quiet, iterator.__reduce__()[1][: 1 if kind is enumerate else None])) or None
    if kind in (reversed, type(iter(np.ones(1)))):
        return type(iterator.__reduce__()[1][0]) in _SEQUENCES or None
    return kind in _HOLD_THEIR_ITEMS or None


def in_order(iterable: ast.expr) -> ast.expr:
    """Python loops over a set of constants in another order than the same set has anywhere else."""
    if type(iterable) is not ast.Set or any(isinstance(node, ast.Name) for node in ast.walk(iterable)):
        return iterable
    loop: Any = ast.parse("[each for each in ()]", mode="eval")
    loop.body.generators[0].iter = iterable
    with filtered("ignore", None):
        constants = compile(loop, "", "eval").co_consts
    found = [tuple(each) for each in constants if type(each) is frozenset]
    return ast.copy_location(ast.Constant(cast(Any, found[0])), iterable) if found else iterable


def cells_of(function: FunctionType | None) -> dict[str, CellType]:
    return (
        dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)) if function else {}
    )


def bound(code: CodeType, names: dict[str, Any], cells: dict[str, CellType]) -> FunctionType:
    return FunctionType(code, names, closure=tuple(cells[name] for name in code.co_freevars) or None)
