"""What builtins and the functions of `math` and NumPy mean in compiled code, a row each.

A row takes the call's arguments. Where it gives None, a reviewed function is called as Python would."""

import inspect
import math
import operator
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nbdispatch.compiler import containers, draws, elementwise, operators, products, reviewed, views
from nbdispatch.compiler.boxes import (
    as_number,
    call_pure,
    call_with_effect,
    check_lengths,
    check_size,
    composite,
    constant,
    evaluated,
    is_plain,
    name_of,
    with_example,
)
from nbdispatch.compiler.comprehensions import is_immutable
from nbdispatch.compiler.context import Context, Unsupported
from nbdispatch.compiler.conversions import ALL_FLAGS, as_index, check_float, chosen, converted, is_integer
from nbdispatch.compiler.types import (
    CHAR,
    COMPLEX,
    FLOAT,
    FLOAT64,
    INT,
    LIST,
    NONE,
    NUMBERS,
    UNION,
    Type,
    sample_of,
)
from nbdispatch.compiler.values import Typed
from nbdispatch.ops.loops import CLIP
from nbdispatch.ops.registry import op_of
from nbdispatch.ops.tables import words
from nbdispatch.runtime.sites import check_special
from nbdispatch.runtime.unbound import UNBOUND

Row = Callable[..., Typed | None]


def _are_real(*values: Typed) -> bool:
    return all(each.type.is_number and each.type.kind != "c" for value in values for each in value.options)


def _libm(name: str, c: Context, *args: Typed) -> Typed | None:
    if not _are_real(*args) or len(args) != (2 if name in ("pow", "atan2", "fmod") else 1):
        return None
    operands = [("double", converted(c, arg, FLOAT).part) for arg in args]
    if name in ("sqrt", "fabs"):
        result = c.intrinsic(f"{name}.f64", "double", *operands)
    else:
        result = c.pure(c.call_text(name, "double", *operands))
        c.spend(10)
    if name == "pow":  # Python has its own table for the others
        c.require(
            c.both(*(c.is_finite(*operand) for operand in operands)),
            "math.pow of a number that is not finite",
        )
    check_float(c, "double", result, [part for _, part in operands], ALL_FLAGS)
    return with_example(Typed(FLOAT, [result]), getattr(math, name), *args)


def _classify(name: str, c: Context, value: Typed, /) -> Typed | None:
    value = as_number(c, value)
    if not _are_real(value):
        return None
    part = converted(c, value, FLOAT).part
    is_nan, is_finite = c.pure(f"fcmp uno double {part}, {part}"), c.is_finite("double", part)
    tests = {"isnan": is_nan, "isfinite": is_finite, "isinf": c.both(c.negated(is_nan), c.negated(is_finite))}
    return operators.as_bool(tests[name])


def _scaled(factor: float, c: Context, value: Typed, /) -> Typed | None:
    return (
        operators.apply(c, operator.mul, converted(c, value, FLOAT), constant(c, factor))
        if _are_real(value)
        else None
    )


def _rounded(how: str, function: Any, c: Context, value: Typed, /) -> Typed | None:
    if value.type is UNION or evaluated(function, sample_of(value.type)) is UNBOUND:
        return None
    if (
        value.type is INT
        or (function in (int, round) and is_integer(value))
        or (function is int and value.type.parts == ("i1",))
    ):
        return converted(c, value, INT)
    if not value.type.is_number or value.type.kind != "f" or c.knows(*c.by_objects):
        return None
    whole = Typed(FLOAT, [c.intrinsic(f"{how}.f64", "double", ("double", converted(c, value, FLOAT).part))])
    return with_example(converted(c, whole, INT), function, value)


def _cast(to: Type, c: Context, value: Typed, /) -> Typed | None:
    return converted(c, value, to) if _are_real(value) else None


