"""What must be true of a call for the GPU's answer to be NumPy's.

A `Need` reads types and options, once for each plan. A `Guard` reads values with `library`, which is CuPy
or NumPy, on every call, and on a GPU it has to wait for its answer.
"""

import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbdispatch.backends.cupy import indexing
from nbdispatch.backends.cupy.expressions import Slot, convert
from nbdispatch.backends.cupy.indexing import Given, arrays_in, is_array
from nbdispatch.program.layout import may_overlap_itself, stride_order


class Need(NamedTuple):
    reason: str
    """Says what is wrong when the test fails."""
    test: Callable[[Given], Any]


class Guard(NamedTuple):
    reason: str
    test: Callable[[Any, Given], Any]


def arrays(names: str) -> Need:
    return Need("an operand is not an array", lambda g: all(is_array(g[name]) for name in names.split()))


def scalars(names: str) -> Need:
    def test(given: Given) -> bool:
        return all(given.get(name) is None or np.isscalar(given[name]) for name in names.split())

    return Need("the GPU takes only a scalar for " + names.replace(" ", " and "), test)


def axes(names: str, *counts: int) -> Need:
    def test(given: Given) -> bool:
        return all(is_array(given[name]) and given[name].ndim in counts for name in names.split())

    return Need("the GPU does not take an operand with this number of axes here", test)


def one_of(name: str, default: Any, *others: Any) -> Need:
    allowed = (default, *others)
    return Need(f"the GPU does not take this value of {name}", lambda g: g.get(name, default) in allowed)


def sequence(name: str) -> Need:
    return Need("the arrays are not in a list or a tuple", lambda g: isinstance(g[name], list | tuple))


def same_shape(first: str, second: str) -> Need:
    return Need(
        "the operands differ in shape", lambda g: getattr(g[first], "shape", 0) == np.shape(g[second])
    )


def _laid_alike(given: Given) -> bool:
    orders = {tuple(stride_order(a.value)) for a in arrays_in(given) if sum(n > 1 for n in a.shape) > 1}
    return len(orders) < 2


def _stackable(given: Given) -> bool:
    source = given["object"]
    return is_array(source) or (set(given) == {"object"} and all(isinstance(item, Slot) for item in source))


def _plain_norm(given: Given) -> bool:
    axis, order = given.get("axis"), given.get("ord")
    count = given["x"].ndim if axis is None else np.size(axis)
    return order in (None, "fro", 1, math.inf, -math.inf) or (order in (0, 2) and count == 1)


def _plain_padding(given: Given) -> bool:
    widths, constant = given["pad_width"], given.get("constant_values", 0)
    if isinstance(widths, dict) or not np.isscalar(constant):
        return False
    if given.get("mode", "constant") in ("reflect", "symmetric", "wrap"):
        return bool(np.max(widths) < min(given["array"].shape))
    # CuPy's fill stores 0.0 for -0.0.
    stored = convert(constant, given["array"].dtype)
    return bool(stored) or not any(stored.tobytes())


def _plain_transform(given: Given) -> bool:
    chosen = [axis % given["a"].ndim for axis in given.get("axes") or ()]
    return len(set(chosen)) == len(chosen) and all(n > 0 for n in given.get("s") or ())


def _safe_store(given: Given) -> bool:
    value, dtype = given["value"], given["array"].dtype
    is_unsafe = is_array(value) and value.dtype.kind == "f" and dtype.kind in "iu"
    return not (is_unsafe and arrays_in(given["index"]))


def _plain_scatter(given: Given) -> bool:
    dtype, items = given["array"].dtype, indexing.items_of(given["index"])
    value = given["value"] if is_array(given["value"]) else np.asarray(given["value"])
    fits = value.dtype == dtype or (not value.shape and np.can_cast(value.dtype, dtype, "same_kind"))
    return fits and all(is_array(item) and item.dtype.kind in "iu" for item in items)


def _uniform_keys(given: Given) -> bool:
    keys = given["keys"]
    return (
        keys.ndim == 2 if is_array(keys) else {(key.ndim, key.dtype) for key in keys} == {(1, keys[0].dtype)}
    )


def _axis_length(given: Given, name: str, default: int | None = None) -> int:
    shape, axis = given[name].shape, given.get("axis", default)
    return math.prod(shape) if axis is None else int(shape[axis])


def _promotes_exactly(given: Given) -> bool:
    integers = [dtype for dtype in map(indexing.dtype_of, given.values()) if dtype.kind in "iu"]
    return not integers or np.result_type(*integers).kind != "f"


