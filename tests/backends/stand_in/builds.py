"""g++, with its outputs kept from one run of the tests to the next."""

import ctypes
import getpass
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

_FLAGS = """
    -std=c++17 -fPIC -w -pipe -fpermissive -fwrapv -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique
    -fno-exceptions -fno-threadsafe-statics -U_FORTIFY_SOURCE
""".split()  # noqa: SIM905


class BuildError(BaseException):
    """No Exception, which would pass for a failure of the device's."""


def _path(text, flags, suffix):
    folder = Path(tempfile.gettempdir(), f"nbdispatch-kernels-{getpass.getuser()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / (hashlib.sha256(repr((_FLAGS, flags, text)).encode()).hexdigest() + suffix)


def _build(path, text, flags, libraries=()):
    if not path.exists():
        source, partial = (path.with_suffix(f".{os.getpid()}.{ending}") for ending in ("in", "out"))
        source.write_text(text)
        command = ["g++", *_FLAGS, *flags, source, *libraries, "-o", partial]
        done = subprocess.run(command, text=True, capture_output=True)
        if done.returncode:
            raise BuildError(done.stderr[:4000])
        source.unlink()
        partial.replace(path)


def header(text, *flags):
    """Precompile it. Gives the flags that put it in front of a source."""
    path = _path(text, flags, ".h")
    _build(path.with_suffix(".h.gch"), text, [*flags, "-xc++-header"])
    return *flags, "-include", str(path)


def library(text, *flags, mode=ctypes.RTLD_LOCAL):
    path = _path(text, flags, ".so")
    _build(path, text, [*flags, "-shared", "-nostdlib", "-xc++"], ["-lgcc"])
    return ctypes.PyDLL(
        str(path), mode
    )  # it keeps the GIL, since thread numbers and shared memory are globals