def _complex(c: Context, first: Typed, second: Typed, /) -> Typed | None:
    if not _are_real(first, second):
        return None
    return with_example(
        Typed(COMPLEX, [converted(c, each, FLOAT).part for each in (first, second)]), complex, first, second
    )


def _extreme(op: Any, c: Context, *args: Typed) -> Typed | None:
    items = (
        args[0].items
        if len(args) == 1 and containers.is_spelled_out(args[0])
        else args
        if len(args) > 1
        else ()
    )
    if not items or not _are_real(*items):
        return None
    best = items[0]
    for item in items[1:]:
        best = chosen(c, operators.truth(c, operators.apply(c, op, item, best)), item, best)
    return best


def _divmod(c: Context, left: Typed, right: Typed, /) -> Typed | None:
    if not is_integer(left) or not is_integer(right):
        return None
    return composite(tuple, [operators.apply(c, op, left, right) for op in (operator.floordiv, operator.mod)])


def _range(c: Context, *args: Typed) -> Typed | None:
    if not 0 < len(args) <= 3:
        return None
    bounds = [as_index(c, arg) for arg in args]
    bounds = [constant(c, 0), *bounds] if len(args) == 1 else bounds
    step = bounds[2] if len(bounds) == 3 else constant(c, 1)
    c.guard(operators.truth(c, step), "a step of zero")
    return composite(range, [*bounds[:2], step])


def _isinstance(c: Context, value: Typed, classes: Typed, /) -> Typed | None:
    kinds = [each.type.of for each in (classes.items or [classes])]
    if not all(type(kind) is type for kind in kinds) or any(
        each.type.form != "CONSTANT" for each in classes.items or [classes]
    ):
        return None
    if value.type.is_number or value.type.is_array:
        return constant(c, issubclass(np.ndarray if value.type.is_array else value.type.of, tuple(kinds)))
    return call_pure(c, isinstance, [value, classes], examples=[True], unchecked=3)


def _element_type(dtype: Typed | None, default: Type) -> Type | None:
    if not dtype or dtype.type == NONE:
        return default
    is_known = dtype.type.form == "CONSTANT" or dtype.constant is not UNBOUND
    found: Any = evaluated(np.dtype, dtype.example) if is_known and is_plain(dtype.example) else UNBOUND
    return NUMBERS.get(found.type) if found is not UNBOUND and found.isnative else None


def _filled(fill: int | None, c: Context, shape: Typed, dtype: Typed | None = None) -> Typed | None:
    lengths = shape.items if containers.is_spelled_out(shape) else [shape]
    element = _element_type(dtype, FLOAT64)
    if not element or not all(map(is_integer, lengths)):
        return None
    check_lengths(c, lengths)
    example = evaluated(np.ones, shape.example, element.of)
    check_size(c, example)
    result = views.new_array(c, element, lengths, zeroed=fill == 0)
    result.example = result.example if example is UNBOUND else example
    return result


def _like(fill: int | None, c: Context, model: Typed, dtype: Typed | None = None) -> Typed | None:
    if not model.type.is_array or model.type.ndim > 1:  # whose order NumPy would keep
        return None
    dtype = dtype if dtype and dtype.type != NONE else constant(c, model.type.of)
    return _filled(fill, c, views.shape_of(c, model)[0], dtype)


def _array(c: Context, value: Typed, /, dtype: Typed | None = None) -> Typed | None:
    if value.type.is_array:
        return None if dtype else elementwise.copied(c, value, is_in_c_order=False)
    element = _element_type(dtype, NONE) if dtype else None
    return None if dtype and element in (None, NONE) else elementwise.literal_array(c, value, element)


def _asarray(c: Context, value: Typed, /, dtype: Typed | None = None) -> Typed | None:
    if value.type.is_array:
        return value if _element_type(dtype, value.type.element) == value.type.element else None
    return _array(c, value, dtype)


