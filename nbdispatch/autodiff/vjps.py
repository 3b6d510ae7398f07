"""Finding the vjp for an operand, among the tables of rules and the users' own ops."""

import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nbdispatch.autodiff import elementwise, linear, movement, reductions  # noqa: F401 (they fill the tables)
from nbdispatch.autodiff.rules import DECOMPOSED, RULES, STEPWISE, Joint, NoGradient, Path, Vjp
from nbdispatch.numpy._function import named
from nbdispatch.ops.op import Kind, Op


def is_differentiable(op: Op) -> bool:
    return op.kind is Kind.COMPOSITE or op.name in RULES or op.name in DECOMPOSED or op.name in STEPWISE


@lru_cache(maxsize=4096)
def check_arguments(op: str, function: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> None:
    """Refuse, at the user's own call, a parameter that a rule does not know."""
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        raise NoGradient(
            op, f"with these arguments: its rule {str(error).replace('too', 'got too')}"
        ) from None


@lru_cache(maxsize=4096)
def vjp_for(op: str, rule: tuple[Vjp, ...] | Joint, path: Path, count: int, *keywords: str) -> Vjp:
    """For a call with `count` positional arguments and these keywords."""
    if isinstance(rule, Joint):
        if path[0] in rule.positions:
            check_arguments(op, rule.vjp, count + 3, keywords)
            return partial(rule.vjp, path)
    elif path[0] < len(rule):
        check_arguments(op, rule[path[0]], count + 2, keywords)
        return rule[path[0]]
    raise NoGradient(op, f"for its argument {path[0]}")


def users_vjp(op: str, vjp: Vjp) -> Vjp:
    """Takes a path first. The user's function gives all gradients, so it is called once for each `g`."""
    latest: list[Any] = [None, None]

    def for_operand(path: Path, g: Any, y: Any, /, *args: Any, **kwargs: Any) -> Any:
        if latest[0] is not g:
            whole = g
            if isinstance(g, tuple):
                whole = tuple(np.zeros_like(r) if p is None else p for p, r in zip(g, y, strict=True))
            found = vjp(whole, y, *args, **kwargs)
            latest[:] = g, found if isinstance(found, tuple) else (found,)
        share, operand = latest[1], args
        for position in path:
            share = share[position] if isinstance(share, list | tuple) and position < len(share) else None
            operand = operand[position]
        if share is None:
            raise NoGradient(op, f"for its argument {path[0]}: its vjp gave none")
        shapes = np.shape(share), np.shape(operand)
        if any(m != n != 1 != m for m, n in zip(*map(reversed, shapes), strict=False)):
            raise ValueError(
                f"the vjp of {op} gave the shape {shapes[0]} for an argument of shape {shapes[1]}"
            )
        return named("asarray")(share)

    return for_operand