# NumPy reuses large temporaries, whose layout then wins. A rehearsal on small arrays cannot show that.
LAID_ALIKE = Need("the operands differ in memory order", _laid_alike)
STACKABLE = Need("the GPU takes only one array, or a flat list of arrays with no options", _stackable)
PLAIN_NORM = Need("the GPU does not take this order of norm", _plain_norm)
PLAIN_PADDING = Need("the GPU does not take these widths or values of padding", _plain_padding)
PLAIN_TRANSFORM = Need("the GPU does not take repeated axes or negative lengths", _plain_transform)
EXACT_INTEGERS = Need("signed and unsigned 64-bit integers meet", _promotes_exactly)
MASK_ALONE = Need("a mask is mixed with other indices", indexing.mask_is_alone)
SAFE_STORE = Need("floats are stored in integers through an index array", _safe_store)
DISTINCT_TARGET = Need(
    "the target's elements share memory", lambda g: not may_overlap_itself(g["array"].value)
)
PLAIN_SCATTER = Need("the GPU adds only values of the array's dtype, at integer arrays", _plain_scatter)
UNIFORM_KEYS = Need("the keys are not flat arrays of one dtype", _uniform_keys)
INTEGER_INDICES = Need(
    "the indices are not an array of integers",
    lambda g: is_array(g["indices"]) and g["indices"].dtype.kind in "iu",
)
THREE_VECTORS = Need("the vectors are not of length 3", lambda g: g["a"].shape[-1] == g["b"].shape[-1] == 3)
SUBSCRIPTS_FIRST = Need("the subscripts are not a string", lambda g: isinstance(g["operands"][0], str))
SOLVABLE = Need(
    "the right-hand side has to be broadcast",
    lambda g: g["b"].ndim == 1 or g["a"].shape[:-1] == g["b"].shape[:-1],
)
FULL_CONDITION = Need(
    "the condition differs in length from the array",
    lambda g: g["condition"].shape == (_axis_length(g, "a"),),
)


def _floats(given: Given) -> list[Any]:
    return [array for array in arrays_in(given) if array.dtype.kind in "fc"]


def _enough_numbers(library: Any, given: Given) -> bool:
    return int((~library.isnan(given["a"])).sum(axis=given.get("axis")).min()) > int(given.get("ddof", 0))


def _ascends(array: Any, *, strictly: bool) -> bool:
    earlier, later = array[..., :-1], array[..., 1:]
    return bool((earlier < later if strictly else earlier <= later).all())


def _free_of_ties(library: Any, given: Given) -> bool:
    if given.get("stable") or given.get("kind") in ("stable", "mergesort"):
        return True
    axis = given.get("axis", -1)
    keys = given["a"].ravel() if axis is None else library.moveaxis(given["a"], axis, -1)
    return _ascends(library.sort(keys), strictly=True)


def _full_precision(library: Any, given: Given) -> bool:
    return os.environ.get("CUPY_TF32", "0") == "0"


def ascending(name: str, *, strictly: bool = False) -> Guard:
    return Guard(
        "the array that is searched is not sorted", lambda _, g: _ascends(g[name], strictly=strictly)
    )


def indices_within(name: str, default_axis: int | None) -> Guard:
    def test(library: Any, given: Given) -> bool:
        return indexing.within(given["indices"], _axis_length(given, name, default_axis))

    return Guard(IN_RANGE.reason, test)


FINITE = Guard(
    "an operand holds NaN or infinity", lambda lib, g: all(lib.isfinite(a).all() for a in _floats(g))
)
NO_NAN = Guard("an operand holds NaN", lambda lib, g: not any(lib.isnan(a).any() for a in _floats(g)))
NO_INFINITY = Guard(
    "an operand holds infinity", lambda lib, g: not any(lib.isinf(a).any() for a in _floats(g))
)
ENOUGH_NUMBERS = Guard("a slice has too few values that are not NaN", _enough_numbers)
FREE_OF_TIES = Guard("keys tie, and only a stable sort fixes their order", _free_of_ties)
FULL_PRECISION = Guard("products lose precision while CUPY_TF32 is set", _full_precision)
IN_RANGE = Guard("an index is out of range", indexing.in_range)
NEVER_REPEATS = Guard("an index repeats, and a GPU stores in no fixed order", indexing.never_repeats)
FILLS_MASK = Guard("the values do not match the mask", indexing.fills_mask)
APART = Guard("the index or the values share memory with the target", indexing.apart_from_target)