def _clip(c: Context, value: Typed, low: Typed, high: Typed, /) -> Typed | None:
    """Only of floats, since NumPy's versions differ for integers out of range."""
    is_float = all(each.type.of in (float, np.float64) for each in value.options)
    if not is_float or not _are_real(low, high):
        return None
    operands = [converted(c, value, FLOAT64) if _are_real(value) else value, low, high]
    return elementwise.apply(c, CLIP, operands)


def _on_arrays(row: Row) -> Row:
    return lambda c, value, /: row(c, value) if value.type.is_array else None


def _append(c: Context, owner: Typed, item: Typed, /) -> Typed:
    item = elementwise.settled(c, item)
    containers.note_store(c, owner.example, item)
    if id(owner.example) in c.lessons.stand_ins:
        owner.example.extend(option.example for option in item.options if option.example is not UNBOUND)
    containers.run_store(c, "append_item", [owner, item])
    return Typed(NONE)


def _get(c: Context, owner: Typed, key: Typed, default: Typed | None = None, /) -> Typed:
    value = elementwise.settled(c, default or Typed(NONE))
    return containers.entry(c, owner, key, lambda: value)


_REDUCTIONS = {
    name: partial(products.reduction, name) for name in ("sum", "mean", "min", "max", "any", "all")
}
_REDUCTIONS |= {name: partial(products.extreme, name) for name in ("argmax", "argmin")}
_REDUCTIONS["cumsum"] = partial(products.running, np.add)
_LIBM = words("""
    sqrt fabs exp expm1 log log2 log10 log1p pow fmod erf erfc
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
""")
ROWS: dict[Any, Row] = {
    **{getattr(math, name): partial(_libm, name) for name in _LIBM},
    **{getattr(math, name): partial(_classify, name) for name in ("isnan", "isinf", "isfinite")},
    **{
        getattr(math, name): partial(_rounded, name, getattr(math, name))
        for name in ("floor", "ceil", "trunc")
    },
    math.radians: partial(_scaled, math.pi / 180),
    math.degrees: partial(_scaled, 180 / math.pi),
    int: partial(_rounded, "trunc", int),
    round: partial(_rounded, "nearbyint", round),
    float: partial(_cast, FLOAT),
    bool: lambda c, value, /: operators.as_bool(operators.truth(c, value)),
    complex: _complex,
    abs: lambda c, value, /: operators.natively(c, operator.abs, [value]),
    pow: lambda c, left, right, /: operators.apply(c, operator.pow, left, right),
    min: partial(_extreme, operator.lt),
    max: partial(_extreme, operator.gt),
    divmod: _divmod,
    sum: products.builtin_sum,
    len: lambda c, value, /: None if value.type is UNION else containers.length(c, value),
    range: _range,
    ord: lambda c, value, /: (
        with_example(Typed(INT, value.parts), ord, value) if value.type is CHAR else None
    ),
    isinstance: lambda c, value, classes, /: None if value.type is UNION else _isinstance(c, value, classes),
    is_immutable: lambda c, value, /: constant(c, all(is_immutable(each.example) for each in value.options)),
    **{kind.of: partial(_cast, kind) for kind in NUMBERS.values() if kind.is_numpy and kind.kind != "c"},
    np.zeros: partial(_filled, 0),
    np.empty: partial(_filled, None),
    np.zeros_like: partial(_like, 0),
    np.empty_like: partial(_like, None),
    np.array: _array,
    np.asarray: _asarray,
    np.copy: _on_arrays(_array),
    np.clip: _clip,
    np.dot: products.dot,
    np.matmul: products.matmul,
    np.cross: products.cross,
    np.linalg.norm: products.norm,
    np.linalg.solve: products.solve,
    np.linalg.inv: partial(products.of_square, "inv"),
    np.linalg.det: partial(products.of_square, "det"),
    **{getattr(np, name): row for name, row in _REDUCTIONS.items()},
}
METHODS: dict[tuple[type, str], Row] = {
    **{(np.ndarray, name): row for name, row in _REDUCTIONS.items()},
    (np.ndarray, "copy"): lambda c, value, /: elementwise.copied(c, value, is_in_c_order=True),
    (np.ndarray, "dot"): products.dot,
    (list, "append"): _append,
    **{(kind.of, "get"): _get for kind in containers.DICTS},
}
_signature = lru_cache(256)(inspect.signature)


