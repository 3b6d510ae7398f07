"""`nd.grad`, `nd.value_and_grad` and `nd.check_grad`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nbdispatch.autodiff.snapshots import Snapshots
from nbdispatch.autodiff.tape import Tape
from nbdispatch.autodiff.tracer import Tracer
from nbdispatch.backends.nested import rebuilt
from nbdispatch.numpy._array import Array
from nbdispatch.numpy._calls import DEEPEST, Handle
from nbdispatch.numpy._function import named
from nbdispatch.numpy._operators import Operators, innermost

Function = Callable[..., Any]
Argnums = int | tuple[int, ...] | list[int]

_TREES = (list, tuple, dict)
_STEP = 1e-6
_ELEMENTS_CHECKED_SINGLY = 16
_RANDOM_DIRECTIONS = 3


def _map(change: Function, tree: Any, depth: int = 0) -> Any:
    """Lists, tuples and dicts like `tree`, with each other thing in it changed."""
    if not isinstance(tree, _TREES):
        return change(tree)
    if depth >= DEEPEST:
        raise ValueError(f"an argument is nested more than {DEEPEST} deep")
    if isinstance(tree, dict):
        return {key: _map(change, item, depth + 1) for key, item in tree.items()}
    return rebuilt(tree, [_map(change, item, depth + 1) for item in tree])


def _leaves(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    _map(leaves.append, tree)
    return leaves


def _is_real(thing: Any) -> bool:
    is_array = type(thing) is np.ndarray or isinstance(thing, Handle | np.generic)
    return isinstance(thing, float) or (is_array and thing.dtype.kind == "f")


def _describe(thing: Any) -> str:
    if isinstance(thing, Operators) or type(thing) is np.ndarray:
        return f"an array of {thing.dtype} with the shape {thing.shape}"
    return type(thing).__name__


def _numbers(argnums: Argnums) -> tuple[int, ...]:
    numbers = tuple(argnums) if isinstance(argnums, list | tuple) else (argnums,)
    if not numbers or any(type(number) is not int for number in numbers):
        raise TypeError(f"argnums must be an int or a tuple of ints, not {argnums!r}")
    return numbers


def _positions(numbers: tuple[int, ...], count: int) -> list[int]:
    for number in numbers:
        if not -count <= number < count:
            raise TypeError(f"argnums names the argument {number}, but {count} were passed by position")
    return list(dict.fromkeys(number % count for number in numbers))


def _start(tape: Tape, leaf: Any) -> Tracer:
    if not _is_real(leaf):
        raise TypeError(
            f"a gradient is taken with respect to floats or arrays of them, not {_describe(leaf)}"
        )
    value = (
        Array._wrap(leaf) if type(leaf) is np.ndarray else np.float64(leaf) if type(leaf) is float else leaf
    )
    value = Snapshots().of(value)  # the function may reach the caller's array by another name
    return Tracer(value, tape, tape.add((value.shape, [], None, (), {}, None)))


def _like(leaf: Any, gradient: Any) -> Any:
    """A new array or scalar of the leaf's type."""
    plain = innermost(leaf)
    dtype = getattr(plain, "dtype", float)
    gradient = named("zeros")(np.shape(leaf), dtype) if gradient is None else named("array")(gradient, dtype)
    if type(plain) is not np.ndarray:
        return gradient[()]
    return gradient._export() if type(leaf) is np.ndarray and type(gradient) is Array else gradient


def _value_and_grad(function: Function, argnums: Argnums, args: Any, kwargs: Any) -> tuple[Any, Any]:
    __tracebackhide__ = True
    tape, traced, numbers = Tape(), list(args), _numbers(argnums)
    positions = _positions(numbers, len(args))
    try:
        for position in positions:
            traced[position] = _map(lambda leaf: _start(tape, leaf), args[position])
        inputs = len(tape.nodes)
        value = function(*traced, **kwargs)
        tape.close()
        if not (_is_real(value) or isinstance(value, int | np.integer)) or np.size(value) != 1:
            raise TypeError(
                f"a gradient needs a function that returns one real number, not {_describe(value)}"
            )
        gradients = {}
        while type(value) is Tracer and value._tape.level > tape.level:
            value = value._value
        if type(value) is Tracer and value._tape is tape:
            value._check_current()
            gradients = tape.backward(
                value._node, np.ones(value.shape, value.dtype) if value.ndim else value.dtype.type(1), inputs
            )
            value = value._value
    finally:
        tape.clear()
    in_order = map(gradients.get, range(inputs))
    found = {n: _map(lambda leaf: _like(leaf, next(in_order)), args[n]) for n in positions}
    chosen = tuple(found[number % len(args)] for number in numbers)
    value = value.reshape(())[()] if type(value) is Array else value
    return value, chosen[0] if isinstance(argnums, int) else chosen


