"""`nd.grad`, `nd.value_and_grad`, `nd.jacobian`, `nd.hessian` and `nd.check_grad`."""

import copy
import operator
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from nbdispatch.autodiff import passes
from nbdispatch.autodiff.following import callee
from nbdispatch.autodiff.rules import is_traced
from nbdispatch.autodiff.shadows import seen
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
    return passes.start(tape, leaf)


def _like(leaf: Any, gradient: Any, outer: tuple[int, ...] = ()) -> Any:
    """A new array or scalar of the leaf's type, with the axes `outer` before its own."""
    plain = innermost(leaf)
    dtype, shape = getattr(plain, "dtype", float), outer + np.shape(leaf)
    gradient = named("zeros")(shape, dtype) if gradient is None else named("array")(gradient, dtype)
    if type(plain) is not np.ndarray and not outer:
        return gradient[()]
    return gradient._export() if not isinstance(leaf, Handle) and type(gradient) is Array else gradient


def _as_result(tape: Tape, thing: Any) -> Any:
    """A value that the function has returned beside its result, as plain NumPy would have."""
    value, _ = passes.left(tape, thing)
    if type(value) is not Array:
        return value
    return value[()] if type(value._value) is not np.ndarray else value._export()


class _Call:
    """One run of a function on traced arguments."""

    def __init__(self, function: Function, argnums: Argnums, args: Any, kwargs: Any, has_aux: bool) -> None:
        __tracebackhide__ = True
        self.argnums, self.args, self.tape = argnums, args, Tape(callee)
        self.positions, traced = _positions(_numbers(argnums), len(args)), list(args)
        try:
            for position in self.positions:
                traced[position] = _map(lambda leaf: _start(self.tape, seen(leaf)), args[position])
            self.inputs = len(self.tape.nodes)
            run, settle = partial(callee(function), *traced, **kwargs), partial(passes.settled, self.tape)
            self.value = passes.forward(self.tape, lambda: _changed(settle, run()))
            if has_aux:
                if not isinstance(self.value, tuple | list) or len(self.value) != 2:
                    raise TypeError(f"with has_aux the function returns a pair, not {_describe(self.value)}")
                self.value, aux = self.value
                self.aux = _changed(partial(_as_result, self.tape), aux)
        except BaseException:
            self.tape.clear()
            raise

    def in_form(self, gradients: dict[int, Any], outer: tuple[int, ...] = ()) -> Any:
        """The gradients of the input nodes, as the arguments that `argnums` names."""
        in_order = map(gradients.get, range(self.inputs))
        found = {
            n: _map(lambda leaf: _like(seen(leaf), next(in_order), outer), self.args[n])
            for n in self.positions
        }
        chosen = tuple(found[number % len(self.args)] for number in _numbers(self.argnums))
        return chosen[0] if isinstance(self.argnums, int) else chosen


def _changed(change: Function, tree: Any) -> Any:
    """As `_map`, but also within a dataclass or a namespace, and what has nothing to change is kept."""
    is_record = type(tree) is SimpleNamespace or (is_dataclass(tree) and not isinstance(tree, type))
    if not is_record and not isinstance(tree, _TREES):
        return change(tree)
    items: dict[Any, Any]
    if is_record:
        names = vars(tree) if type(tree) is SimpleNamespace else [field.name for field in fields(tree)]
        items = {name: getattr(tree, name) for name in names if hasattr(tree, name)}
    else:
        items = tree if isinstance(tree, dict) else dict(enumerate(tree))
    new = {key: _changed(change, item) for key, item in items.items()}
    if all(new[key] is item for key, item in items.items()):
        return tree
    if isinstance(tree, list | tuple):
        return rebuilt(tree, new.values())
    tree = copy.copy(tree)
    for key, item in new.items():
        (object.__setattr__ if is_record else operator.setitem)(tree, key, item)
    return tree


