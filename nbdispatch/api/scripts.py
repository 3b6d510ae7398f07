"""Find a script or a module, and run it as `__main__` the way Python does, but rewritten.

NumPy reads the environment only once, so nothing here imports it before the script has had its turn.
"""

import __future__

import ast
import builtins
import importlib.util
import os
import pkgutil
import symtable
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType, TracebackType
from typing import Any, NamedTuple

_TOO_DEEP = "it is nested too deeply to rewrite"


class NotRunnable(Exception):
    """The message says what was not found."""


class Script(NamedTuple):
    code: CodeType
    """As written."""
    source: str | None
    attributes: dict[str, Any]
    """Of its module."""


def first_folders(target: str, is_module: bool) -> list[str]:
    """What Python puts at the front of `sys.path`."""
    file = os.path.join(os.getcwd(), target)
    if not is_module and pkgutil.get_importer(file):  # a folder or a zip file
        return [file]
    folder = os.getcwd() if is_module else os.path.dirname(os.path.realpath(file))
    return [] if sys.flags.safe_path else [folder]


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
    if finder := pkgutil.get_importer(file):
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
    code = compile(data, file, "exec", dont_inherit=True)
    try:
        source = importlib.util.decode_source(data)
    except UnicodeDecodeError as error:
        raise SyntaxError(f"{file} is not {error.encoding} text, and names no other encoding") from None
    attributes = {"__file__": file, **_cached(None), "__loader__": SourceFileLoader("__main__", file)}
    return Script(code, source, attributes)


def _is_set_up(node: ast.stmt) -> bool:
    """Whether it only imports or sets environment variables, and so gains nothing from being rewritten."""
    match node:
        case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()):
            return True
        case ast.Assign([ast.Subscript(owner), *_]) | ast.Expr(ast.Call(ast.Attribute(owner))):
            return "environ" in (getattr(owner, "id", None), getattr(owner, "attr", None))
        case ast.If() | ast.For() | ast.Try():
            return all(map(_is_set_up, node.body + node.orelse + getattr(node, "finalbody", [])))
    return False


def _note(line: int, why: str) -> None:
    """That a line, or with 0 the whole script, ran as written."""
    from nbdispatch import reasons
    from nbdispatch.program.ir import Place
    from nbdispatch.runtime.native import MISSING
    from nbdispatch.runtime.stats.counters import note

    if not MISSING:
        note(
            Place("", line),
            reasons.LINE_AS_WRITTEN(why) if line else reasons.CODE_AS_WRITTEN("The script", why),
        )


class _Compiler:
    """Compiles some of a script's statements to the code that they have in the whole."""

    def __init__(self, whole: CodeType, source: str) -> None:
        self.file, self.flags = whole.co_filename, whole.co_flags & __future__.annotations.compiler_flag
        with warnings.catch_warnings(action="ignore"):  # compiling it as written has given them
            self.statements = ast.parse(source).body
            symbols = symtable.symtable(source, self.file, "exec").get_symbols()
        # A method of an imported name is called in another way, and a function must match its source.
        imports = "".join(f"; import {symbol.get_name()}" for symbol in symbols if symbol.is_imported())
        self.never_run = ast.parse(f"if False: pass{imports}").body[0]
        self.as_written(self.statements)  # so that a script too deep for this fails before any of it runs

    def as_written(self, statements: list[ast.stmt]) -> CodeType:
        tree = ast.Module([*statements, self.never_run], [])
        with warnings.catch_warnings(action="ignore"):
            code: CodeType = compile(tree, self.file, "exec", self.flags, dont_inherit=True)
        return code

    def rewritten(self, statements: list[ast.stmt]) -> CodeType:
        from nbdispatch.runtime.native import MISSING

        if not MISSING:
            from nbdispatch.rewrite.cells import rewrite_cell

            try:
                return self.as_written(rewrite_cell(statements, "none"))
            except (RecursionError, MemoryError, SyntaxError):
                _note(0, _TOO_DEEP)
        return self.as_written(statements)


def _parts(script: Script, start: Callable[[], None]) -> Iterator[CodeType]:
    """The opening set-up as written, a statement at a time, and then the rest rewritten."""
    try:
        compiler = None if script.source is None else _Compiler(script.code, script.source)
    except (RecursionError, MemoryError):
        compiler = None
    if compiler is None:
        start()
        _note(0, _TOO_DEEP if script.source else "it has no source")
        yield script.code
        return
    statements = compiler.statements
    set_up = [_is_set_up(node) for node in statements]
    done = 0
    # Any statement above the import of NumPy may set a variable for it, as `load_dotenv()` does.
    while True in set_up[done:] and (set_up[done] or "numpy" not in sys.modules):
        node = statements[done]
        if not done or not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            yield compiler.as_written([node])  # on its own, a later string would become the docstring
        if not set_up[done] and "numpy" in sys.modules:
            start()
            _note(node.lineno, "import NumPy above it")
        done += 1
    start()
    yield compiler.rewritten(statements[done:])


def _hide_our_frames(trace: TracebackType | None) -> None:
    """Python itself then reports the error, and picks the exit status."""
    report = sys.excepthook
    sys.excepthook = lambda kind, error, _: report(kind, error.with_traceback(trace), trace)


def run(script: Script, start: Callable[[], None]) -> None:
    """`start` is called, once or more, before anything is dispatched."""
    module = ModuleType("__main__")
    vars(module).update(script.attributes, __builtins__=builtins)
    if sys.version_info < (3, 14):
        module.__annotations__ = {}
    sys.modules["__main__"] = module
    try:
        for code in _parts(script, start):
            exec(code, vars(module))
    except BaseException as error:
        _hide_our_frames(error.__traceback__ and error.__traceback__.tb_next)
        raise
