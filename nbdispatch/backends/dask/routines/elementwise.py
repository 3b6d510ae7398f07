"""Ops whose every element comes from the same place in each operand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nbdispatch.backends.as_written import AsWritten
from nbdispatch.backends.dask import formulas, grids, large, results
from nbdispatch.backends.dask.chunks import Term
from nbdispatch.backends.dask.formulas import Formula
from nbdispatch.backends.dask.rehearsals import broadcast_shape, fail, in_miniature, is_array, require
from nbdispatch.ops import loops, registry
from nbdispatch.ops.op import Kind, Op
from nbdispatch.ops.tables import words
from nbdispatch.program.ir import Shape
from nbdispatch.reasons import Refusal


def errors_that_raise() -> dict[str, Any]:
    return {error: mode for error, mode in np.geterr().items() if mode == "raise"}


def _dtype_of(operand: Any) -> Any:
    """A Python number has its type instead, since it takes the dtype of the other operand."""
    if type(operand) in (int, float, complex):
        return type(operand)
    return np.dtype(bool if type(operand) is bool else getattr(operand, "dtype", "O"))


def fused(op: Op | None, shape: Shape, operands: Sequence[Any], exponent: object = None) -> Formula | None:
    """The op as a term that later ones can fuse with, if kernels have it. The formula is not frozen."""
    if op is None or op.kind is not Kind.ELEMENTWISE or errors_that_raise():
        return None
    dtypes = list(map(_dtype_of, operands))
    if not all(isinstance(dtype, type) or loops.is_supported(dtype) for dtype in dtypes):
        return None
    are_scalars = [not getattr(x, "ndim", 0) for x in operands]
    try:
        loop = loops.resolve(op, (), tuple(map(loops.Operand, dtypes, are_scalars)), None, exponent)
        with np.errstate(all="ignore"):
            values = [
                np.array(x, dtype)[()] if is_scalar else large.unwrapped(x)
                for x, dtype, is_scalar in zip(operands, loop.dtypes, are_scalars, strict=False)
            ]
    except (Refusal, OverflowError):
        return None
    term = Term(op.name, loop.ufunc, tuple(range(len(values))), loop.dtypes, loop.result)
    return formulas.compose(shape, values, [term])


@dataclass(frozen=True)
class _Piece:
    """Stands in a call for an array's part in a chunk."""

    number: int
    is_written: bool


def _on_chunk(call: AsWritten, output: int, errors: Any, slices: tuple[slice, ...], *pieces: Any) -> Any:
    def fill(operand: Any) -> Any:
        if not isinstance(operand, _Piece):
            return operand
        # Dense, since NumPy 2.1 crashes when it compares a strided array with an integer out of range.
        return np.array(pieces[operand.number], order="C", copy=operand.is_written or None)

    with np.errstate(**errors):
        result = call.converted(fill)()
    block = result[output] if isinstance(result, tuple) else result
    shape = grids.shape_of(slices)
    return block if block.shape == shape else np.broadcast_to(block, shape).copy()


def _by_chunks(
    call: AsWritten, shape: Shape, targets: Sequence[Any], samples: Sequence[Any]
) -> list[Formula]:
    """NumPy runs the call on each chunk. Where a floating-point error would raise, it does so now."""
    arrays: list[Any] = []

    def stand_in(operand: Any) -> Any:
        if not is_array(operand):
            return operand
        if not operand.ndim:
            return operand.copy()
        arrays.append(operand)
        return _Piece(len(arrays) - 1, any(operand is target for target in targets))

    template, errors = call.converted(stand_in), errors_that_raise()
    sources = list(map(large.of, arrays))
    made = [
        large.map_chunks(partial(_on_chunk, template, output, errors), sources, shape, sample.dtype)
        for output, sample in enumerate(samples)
    ]
    return [results.kept(large.plain(array)) if errors else large.formula_of(array) for array in made]


def _apply(
    call: AsWritten, targets: Sequence[Any] = (), fuse: Callable[[Shape], Formula | None] = lambda shape: None
) -> Any:
    """`targets` has an array or None for each result."""
    operands = call.operands
    require(all(target is None or is_array(target) for target in targets))
    shape = broadcast_shape(*operands)
    if shape is None or any(target is not None and target.shape != shape for target in targets):
        fail(call)
    require(0 not in shape)
    sample = in_miniature(call)
    samples = sample if isinstance(sample, tuple) else (sample,)
    require(all(isinstance(each, np.ndarray) and loops.is_supported(each.dtype) for each in samples))
    values = [formula] if (formula := fuse(shape)) else _by_chunks(call, shape, targets, samples)
    in_c_order, made = all(map(large.in_c_order, operands)), []
    for value, target in zip(values, targets or [None] * len(values), strict=True):
        if target is not None:
            large.store(target, value)
        made.append(large.of_formula(value, in_c_order) if target is None else target)
    return tuple(made) if isinstance(sample, tuple) else made[0]


def _as_operand(value: Any) -> Any:
    return value if is_array(value) or isinstance(value, type) or not np.ndim(value) else np.asarray(value)


def ufunc(function: np.ufunc, *inputs: Any, out: tuple[Any, ...] = (), **options: Any) -> Any:
    require(options.get("order", "K") == "K")
    inputs = tuple(map(_as_operand, inputs))
    if "where" in options:
        options["where"] = _as_operand(options["where"])
    call = AsWritten.of(function, *inputs, **options, **({"out": out} if out else {}))
    return _apply(call, out, partial(fused, None if options else registry.op_of(function), operands=inputs))


