"""Finding the vjp for an operand in the tables of rules."""

import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from nbdispatch.autodiff import elementwise, linear, movement, reductions
from nbdispatch.autodiff.rules import GradientRule, GradientRules, Joint, NoGradient, OperandPath
from nbdispatch.ops.op import Kind, Op, Vjp
from nbdispatch.ops.tables import FACTS, by_name

_written: GradientRules = {name: facts.gradient for name, facts in FACTS.items() if facts.gradient}
_written |= by_name(elementwise.RULES | linear.RULES | movement.RULES | reductions.RULES)
RULES: dict[str, GradientRule] = {
    name: (rule,) if callable(rule) else rule for name, rule in _written.items()
}
DECOMPOSED = by_name(elementwise.DECOMPOSED | linear.DECOMPOSED | movement.DECOMPOSED | reductions.DECOMPOSED)


def is_differentiable(op: Op) -> bool:
    return op.kind is Kind.COMPOSITE or op.name in RULES or op.name in DECOMPOSED or op.stepwise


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
def vjp_for(op: str, rule: GradientRule, path: OperandPath, count: int, *keywords: str) -> Vjp:
    """For a call with `count` positional arguments and these keywords."""
    if isinstance(rule, Joint):
        if path[0] in rule.positions:
            check_arguments(op, rule.vjp, count + 3, keywords)
            return partial(rule.vjp, path)
    elif path[0] < len(rule):
        check_arguments(op, rule[path[0]], count + 2, keywords)
        return rule[path[0]]
    raise NoGradient(op, f"for its argument {path[0]}")
