import math
import random
import re
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import nbdispatch as nd
from tests.program import solvers
from tests.runtime.recording.support import assert_identical, exported, reloaded

SPECTRAL = Path(__file__).parents[2] / "examples/benchmarks/workloads/real/spectral_vorticity.py"


def arrays(seed, length=8):
    return [row.copy() for row in np.random.default_rng(seed).normal(size=(2, length))]


def test_a_spectral_solver_exports_as_a_short_loop_with_the_same_answer(notebook):
    setup, cell = (source := SPECTRAL.read_text()).split("# %% dispatch\n")
    notebook.run(setup)
    before = dict(notebook.names)
    notebook.run(f"%%dispatch --record program\n{cell}")
    program = notebook.names["program"]
    for library in ("numpy", "cupy"):
        text = program.to_python(library)
        assert len(text.splitlines()) < 3 * len(source.splitlines())
        assert "range(50)" in text and "dt = 0.002" in text and "ifft2(1j * ky * psi_hat)" in text
    results = exported(program)(*[before[name] for name in program.inputs])
    assert_identical(results, {name: notebook.names[name] for name in ("w_hat", "k1", "w", "enstrophy")})


@pytest.mark.parametrize("function", [*solvers.LOOPS, solvers.wanders])
def test_a_loop_is_exported_as_one(function, tmp_path):
    program = nd.trace(function, *arrays(0))
    text = program.to_python()
    assert reloaded(program, tmp_path).to_python() == text
    assert function not in solvers.LOOPS or ("for " in text and len(text.splitlines()) < 40)
    for run, length in [(program, 8), (exported(program), 8), (exported(program), 11)]:
        ours, numpys = arrays(1, length), arrays(1, length)
        assert_identical([run(*ours), ours], [function(*numpys), numpys])


def generated_loops(seed):
    """Loops whose variables are renamed, kept and updated at random."""
    draw, names = random.Random(seed), "abcd"

    def block(depth):
        for _ in range(draw.randint(1, 4)):
            x, y, z = draw.sample(names, 3)
            if depth < 3 and draw.random() < (0.3 if depth else 0.9):
                yield f"for i in range({draw.randint(3, 5)}):"
                yield from (f"    {line}" for line in block(depth + 1))
                continue
            yield from draw.choice(
                [
                    [f"{x} = np.sin({y}) + {z}"],
                    [f"{x} = np.cos({x} * i)"],
                    [f"{x}, {y} = {y}, {x}"],
                    [f"{x}, {y} = {x} * 0.5 - {y}, {x}"],
                    [f"{x} = {y}"],
                    [f"{x} *= 0.75"],
                    [f"{x}[i] = {y}[-i] / 2"],
                    [f"kept.append({x})"],
                    [f"kept.append({x}.sum())"],
                    [f"{x} = {y} / 2 - kept[-1]"],
                    [f"if i % 3 == {draw.randrange(3)}:", f"    kept.append({x})"],
                ]
            )

    lines = ["c, d, i, kept = a * 2, b * 2, 1, [a]", *block(0), f"return {draw.choice(names)}, a, kept"]
    return "\n    ".join(["def f(a, b):", *lines]) + "\n"


@pytest.mark.parametrize("seed", range(12))
def test_a_generated_loop_exports(seed, tmp_path):
    (path := tmp_path / "generated.py").write_text(source := generated_loops(seed))
    exec(compile(source, str(path), "exec"), names := {"np": np})
    ours, numpys = arrays(1), arrays(1)
    run = exported(nd.trace(names["f"], *arrays(0)))
    assert_identical([run(*ours), ours], [names["f"](*numpys), numpys])


def test_the_stages_of_a_solver_in_a_class_keep_their_names(notebook):
    notebook.run(
        """
class Flow:
    def __init__(self, k):
        self.k, self.w, self.peaks = k, k + 1j, []
    def rhs(self, w):
        slope = 1j * self.k
        return slope * w
    def step(self, dt):
        k1 = self.rhs(self.w)
        k2 = self.rhs(self.w + dt / 2 * k1)
        k3 = self.rhs(self.w + dt / 2 * k2)
        k4 = self.rhs(self.w + dt * k3)
        self.w = self.w + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
k, dt = np.arange(5.0), 0.01"""
    )
    notebook.run(
        "%%dispatch --record program\nflow = Flow(k)\nfor n in range(40):\n    flow.step(dt)\n"
        "    if n % 10 == 9:\n        flow.peaks.append(float(np.abs(flow.w).max()))"
    )
    program, flow = notebook.names["program"], notebook.names["flow"]
    text = program.to_python()
    assert "w = w + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)" in text and len(text.splitlines()) < 30
    assert_identical(exported(program)(flow.k), {"flow.w": flow.w, "flow.peaks": flow.peaks})


