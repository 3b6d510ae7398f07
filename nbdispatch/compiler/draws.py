"""Random draws, from the user's own generator. Those of one number call the C function that NumPy would."""

import ctypes
import math
import operator
import random
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from nbdispatch.compiler import containers, operators
from nbdispatch.compiler.boxes import (
    after_effect,
    call_with_effect,
    check_lengths,
    constant,
    evaluated,
    is_plain,
)
from nbdispatch.compiler.context import Context, Unsupported
from nbdispatch.compiler.conversions import ZERO, as_index, converted, is_integer
from nbdispatch.compiler.emitter import real
from nbdispatch.compiler.types import FACTS, FLOAT, FLOAT64, INT, INT64, LIST, POINTER, exactly
from nbdispatch.compiler.values import Typed
from nbdispatch.ops.distributions import address_of
from nbdispatch.ops.tables import words
from nbdispatch.runtime.unbound import UNBOUND

_BAD_PARAMETER = "a draw with an unusual parameter"
_OF_NUMPY = words("""
    beta binomial chisquare choice dirichlet exponential f gamma geometric gumbel hypergeometric integers
    laplace logistic lognormal logseries multinomial negative_binomial normal pareto permutation poisson power
    rand randint randn random random_sample rayleigh standard_cauchy standard_exponential standard_gamma
    standard_normal standard_t triangular uniform vonmises wald weibull zipf
""")
_OF_PYTHON = words("""
    betavariate choice choices expovariate gammavariate gauss getrandbits lognormvariate normalvariate
    paretovariate randint random randrange sample triangular uniform vonmisesvariate weibullvariate
""")
_PARAMETERS: dict[str, dict[str, float | None]] = {
    **{name: {} for name in words("random rand random_sample randn standard_normal standard_exponential")},
    "normal": {"loc": 0.0, "scale": 1.0},
    "uniform": {"low": 0.0, "high": 1.0},
    "exponential": {"scale": 1.0},
    "integers": {"low": None, "high": None},
    "randint": {"low": None, "high": None},
}
"""Of the draws that are made in C, with their defaults."""


def is_generator(kind: Any) -> bool:
    module = sys.modules.get("numpy.random")
    return kind is random.Random or (module is not None and kind in (module.Generator, module.RandomState))


@cache
def _spare_offset() -> int:
    """Where a `RandomState` keeps its `LegacyStream`, or 0. It is found by a mark, and then checked."""
    marked = np.random.RandomState(0)
    marked.set_state((*marked.get_state()[:3], 1, 0.123456789))  # type: ignore[arg-type, index]
    memory = ctypes.string_at(id(marked), type(marked).__basicsize__)
    offset = memory.find(np.float64(0.123456789).tobytes()) - 16
    pointer, has_spare = np.frombuffer(memory, "i8,i4", 1, max(offset, 0))[0]
    return offset if offset > 0 and has_spare == 1 and 0 < pointer - id(marked) < len(memory) else 0


@cache
def _rounds_each_step(kind: Any, name: str) -> bool:
    """On arm64, the compiler that built NumPy may have fused a product with a sum."""

    def stream() -> Any:
        return np.random.RandomState(0) if kind is np.random.RandomState else np.random.default_rng(0)

    if name == "uniform":
        return np.array_equal(stream().uniform(0.3, 1.7, 99), 0.3 + (1.7 - 0.3) * stream().random(99))
    if name == "normal" and not np.array_equal(
        stream().normal(0.3, 1.7, 99), 0.3 + 1.7 * stream().standard_normal(99)
    ):
        return False
    if kind is not np.random.RandomState or not ("normal" in name or name == "randn"):
        return True
    points = [(x, x * x + y * y) for x, y in (2 * stream().random((99, 2)) - 1).tolist()]
    seconds = [math.sqrt(-2 * math.log(square) / square) * x for x, square in points if square < 1]
    return bool(stream().standard_normal(2 * len(seconds))[1::2].tolist() == seconds)


def _bits_of(generator: Any) -> int | None:
    """The address of its `bitgen_t`, unless another thread is drawing."""
    bits = generator._bit_generator
    if not bits.lock.acquire(False):
        return None
    bits.lock.release()
    return int(bits.ctypes.bit_generator.value)


