"""NumPy's signature for each op."""

import ast
import inspect
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

_Parameter = inspect.Parameter
_ANYTHING = inspect.signature(lambda *args, **kwargs: None)
_UFUNC_KEYWORDS = "casting='same_kind', order='K', dtype=None, subok=True, signature=None"
# What NumPy's docstrings write for a default that is no literal.
_NOT_LITERAL = re.compile(r"=(?:<no value>|np\._NoValue|float|int)(?=,|$)")


def ufunc_operands(arity: int) -> str:
    return "x" if arity == 1 else " ".join(f"x{n + 1}" for n in range(arity))


def _from_ufunc(ufunc: np.ufunc) -> str:
    operands = ufunc_operands(ufunc.nin).replace(" ", ", ")
    own = "axes=None, axis=None, keepdims=False" if ufunc.signature else "where=True"
    return (
        f"{operands}, /, out={None if ufunc.nout == 1 else (None,) * ufunc.nout}, *, {own}, {_UFUNC_KEYWORDS}"
    )


def _from_docstring(function: Callable[..., Any]) -> str:
    heading = " ".join((function.__doc__ or "").strip().partition("\n\n")[0].split())
    is_method, _, parameters = re.findall(r"^(a\.)?(\w+)\((.*)\)", heading)[0]
    parameters = re.sub(r"\[([\w, ]+)\]", lambda match: re.sub(r"(\w+)", r"\1=None", match[1]), parameters)
    return "self, " * bool(is_method) + _NOT_LITERAL.sub("=None", parameters)


def _parse(parameters: str) -> inspect.Signature:
    tree: Any = ast.parse(f"lambda {parameters}: 0", mode="eval").body
    given = tree.args
    positional = [(arg, _Parameter.POSITIONAL_ONLY) for arg in given.posonlyargs]
    listed: list[Any] = [*positional, *((arg, _Parameter.POSITIONAL_OR_KEYWORD) for arg in given.args)]
    defaults = [None] * (len(listed) - len(given.defaults)) + given.defaults + given.kw_defaults
    listed += [(arg, _Parameter.KEYWORD_ONLY) for arg in given.kwonlyargs]
    return inspect.Signature(
        [
            _Parameter(arg.arg, kind, default=ast.literal_eval(default) if default else _Parameter.empty)
            for (arg, kind), default in zip(listed, defaults, strict=True)
        ]
    )


@lru_cache(maxsize=2048)
def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Before NumPy 2.4, what is written in C has its signature only in its docstring."""
    try:
        if (signature := inspect.signature(function)) != _ANYTHING or not isinstance(function, np.ufunc):
            return signature
    except (ValueError, TypeError):
        pass
    try:
        return _parse(_from_ufunc(function) if isinstance(function, np.ufunc) else _from_docstring(function))
    except (IndexError, SyntaxError, ValueError):
        return _ANYTHING
