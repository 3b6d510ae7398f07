import math
import warnings

import numpy as np
import pytest
import scipy.ndimage
import scipy.special

import nbdispatch as nd
from nbdispatch.api.programs import trace
from tests.notebooks import ops_on
from tests.oracle import observe
from tests.programs import Program as RandomSource
from tests.runtime.recording.support import assert_identical, exported, reloaded


def sample(seed, shape=(90, 70)):
    return np.random.default_rng(seed).normal(size=shape)


def layer(a, b):
    return np.tanh(a @ b.T + 1)


def standardise(a, b):
    centred = a - a.mean(axis=0, keepdims=True)
    return {"z": centred / np.sqrt((centred**2).mean() + 1e-9), "parts": [b.max() * 2, "label", 3]}


def diffuse(u, source):
    for _ in range(5):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 1:-1])
        u[0] = source[1] * 2
        u[3, 4] = u[5, 6] + 1
    source *= 2
    np.add(u, source, out=source)


def masks(a, b):
    picked = a[b > 0]
    a[a < -1] = 0
    return picked.sum(), np.sort(picked)[:3], np.where(a > b, a, 0.5).astype(np.float32).clip(max=1)


def waves(a, b):
    z = np.tile(a + 1j * b, (4, 1))
    return z * (z.conj() + 1), (z * 2) * z.real, abs(z) ** 0.5, -z.T


def factorised(a, b):
    values, vectors = np.linalg.eigh(a.T @ a)
    return (
        np.concatenate([values, vectors[0]]),
        scipy.special.erf(b),
        np.add.reduce(b, 1),
        np.linalg.slogdet(a.T @ a)[1],
        (-2.0) ** np.ones(2),
    )


def loops(a, b):
    total = np.zeros(a.shape[1])
    for row, weight in zip(a, np.arange(90.0), strict=True):
        total = total + row * weight
    for value in b[0, :3]:
        total += value
    return total, (a > 99).any(), np.float32(np.inf) * b, b[np.argmax(b[:, 0])]


FUNCTIONS = [layer, standardise, diffuse, masks, waves, factorised, loops]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("recorded_under", ["numpy", "fused"])
def test_a_program_does_to_new_inputs_what_the_function_does(function, recorded_under, tmp_path):
    with nd.policy(recorded_under):
        program = trace(function, sample(0), sample(1))
    assert program.inputs == list(function.__code__.co_varnames[:2])
    for run in (program, reloaded(program, tmp_path), exported(program)):
        ours, numpys = [sample(2), sample(3)], [sample(2), sample(3)]
        with nd.policy("fused", min_size=0):
            assert_identical([run(*ours), ours], [function(*numpys), numpys])


def test_a_replay_is_fused_under_its_own_policy():
    with nd.policy("numpy"):
        program = trace(lambda a, b: np.exp(a * b + 1).sum(), sample(0), sample(1))
    assert {instruction.backend for instruction in program} == {"numpy"}
    nd.reset_stats()
    with nd.policy("fused"):
        again = trace(lambda a, b: program(a, b), sample(0), sample(1))
    assert ops_on("fused") == {"multiply", "add", "exp", "sum"}
    assert [(i.op, i.backend, i.kernel) for i in again] == [
        (op, "fused", 1) for op in ("multiply", "add", "exp", "sum")
    ]


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_replay_and_export(seed, tmp_path):
    source = RandomSource(seed)
    # A scalar's own methods are not ops, and one that is given an array cannot be replayed.
    while observe(source.source, source.names())["the error"] or "[0].clip(" in source.source:
        source = RandomSource(source.seed + 1000)
    path = tmp_path / "generated.py"
    body = source.source.replace("\n", "\n    ")
    path.write_text(f"def f(a, b, c, d):\n    r0 = r1 = r2 = None\n    {body}\n    return r0, r1, r2\n")
    names = {"np": np}
    exec(compile(path.read_text(), str(path), "exec"), names)

    def run(function):
        arrays = [source.names()[name] for name in "abcd"]
        return [function(*arrays), arrays]

    with nd.policy("fused" if seed % 2 else "numpy", min_size=0), warnings.catch_warnings(action="ignore"):
        program, _ = run(lambda *arrays: trace(names["f"], *arrays))
        for replay in (reloaded(program, tmp_path), exported(program)):
            assert_identical(run(replay), run(names["f"]))


def branches(a):
    return a * 2 if a.sum() > 0 else a - 1


def scales(a):
    return a / int(a.max())


def counts(a):
    return a + len(a[a > 0])


def repeats(a):
    while np.abs(a).max() > 1:
        a = a / 2
    return a


def looks_up(a):
    return a * [1, 2][np.argmax(a[0, :2])]


def asks_an_array(a):
    return a + 1 if a[:1, :1] > 0 else a


@pytest.mark.parametrize("function", [branches, scales, counts, repeats, looks_up, asks_an_array])
def test_a_dependence_on_values_is_checked(function, tmp_path):
    recorded = np.array([[3.0, 1.0], [2.0, -1.0]])
    program = trace(function, recorded)
    for run in (program, reloaded(program, tmp_path), exported(program)):
        assert_identical(run(recorded.copy()), function(recorded))
        with pytest.raises(ValueError, match=r"the recorded code .* at line \d+ that is different"):
            run(-9 * recorded)


