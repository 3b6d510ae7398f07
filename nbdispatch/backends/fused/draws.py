"""Large random draws on several threads. They have NumPy's values, and leave its generator where it would."""

import math
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nbdispatch import costs, reasons
from nbdispatch.backends.fused.native import engine
from nbdispatch.backends.fused.operands import Array
from nbdispatch.ops.distributions import address_of
from nbdispatch.reasons import Refusal

_FAMILIES = ("uniform", "normal", "exponential", "integers")
"""As `draws.h` numbers them."""


class _Distribution(NamedTuple):
    family: str
    shift: float = -0.0
    scale: float = 1.0
    low: int = 0
    highest: int = 0

    def by_numpy(self, generator: Any, size: int) -> Any:
        if self.family == "integers":
            draw = getattr(generator, "integers", None) or generator.randint
            return draw(self.low, self.low + self.highest + 1, size)
        if self.family == "exponential":
            return generator.exponential(self.scale, size)
        second = self.scale + self.shift if self.family == "uniform" else self.scale
        return getattr(generator, self.family)(self.shift, second, size)

    def into(self, out: Array, piece: int) -> tuple[Any, ...]:
        return _FAMILIES.index(self.family), *self[1:], piece, out


def _need(condition: object) -> None:
    if not condition:
        raise Refusal(reasons.DRAWS)


def _from_pcg64(threads: int, generator: Any, distribution: _Distribution, out: Array, piece: int) -> None:
    has_ziggurat = distribution.family in ("normal", "exponential")
    function = address_of(f"standard_{distribution.family}") if has_ziggurat else 0
    bits = generator.bit_generator
    with bits.lock:
        state = bits.state
        words = [state["state"][key].to_bytes(16, sys.byteorder) for key in ("state", "inc")]
        start = *words, state["has_uint32"], state["uinteger"]
        end = engine().draw_pcg64(threads, distribution.into(out, piece), function, start)
        state["state"]["state"] = int.from_bytes(end[0], sys.byteorder)
        bits.state = state | {"has_uint32": end[1], "uinteger": end[2]}


def _from_mt19937(threads: int, generator: Any, distribution: _Distribution, out: Array, piece: int) -> None:
    """NumPy itself gives the half of a normal pair that waits, and starts the one that is to."""
    first, end = 0, len(out)
    if distribution.family == "normal":
        first = generator.get_state(legacy=False)["has_gauss"]
        end -= (end - first) % 2
        out[:first] = distribution.by_numpy(generator, first)
    bits = generator._bit_generator
    with bits.lock:
        engine().draw_mt19937(threads, distribution.into(out[first:end], piece), bits.capsule)
    if end < len(out):
        out[end:] = distribution.by_numpy(generator, 1)


def _dtype_of(distribution: _Distribution) -> type:
    return np.int64 if distribution.family == "integers" else np.float64


@cache
def _agrees(fill: Callable[..., None], family: str, is_wide: bool) -> bool:
    """With this NumPy, whose compiler may for one have fused a product and a sum."""
    distribution = _Distribution(
        family, 0.75 * (family != "exponential"), 1.5, -3, 5 << (60 if is_wide else 29)
    )
    make = np.random.default_rng if fill is _from_pcg64 else np.random.RandomState
    ours, numpys = make(1), make(1)
    out: Array = np.empty(2001, _dtype_of(distribution))
    fill(1, ours, distribution, out, 64)
    drawn = np.concatenate([out, distribution.by_numpy(ours, 3)])
    return np.array_equal(drawn, distribution.by_numpy(numpys, len(drawn)))


def _draw(threads: int, generator: Any, distribution: _Distribution, size: Any) -> Array:
    kinds = type(generator), type(generator._bit_generator)
    is_legacy = kinds == (np.random.RandomState, np.random.MT19937)
    _need(is_legacy or kinds == (np.random.Generator, np.random.PCG64))
    lengths = size if type(size) in (tuple, list) else [size]
    _need(lengths and all(type(length) in (int, np.intp) and length > 0 for length in lengths))
    count, is_wide = math.prod(map(int, lengths)), distribution.highest >= 1 << 32
    fill = _from_mt19937 if is_legacy else _from_pcg64
    _need(count < 1 << 59 and not (is_legacy and is_wide) and _agrees(fill, distribution.family, is_wide))
    out: Array = np.empty(size, _dtype_of(distribution))
    threads = engine().count_threads(threads, count * costs.SECONDS_PER_DRAW)
    fill(threads, generator, distribution, out.reshape(-1), costs.DRAWS_PER_PIECE)
    return out


def _number(value: Any) -> float:
    _need(type(value) in (float, np.float64) or (type(value) in (int, np.int64) and -(2**53) < value < 2**53))
    _need(math.isfinite(value))
    return float(value)


def _width(value: Any) -> float:
    _need(_number(value) > 0)
    return float(value)


def _standard(family: str, threads: int, generator: Any, size: Any) -> Array:
    return _draw(threads, generator, _Distribution(family), size)


def _by_lengths(family: str, threads: int, generator: Any, *args: Any) -> Array:
    return _draw(threads, generator, _Distribution(family), args)


def uniform(threads: int, generator: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
    distribution = _Distribution("uniform", _number(low), _width(_number(high) - _number(low)))
    return _draw(threads, generator, distribution, size)


def normal(threads: int, generator: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
    return _draw(threads, generator, _Distribution("normal", _number(loc), _width(scale)), size)


def exponential(threads: int, generator: Any, scale: Any = 1.0, size: Any = None) -> Array:
    return _draw(threads, generator, _Distribution("exponential", scale=_width(scale)), size)


def integers(threads: int, generator: Any, low: Any, high: Any = None, size: Any = None) -> Array:
    bounds = (0, low) if high is None else (low, high)
    _need(all(type(bound) in (int, np.int64) for bound in bounds))
    _need(type(generator) is np.random.Generator or np.dtype("l") == np.int64)  # `randint` gives a C long
    low, high = map(int, bounds)
    _need(low >= -(2**63) and high <= 2**63 and 1 < high - low < 2**64)
    return _draw(threads, generator, _Distribution("integers", low=low, highest=high - low - 1), size)


DRAWS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("random", "random_sample"), partial(_standard, "uniform")),
    **{f"standard_{family}": partial(_standard, family) for family in ("normal", "exponential")},
    "rand": partial(_by_lengths, "uniform"),
    "randn": partial(_by_lengths, "normal"),
    "randint": integers,
    **{each.__name__: each for each in (uniform, normal, exponential, integers)},
}
