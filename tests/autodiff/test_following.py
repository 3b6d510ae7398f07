"""Gradients of code that NumPy's protocols cannot reach. The oracle is the same source, run plain."""

import cmath
import collections
import dataclasses
import functools
import itertools
import linecache
import math
import textwrap
import traceback
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.fft
import scipy.integrate
import scipy.linalg
import scipy.signal
import scipy.sparse
import scipy.spatial.distance
import scipy.special
import scipy.stats

import nbdispatch as nd
import nbdispatch.numpy as xp
from tests.numpy_.support import calls, on_device

X = np.array([0.3, 0.8, 0.55])
A = np.array([[2.0, 0.4, -0.3], [0.1, 1.5, 0.2], [0.5, -0.6, 3.0]])
NAMES = {
    **{
        module.__name__: module
        for module in (cmath, collections, dataclasses, functools, itertools, math, scipy)
    },
    **{"np": np, "nd": nd, "xp": xp, "A": A, "X": X, "sl": scipy.linalg, "st": scipy.stats},
    **{"sp": scipy.special, "sd": scipy.spatial.distance},
}
_serials = itertools.count()


def defined(body, **names):
    """A function of `x`, whose source is on file as a cell's is."""
    source = "def f(x):\n" + textwrap.indent(textwrap.dedent(body.replace("\\n", "\n")).strip("\n"), "    ")
    file = f"<ipython-input-gradient-{next(_serials)}>"
    linecache.cache[file] = len(source), None, f"{source}\n".splitlines(True), file
    exec(compile(source, file, "exec"), names := {**NAMES, **names})
    return names["f"]


def differences(f, x, step=1e-6):
    return np.stack([(np.asarray(f(x + h)) - f(x - h)) / (2 * step) for h in step * np.eye(len(x))], -1)


def twice(x, f):
    return (np.asarray(f(x)),) * 2


def wavy_sum(x, f):
    return np.sum(np.sin(np.asarray(f(x))))


def slope_along(x, f, way):
    return nd.grad(wavy_sum)(x, f) @ way


STORES = """
return np.array([x[0] * x[1], -x[2], 1])
return np.array([[x[0], 0], (1, x[1] ** 2)], dtype=float) @ np.asarray([x[2], 2])
return np.array([x, A[0] * x], ndmin=3, order="F") + np.array(x[0], ndmin=1) + np.asarray(x)
r = np.zeros(3); r[0] = x[1] ** 2; r[2] = x[0]; return r
r = np.empty((2, 3)); r[0] = x; r[1, :] = np.sin(r[0]); return r
r = np.ones(3); r[x > 0.5] = x[x > 0.5] ** 2; r[X < 0.6] *= x[0]; return r
r = np.zeros(2); r[0], r[1] = x[1], x[0] * x[2]; r[:] = [r[1], r[0] * r[1]]; return r
r = np.zeros(3); same = r; r += x; same *= x; return r
r = A.copy(); r[1:, 1] -= x[:2]; r[0][2] = x[2]; return r @ r
r = np.sin(A); r[[0, 0], [1, 1]] += x[:2]; return r
r = np.zeros(6).reshape(2, 3); r[1] = x; r[0] = r[1] ** 2; return r
r = np.zeros((3, 2)); a, b = r[:, 0], r[:, 1]; a[:] = x; b[1:] = a[:-1] * x[1:]; return r * b[:, None]
s, i = np.ones((2, 4))\\nfor t in range(3): s[t + 1] = s[t] * x[t]; i[t + 1] = i[t] + s[t]\\nreturn s * i
r = np.zeros((2, 3)); t, flat = r.T, r.ravel()[::-1]; r[0] = x; t[1] += 2; flat[0] = x[0]; return t * flat[4]
r = np.zeros((3, 2), order="F"); row = r[1]; row[0] = x[0]; r[:, 1] = x; return r * row
r = np.zeros((2, 3))\\nfor k, row in enumerate(r[:1]): row[:] = x * x\\nreturn r
r = np.zeros(4); w = np.lib.stride_tricks.sliding_window_view(r, 2); r[1:] = x; return w * w
r = np.zeros(3); kept = {"all": [r, r]}; r[1] = x[0]; return np.stack(kept["all"]) * kept["all"][0]
r = np.zeros(3); before = r * x + r + 1; r[:] = x; return before * r
r = np.zeros(3, complex); r[0] = 1j * x[0]; r[1:] = x[1:]; return abs(np.fft.ifft(r))
r = np.zeros(()); r[...] = x[0]; r += x[1]; return r * r
r = xp.zeros(3); r[1:] = x[:2]; return r * r
r = np.eye(3); r.flat[::4] += x; r.flat[1] = x[0]; return r * r.flat[4]
r = np.sqrt((x[:, None] - x) ** 2); np.fill_diagonal(r, np.inf); return 1 / r
r = np.floor(x * 3); r[0] = x[1]; return r * r
r = np.eye(3); np.fill_diagonal(r, x); r[np.diag_indices(3)] += x[0]; return r @ A
r = np.zeros(3); np.add.at(r, [0, 0, 2], x); np.multiply(r, x, r); return r
r = np.zeros(3); np.dot(A, x, out=r); np.copyto(q := np.ones(3), r * r); return q
r = np.zeros(3); r.fill(x[0]); return r * np.full(3, x[1]) * np.full_like(X, x[2])
return np.divide(x, X - 0.3, out=np.zeros(3), where=X > 0.4)
def fill(out, v): out[:2] = v[1:] ** 2\\nr = np.ones(3); fill(r, x); return r
""".strip().splitlines()

