"""Large draws have NumPy's values, and leave the generator where NumPy would."""

import threading

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch import costs
from nbdispatch.backends.fused import draws
from tests.notebooks import ops_on
from tests.oracle import AUTO, SIMULATED, assert_same

NEW = "g = np.random.default_rng(7)\n{}\nstate = g.bit_generator.state"
LEGACY = "g = np.random.RandomState(7)\n{}\nstate = g.get_state(legacy=False)"
OF_BOTH = [
    "random({n})",
    "uniform(-3, 0.1, size={n})",
    "standard_normal({n})",
    "normal(0.3, np.float64(1.7), (3, {n}))",
    "normal(size=[np.intp({n}), 1])",
    "standard_exponential({n})",
    "exponential(2.5, {n})",
]
RANGES = ["10", "-5, 2", "0, 2**31 + 5", "0, 2**32"]
CALLS = [
    *((NEW, call) for call in OF_BOTH),
    *((NEW, f"integers({ends}, size={{n}})") for ends in [*RANGES, "0, 2**32 + 1", "-2**63, 2**62 + 9"]),
    *((LEGACY, call) for call in [*OF_BOTH, "rand({n}, 2)", "randn({n})", "random_sample({n})"]),
    *((LEGACY, f"randint({ends}, size={{n}})") for ends in RANGES),
]


@pytest.mark.parametrize(("template", "call"), CALLS, ids=[f"{t[14:17]}-{call}" for t, call in CALLS])
@pytest.mark.parametrize(("threads", "piece"), [(1, 4096), (3, 4096), (4, 2)])
def test_a_draw_keeps_its_stream(template, call, threads, piece, monkeypatch):
    """Odd sizes leave half a word or half a pair waiting. Short pieces make draws cross their ends."""
    monkeypatch.setattr(costs, "DRAWS_PER_PIECE", piece)
    between = "g.bytes(4), g.random(), g.normal()"
    sizes = (1, 2, 3, 4096, 4097, 1001 if piece == 2 else 70_001, 8)
    lines = [f"r{i} = g.{call.format(n=n)}, g.{call.format(n=n)}, {between}" for i, n in enumerate(sizes)]
    assert_same(template.format("\n".join([*lines, f"last = g.{call.format(n=6)}"])), threads=threads)
    name = f"random.{call.partition('(')[0]}"
    if name == "random.randint" and np.dtype("l") != np.int64:
        pytest.skip("its integers have 32 bits here, and are left to NumPy")
    assert (
        sum(r["calls"] for r in nd.stats().to_records() if (r["op"], r["backend"]) == (name, "fused")) == 15
    )


@pytest.mark.parametrize("settings", [AUTO, SIMULATED, {"verify": True}])
def test_the_modules_own_functions_under_other_settings(settings):
    source = (
        "np.random.seed(3); r = np.random.randn(50_001), np.random.normal(1, 2, 50_000), np.random.rand()"
    )
    assert_same(source, **settings)
    assert {"random.randn", "random.normal"} <= ops_on("fused")


@pytest.mark.parametrize(
    "call",
    [
        "normal(0, -1, 9)",
        "normal(0, 0, 9)",
        "normal(np.arange(9), 1, 9)",
        "normal(np.nan, 1, 9)",
        "normal(1, 2, 9, loc=1)",
        "uniform(2, 1, 9)",
        "uniform(-1e308, 1e308, 9)",
        "random(9, dtype='f4')",
        "random(9, out=np.empty(9))",
        "random((-3, -3))",
        "random((0, 3))",
        "random(9.0)",
        "random(2**70)",
        "integers(3, 4, 9)",
        "integers(4, 3, 9)",
        "integers(0, 2**64, 9)",
        "integers(0, 9, 9, endpoint=True)",
        "integers(0, 9.5, 9)",
    ],
)
def test_an_unusual_draw_is_numpys(call):
    assert_same(NEW.format(f"try: r = g.{call}\nexcept Exception as e: r = repr(e)"), strict=True)
    assert not ops_on("fused")


@pytest.mark.parametrize(
    "generator", ["Generator(Philox(1))", "Generator(MT19937(1))", "RandomState(PCG64(1))"]
)
def test_another_bit_generator_is_numpys(generator):
    assert_same(
        f"r = {generator}.normal(size=99)", lambda: {n: getattr(np.random, n) for n in np.random.__all__}
    )
    assert not ops_on("fused")


def test_a_numpy_that_draws_in_another_way_is_noticed(monkeypatch):
    fill = draws._from_pcg64

    def other(threads, generator, distribution, out, piece):
        fill(threads, generator, distribution, out, piece)
        out[-1] = np.nextafter(out[-1], 9)

    monkeypatch.setattr(draws, "_from_pcg64", other)
    assert_same(NEW.format("r = g.normal(size=999)"))
    assert not ops_on("fused")


def test_threads_that_share_a_generator_never_get_the_same_numbers():
    generator, drawn = np.random.default_rng(0), []

    @nd.dispatch("fused", min_size=1)
    def work():
        drawn.extend([generator.random(20_000) for _ in range(10)])

    threads = [threading.Thread(target=work) for _ in range(3)]
    nd.reset_stats()
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert np.array_equal(np.sort(np.ravel(drawn)), np.sort(np.random.default_rng(0).random(600_000)))
    assert "random.random" in ops_on("fused")