def _integer(c: Context, bits: tuple[str, str], low: Typed, high: Typed, is_legacy: bool) -> Typed:
    start, stop = as_index(c, low).part, as_index(c, high).part
    c.require(c.pure(f"icmp slt i64 {start}, {stop}"), _BAD_PARAMETER)
    width = c.pure(f"add i64 {c.pure(f'sub i64 {stop}, {start}')}, -1")
    c.effect()
    word = c.offset(c.new_words())
    args = [("i64", start), ("i64", width), ("i64", "1"), ("i32", str(int(is_legacy)))]
    c.do(
        c.call_text(
            address_of("bounded_uint64_fill"), "void", bits, *args, (POINTER, c.pointer("%frame", word, "i8"))
        )
    )
    kind = INT if is_legacy else INT64
    return Typed(kind, [c.load("%frame", word, "i64")], kind.of(low.example))


def _real(c: Context, name: str, owner: Typed, bits: tuple[str, str], values: Sequence[Typed]) -> Typed:
    is_legacy = owner.type.of is np.random.RandomState
    *others, scale = [converted(c, value, FLOAT).part for value in values] or [real(1.0)]
    if name == "uniform":
        scale = c.pure(f"fsub double {scale}, {others[0]}")
    c.require(
        c.both(c.is_finite("double", scale), c.pure(f"fcmp ogt double {scale}, {ZERO}")), _BAD_PARAMETER
    )
    c.effect()
    family = next(
        (each for each in ("normal", "exponential") if each in name),
        "normal" if name == "randn" else "uniform",
    )
    if is_legacy and family == "normal":
        result = c.emit(
            c.call_text("legacy_normal", "double", (POINTER, c.pointer(owner.part, _spare_offset(), "i8")))
        )
    else:
        result = c.emit(
            c.call_text(address_of(f"standard_{'uniform' if is_legacy else family}"), "double", bits)
        )
    if is_legacy and family == "exponential":
        rest = c.emit(f"fsub double {real(1.0)}, {result}")
        result = c.emit(f"fneg double {c.emit(c.call_text('log', 'double', ('double', rest)))}")
    if values:
        result = c.emit(f"fmul double {scale}, {result}")
    return Typed(FLOAT, [c.emit(f"fadd double {others[0]}, {result}") if others else result], 0.5)


def _in_c(
    c: Context, owner: Typed, name: str, args: Sequence[Typed], keywords: Sequence[str]
) -> Typed | None:
    defaults = _PARAMETERS.get(name)
    count, is_legacy = len(args) - len(keywords), owner.type.of is np.random.RandomState
    if defaults is None or count > len(defaults) or not owner.slot or (is_legacy and not _spare_offset()):
        return None
    given = dict(zip([*list(defaults)[:count], *keywords], args, strict=True))
    is_real = all(each.type.is_number and each.type.kind != "c" for arg in args for each in arg.options)
    if (
        len(given) < len(args)
        or not given.keys() <= defaults.keys()
        or not is_real
        or not _rounds_each_step(owner.type.of, name)
        or not _bits_of(owner.example)
    ):
        return None
    place = c.input("CALL", owner, _bits_of, 1).part
    bits = POINTER, c.pure(f"inttoptr i64 {place} to i8*")
    c.spend(10)
    if None not in defaults.values():
        return _real(
            c, name, owner, bits, [given.get(key) or constant(c, value) for key, value in defaults.items()]
        )
    if "low" not in given or not all(map(is_integer, args)):
        return None
    low, high = (given["low"], given["high"]) if "high" in given else (constant(c, 0), given["low"])
    return _integer(c, bits, low, high, is_legacy)