def _by_row(c: Context, row: Row | None, args: Sequence[Typed], keywords: Sequence[str]) -> Typed | None:
    count = len(args) - len(keywords)
    named = dict(zip(keywords, args[count:], strict=True))
    if (
        not row
        or named.keys() - {"dtype", "axis"}
        or evaluated(_signature(row).bind, c, *args[:count], **named) is UNBOUND
    ):
        return None
    return row(c, *args[:count], **named)


def _reviewed(
    c: Context, function: Any, args: Sequence[Typed], keywords: Sequence[str], **details: Any
) -> Typed:
    name, count = name_of(function), len(args) - len(keywords)
    is_numpys = function not in (min, max, sum, round)
    if refused := reviewed.REFUSED_KEYWORDS & {*keywords}:
        raise Unsupported(f"a call of {name} with {min(refused)}=")
    if is_numpys and count > reviewed.MOST_POSITIONAL.get(name, count):
        raise Unsupported(f"a call of {name} with {count} arguments by position")
    if name in reviewed.WARN_IF_EMPTY and not all(arg.type.is_array for arg in args[:1]):
        args = [call_pure(c, np.asarray, args[:1]), *args[1:]]
    takes_number = function in (int, float, complex, round) or getattr(function, "__module__", "") in (
        "math",
        "cmath",
    )
    types = [each.type for arg in args for each in (*arg.options, *arg.items)]
    if takes_number and name not in ("fsum", "prod", "dist") and any(kind.is_array for kind in types):
        raise Unsupported(f"{name} of an array")  # which NumPy deprecates
    may_discard = (
        takes_number or name in ("astype", "interp") or "dtype" in keywords or isinstance(function, type)
    )
    is_cast = may_discard or (name in ("array", "asarray", "full", "full_like", "insert") and count > 1)
    if (
        is_cast
        and getattr(function, "__module__", "") != "cmath"
        and any(kind.of is np.complex128 for kind in types)
    ):
        raise Unsupported(f"{name} of complex numbers")  # at which NumPy may warn
    if function in reviewed.MAKERS:
        check_lengths(c, args)
    return call_pure(c, function, args, keywords, **details)


def is_library(function: Any) -> bool:
    if type(function) is np.ufunc:
        return bool((op := op_of(function)) and (op.fusable or not op.name.startswith("special.")))
    return any(function in table for table in (ROWS, reviewed.PURE, reviewed.COPIERS, reviewed.OF_HEAPS))


def _special_is_quiet(ufunc: np.ufunc) -> bool | None:
    return None if check_special() else True


def _of_heap(c: Context, function: Any, args: Sequence[Typed]) -> Typed:
    if not args or args[0].type != LIST or not is_plain(args[0].example[:8]):
        raise Unsupported(f"{name_of(function)} on such items")
    items = [elementwise.settled(c, item) for item in args[1:]]
    for item in items:
        containers.note_store(c, args[0].example, item)
    examples = [None] if name_of(function) == "heappush" else containers.samples(c, args[0].example)
    return call_with_effect(
        c, function, [args[0], *items], examples=examples, unchecked=1, is_final=True, is_on_heap=True
    )


