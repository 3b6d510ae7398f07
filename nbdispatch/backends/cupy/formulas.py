"""CUDA expressions for casts, and for ufuncs from their rows. The functions they name are in `prelude.h`."""

import math

import numpy as np

from nbdispatch import reasons
from nbdispatch.ops.op import CudaByKind, Op
from nbdispatch.ops.registry import of_ufunc
from nbdispatch.program.ir import DType
from nbdispatch.reasons import Refusal

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
DTYPES = frozenset(map(np.dtype, "?bhilqBHILQefdFD"))


def c_type(dtype: DType) -> str:
    return "bool" if dtype.kind == "b" else f"nd::{dtype.kind}{8 * dtype.itemsize}"


def working(dtype: DType) -> DType:
    """The dtype in which arithmetic on `dtype` is done. Float16 is computed in float32, as NumPy does it."""
    return F32 if dtype == np.float16 else dtype


def _look_up(op: Op, formula: CudaByKind | None, dtype: DType) -> str:
    if formula is None:
        raise Refusal(reasons.NO_GPU_KERNEL(op.name, "any dtype"))
    for kinds, text in formula.items():
        if dtype.kind in kinds and (op.cuda_float16 or dtype != np.float16):
            return text
    raise Refusal(reasons.NO_GPU_KERNEL(op.name, dtype.name))


def apply(ufunc: np.ufunc, args: list[str], dtypes: tuple[DType, ...]) -> str:
    """A ufunc of `args`, which have the working forms of `dtypes`.

    In a row, `{0}` and `{1}` stand for the arguments, `{T}` for their type and `{pi}` for pi in that type.
    """
    op, dtype = of_ufunc(ufunc), dtypes[0]
    if op.operator and op.operator.is_comparison and dtype.kind != dtypes[1].kind:
        return f"nd::compare({args[0]}, {args[1]}) {op.operator.symbol} 0"
    text, T = _look_up(op, op.cuda, dtype), c_type(working(dtype))
    if text.startswith("nd::") and "(" not in text:
        text = f"{text}({', '.join(args)})"
    else:
        text = text.format(*args, T=T, pi=f"{T}({math.pi})")
    return f"nd::finite({text}, bad)" if dtype.kind == "c" and op.cuda_finite else text


def identity(ufunc: np.ufunc, dtype: DType) -> str:
    """What a reduction starts from. In a row, `{high}` stands for the largest integer."""
    if dtype == np.float16 and ufunc in (np.add, np.multiply):
        raise Refusal(reasons.HALF_TOTAL)
    op = of_ufunc(ufunc)
    text = _look_up(op, op.cuda_identity, dtype).format(high=np.iinfo(dtype).max if dtype.kind in "iu" else 0)
    return c_type(working(dtype)) + (text if dtype.kind == "c" else f"({text})")


def integer_range(dtype: DType) -> tuple[float, float]:
    """The lowest value and the first that is too high, both exact as floats."""
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max + 1)


def cast(text: str, source: DType, to: DType) -> str:
    if source == to:
        return text
    if source == np.float16:
        return cast(f"nd::unpack({text})", F32, to)
    if to.kind == "b":
        return f"nd::truth({text})"
    if source.kind == "c" and to.kind != "c":
        raise Refusal(reasons.CAST_WARNS)
    if to.kind == "c" and source.kind != "c":
        return f"nd::to_complex({cast(text, source, np.finfo(to).dtype)})"
    if to == np.float16:
        return f"nd::pack({text if source == F64 else cast(text, source, F32)})"
    if source.kind == to.kind and to.kind in "fc":
        return f"nd::{'widen' if to.itemsize > source.itemsize else 'narrow'}({text})"
    if source.kind == "f":
        low, past_high = integer_range(to)
        return f"nd::to_integer<{c_type(to)}>({cast(text, source, F64)}, {low!r}, {past_high!r}, bad)"
    return f"{c_type(to)}({text})"
