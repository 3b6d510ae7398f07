"""The rewritten code of a user's function. The function itself keeps its own code."""

import __future__

import ast
import contextlib
import inspect
import itertools
import os
import textwrap
import threading
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from nbdispatch.rewrite import sources
from nbdispatch.rewrite.barriers import Guarded, may_record
from nbdispatch.rewrite.expressions import changed, placed
from nbdispatch.rewrite.limits import TOO_DEEP, CannotRewrite, check_size
from nbdispatch.rewrite.links import Constants, MakeHook
from nbdispatch.rewrite.namespaces import Namespace
from nbdispatch.rewrite.statements import Statements
from nbdispatch.rewrite.tails import held_in
from nbdispatch.runtime.frames import filtered

_MOST_RECENT = 64
_recent: dict[tuple[CodeType, str, str, bool], CodeType | None] = {}
"""By equal code, so that running a cell again costs no rewriting. A finder goes by identity."""
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _bare(node: sources.Definition) -> sources.Definition:
    """Without what is evaluated where the function is defined."""

    def plain(arg: ast.arg) -> ast.arg:
        return changed(arg, annotation=None)

    args = node.args
    lists = {name: list(map(plain, getattr(args, name))) for name in ("posonlyargs", "args", "kwonlyargs")}
    single = {name: plain(arg) for name in ("vararg", "kwarg") if (arg := getattr(args, name))}
    args = changed(args, defaults=[], kw_defaults=[None] * len(args.kwonlyargs), **lists, **single)
    if isinstance(node, ast.Lambda):
        return changed(node, args=args)
    # The first decorator sets the code's first line.
    decorators = [placed(ast.Name("@", ast.Load()), first) for first in node.decorator_list[:1]]
    return changed(node, args=args, returns=None, decorator_list=decorators, type_params=[])


def compile_like(
    node: sources.Definition, class_name: str, imported: frozenset[str], live: CodeType, free: Sequence[str]
) -> CodeType:
    """Compile a function with the live code's file and name, in scopes that give it its free variables."""
    inner: ast.stmt = ast.Expr(node) if isinstance(node, ast.Lambda) else node
    scopes: list[ast.stmt] = [inner]
    if class_name:
        scopes = [ast.Global([class_name])] * (class_name not in free)
        scopes.append(changed(_template("class _: pass"), name=class_name, body=[inner]))
    elif live.co_name not in free:
        scopes.insert(0, ast.Global([live.co_name]))
    outer = _template("def _(): pass")
    outer.args.args = [ast.arg(name) for name in free]
    outer.body = scopes
    body: list[ast.stmt] = [*(ast.Import([ast.alias(name)]) for name in imported & _names(live)), outer]
    for statement in (*body, *scopes, inner, *outer.args.args):
        placed(statement, node)
    flags = live.co_flags & __future__.annotations.compiler_flag
    with filtered("ignore", None):  # the user has seen any SyntaxWarning
        code: CodeType = compile(ast.Module(body, []), live.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2 + bool(class_name)):
        code = [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]
    return _renamed(code, code.co_qualname, live.co_qualname).replace(
        co_flags=code.co_flags & ~inspect.CO_NESTED | live.co_flags & inspect.CO_NESTED
    )


def _template(source: str) -> Any:
    return ast.parse(source).body[0]


def _names(code: CodeType) -> set[str]:
    nested = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return {*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars}.union(*nested)


def replaced(code: CodeType, **fields: Any) -> CodeType:
    """`code.replace`, also for the code that is nested in it."""
    constants = (replaced(each, **fields) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_consts=tuple(constants), **fields)


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    def rename(name: str) -> str:
        return new + name[len(old) :] if name == old or name.startswith(old + ".") else name

    def constant(value: Any) -> Any:
        if isinstance(value, CodeType):
            return _renamed(value, old, new)
        is_class_name = (
            isinstance(value, str) and value == code.co_qualname and "__qualname__" in code.co_names
        )
        return rename(value) if is_class_name else value

    return code.replace(co_qualname=rename(code.co_qualname), co_consts=tuple(map(constant, code.co_consts)))


def _scope_of(function: FunctionType) -> Mapping[str, object]:
    enclosed = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            enclosed[name] = cell.cell_contents
    return ChainMap(enclosed, function.__globals__)