def _checked(function: Function, argnums: Argnums) -> str:
    if not callable(function):
        raise TypeError(f"a gradient is taken of a function, not of {_describe(function)}")
    _numbers(argnums)
    return getattr(function, "__name__", "the function")


def value_and_grad(function: Function, argnums: Argnums = 0) -> Function:
    """Like `grad`, but the new function returns the pair of `function`'s value and its gradient."""

    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        __tracebackhide__ = True
        return _value_and_grad(function, argnums, args, kwargs)

    value_and_gradient.__doc__ = f"The value and the gradient of {_checked(function, argnums)}."
    return value_and_gradient


def grad(function: Function, argnums: Argnums = 0) -> Function:
    """The gradient of a function that returns one real number, written with plain NumPy or with `xp`.

    `argnums` is the position of the argument, which is a float, an array of floats, or lists, tuples and
    dicts of them. The gradient has the same form. A tuple of positions gives a tuple of gradients.
    """

    def gradient(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return _value_and_grad(function, argnums, args, kwargs)[1]

    gradient.__doc__ = f"The gradient of {_checked(function, argnums)}."
    return gradient


def _directions(shape: tuple[int, ...], size: int) -> Iterator[Any]:
    if size <= _ELEMENTS_CHECKED_SINGLY:
        yield from np.eye(size).reshape(size, *shape)
    else:
        yield from np.random.default_rng(0).uniform(-1, 1, (_RANDOM_DIRECTIONS, *shape))


def _weighted_sum(results: Any) -> Any:
    random = np.random.default_rng(1)
    return sum(np.sum(leaf * random.uniform(0.5, 1.5, np.shape(leaf))) for leaf in _leaves(results))


def check_grad(
    function: Function, *args: Any, argnums: Argnums | None = None, rtol: float = 1e-4, atol: float = 1e-6
) -> bool:
    """Compare `function`'s gradient with central differences, in float64.

    Returns True or raises AssertionError. By default every argument that holds only floats is checked.
    The function may return any arrays.
    """
    __tracebackhide__ = True
    name = _checked(function, 0)
    if argnums is None:
        argnums = [n for n, arg in enumerate(args) if _leaves(arg) and all(map(_is_real, _leaves(arg)))]
        if not argnums:
            raise TypeError("check_grad needs an argument that is a float or an array of floats")
    positions = _positions(_numbers(argnums), len(args))
    chosen = [args[position] for position in positions]
    leaves = [np.array(leaf, np.float64) if _is_real(leaf) else leaf for leaf in _leaves(chosen)]
    owners = [(position, n) for position in positions for n in range(len(_leaves(args[position])))]

    def total(values: list[Any]) -> Any:
        supply = (value.copy() if value.ndim else value[()] for value in values)
        given = dict(zip(positions, _map(lambda _: next(supply), chosen), strict=True))
        return _weighted_sum(function(*(given.get(n, arg) for n, arg in enumerate(args))))

    for index, (leaf, gradient) in enumerate(zip(leaves, grad(total)(leaves), strict=True)):
        for direction in _directions(leaf.shape, leaf.size):
            step = _STEP * direction * np.maximum(1, abs(leaf))
            up, down = (
                float(total([*leaves[:index], leaf + s, *leaves[index + 1 :]])) for s in (step, -step)
            )
            wanted, got = (up - down) / (2 * _STEP), float(np.sum(gradient * step)) / _STEP
            rounding = 4 * np.finfo(float).eps * max(abs(up), abs(down)) / _STEP
            if not abs(got - wanted) <= atol + rtol * abs(wanted) + rounding:
                position, number = owners[index]
                part = f"array {number} of " * isinstance(args[position], _TREES)
                raise AssertionError(
                    f"the gradient of {name} for {part}argument {position} gives a slope of {got:.6g} "
                    f"where finite differences give {wanted:.6g}"
                )
    return True
