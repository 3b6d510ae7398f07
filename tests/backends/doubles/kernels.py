"""RawKernel: CUDA source, built by g++ and run on the CPU."""

import ctypes
import getpass
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from tests.backends.doubles import machine
from tests.backends.doubles.memory import DTYPES, ndarray

_SHIM = Path(__file__).with_name("cuda.h").read_text()
_ENTRY = 'extern "C" __global__ void'
_ASM = re.compile(r'asm\("([\w.]+) ([^"]*);"(.*?)\);')
_FAILURES = {1: "the arguments do not match the kernel's parameters", 2: "some threads missed a barrier"}
_built = {}
# Thread numbers and shared memory are globals in a build.
_one_at_a_time = threading.Lock()


class CompileException(Exception):
    pass


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint) for name in ("x", "y", "block", "count")),
        ("sizes", ctypes.POINTER(ctypes.c_uint)),
        ("args", ctypes.POINTER(ctypes.c_char_p)),
    )


def _as_call(match):
    instruction, numbers, bindings = match.groups()
    operands = re.findall(r'"\(([\w.]+)', bindings)
    ordered = (operands[int(number)] for number in re.findall(r"%(\d)", numbers))
    return f"ptx::{instruction.replace('.', '_')}({', '.join(ordered)});"


def _library(text, flags):
    cache = Path(tempfile.gettempdir(), f"nbdispatch-kernels-{getpass.getuser()}")
    cache.mkdir(mode=0o700, exist_ok=True)
    path = cache / f"{hashlib.sha256((flags + text).encode()).hexdigest()}.so"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        command = ["g++", "-std=c++20", "-shared", "-fPIC", "-w", *flags.split(), "-xc++", "-", "-o", partial]
        done = subprocess.run(command, input=text, text=True, capture_output=True)
        if done.returncode:
            raise CompileException(done.stderr[:4000])
        partial.replace(path)
    return ctypes.CDLL(str(path))


def precompile(sources, optimise="-O0"):
    """Build kernels that share the text before their function together, which is far quicker."""
    sources = [source for source in dict.fromkeys(sources) if source not in _built]
    if not sources:
        return
    (head,) = {source.partition(_ENTRY)[0] for source in sources}
    parts = [
        "#define BARRIERS\n" * any("__syncthreads" in s for s in sources),
        _SHIM,
        _ASM.sub(_as_call, head),
    ]
    for number, source in enumerate(sources):
        function = source.partition(_ENTRY)[2]
        result, name = "Thread" if "__syncthreads" in function else "void", function.partition("(")[0]
        parts.append(f"namespace k{number} {{ static {result} {function} }}")
        parts.append(
            f'extern "C" int run{number}(const Launch& l) {{ return launch(k{number}::{name}, l); }}'
        )
    library = _library("\n".join(parts), f"{optimise} -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique")
    _built.update({source: library[f"run{number}"] for number, source in enumerate(sources)})


def _argument(value):
    if isinstance(value, ndarray):
        return np.uintp(value.data.ptr).tobytes()
    if isinstance(value, int | float | complex | np.generic) and np.asarray(value).dtype.char in DTYPES:
        return np.asarray(value).tobytes()
    raise TypeError(f"Unsupported type {type(value)}")


class RawKernel:
    def __init__(self, code, name, options=()):
        assert isinstance(options, tuple) and f"{_ENTRY} {name}(" in code
        self.code, self.options = code, options

    def __call__(self, grid, block, args):
        assert "--fmad=false" in self.options, "without this, NVRTC rounds a * b + c once"
        (x, y), (threads,) = (*grid, 1)[:2], block
        if not (0 < x < 2**31 and 0 < y < 2**16 and 0 < threads <= 1024):
            raise machine.CUDARuntimeError(1)
        packed = [_argument(value) for value in args]
        precompile([self.code], "-Og")
        machine.current.happen("launch")
        machine.current.sources.add(self.code)
        if machine.current.dead:
            return
        sizes = (ctypes.c_uint * len(packed))(*map(len, packed))
        launch = _Launch(x, y, threads, len(packed), sizes, (ctypes.c_char_p * len(packed))(*packed))
        with _one_at_a_time:
            status = _built[self.code](ctypes.byref(launch))
        assert not status, _FAILURES[status]
