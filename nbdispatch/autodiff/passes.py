"""The forward pass of a function onto a tape, and the backward passes that make a Jacobian."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nbdispatch.autodiff import shadows
from nbdispatch.autodiff.rules import untraced
from nbdispatch.autodiff.snapshots import Snapshots
from nbdispatch.autodiff.tape import Tape
from nbdispatch.autodiff.tracer import Tracer
from nbdispatch.numpy._array import Array
from nbdispatch.numpy._function import named

_TRACED_PASS = 4
"""What a backward pass costs when it is itself traced, in plain ones."""


def start(tape: Tape, leaf: Any) -> Tracer:
    value = (
        Array._wrap(leaf) if type(leaf) is np.ndarray else np.float64(leaf) if type(leaf) is float else leaf
    )
    value = Snapshots().of(value)  # the function may reach the caller's array by another name
    return Tracer(value, tape, tape.add((value.shape, [], None, (), {}, None)))


def forward(tape: Tape, run: Callable[[], Any]) -> Any:
    """The tape is closed afterwards."""
    __tracebackhide__ = True
    try:
        result = run()
    except (TypeError, ValueError) as error:
        if tape.shadows and shadows.is_about_a_seal(error):
            error.add_note(f"Most likely {shadows.UNFOLLOWED}.")
        raise
    finally:
        tape.close()
        is_intact = shadows.release(tape)
    if not is_intact:
        raise TypeError(shadows.UNFOLLOWED)
    return result


def settled(tape: Tape, thing: Any) -> Any:
    """Something that the function returns, made ready for the tape to close."""
    thing = shadows.seen(thing)
    value = untraced(thing)  # which takes a stale view again
    is_array = isinstance(value, float | np.floating | np.ndarray | Array)
    if tape.has_shadows and is_array and np.result_type(value).kind == "f" and shadows.is_marked(value):
        raise TypeError(shadows.UNFOLLOWED)
    return thing


def _unit_arrays(shape: tuple[int, ...], dtype: Any) -> Iterator[Any]:
    for index in np.ndindex(shape):
        unit = np.zeros(shape, dtype)
        unit[index] = 1
        yield Array._wrap(unit) if shape else unit[()]


def _joined(parts: list[Any], part: tuple[int, ...], axis: int, shape: tuple[int, ...]) -> Any:
    """Each part has the shape `part`, or is None for zeros."""
    if all(each is None for each in parts):
        return None
    return named("stack")([np.zeros(part) if each is None else each for each in parts], axis).reshape(shape)


def jacobians(tape: Tape, node: int, dtype: Any, inputs: int) -> dict[int, Any]:
    """Of one node, for each of the first `inputs`."""
    __tracebackhide__ = True
    outer, shapes = tape.nodes[node][0], [shape for shape, *_ in tape.nodes[:inputs]]
    if tape.has_users_vjp or math.prod(outer) <= sum(map(math.prod, shapes)) + _TRACED_PASS:
        rows = [tape.backward({node: unit}, inputs, again=True) for unit in _unit_arrays(outer, dtype)]
        return {n: _joined([row.get(n) for row in rows], own, 0, outer + own) for n, own in enumerate(shapes)}
    # A backward pass is linear in its seed. Its gradient for that is a column, and columns are fewer.
    second = Tape(tape.follow)
    try:
        gradients = tape.backward({node: start(second, np.zeros(outer, dtype))}, inputs, again=True)
        ends = {n: left(second, gradient)[1] for n, gradient in gradients.items()}
        second.close()
        found = {}
        for n, end in ends.items():
            if end is not None:
                units = _unit_arrays(shapes[n], dtype)
                columns = [second.backward({end: unit}, 1, again=True).get(0) for unit in units]
                found[n] = _joined(columns, outer, -1, outer + shapes[n])
        return found
    finally:
        second.clear()


def left(tape: Tape, thing: Any) -> tuple[Any, int | None]:
    """What a value is outside the tape, and its node if it has one."""
    while type(thing) is Tracer and thing._tape.level > tape.level:
        thing = thing._plain()
    if type(thing) is Tracer and thing._tape is tape:
        return thing._plain(), thing._node
    return thing, None