def test_values_have_the_users_names_and_floats_are_keywords(tmp_path):
    program = nd.trace(solvers.runge_kutta, *arrays(0))
    text = program.to_python()
    assert "def program(y, stiffness, *, dt=0.01):" in text and "damping = 0.1\n" in text
    assert "y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)" in text and program.inputs == ["y", "stiffness"]
    for run in (program, reloaded(program, tmp_path), exported(program)):
        assert_identical(run(*arrays(1), dt=0.03), solvers.runge_kutta(*arrays(1), 0.03))
    with pytest.raises(TypeError, match="dt must be a float"):
        program(*arrays(1), dt="0.1")
    with pytest.raises(TypeError, match="did you mean 'dt'"):
        program(*arrays(1), dtt=0.1)


class Box:
    def __init__(self, value):
        self.value = value

    def __float__(self):
        return self.value


@pytest.mark.parametrize(
    "function",
    [
        lambda x, dt: x * int(1 / dt),
        lambda x, dt: x * 2 if dt > 0.3 else x,
        lambda x, dt: x * 2 if 0.3 < dt < 1 else x,
        lambda x, dt: x * 2 if dt - 0.25 else x,
        lambda x, dt: x * math.gamma(dt),
        lambda x, dt: x * round(dt, 1),
        lambda x, dt: x * sum([dt, 1]),
        lambda x, dt: x * {0.5: 2, 0.25: 3}[dt],
        lambda x, dt: x * (dt in (0.5, 2)),
        lambda x, dt: x * sorted([dt, 0.3])[0],
        lambda x, dt: x * min(dt, 0.4, 0.45),
        lambda x, dt: x * dt.as_integer_ratio()[1],
        lambda x, dt: x * complex(dt, 1),
        lambda x, dt: x * np.float32(dt),
        lambda x, dt: float(Box(dt)) * x,
        lambda x, dt: sum(np.linspace(0, dt, 3)) * x,
        lambda x, dt: x * len(np.arange(0, 2, dt)),
        eval("lambda x, dt: x * (dt + 1)"),
    ],
)
def test_a_keyword_that_the_code_looked_at_must_keep_its_value(function):
    program, x = nd.trace(function, np.ones(3), 0.5), np.arange(3.0)
    for run in (program, exported(program)):
        assert_identical(run(x), function(x, 0.5))
        with pytest.raises(ValueError, match="different for these inputs"):
            run(x, dt=0.25)


def test_a_keyword_is_not_mistaken_for_an_equal_constant():
    def f(x, a, b, rates):
        return x * a + b - 0.5 + rates[1], a

    program = nd.trace(f, np.ones(2), 0.5, 0.5, (0.5, 0.5))
    assert_identical(program(np.ones(2), a=2, rates_1=7.0), f(np.ones(2), 2.0, 0.5, (0.5, 7.0)))


@pytest.mark.parametrize(
    "function",
    [
        lambda u: u + min(0.1 / np.abs(u).sum(), 0.05) * u,
        lambda u: u * max(u[0], u[1]) + u[0] - abs(u.sum()),
        lambda u: u / math.sqrt(float((u * u).sum())),
        lambda u: u * min([u[0], np.inf, u[0] + 1]),
    ],
)
@pytest.mark.parametrize("recorded", [[1.0, 2.0], [0.2, 0.1]])
def test_pythons_functions_of_a_computed_scalar_are_ops(function, recorded, tmp_path):
    program = nd.trace(function, np.array(recorded))
    for run in (program, reloaded(program, tmp_path), exported(program)):
        for u in np.array([[3.0, -9.0], [-0.01, 0.02]]):
            assert_identical(run(u), function(u))


def unpacks(x):
    first, _, third = x
    return first + third


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.shape[0],
        lambda x: x / (x * 2).size,
        lambda x: x / np.size(x),
        lambda x: [row * 2 for row in x],
        lambda x: np.squeeze(x[:, :1]).ndim * x,
        unpacks,
    ],
)
def test_an_export_refuses_a_shape_that_the_code_depended_on(function):
    run = exported(nd.trace(function, np.ones((3, 2))))
    assert_identical(run(np.eye(3, 2)), function(np.eye(3, 2)))
    with pytest.raises(ValueError, match=r"must be an array of|used the shape"):
        run(np.ones((1, 2)))


def test_a_length_that_was_read_before_the_first_op_is_kept(notebook):
    notebook.run("x, y = np.ones(3), np.ones(3)")
    notebook.run("%%dispatch --record program\nn = len(x)\nmean = x.sum() / n + y")
    run = exported(notebook.names["program"])
    assert_identical(run(np.ones(3), np.ones(2))["mean"], np.full(2, 2.0))
    with pytest.raises(ValueError, match="'x' must be"):
        run(np.ones(4), np.ones(3))


