"""The callees and operators that stand for ops, and the binding of their arguments."""

import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.as_written import AsWritten
from nbdispatch.backends.base import Call
from nbdispatch.ops import registry, tables
from nbdispatch.ops.loops import scalar_limits
from nbdispatch.ops.op import Kind, Op, Pairs
from nbdispatch.reasons import Reason
from nbdispatch.runtime._hooks import Binding, OpSpelling
from nbdispatch.runtime.native import hooks

_MOST_OPERANDS = 3
_REASONS = {Kind.CREATION: reasons.CREATES, Kind.RANDOM: reasons.DRAWS, Kind.VIEW: reasons.PLAIN_COPY}
_CLIP_TAKES_MIN = "min" in inspect.signature(np.clip).parameters


def spelling_of(op: Op, function: Callable[..., Any] | None, operator: int = -1) -> OpSpelling:
    gives_itself = function in (np.ndarray.conj, np.ndarray.conjugate)  # for real data
    is_fusable = (
        op.kind in (Kind.ELEMENTWISE, Kind.REDUCTION) and op.arity <= _MOST_OPERANDS and not gives_itself
    )
    is_indexing = op.name in ("getitem", "setitem", "take")
    reason = reasons.EXPORTS if op.exports else _REASONS.get(op.kind, reasons.NO_KERNEL)
    return OpSpelling(
        op=op,
        function=function,
        reason=reasons.ARGUMENTS if is_fusable and not is_indexing else reason,
        operator=operator,
        arity=op.arity if is_fusable else 0,
        is_fusable=is_fusable,
        is_view=op.kind is Kind.VIEW,
        is_outer=op.name.endswith("outer"),
        is_indexing=is_indexing,
        size_at=op.size_at,
        sides=2 if op.square else int(op.fills),
        attrs=(),
    )


operators = {
    name: spelling_of(registry.registry[name], None, number) for number, name in enumerate(hooks.OPERATORS)
}
getitem, setitem = (spelling_of(op, op.function) for op in map(registry.find, ("getitem", "setitem")))

by_callee: dict[Any, OpSpelling | None] = {
    callee: spelling_of(op, callee) for callee, op in registry.by_callee.items()
}
by_callee |= {operator.function: operators[name] for name, operator in tables.OPERATORS.items()}
by_callee |= {pow: operators["power"], abs: operators["absolute"]}
own_types: set[type] = set()
"""Our own arrays and callables, which dispatch for themselves: the hooks pass them by."""


def adopt(callee: Callable[..., Any]) -> OpSpelling | None:
    op = registry.adopt(callee)
    return by_callee.setdefault(callee, spelling_of(op, callee)) if op else None


def array_method(name: str) -> Callable[..., Any] | None:
    method = vars(np.ndarray).get(name)
    return method if callable(method) and method in by_callee else None


def is_fusable_method(name: str) -> bool:
    spelling = by_callee.get(array_method(name))
    return spelling is not None and spelling.is_fusable


def _with_function(
    spelling: OpSpelling, function: Any, attrs: Pairs, spelled: Pairs | None = None
) -> OpSpelling:
    bound = spelling_of(spelling.op, function)
    bound.attrs, bound.spelled = attrs, spelled
    return bound


@lru_cache(maxsize=1024)
def _with_attrs(
    spelling: OpSpelling, attrs: Pairs, spelled: Pairs | None = None, _char: str = ""
) -> OpSpelling:
    """Equal dtypes can differ in their `char`."""
    assert spelling.function is not None
    return _with_function(spelling, partial(spelling.function, **dict(attrs)), attrs, spelled)


@lru_cache
def _one_sided_clip(spelling: OpSpelling, ufunc: np.ufunc) -> OpSpelling:
    return _with_function(spelling, ufunc, (("ufunc", ufunc),))


