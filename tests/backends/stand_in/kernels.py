"""CUDA source, ours and CuPy's own, built by g++ and run on the CPU."""

import ctypes
import functools
import hashlib
import re
import sys
from pathlib import Path

from tests.backends.stand_in import builds

_HERE = Path(__file__).parent
_ENTRY = 'extern "C" __global__ void'
_ASM = re.compile(r'asm\("([\w.]+) ([^"]*);"(.*?)\);')
_CUPYS_HEADERS = "#include <cupy/complex.cuh>\n#include <cupy/carray.cuh>\n#include <cupy/atomics.cuh>\n"
_built = {}


class Compiler:
    """In NVRTC's place. The binary that it makes is the source."""

    NVRTCError = type("NVRTCError", (Exception,), {})

    def getVersion():
        return 13, 0

    def createProgram(source, *rest):
        return [source]

    def compileProgram(program, options):
        assert not _is_ours(program[0]) or "--fmad=false" in options, "or NVRTC rounds a * b + c once"

    def getCUBIN(program):
        return program[0].encode()

    def getLoweredName(program, expression):
        return expression

    getPTX = destroyProgram = getCUBIN
    addNameExpression = getLoweredName


def _is_ours(source):
    return "namespace nd" in source


def _as_call(match):
    instruction, numbers, bindings = match.groups()
    operands = re.findall(r'"\(([\w.]+)', bindings)
    ordered = (operands[int(number)] for number in re.findall(r"%(\d)", numbers))
    return f"ptx::{instruction.replace('.', '_')}({', '.join(ordered)});"


@functools.cache
def _flags(head):
    shims = [path.read_text() for path in sorted((_HERE / "include").rglob("*.h"))]
    cupy = sys.modules["cupy"]
    folders = [_HERE / "include", Path(cupy.__file__).parent / "_core" / "include"]
    text = f"// {cupy.__version__}, {hashlib.sha256(repr(shims).encode()).hexdigest()}\n#include <cuda.h>\n"
    return builds.header(text + _ASM.sub(_as_call, head), *(f"-I{folder}" for folder in folders))


@functools.cache
def _threads():
    threads = builds.library((_HERE / "threads.cpp").read_text(), "-O2", mode=ctypes.RTLD_GLOBAL)
    threads.launch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_uint] * 8]
    return threads


def _entry(number, name):
    return f'extern "C" void entry{number}(void** args) {{ call({name}, args); }}'


def precompile(sources):
    """Build kernels of ours together, which is far quicker."""
    sources = [source for source in dict.fromkeys(sources) if source not in _built]
    if not sources:
        return
    (head,) = {source.partition("\nstruct Arguments")[0].partition(_ENTRY)[0] for source in sources}
    parts = []
    for number, source in enumerate(sources):
        function = source.removeprefix(head).replace(_ENTRY, "static void")
        parts += [f"namespace k{number} {{ {function} }}", _entry(number, f"k{number}::nbdispatch_kernel")]
    _threads()
    library = builds.library("\n".join(parts), *_flags(head))
    _built.update({source: library[f"entry{number}"] for number, source in enumerate(sources)})


@functools.cache
def _function(source, name):
    if _is_ours(source):
        precompile([source])
        return _built[source]
    _threads()
    source = re.sub(r"extern (__shared__ .*)\[\];", r"\1[4096];", source)
    return builds.library(f"{source}\n{_entry(0, name)}", *_flags(_CUPYS_HEADERS)).entry0


def run(source, name, grid, block, arguments, backwards):
    waits = "__sync" in source or "__shfl" in source
    missed = _threads().launch(_function(source, name), arguments, *grid, *block, waits, backwards)
    assert not (missed and _is_ours(source)), "some threads missed a barrier"
