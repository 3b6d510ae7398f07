"""The rewritten code of a user's function. The function itself keeps its own code."""

import __future__

import ast
import contextlib
import functools
import inspect
import itertools
import linecache
import os
import textwrap
import threading
import warnings
from collections import ChainMap
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

from nbdispatch.ops.tables import OPERATORS, words
from nbdispatch.program.ir import Place
from nbdispatch.rewrite import sources
from nbdispatch.rewrite.barriers import Guarded, may_record
from nbdispatch.rewrite.expressions import changed, placed
from nbdispatch.rewrite.limits import CannotRewrite, check_size
from nbdispatch.rewrite.links import Constants
from nbdispatch.rewrite.statements import Statements
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.records import OpSpelling
from nbdispatch.runtime.stats.counters import new_counter
from nbdispatch.runtime.user_code import is_users

MOST_FUNCTIONS = 2048
# These compile, store or inspect a function, or call it on single items.
_CALL_NOTHING_LARGE = words("builtins cloudpickle dill inspect jax nbdispatch numba pickle _pickle")
_MOST_RECENT = 64
_recent: dict[tuple[CodeType, str, str, bool], CodeType | None] = {}
"""By equal code, so that running a cell again costs no rewriting. A finder goes by identity."""
_ADVICE = "Decorate it with @nd.dispatch."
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
    decorators = [
        placed(ast.Name("@", ast.Load()), first) for first in node.decorator_list[:1]
    ]  # sets the first line
    return changed(node, args=args, returns=None, decorator_list=decorators, type_params=[])


def _compile(node: sources.Definition, class_name: str, imported: frozenset[str], live: CodeType) -> CodeType:
    """Compile a function inside just enough scopes to give it the live code's free variables."""
    inner: ast.stmt = ast.Expr(node) if isinstance(node, ast.Lambda) else node
    scopes: list[ast.stmt] = [inner]
    if class_name:
        scopes = [ast.Global([class_name])] * (class_name not in live.co_freevars)
        scopes.append(changed(_template("class _: pass"), name=class_name, body=[inner]))
    elif live.co_name not in live.co_freevars:
        scopes.insert(0, ast.Global([live.co_name]))
    outer = _template("def _(): pass")
    outer.args.args = [ast.arg(name) for name in live.co_freevars]
    outer.body = scopes
    body: list[ast.stmt] = [*(ast.Import([ast.alias(name)]) for name in imported & _names(live)), outer]
    for statement in (*body, *scopes, inner, *outer.args.args):
        placed(statement, node)
    flags = live.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # the user has seen any SyntaxWarning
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


def _rewritten(source: sources.Source, function: FunctionType, guarded: bool) -> CodeType | None:
    node, live = _bare(source.node), function.__code__
    constants = Constants(live.co_filename)
    has_guards = guarded or may_record(_names(live), _scope_of(function))
    rewriter = (Guarded if has_guards else Statements)(constants.link, source.class_name)
    check_size([ast.Expr(node.body)] if isinstance(node, ast.Lambda) else node.body)
    suspends = bool(live.co_flags & _SUSPENDS)
    if isinstance(node, ast.Lambda) and suspends:
        return None
    body = (
        rewriter.expr(node.body)
        if isinstance(node, ast.Lambda)
        else rewriter.function_body(node.body, suspends)
    )
    if not rewriter.hooks and not guarded:  # a call that runs as written needs a barrier
        return None
    code = _compile(changed(node, body=body), source.class_name, frozenset(), live)
    if code.co_freevars != live.co_freevars:
        raise CannotRewrite("its closure could not be rebuilt")
    return constants.bind(code)


def _matches(
    source: sources.Source, live: CodeType, view: Callable[[CodeType], CodeType] = lambda code: code
) -> bool:
    node, wanted = _bare(source.node), live.replace(co_flags=live.co_flags & ~inspect.CO_ITERABLE_COROUTINE)
    return any(
        view(_compile(node, source.class_name, names, live)) == view(wanted)
        for names in {source.imported, frozenset[str]()}
    )


def _unplaced(code: CodeType) -> CodeType:
    constants = (_unplaced(value) if isinstance(value, CodeType) else value for value in code.co_consts)
    return code.replace(co_firstlineno=1, co_linetable=b"", co_consts=tuple(constants))