def _bind_ufunc(spelling: OpSpelling, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Binding | None:
    if (
        len(args) == spelling.arity + 1
        and spelling.op.name not in ("maximum", "minimum")
        and "out" not in kwargs
    ):
        args, kwargs["out"] = args[:-1], args[-1]
    out = kwargs.pop("out", None)
    return (
        Binding(spelling=spelling, operands=args, out=out)
        if len(args) == spelling.arity and not kwargs
        else None
    )


def _bind_clip(spelling: OpSpelling, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Binding | None:
    is_method = spelling.function is np.ndarray.clip
    names = (
        ("min", "max")
        if is_method or (_CLIP_TAKES_MIN and len(args) == 1 and "a_min" not in kwargs)
        else None
    )
    if not 1 <= len(args) <= 3 or (not names and len(args) + len(kwargs.keys() - {"out"}) != 3):
        return None
    array, low, high = (
        *args,
        *(kwargs.pop(name, None) for name in (names or ("a_min", "a_max"))[len(args) - 1 :]),
    )
    out = kwargs.pop("out", None)
    if kwargs or (low is None and high is None) or not _has_dtype(array):
        return None
    if low is not None and high is not None:
        return Binding(spelling=spelling, operands=(array, low, high), out=out)
    bound, dtype = high if low is None else low, np.result_type(getattr(array, "dtype", float))
    limits = scalar_limits(np.result_type(dtype, bound), type(bound)) if type(bound) in (int, float) else None
    if type(bound) is complex or (limits and not limits[0] <= bound <= limits[1]):
        return None
    spelling = _one_sided_clip(spelling, np.minimum if low is None else np.maximum)
    return Binding(spelling=spelling, operands=(array, bound), out=out)


def _bind_astype(spelling: OpSpelling, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Binding | None:
    given = [*args[1:], *([kwargs.pop("dtype")] if "dtype" in kwargs else [])]
    is_array = len(args) == 2 and type(args[0]) in (np.ndarray, hooks.Deferred)
    if kwargs or len(given) != 1 or not (spelling.function is np.ndarray.astype or is_array):
        return None
    spelling = by_callee[np.ndarray.astype] or spelling  # the function takes no keyword for the dtype
    try:
        dtype = np.dtype(given[0]) if isinstance(given[0], type | str | np.dtype) else None
    except (TypeError, ValueError):
        return None
    if dtype is None or dtype.metadata:
        return None
    return Binding(spelling=_with_attrs(spelling, (("dtype", dtype),), None, dtype.char), operands=args[:1])


def _bind_reduction(spelling: OpSpelling, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Binding | None:
    if len(args) not in (1, 2) or not _has_dtype(args[0]):
        return None
    axis = args[1] if len(args) == 2 else kwargs.pop("axis", None)
    keepdims = kwargs.pop("keepdims", False)
    ndim = getattr(args[0], "ndim", 0)
    axes = range(ndim) if axis is None else axis if type(axis) is tuple else (axis,)
    valid = {int(a) % ndim for a in axes if type(a) in (int, np.intp) and -ndim <= a < ndim}
    if kwargs or type(keepdims) is not bool or not valid or len(valid) != len(axes):
        return None
    given = None if axis is None else tuple(map(int, axis)) if type(axis) is tuple else int(axis)
    spelled = (("axis", given),) * (axis is not None) + (("keepdims", True),) * keepdims
    attrs = ("axis", tuple(sorted(valid))), ("keepdims", keepdims)
    return Binding(spelling=_with_attrs(spelling, attrs, spelled), operands=args[:1])


def _has_dtype(operand: object) -> bool:
    """Asked of its class, so that no code of a foreign object runs."""
    return is_plain(operand) or (
        type(operand).__module__.partition(".")[0] == "numpy" and hasattr(operand, "dtype")
    )


def is_plain(operand: object) -> bool:
    if type(operand) is np.ndarray or isinstance(operand, np.generic):
        return operand.dtype.kind in "biufc" and type(operand).__module__ == "numpy"
    return type(operand) in (hooks.Deferred, bool, int, float, complex)


def split(
    values: tuple[Any, ...], keywords: tuple[str, ...] | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call's arguments as the hooks have them: the keywords' values come last."""
    count = len(values) - len(keywords or ())
    return values[:count], dict(zip(keywords or (), values[count:], strict=True))


def bind(
    spelling: OpSpelling,
    values: tuple[Any, ...],
    keywords: tuple[str, ...] | None,
    chunked_types: tuple[type, ...],
) -> Binding | Reason:
    """Split a call into operands and attrs, or say why it is NumPy's to run."""
    args, kwargs = split(values, keywords)
    bound = None
    if spelling.op.kind is Kind.REDUCTION:
        bound = _bind_reduction(spelling, args, kwargs)
    elif spelling.op.name == "clip":
        bound = _bind_clip(spelling, args, kwargs)
    elif spelling.op.name == "astype":
        bound = _bind_astype(spelling, args, kwargs)
    elif isinstance(spelling.function, np.ufunc):
        bound = _bind_ufunc(spelling, args, kwargs)
    if bound is None:
        return reasons.ARGUMENTS
    operands, out = bound.operands, bound.out
    plain = all(is_plain(operand) or type(operand) in chunked_types for operand in operands) and (
        out is None or (type(out) is np.ndarray and is_plain(out))
    )
    return bound if plain else reasons.NOT_PLAIN


def is_method(spelling: OpSpelling) -> bool:
    function = spelling.function.func if isinstance(spelling.function, partial) else spelling.function
    return getattr(function, "__objclass__", None) is np.ndarray


def _as_function_call(
    spelling: OpSpelling, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """The arguments with which the op's own function does the same, if there are any."""
    name, kwargs = spelling.op.name, {**kwargs, **dict(spelling.attrs)}
    if "ufunc" in kwargs or "out" in kwargs or (spelling.operator >= 0 and name == "power"):
        return None  # `**` has shortcuts that `np.power` lacks
    if is_method(spelling):
        if spelling.op.method != "same" and not (name in ("any", "all") and len(args) < 3):
            return None
        if name == "copy" and len(args) == 1:
            kwargs.setdefault("order", "C")
        if name == "astype" and "dtype" in kwargs:
            args = (*args, kwargs.pop("dtype"))
    return args, kwargs


def _perform(spelling: OpSpelling, args: tuple[Any, ...], kwargs: dict[str, Any], written: Any) -> Any:
    """The call as it was spelled, also on operands that are not ndarrays."""
    if spelling.operator >= 0:
        return tables.OPERATORS[spelling.op.name].applied(written is args[0])(*args)
    assert spelling.function is not None
    kwargs = kwargs if written is None else {**kwargs, "out": written}
    if is_method(spelling):
        name = getattr(spelling.function, "func", spelling.function).__name__
        return getattr(args[0], name)(*args[1:], **dict(spelling.attrs), **kwargs)
    return spelling.function(*args, **kwargs)


def make_call(
    spelling: OpSpelling,
    values: tuple[Any, ...],
    keywords: tuple[str, ...] | None,
    written: Any,
    reason: Reason,
) -> Call:
    args, kwargs = split(values, keywords)
    if spelling is setitem and written is not None:  # the hooks have made the view
        args, written = (written, ..., *args), None
    if spelling is setitem and type(args[0]) is np.memmap:
        reason = reasons.PLAIN_COPY
    as_written = AsWritten(partial(_perform, spelling), args, kwargs, written, is_method(spelling))
    return Call(spelling.op, as_written, _as_function_call(spelling, args, kwargs), reason)