CALLS = """
A.dot(x) + X.dot(x) + A.T.dot(x * x).dot(A) + X.clip(x[0] + 0.1)
np.sum([x[0], x[1] * x[2]]) + np.linalg.norm([x[0], x[1]]) + np.mean([v * v for v in x]) + np.exp([x[0]])
np.dot([x[0], 1, x[1]], A) + np.diag([x[0], 2, x[1]]) + np.trapezoid([x[0], x[1] ** 2], dx=x[2])
[f(x[0]) for f in (math.exp, math.expm1, math.exp2, math.log, math.log2, math.log10, math.log1p, math.sqrt)]
[f(x[1]) for f in (math.sin, math.cos, math.tan, math.asin, math.acos, math.atan, math.sinh, math.cosh)]
[f(x[2]) for f in (math.tanh, math.asinh, math.atanh, math.erf, math.erfc, math.cbrt, math.fabs, abs, float)]
[f(x[0] * k) for f in (math.gamma, math.lgamma, math.degrees, math.radians) for k in (1, -5, 12)]
[f(x[1], x[0]) for f in (math.pow, math.atan2, math.hypot, math.log, math.fmod, math.copysign, max, pow)]
[math.acosh(1 + x[0]), math.hypot(*x), math.dist(x, A[0]), math.fsum([*x, 1e-3]), math.prod(x), sum(x)]
[math.floor(x[0] * 5) * x[1], math.ceil(x[0]), x[2] * math.isfinite(x[0]), np.float64(x[1]), x[:1].item()]
[abs(cmath.exp(complex(x[0], x[1])) + 1), cmath.phase(cmath.sqrt(x[2] - 1j)), len("%.2f %s" % (x[0], 1))]
x * isinstance(x, np.ndarray) * isinstance(x[0], float) * np.isscalar(x[0]) * (not isinstance(x, list))
[*map(math.exp, x), functools.reduce(lambda a, b: math.sin(a) * b, x), functools.partial(math.pow, 2)(x[0])]
np.vectorize(lambda a, b: math.exp(a) if a > 0.5 else a * b)(x, A) + np.fromiter(map(math.sin, x), float)
np.apply_along_axis(lambda v: np.array([v[0] * v[1], v[2]]), 0, A * x)
np.piecewise(x, [x < 0.4, x > 0.7], [lambda v: v * v, 2, np.sin])
[sl.solve_triangular(A * x, x, t, low) for t in (0, "T") for low in (True, False)]
sl.solve_triangular(A * x, A, lower=True, unit_diagonal=True) + sl.solve_triangular(A, np.outer(x, x))
[sl.cho_solve(sl.cho_factor(A + np.outer(x, x), low), x) for low in (True, False)]
sl.cho_solve((sl.cholesky(A * x[0], lower=True), True), A) + np.triu(sl.cho_factor(A + np.diag(x))[0])
[sl.solve(A + np.diag(x), x, assume_a=kind) for kind in ("gen", "sym", "pos")]
sl.inv(A * x) * sl.det(A + x) * sl.norm(x) + sl.expm(A * x) + sl.toeplitz(x) + sl.toeplitz(x, A[0] * x)
sl.block_diag(A * x, x[0], x)
sl.solve_banded((0, 2), (A + 1) * x, A * x) + sl.solve_banded((1, 1), A + x, x) + sl.eigvalsh(A * x)
np.r_[0, x, 1:3, x[0] * 2] @ np.c_[np.r_[:7], np.full((7, 2), x[1])] + np.polynomial.polynomial.polyval(x, x)
(r := np.random.default_rng(0)).normal(x, x[0]) * r.uniform(-x[1], 2, (2, 3)) * r.normal(x[2]) * r.random()
np.random.RandomState(0).normal(1, scale=x) + np.array(collections.deque(x)) + len(np.array2string(x * 0))
np.nansum(([1, np.nan, 2] - x) ** 2) + np.nanmean(np.sqrt([np.nan, 1, 2] * x)) + np.nanstd([np.nan, 1, 2] * x)
np.where(X > 0.4, np.sqrt(x * (X > 0.4)) * x, 0) + np.nan_to_num(np.exp([np.nan, 1, 2] * x))
np.where(X < 0.4, 1, np.where(X < 0.6, (y := np.sqrt(x * (X > 0.4))), 2 * y))[1:] + (y * x)[X > 0.4]
[sp.logsumexp(A * x), *sp.logsumexp(900 * A * x, axis=0) / 900, sp.logsumexp(x, b=[0, x[0], 2])]
sp.softmax(A * x, axis=1) + sp.log_softmax(x) + sp.logsumexp(A * x, 1, keepdims=True)
sp.logsumexp([x[0], 1]) * x
[sd.cdist(A * x, A[:2] + x / 7, m) for m in ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine")]
sd.cdist(A * x, A * x) + sd.squareform(sd.pdist(A * x)) + sd.squareform(sd.cdist(A * x, A * x, "sqeuclidean"))
[getattr(st.norm, name)(A, x, scale=x[1]) for name in ("logpdf", "pdf", "cdf", "sf", "logcdf", "logsf")]
st.norm(x[0], x[1]).logpdf(X) + st.norm(1, scale=2).pdf(x) + st.norm.logpdf(x) + st.t.logpdf(A, 3 + x, x[0])
[d.pdf(A, x[0] / 2, x[1]) for d in (st.laplace, st.cauchy, st.expon)]
[st.gamma.pdf(A, 1 + x, scale=x[0]), st.lognorm.pdf(A, x), st.beta.pdf(A * x[2], 2 + x[0], b=1 + x[1])]
st.poisson.logpmf([0, 2, 7], 4 * x) + st.poisson.pmf([1, -1, 0.5], x[0])
st.multivariate_normal.logpdf(A, x, A @ A.T + np.diag(x)) + st.multivariate_normal(X, 2).pdf(x)
st.multivariate_normal(x, cov=x).logpdf(X) + st.multivariate_normal.pdf(x, x[0], x[1])
scipy.integrate.cumulative_trapezoid(A * x, x, axis=0, initial=0) + scipy.integrate.trapezoid(x * x, x)
[*scipy.signal.convolve(x[:2], x, "same"), *scipy.signal.fftconvolve(x, A[0])]
scipy.fft.irfft(scipy.fft.rfft(x, 4) ** 2, 3) + abs(scipy.fft.fftshift(scipy.fft.fft2(A * x)))
scipy.sparse.csr_array(A) @ x + x @ scipy.sparse.csr_matrix(A) + scipy.sparse.csc_array(A).dot(A * x)
""".strip().splitlines()

