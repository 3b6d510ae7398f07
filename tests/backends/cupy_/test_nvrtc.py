"""Generated kernels through NVIDIA's own compiler, which needs no GPU."""

import re

import numpy as np
import pytest

from nbdispatch.backends.cupy import codegen
from nbdispatch.backends.cupy.device import CupyDevice
from tests.backends.cupy_ import samples, test_kernels
from tests.backends.cupy_.support import Trace, traced


@pytest.fixture(scope="module")
def compile_cuda():
    nvrtc = pytest.importorskip("cupy", reason="CuPy is not installed").cuda.nvrtc
    try:
        nvrtc.getVersion()
    except (RuntimeError, ImportError, OSError):
        pytest.skip("NVRTC is not installed")

    def to_ptx(source, architecture):
        program = nvrtc.createProgram(source, "kernel.cu", [], [])
        try:
            # CuPy adds the last option to every kernel.
            nvrtc.compileProgram(program, [f"-arch={architecture}", *codegen.OPTIONS, "-ftz=true"])
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program)[:4000])
        ptx = nvrtc.getPTX(program)
        nvrtc.destroyProgram(program)
        return ptx.decode()

    return to_ptx


def source_of(traces):
    bodies = (CupyDevice().prepare(trace.kernel()).source.removeprefix(codegen.prelude()) for trace in traces)
    renamed = (
        f"namespace k{n} {{ {body.replace(codegen.ENTRY, f'kernel{n}')} }}" for n, body in enumerate(bodies)
    )
    return codegen.prelude() + "".join(renamed)


def test_every_formula_and_cast_compiles(compile_cuda):
    traces = samples.all_traces()
    assert compile_cuda(source_of(traces), "compute_90").count(".entry") == len(traces)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_reductions_and_inline_ptx_assemble(compile_cuda, architecture):
    traces = [*list(test_kernels.reductions())[::3], *exact_float32(), *samples.ufunc_traces("copysign")]
    traces += [trace for trace in samples.cast_traces() if trace.expected.dtype == np.float16]
    assert compile_cuda(source_of(traces), architecture).count(".entry") == len(traces)


def exact_float32():
    names = """
        add subtract multiply divide sqrt negative absolute floor ceil trunc rint less less_equal equal
        maximum clip remainder floor_divide sign isfinite logical_not copysign nextafter
    """
    traces = [trace for name in names.split() for trace in samples.ufunc_traces(name)] + samples.cast_traces()
    return [
        t
        for t in traces
        if {t.inputs[0].dtype.char, t.expected.dtype.char} in ({"f"}, {"f", "d"}, {"f", "?"})
    ]


def test_float32_arithmetic_escapes_the_flush(compile_cuda):
    assert not re.findall(r"\S+\.ftz\.f\S+", compile_cuda(source_of(exact_float32()), "compute_90"))
    # The flag does reach what is not spelled in PTX.
    assert ".ftz." in compile_cuda(source_of([traced(np.exp, np.ones(2, "f"))]), "compute_90")


@pytest.mark.parametrize("dtype", "fdFD")
def test_nothing_is_contracted(compile_cuda, dtype):
    trace = Trace(np.ones(2, dtype), np.ones(2, dtype))
    trace.ufunc(np.add, trace.ufunc(np.multiply, 0, 1), 0)
    ptx = compile_cuda(source_of([trace]), "compute_90")
    assert "mul.rn.f" in ptx and "fma" not in ptx
