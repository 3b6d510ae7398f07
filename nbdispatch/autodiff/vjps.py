"""Finding the vjp for an operand in the tables of rules."""

import dis
import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

from nbdispatch.autodiff import (
    elementwise,
    fourier,
    indexing,
    linear,
    movement,
    reductions,
    sampled,
    scalars,
    scipy_linalg,
    writes,
)
from nbdispatch.autodiff.rules import AtOnce, GradientRule, GradientRules, Joint, NoGradient, OperandPath
from nbdispatch.ops.op import Kind, Op, Vjp
from nbdispatch.ops.tables import FACTS, by_name, words

_written: GradientRules = {name: facts.gradient for name, facts in FACTS.items() if facts.gradient}
for _module in elementwise, fourier, indexing, linear, movement, reductions, sampled, scalars, scipy_linalg:
    _written |= by_name(_module.RULES)
RULES: dict[str, GradientRule] = {
    name: (rule,) if callable(rule) else rule for name, rule in _written.items()
}
DECOMPOSED: dict[str, Callable[..., Any]] = {}
for _module in elementwise, fourier, linear, movement, reductions, sampled, writes:
    DECOMPOSED |= by_name(_module.DECOMPOSED)

COMPLEX = words("""
    add subtract multiply divide power float_power negative positive absolute conjugate square reciprocal sqrt
    exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arctan arctanh real imag angle astype copy
    where sum mean prod var std cumsum matmul linalg.matmul einsum linalg.solve linalg.inv linalg.det
    linalg.norm convolve
""").union(*(by_name(module.RULES) for module in (fourier, indexing, movement)))
"""The ops whose rules hold for complex values."""
EVERYTHING = -1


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


@lru_cache(maxsize=1024)
def _reads(vjp: Vjp, skipped: int) -> int:
    """A bit for each parameter after the first `skipped`, set if the function's body names it."""
    if type(vjp) is not FunctionType or (code := vjp.__code__).co_flags & inspect.CO_VARARGS:
        return EVERYTHING
    used = set(code.co_cellvars)
    for named in (instruction.argval for instruction in dis.get_instructions(code)):
        used.update(name for name in (named if type(named) is tuple else [named]) if type(name) is str)
    return sum(1 << n for n, name in enumerate(code.co_varnames[skipped : code.co_argcount]) if name in used)


@lru_cache(maxsize=4096)
def vjp_for(op: str, rule: GradientRule, path: OperandPath, count: int, *keywords: str) -> tuple[Vjp, int]:
    """For a call with `count` positional arguments and these keywords.

    Also gives what the vjp reads: the lowest bit is for the result, and then there is one for each argument.
    """
    if isinstance(rule, Joint):
        if path[0] in rule.positions:
            check_arguments(op, rule.vjp, count + 3, keywords)
            return partial(rule.vjp, path), _reads(rule.vjp, 2)
    elif isinstance(rule, AtOnce):
        if path[0] in rule.positions:
            check_arguments(op, rule.vjp, count + 2, keywords)
            return rule.vjp, EVERYTHING
    elif path[0] < len(rule):
        check_arguments(op, rule[path[0]], count + 2, keywords)
        return rule[path[0]], _reads(rule[path[0]], 1)
    raise NoGradient(op, f"for its argument {path[0]}")


class SharedWork:
    """One call of an op with an `AtOnce` rule, which is run once for each gradient of the result."""

    def __init__(self, rule: AtOnce) -> None:
        self.rule = rule
        self.latest: tuple[Any, Any] = None, None

    def vjp(self, path: OperandPath, g: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.latest[0] is not g:
            self.latest = g, self.rule.vjp(g, *args, **kwargs)
        return self.latest[1](path)
