"""Arrays within a call's arguments or results."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np


def replace_arrays(value: Any, change: Callable[[Any], Any], is_array: Callable[[Any], bool]) -> Any:
    if is_array(value):
        return change(value)
    if isinstance(value, dict):
        return {key: replace_arrays(item, change, is_array) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    return rebuilt(value, [replace_arrays(item, change, is_array) for item in value])


def rebuilt(model: Any, items: Iterable[Any]) -> Any:
    """A list, tuple or named tuple like `model`."""
    return getattr(type(model), "_make", list if isinstance(model, list) else tuple)(items)


def is_host_array(value: object) -> bool:
    return type(value) is np.ndarray