def _value_and_grad(
    function: Function, argnums: Argnums, args: Any, kwargs: Any, has_aux: bool
) -> tuple[Any, Any]:
    __tracebackhide__ = True
    call = _Call(function, argnums, args, kwargs, has_aux)
    try:
        if not (_is_real(call.value) or isinstance(call.value, int | np.integer)) or np.size(call.value) != 1:
            hint = ". To return more, pass has_aux=True" * (isinstance(call.value, tuple) and not has_aux)
            raise TypeError(
                f"a gradient needs a function that returns one real number, not {_describe(call.value)}{hint}"
            )
        value, node = passes.left(call.tape, call.value)
        gradients = {}
        if node is not None:
            seed = np.ones(value.shape, value.dtype) if value.ndim else value.dtype.type(1)
            gradients = call.tape.backward({node: seed}, call.inputs)
    finally:
        call.tape.clear()
    value = value.reshape(())[()] if type(value) is Array else value
    return (value, call.aux) if has_aux else value, call.in_form(gradients)


def _jacobian(function: Function, argnums: Argnums, args: Any, kwargs: Any, has_aux: bool) -> Any:
    __tracebackhide__ = True
    call = _Call(function, argnums, args, kwargs, has_aux)

    def of(result: Any) -> Any:
        __tracebackhide__ = True
        is_whole = isinstance(result, int) or getattr(result, "dtype", np.dtype(object)).kind in "iu"
        if not _is_real(result) and not is_whole:
            raise TypeError(f"a Jacobian needs a function that returns real arrays, not {_describe(result)}")
        value, node = passes.left(call.tape, result)
        found = {} if node is None else passes.jacobians(call.tape, node, value.dtype, call.inputs)
        return call.in_form(found, np.shape(value))

    try:
        found = _map(of, call.value)
    finally:
        call.tape.clear()
    return (found, call.aux) if has_aux else found


def _checked(function: Function, argnums: Argnums) -> str:
    if not callable(function):
        raise TypeError(f"a gradient is taken of a function, not of {_describe(function)}")
    _numbers(argnums)
    return getattr(function, "__name__", "the function")


def value_and_grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function returns the pair of what `function` returns and its gradient."""

    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        __tracebackhide__ = True
        return _value_and_grad(function, argnums, args, kwargs, has_aux)

    value_and_gradient.__doc__ = f"The value and the gradient of {_checked(function, argnums)}."
    return value_and_gradient


def grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of a function that returns one real number, written with plain NumPy or with `xp`.

    `argnums` is the position of the argument, which is a float, an array of floats, or lists, tuples and
    dicts of them. The gradient has the same form. A tuple of positions gives a tuple of gradients.
    With `has_aux`, the function returns the number and anything else, and the new one the gradient and that.
    """

    def gradient(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        value, found = _value_and_grad(function, argnums, args, kwargs, has_aux)
        return (found, value[1]) if has_aux else found

    gradient.__doc__ = f"The gradient of {_checked(function, argnums)}."
    return gradient


def jacobian(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, for a function that returns real arrays. The result's axes come before the argument's.

    The function runs once. In a list, tuple or dict of results, each is replaced by its Jacobian.
    """

    def derivatives(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return _jacobian(function, argnums, args, kwargs, has_aux)

    derivatives.__doc__ = f"The Jacobian of {_checked(function, argnums)}."
    return derivatives


def hessian(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The second derivatives of a function that returns one real number: the Jacobian of its gradient."""
    derivatives = jacobian(grad(function, argnums, has_aux), argnums, has_aux)
    derivatives.__doc__ = f"The Hessian of {_checked(function, argnums)}."
    return derivatives


def _directions(shape: tuple[int, ...], size: int) -> Iterator[Any]:
    if size <= _ELEMENTS_CHECKED_SINGLY:
        yield from np.eye(size).reshape(size, *shape)
    else:
        yield from np.random.default_rng(0).uniform(-1, 1, (_RANDOM_DIRECTIONS, *shape))


def _weighted_sum(results: Any) -> Any:
    random = np.random.default_rng(1)
    leaves = list(map(seen, _leaves(results)))
    parts = [part for x in leaves for part in ((x.real, x.imag) if np.iscomplexobj(x) else (x,))]
    return sum(np.sum(part * random.uniform(0.5, 1.5, np.shape(part))) for part in parts)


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
        run = callee(function) if any(map(is_traced, values)) else function
        return _weighted_sum(run(*(given.get(n, arg) for n, arg in enumerate(args))))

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
