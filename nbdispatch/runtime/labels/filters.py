"""`frame[mask]`, with each block of plain numbers gathered by a backend.

pandas has no public way to put a frame together from its blocks in both of its versions. So the result for a
small frame is first compared with its own.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.reasons import Refusal
from nbdispatch.runtime.labels.base import trial
from nbdispatch.runtime.labels.frames import LIBRARY


def _taken(call: Callable[..., Any], block: Any, rows: Any) -> Any:
    values = block.values
    if (
        type(values) is not np.ndarray
        or values.dtype.char not in "?bBhHiIlLfd" + np.dtype(np.int64).char
        or not values.flags.c_contiguous
    ):
        return block.take_nd(rows, axis=1, fill_value=block.fill_value)
    if len(values) > 1:
        return block.make_block_same_class(call(np.take, values, rows, 1))
    return block.make_block_same_class(call(np.take, values[0], rows).reshape(-1, 1).T)


def _filtered(call: Callable[..., Any], frame: Any, rows: Any, shares_columns: bool) -> Any:
    axes = [frame.columns if shares_columns else frame.columns.view(), frame.index.take(rows)]
    manager = type(frame._mgr).from_blocks([_taken(call, block, rows) for block in frame._mgr.blocks], axes)
    result = frame._constructor_from_mgr(manager, axes=manager.axes).__finalize__(frame, method="take")
    if hasattr(type(result), "_set_is_copy"):  # so that pandas 2 warns of a store into it
        result._set_is_copy(frame)
    return result


@cache
def _shares_columns() -> bool | None:
    """None if ours is not as pandas makes it."""
    pandas, mask = sys.modules[LIBRARY], np.array([True, False, True, True])
    frame = pandas.DataFrame({"a": np.arange(4.0), "b": np.arange(4), "c": np.ones(4)})
    theirs = frame[mask]
    shares: bool = theirs.columns is frame.columns
    ours = _filtered(lambda function, *args: function(*args), frame, mask.nonzero()[0], shares)
    facts = [
        (
            type(each.index),
            [block.values.strides for block in each._mgr.blocks],
            bool(getattr(each, "_is_copy", 0)),
        )
        for each in (ours, theirs)
    ]
    return shares if ours.equals(theirs) and facts[0] == facts[1] else None


def rows_where(call: Callable[..., Any], frame: Any, mask: Any) -> Any:
    pandas, own = sys.modules[LIBRARY], Refusal(reasons.LIBRARYS_OWN(LIBRARY))
    if type(mask) not in (pandas.Series, np.ndarray):
        raise own
    if mask.shape != (len(frame),) or mask.dtype != np.dtype(bool):
        raise own
    with trial(LIBRARY):
        rows = np.asarray(mask).nonzero()[0]
        is_aligned = type(mask) is np.ndarray or mask.index.equals(frame.index)
        if not is_aligned or not 1 < len(rows) < len(frame) or (shares := _shares_columns()) is None:
            raise own
        return _filtered(call, frame, rows, shares)
