"""Find the source of a function."""

import ast
import linecache
import warnings
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from types import FunctionType
from typing import NamedTuple

from nbdispatch.rewrite.limits import CannotRewrite
from nbdispatch.runtime.user_code import TIMED

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

LONGEST_SOURCE = 2_000_000
"""In characters."""


class Source(NamedTuple):
    node: Definition
    class_name: str
    """Of the innermost class around it, which private names are mangled with."""
    imported: frozenset[str]
    """Names that its module imports. The compiler calls their attributes in another way."""


_Index = dict[tuple[str, int], list[Source]]
_unfiled: deque[_Index] = deque(maxlen=64)


def _index(statements: list[ast.stmt], may_have_lambdas: bool = True) -> _Index:
    found: list[tuple[Definition, str]] = []
    imported = set()
    stack: list[tuple[ast.AST, str, bool]] = [(statement, "", True) for statement in statements]
    while stack:
        node, class_name, is_global = stack.pop()
        if isinstance(node, ast.alias) and is_global:
            imported.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, Definition):
            found.append((node, class_name))
        is_global = is_global and not isinstance(node, Definition | ast.ClassDef)
        class_name = node.name if isinstance(node, ast.ClassDef) else class_name
        stack += [
            (child, class_name, is_global)
            for child in ast.iter_child_nodes(node)
            if may_have_lambdas or not isinstance(child, ast.expr)
        ]
    index: _Index = {}
    for node, class_name in found:
        first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
        source = Source(node, class_name, frozenset(imported))
        index.setdefault((getattr(node, "name", "<lambda>"), first), []).append(source)
    return index


@lru_cache(maxsize=16)
def _index_text(text: str) -> _Index:
    if len(text) > LONGEST_SOURCE:
        raise CannotRewrite("its file is too long to rewrite")
    try:
        with warnings.catch_warnings(action="ignore"):
            return _index(ast.parse(text).body, "lambda" in text)
    except (SyntaxError, ValueError, MemoryError):
        return {}


def remember(statements: list[ast.stmt]) -> None:
    """Keep the definitions in a tree, for code that `%%time` compiles without filing its source."""
    if index := _index(statements):
        _unfiled.appendleft(index)


def text_of(function: FunctionType) -> str:
    """Of its whole file or cell."""
    return "".join(linecache.getlines(function.__code__.co_filename, function.__globals__))


def candidates(function: FunctionType) -> Iterator[Source]:
    """Definitions that may be its source: only compiling them can tell."""
    code = function.__code__
    key = code.co_name, code.co_firstlineno
    if code.co_filename.startswith(TIMED):
        for index in list(_unfiled):
            yield from index.get(key, ())
        return
    yield from _index_text(text_of(function)).get(key, ())
    linecache.checkcache(code.co_filename)  # a module that was edited and reloaded
    yield from _index_text(text_of(function)).get(key, ())


def namesakes(function: FunctionType) -> Iterator[Source]:
    """The definitions of its name on any line. `%autoreload` leaves code with line numbers of its own."""
    code = function.__code__
    for (name, _), found in _index_text(text_of(function)).items():
        if name == code.co_name and any(line for *_, line in code.co_lines()):
            yield from found