def _matches_once_reloaded(source: sources.Source, live: CodeType) -> bool:
    """`%autoreload` compiles an edited function from its unparsed text, and leaves the others alone."""
    text = ast.unparse(source.node)
    if isinstance(source.node, ast.Lambda):
        unparsed = _template(text).value
    else:
        unparsed = (
            _template("class _:\n" + textwrap.indent(text, "    ")).body[0]
            if source.class_name
            else _template(text)
        )
    return any(_matches(source._replace(node=node), live, _unplaced) for node in (source.node, unparsed))


def _renew_lock() -> None:
    global _compiling
    _compiling = threading.RLock()


_compiling = (
    threading.RLock()
)  # neither the compiler's depth count nor `catch_warnings` is safe between threads
os.register_at_fork(after_in_child=_renew_lock)


def rewritten_code(function: FunctionType, guarded: bool) -> CodeType | None:
    """None for a function in which nothing could be dispatched."""
    live = function.__code__
    with _compiling:
        text = "".join(linecache.getlines(live.co_filename, function.__globals__))
        key = (live, live.co_qualname, text, guarded)  # a cell that is run again defines equal code
        if not text or key not in _recent:
            _recent[key] = _from_source(function, guarded)
        code = _recent[key]
        if len(_recent) > _MOST_RECENT:
            del _recent[next(iter(_recent))]
    return code and refiled(code, live.co_filename)


def refiled(code: CodeType, file: str) -> CodeType:
    constants = (refiled(value, file) if isinstance(value, CodeType) else value for value in code.co_consts)
    return code.replace(co_filename=file, co_consts=tuple(constants))


def _from_source(function: FunctionType, guarded: bool) -> CodeType | None:
    live, names = function.__code__, function.__globals__
    matching = itertools.chain(
        (source for source in sources.candidates(live, names) if _matches(source, live)),
        (source for source in sources.namesakes(live, names) if _matches_once_reloaded(source, live)),
    )
    if source := next(matching, None):
        code = _rewritten(source, function, guarded)
        return code and code.replace(co_flags=live.co_flags)
    found = any(sources.candidates(live, names))
    raise CannotRewrite(
        "its source differs from the code that runs" if found else "its source is not available"
    )


class Finder:
    """What the call hooks ask about the functions that they meet."""

    def __init__(self, guarded: bool) -> None:
        self.guarded = guarded
        self.found: dict[int, hooks.RewrittenFunction] = {}
        """By the id of the original code, which each keeps alive."""

    def __call__(self, function: FunctionType) -> "hooks.RewrittenFunction":
        live = function.__code__
        rewritten = self.found.pop(id(live), None) or self.build(function)
        self.found[id(live)] = rewritten
        if len(self.found) > MOST_FUNCTIONS and (oldest := self.found.pop(next(iter(self.found)), None)):
            del oldest.code  # a recursive function's code refers to itself, in a cycle that `gc` cannot see
        return rewritten

    def build(self, function: FunctionType) -> "hooks.RewrittenFunction":
        live = function.__code__
        try:
            return hooks.RewrittenFunction(
                live, rewritten_code(function, self.guarded) if is_users(function) else None, None
            )
        except (CannotRewrite, RecursionError, SyntaxError, SystemError) as error:
            why = error if isinstance(error, CannotRewrite) else "it is nested too deeply to rewrite"
            place = Place(live.co_filename, live.co_firstlineno)
            return hooks.RewrittenFunction(
                live, None, new_counter(place, "", "", f"{live.co_qualname} ran as written: {why}.")
            )

    def note_callback(
        self, place: Place, callee: Callable[..., Any], function: FunctionType
    ) -> "hooks.Counter | None":
        callee = callee.__func__ if isinstance(callee, MethodType) else callee
        is_named = isinstance(callee, BuiltinFunctionType | FunctionType | type)
        module = str((callee if is_named else type(callee)).__module__ or "builtins").partition(".")[0]
        is_quiet = (
            module in _CALL_NOTHING_LARGE and not isinstance(callee, type)
        ) or callee is functools.wraps
        if is_quiet or not is_users(function):
            return None
        note = f"{function.__qualname__} was handed to a library, whose calls run it as written. {_ADVICE}"
        return new_counter(place, "", "", note)

    def note_operator(self, place: Place, spelling: OpSpelling, kind: type) -> "hooks.Counter | None":
        named = OPERATORS[spelling.op.name].method
        methods = (inspect.getattr_static(kind, named(prefix), None) for prefix in ("", "r", "i"))
        for method in methods:
            if isinstance(method, FunctionType) and is_users(method):
                note = f"{method.__qualname__} is an operator, which runs as written. {_ADVICE}"
                return new_counter(place, "", "", note)
        return None


finders = (Finder(guarded=False), Finder(guarded=True))