def test_results_come_back_under_the_names_that_hold_them(notebook):
    notebook.run(
        "class Flow:\n    def __init__(self, k): self.k2, self.parts = k * k, {'low': k[:2] + 1}\n"
        "k, log, frames = np.arange(4.0), [], [np.zeros(4)]"
    )
    notebook.run(
        "%%dispatch --record program\nflow = Flow(k)\nfor t in range(4):\n"
        "    log.append((t, float(flow.k2.sum()) + t))\n    frames.append(k * t)"
    )
    program, k = notebook.names["program"], np.full(4, 2.0)
    expected = {
        "log": [(t, 16.0 + t) for t in range(4)],
        "frames[1:]": [k * t for t in range(4)],
        "flow.k2": k * k,
        "flow.parts['low']": k[:2] + 1,
    }
    for run in (program, exported(program)):
        assert_identical(run(k), expected)


def test_the_docs_show_what_is_exported(notebook):
    page = (Path(__file__).parents[2] / "docs/programs.md").read_text(encoding="utf-8")
    cell, shown = re.findall(r"```\w+\n(.*?)```", page.partition("## Export")[2], re.DOTALL)
    assert notebook.run(cell).printed.strip() == shown.strip()


# CuPy


def on_cupy(program, *inputs):
    import cupy

    def fetched(value):
        if isinstance(value, list | tuple):
            return type(value)(map(fetched, value))
        assert isinstance(value, cupy.ndarray | float | np.generic)
        return cupy.asnumpy(value)

    exec(program.to_python("cupy"), names := {})
    given = list(map(cupy.asarray, inputs))
    return fetched([names["program"](*given), given])


def assert_close(ours, numpys):
    if isinstance(numpys, list | tuple):
        for pair in zip(ours, numpys, strict=True):
            assert_close(*pair)
    else:
        np.testing.assert_allclose(ours, numpys, 1e-11, 1e-13, strict=True)


def spectral(w, k):
    w_hat, energy = np.fft.fft(w), []
    for _ in range(3):
        w_hat = w_hat + 0.01 * np.fft.fft(np.fft.ifft(1j * k * w_hat).real * w)
        energy.append(np.sum(np.abs(w_hat)))
    return np.fft.irfft(w_hat[:5]), np.array(energy)


def lacking(u, v):
    return np.geomspace(1, 10, 8) * u, np.nanpercentile(v, [10, 50]), np.insert(u, 2, v[0]), np.convolve(u, v)


def scatters(u, v):
    index = (np.abs(v) * 2).astype(int)
    u[index] = v
    v[u > 0] = u[u > 0]
    return u[index], u[np.argmax(v)]


@pytest.mark.parametrize(
    "function", [spectral, lacking, scatters, solvers.swaps_elements, solvers.limits_its_step]
)
def test_the_cupy_form_runs(cupy, function):
    program, numpys = nd.trace(function, *arrays(0)), arrays(1)
    assert_close(on_cupy(program, *arrays(1)), [function(*numpys), numpys])
    assert ("_on_host(np." in program.to_python("cupy").partition("def program")[2]) == (
        function in (lacking, spectral)
    )


@pytest.mark.parametrize(
    "function",
    [lambda x, i: x[i], lambda x, i: x[..., None, i], lambda x, i: x[i[1]] + 1, lambda x, i: np.take(x, i)],
)
def test_the_cupy_form_raises_for_an_index_out_of_range(cupy, function):
    x, program = np.arange(4.0), nd.trace(function, np.arange(4.0), np.array([0, 1]))
    assert_close(on_cupy(program, x, np.array([3, -4]))[0], function(x, np.array([3, -4])))
    with pytest.raises(IndexError):
        on_cupy(program, x, np.array([0, 4]))


def test_the_cupy_form_names_only_what_cupy_has(cupy):
    import cupy as cp
    import cupyx.scipy.special

    from nbdispatch.program.export import cupy as lists

    functions = {
        *lists.ANY_NUMBERS,
        *lists.REAL_NUMBERS,
        *lists.OF_BOOLEANS,
        *lists.OF_INTEGERS,
        *lists.CALLS,
    }
    assert all(callable(attrgetter(name)(cp)) for name in functions - {"flatten", "astype"})
    assert all(callable(attrgetter(name)(cupyx.scipy)) for name in lists.SPECIAL)
    with pytest.raises(ValueError, match="CuPy has no arrays of"):
        nd.trace(lambda x: x.astype(np.longdouble), np.ones(2)).to_python("cupy")