PROGRAMS = [
    """
    class Base:
        def __init__(self, rates):
            self.__rates, self.state = np.array([rates[0], 1, rates[2]]), np.ones(3)
        @property
        def slope(self):
            return np.array([math.sin(v) for v in self.__rates * self.state])
        def step(self):
            self.state += self.slope
    class Model(Base):
        def __call__(self, *, steps=2):
            for _ in range(steps):
                super().step()
            return self.state
    return Model(x)()
    """,
    """
    @dataclasses.dataclass
    class Body:
        speed: float
        def __post_init__(self):
            self.place, self.velocity = np.ones(2), np.array([self.speed, math.sin(self.speed)])
    body = Body(x[0])
    body.place += body.velocity * x[1]
    return body.place * len(vars(body)) * np.size([x[0], x[1]])
    """,
    """
    def states(y):
        while True:
            yield (y := np.array([y[1], math.cos(y[0])]))
    def nested(n):
        return x[2] if n == 0 else math.tanh(nested(n - 1))
    match [*itertools.islice(states(x), 3)]:
        case [first, _, last]:
            total: float = nested(5)
    return first * last * total
    """,
    """
    @nd.dispatch("fused")
    def decorated(y, scale=2):
        return np.array([y[0] * scale, y[1]])
    @nd.op
    def composite(y):
        return np.array([y[0] * y[1], math.exp(y[1])])
    return decorated(x) * composite(x)
    """,
    """
    old, new = np.linspace(0, 1, 5) ** 2, np.zeros(5)
    for _ in range(4):
        new[1:-1] = old[1:-1] + x[0] * (old[2:] - 2 * old[1:-1] + old[:-2])
        new[0], new[-1] = x[1], new[-2]
        old, new = new, old
    return old
    """,
]


