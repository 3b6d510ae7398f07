"""How rewritten code gets at its hooks without a name that the user could see or spell."""

import ast
import builtins
import itertools
import json
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from nbdispatch.program.ir import Place
from nbdispatch.runtime import forms
from nbdispatch.runtime.native import hooks

TABLE_NAME = "@nbdispatch"


class Spec(NamedTuple):
    """All that it takes to make a hook."""

    kind: str
    line: int
    op: str = ""
    name: str = ""
    """Of an attribute."""
    lazy: bool = False


Link = Callable[[Spec], ast.expr]


def make_hook(spec: Spec, file: str) -> "hooks.Hook":
    from nbdispatch.rewrite.twins import finder

    place = Place(file, spec.line)
    detail: object = forms.operators.get(spec.op)
    extra: object = None
    if spec.kind == "call":
        detail = finder
    elif spec.kind == "bind":
        detail = make_hook(spec._replace(kind="call"), file)
    elif spec.kind == "update":
        extra = spec.name or None
    elif spec.kind == "method":
        return hooks.Hook("attribute", place, sys.intern(spec.name), forms.array_method(spec.name), False)
    elif spec.name:
        detail = sys.intern(spec.name)
    return hooks.Hook(spec.kind, place, detail, extra, spec.lazy)


class Constants:
    """For code that we compile: each hook takes the place of a constant."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.hooks: dict[str, hooks.Hook] = {}

    def link(self, spec: Spec) -> ast.expr:
        key = f"{TABLE_NAME}\0{len(self.hooks)}"
        self.hooks[key] = make_hook(spec, self.file)
        # The compiler folds the condition away, and would warn about calling a bare string.
        return ast.IfExp(ast.Constant(True), ast.Constant(key), ast.Constant(None))

    def bind(self, code: CodeType) -> CodeType:
        def bound(constant: Any) -> Any:
            if isinstance(constant, CodeType):
                return self.bind(constant)
            return self.hooks.get(constant, constant) if isinstance(constant, str) else constant

        return code.replace(co_consts=tuple(map(bound, code.co_consts)))


class Table(dict[str, "hooks.Hook"]):
    """For code that IPython compiles: hooks are looked up here, by a key that describes them.

    So the table can be emptied after each cell, and a generator that outlives its cell still works.
    """

    serials = itertools.count()
    outlived = False

    def __missing__(self, key: str) -> "hooks.Hook":
        _, *fields = json.loads(key)
        return self.setdefault(key, make_hook(Spec(*fields), file=""))

    def link(self, spec: Spec) -> ast.expr:
        key = json.dumps([next(self.serials), *spec])
        return ast.Subscript(ast.Name(TABLE_NAME, ast.Load()), ast.Constant(key), ast.Load())

    def install(self) -> None:
        vars(builtins)[TABLE_NAME] = self

    def uninstall(self) -> None:
        self.clear()
        if not self.outlived:
            vars(builtins).pop(TABLE_NAME, None)


table = Table()
