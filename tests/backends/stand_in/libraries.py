"""Doubles of what comes precompiled for a GPU: Thrust, cuBLAS, cuFFT and cuSOLVER. NumPy computes."""

import functools
import sys
import types

import numpy as np

from tests.backends.stand_in import machine
from tests.backends.stand_in.machine import array_at

_CUDA_TYPES = {0: "f", 1: "d", 3: "b", 4: "F", 5: "D", 10: "i"}


def _kernel(function):
    @functools.wraps(function)
    def launch(*args, **kwargs):
        if machine.current.launches():
            with np.errstate(all="ignore"):
                function(*args, **kwargs)

    return launch


def _on_host(array):
    return array_at(array.data.ptr, array.shape or 1, array.dtype, array.strides).reshape(array.shape)


# Thrust


def _has_workspace(array):
    """Before 14.1, CuPy hands Thrust a null pointer where the pool has no room, and raises nothing."""
    cupy = sys.modules["cupy"]
    try:
        cupy.cuda.alloc(array.nbytes)
    except MemoryError:
        if not cupy.__version__.startswith("14.0."):
            raise
        return False
    return True


@_kernel
def _sort(dtype, data, keys, shape, descending=False):
    if _has_workspace(array := array_at(data, shape, dtype)):
        array.sort(kind="stable")


@_kernel
def _argsort(dtype, indices, data, keys, shape, descending=False):
    if _has_workspace(array := array_at(data, shape, dtype)):
        array_at(indices, shape, np.intp)[...] = array.argsort(kind="stable")


@_kernel
def _lexsort(dtype, indices, keys, count, length):
    if _has_workspace(array := array_at(keys, (count, length), dtype)):
        array_at(indices, length, np.intp)[...] = np.lexsort(array)


# cuBLAS


def _matrices(address, kind, shape, leading, is_transposed, stride=0, count=1):
    """Column by column."""
    item = np.dtype(_CUDA_TYPES[kind]).itemsize
    strides = (leading * item, item) if is_transposed else (item, leading * item)
    return array_at(address, (count, *shape), _CUDA_TYPES[kind], (stride * item, *strides))


@_kernel
def _batched(handle, turn_a, turn_b, m, n, k, one, a, a_type, lda, a_step, b, b_type, ldb, b_step, *rest):
    _, c, c_type, ldc, c_step, count, *_ = rest
    result = _matrices(c, c_type, (m, n), ldc, False, c_step, count)
    left = _matrices(a, a_type, (m, k), lda, turn_a, a_step, count)
    result[...] = left.astype(result.dtype) @ _matrices(b, b_type, (k, n), ldb, turn_b, b_step, count)


def _product(
    handle, turn_a, turn_b, m, n, k, one, a, a_type, lda, b, b_type, ldb, zero, c, c_type, ldc, *rest
):
    _batched(
        handle, turn_a, turn_b, m, n, k, one, a, a_type, lda, 0, b, b_type, ldb, 0, zero, c, c_type, ldc, 0, 1
    )


def _products_at(kind, handle, turn_a, turn_b, m, n, k, one, a, lda, b, ldb, zero, c, ldc, count):
    """Each matrix has its own address."""
    addresses = (array_at(table, count, np.uintp).tolist() for table in (a, b, c))
    for x, y, z in zip(*addresses, strict=True) if not machine.current.dead else ():
        _product(handle, turn_a, turn_b, m, n, k, one, x, kind, lda, y, kind, ldb, zero, z, kind, ldc)


def _cublas():
    names = "32F 32F_PEDANTIC 32F_FAST_TF32 64F 64F_PEDANTIC 32I"
    return {
        **{f"CUBLAS_COMPUTE_{name}": number for number, name in enumerate(names.split())},
        **{
            f"{name}gemmBatched": functools.partial(_products_at, kind)
            for name, kind in zip("sdcz", (0, 1, 4, 5), strict=True)
        },
        **dict.fromkeys(["create", "destroy", "setStream"], lambda *args: 1),
        "CUBLAS_GEMM_DEFAULT": -1,
        "CUBLAS_GEMM_DEFAULT_TENSOR_OP": 99,
        "CUBLASError": type("CUBLASError", (RuntimeError,), {}),
        "gemmEx": _product,
        "gemmStridedBatchedEx": _batched,
    }


# cuFFT. A plan's type is the dtypes of its input and its output.