def test_a_branch_that_is_taken_again_replays_on_other_values():
    program = trace(branches, np.ones(3))
    assert_identical(program(np.arange(3.0)), np.arange(3.0) * 2)


class Body:
    def __init__(self, u):
        self.u = u

    def __float__(self):
        return float((self.u**2).sum())


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda a: a / math.fsum(a), "fsum"),
        (lambda a: scipy.ndimage.gaussian_filter(a, 1) * 2, "gaussian_filter"),
        (lambda a: a * a.tolist()[0], "tolist"),
        (lambda a: a * sum(a), "sum"),
        (lambda a: a / float(Body(a * 2)), "float"),
        (lambda a: a * float(f"{a.sum():.2f}"), "float"),
        (lambda a: np.random.shuffle(a), "shuffle"),
    ],
)
def test_what_left_the_programs_sight_is_refused(function, cause):
    program = trace(function, np.arange(1.0, 9.0))
    for use in (lambda: program(np.ones(8)), program.to_python):
        with pytest.raises(ValueError, match=f"cannot be run again. Line .*({cause})"):
            use()
    assert "Cannot be replayed" in str(program)


def test_printing_is_no_dependence(capsys):
    def chatty(a):
        print(a.sum(), f"{a.max():.1f}", "%f" % a.min())  # noqa: UP031
        return a * 2

    assert_identical(trace(chatty, np.ones(3))(np.zeros(3)), np.zeros(3))


def test_one_array_given_twice_is_two_inputs():
    a = np.ones(3)
    assert_identical(trace(lambda x, y: x - y, a, a)(a, y=2 * a), -a)


def test_containers_of_arrays_and_scalar_arguments():
    def affine(parameters, x, scale):
        return scale * (parameters["w"] @ x + parameters["more"][0])

    program = trace(affine, {"w": np.eye(2), "more": [np.ones(2)]}, np.ones(2), 3.0)
    assert program.inputs == ["parameters_w", "parameters_more_0", "x"]
    assert_identical(program(2 * np.eye(2), np.zeros(2), np.ones(2)), np.full(2, 6.0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p, a: p(a), TypeError, "needs beta"),
        (lambda p, a: p(a, a, a), TypeError, "got 3 arguments"),
        (lambda p, a: p(a, bet=a), TypeError, "did you mean 'beta'"),
        (lambda p, a: p(a, a, alpha=a + 1), TypeError, "two values for 'alpha'"),
        (lambda p, a: p(a, a[:2]), ValueError, r"'beta' must be a plain array of float64\[3\]"),
        (lambda p, a: p(a, a.astype(int)), ValueError, "not a ndarray of int64"),
        (lambda p, a: p.to_python("torch"), ValueError, "'numpy' or 'cupy'"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(trace(lambda alpha, beta: alpha + beta, np.ones(3), np.ones(3)), np.ones(3))


def test_awkward_names_stay_names():
    program = trace(lambda np, t1, class_: np * t1 + class_, *np.ones((3, 2)))
    assert program.inputs == ["np_", "t1_", "class_"]
    keyed = trace(lambda d: d["a); import os #\n"] * 2, {"a); import os #\n": np.ones(2)})
    assert keyed.inputs[0].isidentifier()
    assert_identical(exported(keyed)(np.ones(2)), np.full(2, 2.0))


def test_exported_code_reads_like_the_source():
    program = trace(layer, sample(0), sample(1))
    assert "    return np.tanh(a @ b.T + 1)\n" in program.to_python()
    assert "cp.tanh(" in program.to_python("cupy") and "import cupy as cp" in program.to_python("cupy")
    assert "float64[90,90] t3 = add(t2, 1)" in str(program)


def test_a_branch_on_an_error_is_refused():
    def inverse_or_itself(a):
        try:
            return np.linalg.inv(a)
        except np.linalg.LinAlgError:
            return a

    with pytest.raises(ValueError, match="caught an error"):
        trace(inverse_or_itself, np.zeros((2, 2)))(np.eye(2))


def test_exported_code_refuses_inputs_that_its_constants_do_not_fit():
    run = exported(trace(lambda a: a.astype(a.dtype) / len(a), np.ones(4)))
    assert_identical(run(np.full(4, 2.0)), np.full(4, 0.5))
    for other in np.ones(5), np.ones(4, complex):
        with pytest.raises(ValueError, match=r"'a' must be an array of float64\[4\]"):
            run(other)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_an_input_that_would_behave_otherwise_is_refused():
    def square_in_place(a):
        a *= a

    with pytest.raises(ValueError, match="not a matrix"):
        trace(lambda a: a * a, np.eye(2))(np.matrix(np.eye(2)))
    with pytest.raises(ValueError, match="read-only"):
        trace(square_in_place, np.ones(2))([2.0, 3.0])
    assert_identical(trace(lambda a: a * a, np.ones(2))([2.0, 3.0]), np.array([4.0, 9.0]))
