"""How far rounding can move each element of a result.

NumPy does the work again on terms that are off by a few roundings. An element whose terms cancel then moves
on the scale of those terms, and its neighbours do not, whatever the op. The first trial has the terms as
they are. Narrow floats are summed as doubles, or the error of NumPy's own sum would excuse any other.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nbdispatch.backends.interpret import values_of
from nbdispatch.backends.nested import replace_arrays
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.op import Kind, Op
from nbdispatch.ops.registry import of_ufunc
from nbdispatch.ops.signatures import signature_of
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import DType, Kernel

_TRIALS = 7
_FEWEST_ROUNDINGS = 64


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray)


def _wide(dtype: DType) -> DType:
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


def _perturbed(array: Any, trial: int, random: Any, roundings: int = 0, axes: Any = ()) -> Any:
    """A copy whose floats are off by a share of their own size, or of the largest along `axes`.

    Trial 1 moves them all one way, as the errors of a long sum can.
    """
    if array.dtype.kind not in "fc" or not array.size:
        return array.copy("K")
    if not trial:
        return array.astype(_wide(array.dtype))
    eps = float(np.finfo(array.dtype).eps)
    share = min(max(roundings, _FEWEST_ROUNDINGS) * eps, eps**0.5)
    scale = np.max(np.where(np.isfinite(array), abs(array), 0), axis=axes, keepdims=True)
    direction = random.uniform(-1, 1, array.shape) if trial > 1 else 1
    if trial > 1 and array.dtype.kind == "c":
        direction = direction + 1j * random.uniform(-1, 1, array.shape)
    return np.add(array, share * scale * direction, out=np.empty_like(array, _wide(array.dtype)))


def kernel_trials(kernel: Kernel, inputs: Sequence[Any]) -> Iterator[Any]:
    """An array that is given counts as exact, unless an op that is not correctly rounded reads it."""
    random, count = np.random.default_rng(0), len(kernel.inputs)
    roundings = dict.fromkeys(range(count, count + len(kernel.instructions)), 0)
    for instruction in kernel.instructions:
        if instruction.op.kind is Kind.REDUCTION:
            roundings[instruction.args[0]] = kernel.domain.size // instruction.result.size
        elif instruction.ufunc and "f" not in of_ufunc(instruction.ufunc).exact:
            roundings |= {number: 0 for number in instruction.args if kernel.value(number).shape}
    if kernel.reduces:
        root, builder = kernel.root, KernelBuilder(kernel.inputs, kernel.body)
        wide = Loop(root.ufunc, (_wide(root.dtypes[0]),), _wide(root.result.dtype))
        builder.reduce(root.op, wide, **dict(root.attrs))
        kernel = builder.finish()
    for trial in range(_TRIALS):
        copies = [np.array(value) if _is_array(value) else value for value in inputs]
        for number, value in enumerate(values_of(kernel, copies)):
            if number in roundings:
                value[...] = _perturbed(value, trial, random, roundings[number])
        yield value


def _mixed_axes(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[[Any], Any] | None:
    """For an op whose errors spread from its largest term to all the others: along which axes."""
    module, _, name = op.name.rpartition(".")
    if module == "fft" and not name.endswith("shift"):
        bound = signature_of(op.function).bind(*args, **kwargs)
        bound.apply_defaults()
        axes = bound.arguments.get("axis", bound.arguments.get("axes"))
        return lambda _: tuple(set(axes)) if np.iterable(axes) else axes
    if op.spreads_error:
        return lambda array: tuple(range(array.ndim))[-2:]
    return None


def call_trials(
    op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], call: Callable[..., Any] | None = None
) -> Iterator[Any]:
    """`call` stands for the op's function, where that returns no result."""
    random, mixed = np.random.default_rng(0), _mixed_axes(op, args, kwargs)
    asked = None if op.kind is Kind.COMPOSITE else kwargs.get("dtype")
    if asked is not None and np.dtype(asked).kind in "fc":  # the terms are rounded to it first
        args = replace_arrays(args, lambda a: a.astype(asked) if a.dtype.kind in "fc" else a, _is_array)
        kwargs = {**kwargs, "dtype": _wide(np.dtype(asked))}
    sizes = [0]
    replace_arrays((args, kwargs), lambda array: sizes.append(array.size), _is_array)
    for trial in range(_TRIALS):

        def change(array: Any, trial: int = trial) -> Any:
            return _perturbed(array, trial, random, *((0, mixed(array)) if mixed else (max(sizes), ())))

        try:
            changed = replace_arrays((args, kwargs), change, _is_array)
            yield (call or op.function)(*changed[0], **changed[1])
        except Exception:  # such operands may be out of the op's domain
            if not trial:
                return
