"""How rewritten code gets at its hooks without a name that the user could see or spell."""

import ast
import builtins
import itertools
import sys
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NamedTuple

from nbdispatch.runtime.native import hooks

TABLE_NAME = "@nbdispatch"


class LoopSource(NamedTuple):
    """What the compiler needs of a loop or a comprehension."""

    node: Any
    class_name: str
    consumer: str = ""
    """The builtin that a generator expression is given to."""
    enclosing: Sequence[str] = ()
    """The variables of the comprehensions around it."""


class HookSpec(NamedTuple):
    """All that it takes to make a hook."""

    kind: str
    line: int
    op: str = ""
    name: str = ""
    """Of an attribute."""
    may_defer: bool = False
    guard: str = ""
    """The residency's method that sees the value."""
    guarded: bool = False
    spans_lines: bool = False
    ends_cell: bool = False
    keywords: Sequence[str] | None = None
    """Of a call whose callee and arguments come in one tuple."""
    read_later: Sequence[str] | None = None
    """The variables that the code after a barrier reads."""
    uses: int = 0
    """Of a variable that may hold a deferred op."""
    source: LoopSource | None = None


Position = dict[str, Any]
"""The keywords that place a node in the source."""
Link = Callable[[HookSpec, Position], ast.expr]
MakeHook = Callable[[HookSpec, str], hooks.Hook]
"""Also takes the name of the file."""


class Constants:
    """For code that we compile: each hook takes the place of a constant."""

    def __init__(self, file: str, make_hook: MakeHook | None = None) -> None:
        self.file, self.make_hook = file, make_hook
        self.hooks: dict[str, object] = {}

    def link(self, spec: HookSpec, at: Position) -> ast.expr:
        assert self.make_hook
        return self.constant(self.make_hook(spec, self.file), at)

    def constant(self, value: object, at: Position) -> ast.expr:
        key = f"{TABLE_NAME}\0{len(self.hooks)}"
        self.hooks[key] = value
        # The compiler folds the wrapping away, and would warn about calling a bare string.
        constant = ast.Constant(key, **at)
        if sys.version_info >= (3, 14):  # after a folded condition, it stops borrowing references
            return ast.Subscript(
                ast.Tuple([constant], ast.Load(), **at), ast.Constant(0, **at), ast.Load(), **at
            )
        return ast.IfExp(constant, constant, constant, **at)

    def bind(self, code: CodeType) -> CodeType:
        def bound(constant: Any) -> Any:
            if isinstance(constant, CodeType):
                return self.bind(constant)
            return self.hooks.get(constant, constant) if isinstance(constant, str) else constant

        return code.replace(co_consts=tuple(map(bound, code.co_consts)))


class BuiltinsTable:
    """For code that IPython compiles: hooks are looked up in the builtins, by a key that describes them.

    So the table can be emptied after each cell, and a generator that outlives its cell still works.
    """

    def __init__(self) -> None:
        self.entries: dict[str, Any] = {}
        self.specs: dict[str, HookSpec] = {}
        self.serials = itertools.count()
        self.outlived = False

    def link(self, spec: HookSpec, at: Position) -> ast.expr:
        key = repr((next(self.serials), *spec[:-1]))
        self.specs[key] = spec
        return ast.Subscript(
            ast.Name(TABLE_NAME, ast.Load(), **at), ast.Constant(key, **at), ast.Load(), **at
        )

    def install(self, make_hook: MakeHook) -> None:
        def make(key: str) -> hooks.Hook:
            return make_hook(self.specs.get(key) or HookSpec(*ast.literal_eval(key)[1:]), "")

        vars(builtins)[TABLE_NAME] = hooks.Table(entries=self.entries, make=make)

    def clear(self) -> None:
        self.entries.clear()
        self.specs.clear()

    def uninstall(self) -> None:
        self.clear()
        if not self.outlived:
            vars(builtins).pop(TABLE_NAME, None)


table = BuiltinsTable()
