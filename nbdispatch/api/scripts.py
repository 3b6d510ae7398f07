"""Find a script or a module, and run it as `__main__` the way Python does, but rewritten."""

import ast
import builtins
import importlib.util
import os
import pkgutil
import sys
import warnings
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType, TracebackType
from typing import Any, NamedTuple

from nbdispatch.program.ir import NOWHERE
from nbdispatch.runtime.native import MISSING


class NotRunnable(Exception):
    """The message says what was not found."""


class Script(NamedTuple):
    code: CodeType
    """As written."""
    source: str | None
    attributes: dict[str, Any]
    """Of its module."""


def _search_first(folder: str, *, always: bool = False) -> None:
    """In place of the folder that Python put first for us."""
    if not sys.flags.safe_path:
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def _cached(file: str | None) -> dict[str, str | None]:
    return {"__cached__": file} if sys.version_info < (3, 15) else {}


def _from_spec(spec: ModuleSpec) -> Script:
    loader: Any = spec.loader
    code = loader.get_code(spec.name) if hasattr(loader, "get_code") else None
    if code is None:
        raise NotRunnable(f"the module {spec.name!r} has no Python code")
    attributes = {
        "__file__": spec.origin,
        **_cached(spec.cached),
        "__loader__": loader,
        "__package__": spec.parent,
        "__spec__": spec,
    }
    return Script(code, loader.get_source(spec.name), attributes)


def find_module(name: str, args: list[str]) -> Script:
    _search_first(os.getcwd())
    sys.argv = ["-m", *args]
    try:
        spec = importlib.util.find_spec(name)
        if spec and spec.submodule_search_locations is not None:
            spec = importlib.util.find_spec(name := f"{name}.__main__")
    except (ImportError, ValueError) as error:
        raise NotRunnable(f"cannot find the module {name!r}: {error}") from None
    if spec is None:
        raise NotRunnable(f"no module named {name!r}")
    sys.argv[0] = spec.origin or name
    return _from_spec(spec)


def find_script(path: str, args: list[str]) -> Script:
    sys.argv = [path, *args]
    file = os.path.join(os.getcwd(), path)
    if finder := pkgutil.get_importer(file):  # a folder or a zip file
        _search_first(file, always=True)
        if (spec := finder.find_spec("__main__")) is None:
            raise NotRunnable(f"{path!r} has no __main__.py")
        return _from_spec(spec)
    if path.endswith(".ipynb"):  # its JSON is often valid Python, which would do nothing
        raise NotRunnable(f"{path!r} is a notebook. Run it with: ipython {path}")
    try:
        with open(file, "rb") as stream:
            data = stream.read()
    except OSError as error:
        raise NotRunnable(f"cannot open the script {path!r}: {error.strerror}") from None
    _search_first(os.path.dirname(os.path.realpath(file)))
    code = compile(data, file, "exec", dont_inherit=True)
    try:
        source = importlib.util.decode_source(data)
    except UnicodeDecodeError as error:
        raise SyntaxError(f"{file} is not {error.encoding} text, and names no other encoding") from None
    attributes = {"__file__": file, **_cached(None), "__loader__": SourceFileLoader("__main__", file)}
    return Script(code, source, attributes)


def _must_stay_first(position: int, node: ast.stmt) -> bool:
    match node:
        case ast.Expr(ast.Constant(str())):
            return position == 0
        case ast.ImportFrom("__future__"):
            return True
    return False


def _rewritten(script: Script) -> CodeType:
    from nbdispatch.rewrite.cells import rewrite_cell
    from nbdispatch.runtime.counting import note

    if script.source is None:
        note(NOWHERE, "The module ran as written: it has no source.")
        return script.code
    try:
        with warnings.catch_warnings(action="ignore"):  # compiling it as written has given them
            tree = ast.parse(script.source)
            head = sum(_must_stay_first(*item) for item in enumerate(tree.body))
            tree.body[head:] = rewrite_cell(tree.body[head:], "none")
            return compile(tree, script.code.co_filename, "exec", dont_inherit=True)
    except (RecursionError, MemoryError, SyntaxError):
        note(NOWHERE, "The script ran as written: it is nested too deeply to rewrite.")
        return script.code


def _hide_our_frames(trace: TracebackType | None) -> None:
    """Python itself then reports the error, and picks the exit status."""
    report = sys.excepthook
    sys.excepthook = lambda kind, error, _: report(kind, error.with_traceback(trace), trace)


def run(script: Script) -> None:
    code = script.code if MISSING else _rewritten(script)
    module = ModuleType("__main__")
    vars(module).update(script.attributes, __builtins__=builtins)
    if sys.version_info < (3, 14):
        module.__annotations__ = {}
    sys.modules["__main__"] = module
    try:
        exec(code, vars(module))
    except BaseException as error:
        _hide_our_frames(error.__traceback__ and error.__traceback__.tb_next)
        raise
