"""Every op by name, and the callables that stand for each."""

import importlib
import logging
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nbdispatch.ops import tables
from nbdispatch.ops.guesses import did_you_mean
from nbdispatch.ops.op import Kind, Op
from nbdispatch.ops.signatures import ufunc_operands

registry: dict[str, Op] = {}
"""Names are relative to `numpy`: `add`, `linalg.solve`, `add.reduce`. SciPy's are `special.erf`."""

by_callee: dict[Callable[..., Any], Op] = {}
"""Functions, aliases and unbound methods, by identity."""

_log = logging.getLogger("nbdispatch")
_KIND_OF = {name: kind for kind, names in tables.KINDS.items() for name in names}


def _make(name: str, function: Callable[..., Any]) -> Op:
    facts = vars(tables.facts_of(name))
    kind = Kind.RANDOM if name.startswith("random.") else _KIND_OF.get(name, Kind.OTHER)
    if isinstance(function, np.ufunc):
        facts = facts | {"arity": function.nin}
        if function.signature is None and function.nout == 1:
            kind = Kind.ELEMENTWISE
            facts["kernel_parameters"] = f"{ufunc_operands(function.nin)} out" if facts["fusable"] else ""
    return Op(name, function, kind, **facts)


def add(op: Op) -> None:
    registry[op.name] = op
    _log.debug("registered the op %s", op.name)


def _register(name: str, function: Callable[..., Any]) -> Op:
    name = tables.ALIASES.get(name, name)
    if name not in registry:
        add(_make(name, function))
    return by_callee.setdefault(function, registry[name])


def _numpy_callables() -> Iterator[tuple[str, Callable[..., Any]]]:
    for prefix in ("", "linalg.", "fft."):
        module = importlib.import_module(f"numpy.{prefix}".rstrip("."))
        for name in sorted(module.__all__, key=lambda name: (name in tables.ALIASES, name)):
            value = vars(module).get(name)
            if callable(value) and not isinstance(value, type) and not name.startswith("_"):
                yield (value.__name__ if isinstance(value, np.ufunc) else prefix + name), value
    for prefix, owner in (
        ("", np.ndarray),
        ("random.", np.random.Generator),
        ("random.", np.random.RandomState),
    ):
        for name, value in vars(owner).items():
            if callable(value) and not name.startswith("_"):
                yield prefix + name, value


def adopt(callee: Any) -> Op | None:
    """The op for a SciPy ufunc or a ufunc's method, which are registered when first met."""
    owner = getattr(callee, "__self__", None)
    if isinstance(owner, np.ufunc):
        op = by_callee.get(owner) or adopt(owner)
        is_op = op and callee.__name__ in ("reduce", "accumulate", "reduceat", "outer", "at")
        return _register(f"{op.name}.{callee.__name__}", callee) if op and is_op else None
    if id(getattr(sys.modules.get("scipy.special"), callee.__name__, None)) == id(callee):
        return _register(f"special.{callee.__name__}", callee)
    return None


def op_of(callee: Any) -> Op | None:
    """The op that a callable stands for, if any."""
    if isinstance(getattr(callee, "__self__", callee), np.ufunc):
        return by_callee.get(callee) or adopt(callee)
    function = getattr(callee, "__func__", callee)
    return by_callee.get(function) if type(function).__hash__ is not None else None


def of_ufunc(ufunc: np.ufunc) -> Op:
    """The op whose row describes a loop. That of `x ** 2` is `square`, and that of `sum` is `add`."""
    op = registry["clip"] if ufunc.__name__ == "clip" else op_of(ufunc)
    assert op
    return op


def find(name: str) -> Op:
    if not isinstance(name, str):
        raise TypeError(f"an op is named by a string, not by {type(name).__name__}")
    if name not in registry:
        prefix, _, last = name.rpartition(".")
        modules = {"": np, "np": np, "numpy": np, "special": sys.modules.get("scipy.special")}
        owner = registry[prefix].function if prefix in registry else modules.get(prefix)
        if op := op_of(getattr(owner, last, None)):
            return op
        raise KeyError(f"unknown op {name[:40]!r}{did_you_mean(name, registry)}")
    return registry[name]


for _name, _function in _numpy_callables():
    if _name not in tables.NOT_OPS:
        _register(_name, _function)
registry["getitem"] = _make("getitem", operator.getitem)
registry["setitem"] = _make("setitem", operator.setitem)
