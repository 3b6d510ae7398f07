"""Keep a script's imports apart from ours, though both go through one `sys.modules`.

A name *clashes* if the script's path and ours lead to different modules, as with a `secrets.py` beside the
script. `sys.modules` then has the script's, and ours is swapped in during each import that we make.
"""

import builtins
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from importlib.machinery import FrozenImporter, ModuleSpec, PathFinder
from itertools import takewhile
from types import FrameType, ModuleType
from typing import Any

from nbdispatch.api import blas
from nbdispatch.runtime.user_code import is_users_file

_SHARED = {"__main__", "nbdispatch", "numpy", "scipy", "cupy", "cupyx", "dask", "distributed"}
"""The script hands us their objects, so there must be one of each."""
_VARIABLES = {
    "numpy": ("NPY_", "NUMPY_", "OPENBLAS_CORETYPE", "MKL_CBWR", *blas.VARIABLES),
    "cupy": ("CUDA_", "CUPY_"),
    "dask": ("DASK_",),
}
"""How those begin that a library reads once, as it loads."""
_FOR_THE_SCRIPT = {("nbdispatch.api.scripts", "find_module"), ("nbdispatch.api.scripts", "run")}


def _top(name: str) -> str:
    return name.partition(".")[0]


def _variables(library: str) -> set[tuple[str, str]]:
    return {item for item in os.environ.items() if item[0].startswith(_VARIABLES[library])}


def _is_ours(frame: FrameType | None) -> bool:
    """A library imports for whoever called it."""
    while frame:
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if _top(module) == "nbdispatch" and module != __name__:
            return (module, code.co_name) not in _FOR_THE_SCRIPT
        if module != __name__ and is_users_file(code.co_filename, False):
            return False
        frame = frame.f_back
    return False


def _origin(name: str, path: list[str]) -> str | None:
    spec = PathFinder.find_spec(name, path)
    return os.path.realpath(spec.origin) if spec and spec.origin else None


def _names_in(folders: list[str]) -> set[str]:
    return {_top(file) for folder in folders if os.path.isdir(folder) for file in os.listdir(folder)}


def _take(names: set[str]) -> dict[str, ModuleType]:
    """Out of `sys.modules`, with their submodules."""
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _top(name) in names} if names else {}


class Imports:
    """It takes the place of `__import__`. The path that it is made under is ours."""

    def __init__(self) -> None:
        self.before_nbdispatch: Callable[[], None] = lambda: None
        """Called before the script imports nbdispatch."""
        self._our_path, self._their_path = list(sys.path), list(sys.path)
        # Asked before `__import__` is wrapped, since the first answer needs imports of its own.
        self._libraries = [entry for entry in sys.path if not is_users_file(os.path.join(entry, "*"), False)]
        # Python's start ends with `site`, and a module takes its place in the order when it has run.
        last = "__main__" if sys.flags.no_site else "site"
        self._theirs = {last, *map(_top, takewhile(last.__ne__, sys.modules))}
        """The top-level modules that the script would have by now under `python`."""
        self._needs: dict[str, set[str]] = defaultdict(set)
        """What each library that we have loaded imported meanwhile."""
        self._loaded_under: dict[str, set[tuple[str, str]]] = {}
        self._clashes: set[str] = set()
        self._aside: dict[str, ModuleType] = {}
        self._depth, self._lock = 0, threading.RLock()
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        builtins.__import__ = self._wrap(builtins.__import__)

    def _wrap(self, original: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
        @wraps(original)
        def wrapper(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            try:
                top = "" if level else _top(str(name))
                if not _is_ours(sys._getframe().f_back):
                    self._before_theirs(top)
                    return original(name, globals, locals, fromlist, level)
                if globals and globals is locals:
                    self._note_loading(globals.get("__name__", ""), top)
                self._step(+1)
                try:
                    return original(name, globals, locals, fromlist, level)
                finally:
                    self._step(-1)
            except BaseException as error:  # the traceback goes without this frame
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

        # A module's warning skips frames of such a name on its way to the line that imports it.
        wrapper.__code__ = wrapper.__code__.replace(co_filename="<importlib._bootstrap of nbdispatch>")  # type: ignore[attr-defined]
        return wrapper

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self._our_path) if self._depth and name in self._clashes else None

    def _note_loading(self, module: str, needed: str) -> None:
        self._needs[_top(module)].add(needed)
        if module in _VARIABLES:  # up to its last import, since it may set some itself
            self._loaded_under[module] = _variables(module)

    def _before_theirs(self, name: str) -> None:
        self.follow_path()
        if name == "nbdispatch":
            self.before_nbdispatch()
        elif name not in self._theirs:
            self._theirs.add(name)
            self._check_variables(name)
            for needed in list(self._needs.get(name, ())):
                self._before_theirs(needed)

    def _check_variables(self, library: str) -> None:
        if library in self._loaded_under:
            names = {name for name, _ in self._loaded_under[library] ^ _variables(library)}
            if not names.isdisjoint(blas.VARIABLES):
                blas.follow_variables()
            if changed := sorted(names.difference(blas.VARIABLES)):
                raise RuntimeError(
                    f"nbdispatch had loaded {library} before the script changed {', '.join(changed)}, "
                    "so that has no effect. Set it at the top of the script, or in the shell."
                )

    def follow_path(self) -> None:
        """Set aside those of our modules that the script's path now hides."""
        if sys.path == self._their_path or self._depth:
            return
        self._their_path = path = list(sys.path)
        # Python would remember a folder that the script has yet to make as missing.
        users = [entry for entry in path if entry not in self._libraries and os.path.exists(entry or ".")]
        found = {
            name
            for name in _names_in(self._libraries) - self._theirs - self._clashes - _SHARED
            if _origin(name, users)
            and not (name in sys.builtin_module_names or FrozenImporter.find_spec(name))
            and _origin(name, self._our_path) not in (None, _origin(name, path))
        }
        with self._lock:
            self._clashes |= found
            self._aside |= _take(found)

    def _step(self, change: int) -> None:
        """Into an import of ours, or out of one. The outermost swaps the modules that clash."""
        with self._lock:
            self._depth += change
            if 0 in (self._depth, self._depth - change):
                taken = _take(self._clashes)
                sys.modules.update(self._aside)
                self._aside = taken
