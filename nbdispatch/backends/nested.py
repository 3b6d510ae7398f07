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


def _maker(model: Any) -> Callable[[Iterable[Any]], Any]:
    return getattr(type(model), "_make", list if isinstance(model, list) else tuple)


def rebuilt(model: Any, items: Iterable[Any]) -> Any:
    """A list, tuple or named tuple like `model`."""
    return _maker(model)(items)


def is_host_array(value: object) -> bool:
    return type(value) is np.ndarray


def template(
    value: Any, getter: Callable[[Any], Callable[[Any], Any]], is_array: Callable[[Any], bool]
) -> Callable[[Any], Any]:
    """`replace_arrays` for repeated use: a function of a source, from which each array's getter takes one."""
    if is_array(value):
        return getter(value)
    if not isinstance(value, dict | list | tuple):
        return lambda source: value
    if isinstance(value, dict):
        named = [(key, template(item, getter, is_array)) for key, item in value.items()]
        return lambda source: {key: part(source) for key, part in named}
    parts, make = [template(item, getter, is_array) for item in value], _maker(value)
    return lambda source: make([part(source) for part in parts])