def operate(name: str, function: Callable[..., Any], in_place: bool, *operands: Any) -> Any:
    operands = tuple(map(_as_operand, operands))
    has_shortcuts = name == "power" and np.ndim(operands[0]) and not np.ndim(operands[1])
    exponent = operands[1] if has_shortcuts else None
    fuse = partial(fused, registry.find(name), operands=operands, exponent=exponent)
    return _apply(AsWritten.of(function, *operands), operands[:in_place], fuse)


def outer(function: np.ufunc, left: Any, right: Any, **options: Any) -> Any:
    left, right = (x if is_array(x) else np.asarray(x) for x in (left, right))
    return ufunc(function, left[(..., *[None] * right.ndim)], right, **options)


def _of_all(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Each array among the arguments is broadcast."""
    out = kwargs.get("out")
    call = AsWritten.of(function, *map(_as_operand, args), **{k: _as_operand(v) for k, v in kwargs.items()})
    return _apply(call, () if out is None else [out])


def _unary(function: Callable[..., Any], x: Any) -> Any:
    return _of_all(function, x)


def where(condition: Any, x: Any, y: Any) -> Any:
    operands = tuple(map(_as_operand, (condition, x, y)))
    return _apply(
        AsWritten.of(np.where, *operands), (), partial(fused, registry.find("where"), operands=operands)
    )


def _clip_as_method(a: Any, *args: Any, **kwargs: Any) -> Any:
    return a.clip(*args, **kwargs)


def _clip(function: Callable[..., Any], a: Any, *bounds: Any, **kwargs: Any) -> Any:
    require(len(bounds) <= 2 and "order" not in kwargs)
    return _of_all(function, a, *bounds, **kwargs)


def _round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    if in_miniature(lambda x: np.round(x, decimals) is x, a) and out is None:
        return a  # as for integers, in older NumPy
    return _of_all(np.round, a, decimals, out=out)


def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = _of_all(np.nan_to_num, x, True, nan, posinf, neginf)
    if copy:
        return result
    large.store(x, large.formula_of(result))
    return x


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    require(isinstance(condlist, list | tuple) and isinstance(choicelist, list | tuple))
    lists = [list(map(_as_operand, arrays)) for arrays in (condlist, choicelist)]
    return large.copied(_apply(AsWritten.of(np.select, *lists, _as_operand(default))), in_c_order=True)


def _choose(a: Any, choices: Sequence[Any], *, mode: str = "raise") -> Any:
    require(isinstance(choices, list | tuple) and len(choices) > 1)
    call = AsWritten.of(np.choose, _as_operand(a), list(map(_as_operand, choices)), mode=mode)
    return large.copied(_apply(call), in_c_order=True)


def _with_piece(call: AsWritten, piece: Any) -> Any:
    return call.converted(lambda operand: piece if isinstance(operand, _Piece) else operand)()


def _copied(operand: Any) -> Any:
    """The tasks run later, and must not see what is written meanwhile to an array or to a list."""
    return np.array(large.computed(operand)) if is_array(operand) or np.ndim(operand) else operand


def of_one(function: Callable[..., Any], position: int, *args: Any, **kwargs: Any) -> Any:
    """Only the argument at `position` is cut into chunks. The rest, such as a table, go whole to each."""
    require(len(args) > position and large.is_large(array := args[position]))
    args = (*args[:position], _Piece(0, False), *args[position + 1 :])
    call = AsWritten.of(function, *args, **kwargs)
    require(all(map(results.fits, filter(is_array, call.operands))))
    call = call.converted(_copied)
    result = _apply(AsWritten.of(partial(_with_piece, call), array))
    return large.copied(result, large.in_c_order(array))


def astype(
    a: Any, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
) -> Any:
    dtype = in_miniature(np.ndarray.astype, a, dtype, order, casting).dtype
    require(loops.is_supported(dtype) and (order == "K" or (order == "C" and copy)))
    if dtype == a.dtype and not copy:
        return a
    if errors_that_raise() or (a.dtype.kind == "c" and dtype.kind not in "cb"):
        a = _apply(AsWritten.of(np.ndarray.astype, a, dtype))
    return large.of_formula(formulas.cast(large.formula_of(a), dtype), order == "C" or large.in_c_order(a))


ROUTINES: dict[str, Callable[..., Any]] = {
    "clip": partial(_clip, np.clip),
    "ndarray.clip": partial(_clip, _clip_as_method),
    "round": _round,
    "nan_to_num": _nan_to_num,
    "select": _select,
    "choose": _choose,
    "astype": lambda x, dtype, *, copy=True: astype(x, dtype, copy=copy),
    "ndarray.astype": astype,
    "ndarray.conjugate": lambda a: np.conjugate(a) if a.dtype.kind == "c" else a,
    "isclose": partial(_of_all, np.isclose),
    "angle": lambda z, deg=False: _of_all(np.angle, z, deg),
    **{
        name: partial(_unary, getattr(np, name))
        for name in words("fix i0 iscomplex isneginf isposinf isreal sinc")
    },
    **{name: partial(of_one, getattr(np, name), 0) for name in ("digitize", "interp", "isin")},
    **{name: partial(of_one, getattr(np, name), 1) for name in ("polyval", "searchsorted")},
}