def call(c: Context, callee: Typed, args: Sequence[Typed], keywords: Sequence[str]) -> Typed:
    """The last arguments go by the keywords. Only a ufunc and `abs` may be given expressions that wait."""
    function = callee.type.of
    if type(function) is np.ufunc and function is not np.matmul:
        if function is getattr(sys.modules.get("scipy.special"), function.__name__, None):
            if not callee.slot or check_special():
                raise Unsupported("a special function that may warn")
            c.input("CALL", callee, _special_is_quiet, True)
        if len(args) - len(keywords) != function.nin:
            raise Unsupported(f"a call of {function.__name__} with an output")
        result = None if keywords else elementwise.apply(c, function, args)
    else:
        result = _by_row(c, ROWS.get(function), args, keywords)
    if result:
        return result
    args = [elementwise.computed(c, arg) for arg in args]
    if any(arg.type is UNION for arg in args) and (function in ROWS or type(function) is np.ufunc):
        joined: Typed = c.each(args, lambda *each: elementwise.settled(c, call(c, callee, each, keywords)))
        return joined
    if function in reviewed.AS_METHODS and args and args[0].type.is_array and len(keywords) < len(args):
        return _reviewed(c, reviewed.AS_METHODS[function], args, keywords)
    if function in reviewed.OF_HEAPS and not keywords:
        return _of_heap(c, function, args)
    if function in reviewed.COPIERS and not keywords and all(map(containers.is_container, args)):
        check_size(c, *(arg.example for arg in args))
        return call_pure(
            c, function, args, unchecked=int(function is not dict or all(arg.type.of is dict for arg in args))
        )
    if function not in reviewed.PURE and type(function) is not np.ufunc:
        raise Unsupported(f"a call of {name_of(function)} with such arguments")
    return _reviewed(c, function, args, keywords)


def class_of(owner: Typed) -> Any:
    return (
        np.ndarray
        if owner.type.is_array
        else type(owner.example)
        if owner.type.form == "CONSTANT"
        else owner.type.of
    )


def has_method(owner: Typed, name: str) -> bool:
    kind = class_of(owner)
    names = (*reviewed.PURE_METHODS.get(kind, ()), *reviewed.CHANGING_METHODS.get(kind, ()))
    is_of_number = kind in NUMBERS and name in reviewed.OF_NUMBERS
    return (kind, name) in METHODS or name in names or is_of_number or draws.is_generator(kind)


def call_method(c: Context, owner: Typed, name: str, args: Sequence[Typed], keywords: Sequence[str]) -> Typed:
    kind = class_of(owner)
    if draws.is_generator(kind):
        return draws.draw(c, owner, name, args, keywords)
    row = METHODS.get((kind, name)) if kind is not np.ndarray or owner.type.is_array else None
    if result := _by_row(c, row, [owner, *args], keywords):
        return result
    if kind is np.ufunc:
        if op_of(owner.example) is None or len(args) - len(keywords) > 2:
            raise Unsupported(f"a call of {name} with such arguments")
        result = (
            _by_row(c, partial(products.running, owner.example), args, keywords)
            if name == "accumulate"
            else None
        )
        return result or _reviewed(c, getattr(owner.example, name), args, keywords)
    function = getattr(kind, name)
    if name not in reviewed.CHANGING_METHODS.get(kind, ()):
        is_shallow = name in ("copy", "items", "keys", "values") and kind is not np.ndarray
        return _reviewed(c, function, [owner, *args], keywords, unchecked=int(is_shallow))
    items = [elementwise.settled(c, arg) for arg in args]
    if keywords or (name == "extend" and not all(map(containers.is_container, items))):
        raise Unsupported(f"a call of {name} with such arguments")
    if issubclass(kind, dict):
        c.declare("changes dicts")
    is_kept = name in ("append", "appendleft", "insert", "extend") or (
        issubclass(kind, dict) and len(items) == 2
    )
    if is_kept and name != "extend":
        containers.note_store(c, owner.example, items[-1])
    gives = name.startswith("pop") or name == "setdefault"
    examples = containers.samples(c, owner.example) if gives else [None]
    unchecked = (name != "remove" or kind is set) | is_kept << len(items)
    return call_with_effect(c, function, [owner, *items], examples=examples, unchecked=unchecked)