@pytest.mark.parametrize("body", [*STORES, *PROGRAMS, *(f"return {call}" for call in CALLS)])
def test_code_as_people_write_it_has_its_value_and_two_derivatives(body):
    f = defined(body)
    jacobian, value = nd.jacobian(twice, has_aux=True)(X, f)
    np.testing.assert_allclose(value, np.asarray(f(X.copy())), rtol=1e-10, atol=1e-13, strict=True)
    np.testing.assert_allclose(jacobian, differences(f, X), rtol=1e-5, atol=1e-7)
    gradient, way = nd.grad(wavy_sum), A[0]
    wanted = differences(lambda t: gradient(X + t * way, f), np.zeros(1))[:, 0]
    np.testing.assert_allclose(nd.grad(slope_along)(X, f, way), wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("body", STORES)
def test_a_store_on_a_device(body):
    f = defined("return np.sum(np.sin(inner(x * 1)))", inner=defined(body))
    with on_device():
        gradient = nd.grad(f)(X)
    assert calls()["multiply", "simulated"]
    np.testing.assert_allclose(gradient, nd.grad(f)(X), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("ending", ["return np.sum(kept)", "raise KeyError"])
def test_an_array_that_outlives_the_function_is_left_as_numpy_leaves_it(ending):
    kept = np.ones((2, 3))
    row = kept[1]
    f = defined(f"row[:] = x * x\nkept[0, 0] = 7\n{ending}", kept=kept, row=row)
    for derivative, wanted in (nd.grad, 2 * X), (nd.hessian, 2 * np.eye(3)):
        kept[:] = 1
        if "raise" in ending:
            with pytest.raises(KeyError):
                derivative(f)(X)
        else:
            np.testing.assert_allclose(derivative(f)(X), wanted)
        np.testing.assert_array_equal(kept, np.array([[7, 1, 1], X * X]), strict=True)
        assert row.flags.writeable and row.dtype == float


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("r = np.zeros(3, int); r[0] = x[0]", TypeError, "dtype=float"),
        ("r = np.broadcast_to(1.0, 3); r[0] = x[0]", ValueError, "read-only"),
        ("r = np.zeros(3); r[3] = x[0]", IndexError, "out of bounds"),
        ("r = np.zeros(3); r += x * 1j", TypeError, "Cannot cast"),
        ("r = np.zeros(2); v = r.view('f4'); r[0] = x[0]; v + 1", NotImplementedError, "another dtype"),
        ("r = np.zeros(3); r[0] = x[0]; eval('r > 0')", TypeError, "could not be followed"),
        ("r = np.zeros(3); r[0] = x[0]; exec('r[1] = 1')", ValueError, "could not be followed"),
        ("r = np.zeros(3); v = r[:]; r[0] = x[0]; return eval('v.sum()')", TypeError, "not be followed"),
        (
            "r = A.copy(); v = r[:]; r[0] = x; exec('v[1] = 1'); globals()['r'] = locals()",
            TypeError,
            "not be f",
        ),
        ("math.log(-x[0])", ValueError, "math domain error|positive"),
        ("math.exp(x)", TypeError, "scalar"),
        ("sl.lu(A * x)", TypeError, "would lose the gradient"),
        ("sl.cho_factor(-A * x)", np.linalg.LinAlgError, "positive definite"),
        ("sl.solve(A * x, X, transposed=True)", NotImplementedError, "scipy.linalg.solve has no.*transposed"),
        ("sd.cdist(A * x, A, 'hamming')", NotImplementedError, "metric 'hamming'"),
        ("st.norm(x).ppf(0.3)", AttributeError, "no gradient for 'ppf'"),
    ],
)
def test_what_cannot_be_right_raises(body, error, message):
    with pytest.raises(error, match=message):
        nd.grad(defined(body))(X)


