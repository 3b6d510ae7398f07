"""Which axis each part of an index applies to, and what a GPU needs of an index."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.nested import replace_arrays
from nbdispatch.program.ir import Shape
from nbdispatch.reasons import Refusal

Given = dict[str, Any]


def is_array(thing: Any) -> bool:
    """On any device, or a slot for one."""
    return hasattr(thing, "strides") and not isinstance(thing, np.generic | type)


def dtype_of(thing: Any) -> Any:
    return (thing if is_array(thing) else np.asarray(thing)).dtype


def is_mask(item: Any) -> bool:
    return is_array(item) and item.dtype.kind == "b"


def items_of(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def arrays_in(thing: Any) -> list[Any]:
    found: list[Any] = []
    replace_arrays(thing, found.append, is_array)
    return found


def with_lengths(shape: Shape, index: Any) -> Iterator[tuple[Any, Shape]]:
    """Each item of an index, with the lengths of the axes that it uses up."""
    items = items_of(index)
    counts = [0 if item is None or item is ... else item.ndim if is_mask(item) else 1 for item in items]
    if sum(counts) > len(shape) or sum(item is ... for item in items) > 1:
        raise Refusal(reasons.NUMPY_RAISES)
    axis = 0
    for item, count in zip(items, counts, strict=True):
        used = len(shape) - sum(counts) if item is ... else count
        yield item, shape[axis : axis + used]
        axis += used


def for_rehearsal(given: Given) -> Given:
    """The same indexing with no number in it that depends on the array's lengths."""
    array, slices, rest = given["array"], [], []
    for item, lengths in with_lengths(array.shape, given["index"]):
        if isinstance(item, int | np.integer) and not isinstance(item, bool):
            if not -lengths[0] <= item < lengths[0]:
                raise Refusal(reasons.BAD_INDEX)
            item = 0
        elif not (is_array(item) or isinstance(item, slice) or item is None or item is ...):
            raise Refusal(reasons.GPU_LACKS("this kind of index"))
        slices += [item] if isinstance(item, slice) else [slice(None)] * len(lengths)
        rest.append(slice(None) if isinstance(item, slice) else item)
    changed = given | {"array": array[tuple(slices)], "index": tuple(rest)}
    if any(map(is_mask, rest)) and is_array(given.get("value")):
        # How many values a mask wants depends on what it holds, which `fills_mask` looks at.
        changed["value"] = given["value"][(slice(1),) * given["value"].ndim]
    return changed


def mask_is_alone(given: Given) -> bool:
    arrays = arrays_in(given["index"])
    if not any(map(is_mask, arrays)):
        return True
    return len(items_of(given["index"]) if is_array(given.get("value")) else arrays) == 1


def within(indices: Any, length: int) -> bool:
    return -length <= int(indices.min()) and int(indices.max()) < length


def _index_arrays(given: Given) -> list[tuple[Any, int]]:
    pairs = with_lengths(given["array"].shape, given["index"])
    return [(item, lengths[0]) for item, lengths in pairs if is_array(item) and not is_mask(item)]


def in_range(library: Any, given: Given) -> bool:
    return all(within(item, length) for item, length in _index_arrays(given))


def never_repeats(library: Any, given: Given) -> bool:
    pairs = _index_arrays(given)
    if not pairs or not is_array(given["value"]):
        return True
    positions: Any = 0
    for item, length in pairs:
        positions = positions * length + item.astype(np.int64) % length
    ordered = library.sort(positions, axis=None)
    return bool((ordered[1:] != ordered[:-1]).all())


def fills_mask(library: Any, given: Given) -> bool:
    mask, value = items_of(given["index"])[0], given["value"]
    if not is_mask(mask) or not is_array(value):
        return True
    wanted = (int(library.count_nonzero(mask)), *given["array"].shape[mask.ndim :])
    lengths = zip(reversed(value.shape), reversed(wanted), strict=False)
    return math.prod(wanted) > 0 and value.ndim <= len(wanted) and all(own in (1, n) for own, n in lengths)


def apart_from_target(library: Any, given: Given) -> bool:
    others = arrays_in(given["index"]) + arrays_in(given["value"])
    return not any(library.may_share_memory(given["array"], other) for other in others)