def _transform(kind, values, lengths, axes, direction):
    """Nothing is normalised. From complex to real, the result is undefined unless frequency zero is real."""
    if kind[0] in "fd":
        return np.fft.rfftn(values, lengths, axes)
    if kind[1] in "fd":
        return np.fft.irfftn(values, lengths, axes, "forward") + np.take(values, [0], axes[-1]).imag
    return (
        np.fft.fftn(values, lengths, axes)
        if direction < 0
        else np.fft.ifftn(values, lengths, axes, "forward")
    )


class Plan1d:
    gpus = work_area = None

    def __init__(self, nx, fft_type, batch, devices=None):
        self.lengths, self.fft_type = (nx,), fft_type
        self.last_axis, self.last_size = -1, nx // 2 + 1 if fft_type[0] in "fd" else nx

    def get_output_array(self, a, order="C"):
        shape = list(a.shape)
        shape[self.last_axis] = self.last_size or shape[self.last_axis]
        return sys.modules["cupy"].empty(shape, self.fft_type[1], order)

    def _signals(self, array, is_input):
        return _on_host(array)

    def fft(self, a, out, direction):
        if any(array.data.ptr % np.dtype(self.fft_type[0].upper()).itemsize for array in (a, out)):
            raise RuntimeError("CUFFT_INVALID_VALUE")  # even real data must be aligned as complex
        if machine.current.launches():
            axes = tuple(range(-len(self.lengths), 0))
            with np.errstate(all="ignore"):
                values = _transform(self.fft_type, self._signals(a, True), self.lengths, axes, direction)
                self._signals(out, False)[...] = values


class PlanNd(Plan1d):
    def __init__(
        self, lengths, inembed, istride, idist, onembed, ostride, odist, fft_type, batch, order, *last
    ):
        self.lengths, self.fft_type, self.batch = lengths, fft_type, batch
        self.layouts = (onembed, ostride, odist), (inembed, istride, idist)
        self.last_axis, self.last_size = last

    def _signals(self, array, is_input):
        shape, stride, distance = self.layouts[is_input]
        steps = [distance, *(stride * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))]
        return array_at(
            array.data.ptr, (self.batch, *shape), array.dtype, [n * array.itemsize for n in steps]
        )


def _cufft():
    kinds = {"C2C": "FF", "R2C": "fF", "C2R": "Ff", "Z2Z": "DD", "D2Z": "dD", "Z2D": "Dd"}
    return {
        **{f"CUFFT_{name}": kind for name, kind in kinds.items()},
        "CUFFT_FORWARD": -1,
        "CUFFT_INVERSE": 1,
        "get_current_plan": lambda: None,
        "Plan1d": Plan1d,
        "PlanNd": PlanNd,
    }


# cuSOLVER, at the level of CuPy's functions


def _solver(function):
    """Works in the precision it is given, and is silent about failure unless `errstate` says otherwise."""

    def from_host(host):
        array = sys.modules["cupy"].empty(np.shape(host), host.dtype)
        machine.current.catch_up()
        _on_host(array)[...] = host
        return array

    def solve(*args, **kwargs):
        machine.current.launches()
        machine.current.wait()
        arrays = [_on_host(array) for array in args]
        try:
            with np.errstate(all="ignore"):
                result = function(*arrays, **kwargs)
        except np.linalg.LinAlgError:
            if sys.modules["cupyx"].geterr()["linalg"] == "raise":
                raise
            result = np.full(arrays[-1].shape, np.nan)
        if isinstance(result, tuple):
            return tuple(map(from_host, result))
        error = np.linalg.cond(arrays[0]).max() * np.finfo("f").eps if result.dtype.char in "fF" else 0
        return from_host(result * (1 + float(error)))

    return solve


def replace(cupy):
    import cupyx  # noqa: F401
    from cupy_backends.cuda import libs

    vars(cupy.cuda.thrust).update(sort=_sort, argsort=_argsort, lexsort=_lexsort)
    for parent, name, contents in ((libs, "cublas", _cublas()), (cupy.cuda, "cufft", _cufft())):
        module = sys.modules[f"{parent.__name__}.{name}"] = types.ModuleType(name)
        vars(module).update(contents)
        setattr(parent, name, module)
    for name in ("inv", "solve", "cholesky", "slogdet", "eigvalsh", "svd"):
        original = getattr(cupy.linalg, name)
        for module in (cupy.linalg, sys.modules[original.__module__]):
            setattr(module, name, functools.wraps(original)(_solver(getattr(np.linalg, name))))