def test_errors_and_warnings_name_the_users_line():
    f = defined("y = np.log(X - 0.3)\nz = x[0] / 0\nreturn np.ones(2) @ x")
    with warnings.catch_warnings(record=True, action="always") as caught, pytest.raises(ValueError) as error:
        nd.grad(f)(X)
    file = f.__code__.co_filename
    assert [(warning.filename, warning.lineno) for warning in caught] == [(file, 2), (file, 3)]
    assert [frame.lineno for frame in traceback.extract_tb(error.tb) if frame.filename == file] == [4]


def test_a_recorded_gradient_with_stores_replays_on_other_values_or_says_that_it_cannot():
    body = """
        u[0] = [1, x[0], 0]
        for i in range(2):
            u[i + 1] = u[i] + np.array([u[i, 1] * x[1], -x[2] * u[i, 0], 1])
        return np.sum(u * u)
    """
    f, plain = (defined(f"u = {new}" + textwrap.dedent(body)) for new in ("np.outer(x, x)", "np.eye(3)"))
    program = nd.trace(eval("lambda x: g(x)", {"g": nd.grad(f)}), X)
    np.testing.assert_allclose(program(X * 2), differences(f, X * 2), rtol=1e-6)
    with pytest.raises(ValueError, match="cannot be run again"):
        nd.trace(eval("lambda x: g(x)", {"g": nd.grad(plain)}), X)(X * 2)


@pytest.mark.parametrize("options", ["", "fused --min-size 0", "gpu --simulate --min-size 0"])
def test_a_fit_in_a_dispatched_cell(notebook, options):
    cell = notebook.run(f"""%%dispatch {options}
from scipy.optimize import minimize
t = np.linspace(0, 1, 5)
wanted, u = 0.75 ** np.arange(5), np.zeros(5) + t
def loss(p):
    u[0] = 1
    for i in range(4):
        u[i + 1] = u[i] - p[0] * (t[i + 1] - t[i]) * u[i]
    return np.sum((u - wanted) ** 2)
rate = minimize(nd.value_and_grad(loss), [0.5], jac=True).x[0]
error = np.abs(u - wanted).max()
""")
    assert not cell.error
    assert notebook.names["rate"] == pytest.approx(1, abs=1e-4) and notebook.names["error"] < 1e-4


HISTORIES = {
    "rows": "u = np.zeros((n + 1, 200)); u[0] = 1\nfor i in range(n): u[i + 1] = u[i] - x[0] * u[i] / n",
    "views": "u, v = np.ones((2, n + 1, 200))\nfor i in range(n): u[i + 1] = v[i] * x[0]; v[i + 1] = u[i]",
    "columns": "u = np.ones((200, n + 1))\nfor i in range(n): u[1:, i + 1] += u[:-1, i] * x[0]",
    "stack": "u = np.stack([np.full(200, x[0]) for i in range(n)])",
    "vstack": "u = np.vstack([np.full(200, x[0]) for i in range(n)])",
    "concatenate": "u = np.concatenate([np.full(200, x[0]) for i in range(n)])",
}


@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_takes_linear_memory_and_work(name):
    def cost(n):
        gradient = nd.grad(defined(HISTORIES[name] + "\nreturn np.sum(u * u)", n=n))
        gradient(X)
        nd.reset_stats()
        tracemalloc.start()
        try:
            gradient(X)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return np.array([peak, sum(row["bytes"] for row in nd.stats().to_records())])

    assert (cost(90) < 3.5 * cost(30)).all()
