"""Tell the user's own code from that of installed packages."""

import os
import site
import sysconfig
from functools import cache, lru_cache
from types import FunctionType

TIMED = ("<timed ", "<magic-timeit")
"""How the file names of the code that `%time` and `%timeit` compile begin."""
_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))


@cache
def library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [
        _PACKAGE,
        site.getusersitepackages(),
        *(paths[key] for key in ("stdlib", "platstdlib", "purelib")),
    ]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


def _is_installed(path: str) -> bool:
    folders = path.split(os.sep)
    return "site-packages" in folders or "dist-packages" in folders or path.startswith(library_folders())


@lru_cache(maxsize=1024)
def is_users_file(file: str, in_main: bool) -> bool:
    """`in_main` says whether the code's globals are those of `__main__`."""
    if file.startswith("<"):
        return in_main or file.startswith(("<ipython-input", *TIMED))
    # An installer may link a package's files to its cache, and a user may link to an installed one.
    return not any(map(_is_installed, (os.path.abspath(file), os.path.realpath(file))))


def is_users(function: FunctionType) -> bool:
    code = function.__code__
    is_generated = function.__qualname__ != code.co_qualname  # as the methods of a dataclass are
    return is_users_file(
        code.co_filename, function.__globals__.get("__name__") == "__main__" and not is_generated
    )