def _rewritten(
    source: sources.Source, function: FunctionType, guarded: bool, make_hook: MakeHook
) -> CodeType | None:
    node, live = _bare(source.node), function.__code__
    constants = Constants(live.co_filename, make_hook)
    has_guards = guarded or may_record(_names(live), _scope_of(function))
    rewriter = (Guarded if has_guards else Statements)(
        constants.link, source.class_name, Namespace.of_function(live)
    )
    statements: list[ast.stmt] = [ast.Expr(node.body)] if isinstance(node, ast.Lambda) else node.body
    check_size(statements)
    suspends = bool(live.co_flags & _SUSPENDS)
    if isinstance(node, ast.Lambda) and suspends:
        return None
    if not has_guards and not suspends and rewriter.scope.has_roots:
        rewriter.held = held_in(statements, rewriter.scope.locals)
    body: Any = rewriter.expr(node.body) if isinstance(node, ast.Lambda) else rewriter.block(node.body)
    if suspends and isinstance(rewriter, Guarded):  # it ends by returning to whoever resumed it
        body = rewriter.then_barrier(body, statements[-1])
    if not rewriter.hooks and not guarded:  # a call that runs as written needs a barrier
        return None
    code = compile_like(changed(node, body=body), source.class_name, frozenset(), live, live.co_freevars)
    if code.co_freevars != live.co_freevars:
        raise CannotRewrite("its closure could not be rebuilt")
    return constants.bind(code)


def _matches(
    source: sources.Source, live: CodeType, view: Callable[[CodeType], CodeType] = lambda code: code
) -> bool:
    node, wanted = _bare(source.node), live.replace(co_flags=live.co_flags & ~inspect.CO_ITERABLE_COROUTINE)
    return any(
        view(compile_like(node, source.class_name, names, live, live.co_freevars)) == view(wanted)
        for names in {source.imported, frozenset[str]()}
    )


def _matches_once_reloaded(source: sources.Source, live: CodeType) -> bool:
    """`%autoreload` compiles an edited function from its unparsed text, and leaves the others alone."""
    text = ast.unparse(source.node)
    if isinstance(source.node, ast.Lambda):
        unparsed = _template(text).value
    elif source.class_name:
        unparsed = _template("class _:\n" + textwrap.indent(text, "    ")).body[0]
    else:
        unparsed = _template(text)
    unplaced = partial(replaced, co_firstlineno=1, co_linetable=b"")
    return any(_matches(source._replace(node=node), live, unplaced) for node in (source.node, unparsed))


def _renew_lock() -> None:
    """Neither the compiler's depth count nor `catch_warnings` is safe between threads."""
    global _compiling
    _compiling = threading.RLock()


_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def rewritten_code(function: FunctionType, guarded: bool, make_hook: MakeHook) -> CodeType | None:
    """None for a function in which nothing could be dispatched. Raises CannotRewrite."""
    live = function.__code__
    with _compiling:
        text = sources.text_of(function)
        key = (live, live.co_qualname, text, guarded)  # a cell that is run again defines equal code
        if not text or key not in _recent:
            try:
                code = _rewritten(source_of(function), function, guarded, make_hook)
                _recent[key] = code and code.replace(co_flags=live.co_flags)
            except (RecursionError, SyntaxError, SystemError):
                raise CannotRewrite(TOO_DEEP) from None
        code = _recent[key]
        if len(_recent) > _MOST_RECENT:
            del _recent[next(iter(_recent))]
    return code and replaced(code, co_filename=live.co_filename)


def recompiled(function: FunctionType, change: Callable[[Any, Constants, str], Any]) -> CodeType:
    """With another body, which `change` makes of the body, its constants and the name of its class.

    Raises CannotRewrite.
    """
    live = function.__code__
    constants = Constants(live.co_filename)
    with _compiling:
        try:
            source = source_of(function)
            node = _bare(source.node)
            node = changed(node, body=change(node.body, constants, source.class_name))
            code = compile_like(node, source.class_name, frozenset(), live, live.co_freevars)
        except (RecursionError, SyntaxError, SystemError):
            raise CannotRewrite(TOO_DEEP) from None
    if code.co_freevars != live.co_freevars:
        raise CannotRewrite("its closure could not be rebuilt")
    return constants.bind(code).replace(co_flags=live.co_flags)


def source_of(function: FunctionType) -> sources.Source:
    """Raises CannotRewrite."""
    live = function.__code__
    matching = itertools.chain(
        (source for source in sources.candidates(function) if _matches(source, live)),
        (source for source in sources.namesakes(function) if _matches_once_reloaded(source, live)),
    )
    if source := next(matching, None):
        return source
    why = "differs from the code that runs" if any(sources.candidates(function)) else "is not available"
    raise CannotRewrite(f"its source {why}")