def _of_python(c: Context, owner: Typed, name: str, args: Sequence[Typed]) -> Typed | None:
    """Those that `random` writes in Python come down to two calls that it makes in C."""

    def unit() -> Typed:
        return call_with_effect(c, random.Random.random, [owner], unchecked=1, examples=[0.5], is_sure=True)

    def below(bound: Typed) -> str:
        c.require(c.pure(f"icmp sgt i64 {bound.part}, 0"), _BAD_PARAMETER)
        c.flush()
        operation = c.operation(
            [c.argument(owner), c.argument(bound)], [INT], callee=random.Random.getrandbits
        )
        c.succeeds(c.call_helper("draw_below", operation), "too little memory")
        c.effect()
        return c.read_slot(operation.out, {INT: 0}).part

    if name == "random" and not args:
        return unit()
    if name == "uniform" and len(args) == 2 and all(arg.type in (INT, FLOAT) for arg in args):
        width = operators.apply(c, operator.sub, args[1], args[0])
        low, width = converted(c, args[0], FLOAT), converted(c, width, FLOAT)
        return Typed(
            FLOAT,
            [c.emit(f"fadd double {low.part}, {c.emit(f'fmul double {width.part}, {unit().part}')}")],
            low.example,
        )
    if (name, len(args)) in (("randint", 2), ("randrange", 1), ("randrange", 2)) and all(
        arg.type is INT for arg in args
    ):
        low, high = args if len(args) == 2 else (constant(c, 0), args[0])
        width = operators.apply(
            c, operator.sub, operators.apply(c, operator.add, high, constant(c, int(name == "randint"))), low
        )
        return (
            Typed(INT, [c.emit(f"add i64 {low.part}, {below(width)}")], low.example)
            if width.type is INT
            else None
        )
    if name == "choice" and len(args) == 1 and args[0].type.of in (list, tuple):
        items = containers.as_object(c, args[0]) if containers.is_spelled_out(args[0]) else args[0]
        item = containers.reference_at(c, items, below(containers.length(c, items)))
        return after_effect(c, item, containers.samples(c, items.example))
    return None


def _is_patched(generator: random.Random) -> bool:
    return generator is not UNBOUND and len(vars(generator)) > 1


def _require_quiet(c: Context, name: str, parameter: Typed) -> None:
    """`random` computes with it after the draw, when it is too late to leave for one of NumPy's warnings."""
    kinds = {option.type for option in parameter.options}
    if kinds <= {INT, FLOAT}:
        return
    is_linear = name in ("gauss", "normalvariate", "uniform", "expovariate")
    if not is_linear or not kinds <= {INT, FLOAT, INT64, FLOAT64} or c.watched & FACTS["FLAG_UNDERFLOW"]:
        raise Unsupported(f"{name} of a {parameter}")
    size = c.intrinsic("fabs.f64", "double", ("double", converted(c, parameter, FLOAT).part))
    c.require(c.pure(f"fcmp olt double {size}, {real(1e18)}"), _BAD_PARAMETER)
    if name == "expovariate":
        c.require(c.pure(f"fcmp ogt double {size}, {real(1e-300)}"), _BAD_PARAMETER)


def draw(c: Context, owner: Typed, name: str, args: Sequence[Typed], keywords: Sequence[str]) -> Typed:
    kind = owner.type.of
    if (
        name == "shuffle"
        and len(args) == 1
        and not keywords
        and (args[0].type == LIST or (args[0].type.ndim == 1 and args[0].type.is_array))
    ):
        return call_with_effect(
            c, getattr(kind, name), [owner, args[0]], unchecked=1 + 2 * (args[0].type == LIST)
        )
    if name not in (_OF_PYTHON if kind is random.Random else _OF_NUMPY) or "out" in keywords:
        raise Unsupported(f"a call of {name}")
    if kind is random.Random:
        if _is_patched(owner.example):
            raise Unsupported("a generator with methods of its own")
        if owner.slot:
            c.input("CALL", owner, _is_patched, False, exactly(False))
        result = None if keywords else _of_python(c, owner, name, args)
    else:
        result = _in_c(c, owner, name, args, keywords)
    if result:
        return result
    count = len(args) - len(keywords)
    if name in ("permutation", "rand", "randn") or count > len(_PARAMETERS.get(name, "...")):
        check_lengths(c, args[:count] if name not in _PARAMETERS else args[len(_PARAMETERS[name]) : count])
    check_lengths(c, [arg for key, arg in zip(keywords, args[count:], strict=True) if key in ("size", "k")])
    examples = [arg.example for arg in args]
    spare = np.random.default_rng(0) if kind.__name__ == "Generator" else kind(0)
    named = dict(zip(keywords, examples[count:], strict=True))
    example = (
        evaluated(getattr(spare, name), *examples[:count], **named)
        if all(map(is_plain, examples))
        else UNBOUND
    )
    work = 300 if name in _PARAMETERS or name.endswith(("variate", "gauss")) else 3000
    c.spend(work)
    c.spare(work)
    computes = kind is random.Random and name.endswith(("variate", "gauss", "triangular", "uniform"))
    for arg in args if computes else ():
        _require_quiet(c, name, arg)
    return call_with_effect(
        c, getattr(kind, name), [owner, *args], keywords, [example], unchecked=1, is_final=computes
    )
