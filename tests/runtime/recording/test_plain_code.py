"""What plain code does between recorded ops is replayed rightly, or refused with its cause."""

import runpy

import numpy as np
import pytest

import nbdispatch as nd
import nbdispatch.numpy as xp
from tests.numpy_.support import on_device

SCRIPT = """
import types
import numpy as np, nbdispatch as nd, nbdispatch.numpy as xp

@nd.dispatch
def scaled(a, factor=2):
    return a * factor

def helper(a):
    top = a.max()
    return xp.divide(a, top)

def count(a):
    return len(a)

def norm(a):
    return a.sum()

def fill(w, a):
    w[:] = a[0]

class Model:
    def __init__(self, w):
        self.w, self.rate = w, 2
    def fit(self, a):
        self.rate = a.max()
    def forward(self, a):
        return xp.multiply(a, self.rate)
    @property
    def total(self):
        return self.w.sum()

def through_xp(a):
    return xp.exp(a)

def run(x, record):
    other, box = np.arange(3.0), types.SimpleNamespace()
    earlier = x.sum() * 0 + 2
    with record() as program:
        BODY
    return program, z
"""
SCOPES = {"cpu": lambda: nd.policy("fused", min_size=0), "device": on_device}


def runner(body, tmp_path):
    (path := tmp_path / "script.py").write_text(SCRIPT.replace("BODY", body.replace("\n", "\n        ")))
    return runpy.run_path(path)["run"]


def sample(seed=0):
    return np.random.default_rng(seed).uniform(1, 2, (4, 3))


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = xp.exp(x); x *= 2; z = xp.add(y, x)", "changed x"),
        ("y = xp.exp(x); x *= 2; z = xp.add(y, x); x /= 2", "changed x"),
        ("z = xp.exp(x); x[3, 2] = 0", "changed x"),
        ("y = xp.exp(x); x[[0, 1]] = x[[1, 0]]; z = xp.add(y[0], x[0])", "changed x"),
        ("y = xp.exp(x); x[1, 1] = 0; z = xp.asarray(x)[1, 1] * y", "changed x"),
        ("y = xp.exp(x); x.shape = (3, 4); z = xp.exp(x)", "changed x"),
        ("y = xp.exp(x); x[0] = 0; xp.negative(x[1], out=x[1]); z = y", "changed x"),
        ("z = xp.exp(x); np.asarray(z)[0] = 0", "out of the program's sight"),
        ("y = xp.zeros(3); np.asarray(y)[0] = 1; z = xp.add(x, y)", "changed y"),
        ("y = xp.zeros(3); np.asarray(y)[0] = -0.0; z = xp.add(x, y)", "changed y"),
        ("y = scaled(x); y += 1; z = scaled(y)", "changed y"),
        ("z = scaled(x); z.sort(axis=0)", "changed z"),
        ("s = x.sum(); z = xp.divide(x, s)", "computed from x"),
        ("s = float(x.sum()); t = s * 2; y = xp.ones(3) * t; z = xp.add(x, y)", "computed from x"),
        ("y = xp.exp(x); z = xp.add(y, x * 2)", "computed from x"),
        ("y = xp.exp(x); z = y * x[0, 0]", "computed from x"),
        ("z = xp.exp(x); z[0] = x.mean()", "computed from x"),
        ("z = xp.exp(x); z += np.sqrt(x)", "computed from x"),
        ("y = xp.exp(x); other[:] = x[0]; z = y + other", "computed from x"),
        ("box.s = x.max(); z = xp.add(x, box.s)", "computed from x"),
        ("y = scaled(x); z = scaled(y, y.max())", "computed from y"),
        ("z = helper(x)", "computed from [ax]"),
        ("z = xp.exp(x)\nif x.sum() > 0:\n    z = -z", "computed from x"),
        ("z = xp.exp(x)\nfor v in x[0]:\n    z = z * v", "computed from x"),
        ("z, s = xp.exp(x), 1\nfor _ in range(2):\n    z = z * s\n    s = x.min()", "computed from x"),
        ("z = x\nfor _ in range(3):\n    z = scaled(z)\n    if z.max() > 5:\n        break", "from [xz]"),
    ],
)
def test_what_cannot_be_replayed_is_refused(body, cause, scope, tmp_path):
    with SCOPES[scope]():
        program, _ = runner(body, tmp_path)(sample(), nd.record)
    for use in lambda: program(sample(1)), program.to_python:
        with pytest.raises(ValueError, match=f"cannot be run again.*{cause}"):
            use()


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize(
    "body",
    [
        "y = xp.exp(x); xp.multiply(x, 2, out=x); z = xp.add(y, x)",
        "y = xp.asarray(x); y *= 2; y[0, 1] = 3; y[y > 3] = 0; y[1:] += y[:-1]; y.sort(); z = y.T @ x",
        "i = xp.array([1, 2, 0]); i[i] = 0; z = xp.take(x, i)",
        "z = xp.median(x, axis=0, overwrite_input=True) + x",
        "y = xp.exp(x); print(y, x.sum()); assert x.min() > 0; z = y * np.sqrt(2) * np.float32(3)",
        "s = x.sum(); print(s); s = 2; z = xp.multiply(x, s)",
        "z = xp.add(x[1:], x.T.T[0]) / x.size + len(x) * count(x) + xp.sum(x.reshape(2, -1)[0])",
        "z = xp.exp(x)\nfor i, row in enumerate(x):\n    z[i] = xp.sum(row) * i",
        "a, b = x.sum(), 2; box.s = a; box.t = b; z = xp.power(x, box.t)",
        "z = xp.exp(through_xp(x)) * other.sum(); other += 1",
        "z = xp.stack([xp.multiply(x, earlier) for _ in range(2)]) * earlier",
        "y = scaled(x); z = scaled(scaled(y)[1:], 3)",
        "print(np.allclose(x, other), x); z = xp.exp(x)\nif x.min() < 0:\n    print(x.min())\nz = z + x",
        "z = xp.exp(x)\nif not np.isfinite(x).all():\n    raise ValueError\nz = z + x",
        "L = []; L.append(x); c = dict(w=x, k=2); z = xp.add(L[0], c['w']) * (c['k'] + 1)",
        "z = xp.stack([xp.exp(row) for row in x]) + xp.stack(list(x)) + xp.vstack(np.split(x, 2))",
        "m = Model(x); z = m.forward(m.w) + np.zeros(x.shape).sum()",
        "z, losses = x, []\nfor i in range(3):\n    z = xp.sqrt(z) + x[i + 1]; losses.append(x.sum())",
        "z = xp.ext.softmax(x) * xp.concatenate([x[:2], x[2:]])",
    ],
)
def test_plain_code_that_changes_and_feeds_nothing_is_harmless(body, scope, tmp_path):
    run, plain, replayed = runner(body, tmp_path), sample(1), sample(1)
    with SCOPES[scope]():
        program, _ = run(sample(), nd.record)
    assert ("simulated" if scope == "device" else "fused") in {i.backend for i in program} or "take" in body
    with nd.policy("numpy"):
        wanted = run(plain, lambda: np.errstate())[1]
    np.testing.assert_array_equal(program(replayed)["z"], wanted)
    np.testing.assert_array_equal(replayed, plain)


@pytest.mark.parametrize(
    "plain",
    [
        "k = 3\nif x.sum() > 5:\n    k = 2",
        "k = 3\nif x.sum() < 5:\n    k = 2",
        "k = 2 if x.sum() > 5 else 3",
        "k = x.sum() > 5 and 2",
        "k = 0\nwhile k < x.max():\n    k += 1",
        "k = 0\nfor e in x[0]:\n    if e > 2:\n        k += 1",
        "for k in range(9):\n    if k > x.max():\n        break",
        "match int(x.max()):\n    case 1:\n        k = 2",
        "try:\n    np.linalg.cholesky(x[:3]); k = 1\nexcept ValueError:\n    k = 2",
        "L = []; L.append(x.sum()); k = L[0]",
        "L = []; M = L; M.append(x.sum()); k = L[0]",
        "c = dict(s=x.sum()); k = c['s']",
        "c = {}; c.update(s=x.sum()); k = c['s']",
        "k = list(x[0])",
        "k = [e for e in x[0]]",
        "k = sum(e for e in x[0])",
        "*_, k = x[0]",
        "k = x[0][1]",
        "k = x[0][1:][0]",
        "k = x.T[0, 0]",
        "k = x.reshape(2, 6)[0, 1]",
        "k = x.flat[0]",
        "k = x.T.ravel()[:3]",
        "k = x[[1, 0, 3, 2]]",
        "k = float(f'{x.sum():.2f}')",
        "k = np.empty((4, 3)); np.multiply(x, 2, out=k)",
        "k = np.empty((4, 3)); _ = np.multiply(x, 2, k)",
        "k = np.empty((4, 3)); np.copyto(k, x)",
        "k = np.empty(3); k.fill(x.max())",
        "k = np.ones(3); v = k[1:]; v[0] = x.max()",
        "k = np.ones(3); fill(k, x)",
        "k = norm(x)",
        "k = (lambda: x.sum())()",
        "def top():\n    return x.max()\nk = top()",
        "def top(k=x.max()):\n    return k\nk = top()",
        "class C:\n    top = x.max()\nk = C.top",
        "k = Model(x).total",
        "m = Model(x); k = m.total",
        "m = Model(other); m.fit(x); k = m.rate",
        "y = scaled(x); k = y.max(); del y",
        "k = x.max(); x = xp.asarray(x)",
        "w = x[0]; k = w[0]; w = x",
        "b = box; b.s = x.sum(); k = box.s",
        "k = eval('x.sum()')",
        "k = len(x[x > 1.5])",
        "k = 1\nif x.sum() < 0:\n    xp.negative(x, out=x)",
    ],
)
def test_whatever_plain_code_makes_of_an_input_is_refused(plain, tmp_path):
    program, _ = runner(f"{plain}\nz = xp.exp(x) * k", tmp_path)(sample(), nd.record)
    with pytest.raises(ValueError, match=r"computed from [xy]"):
        program.to_python()


@pytest.mark.parametrize(
    "body",
    [
        "z = xp.divide(x, norm(x))",
        "z = xp.exp(x)\nif x.sum() < 0:\n    z = -z",
        "z = xp.exp(x); x = x / x.sum(); z = z + x",
        "z, w = xp.exp(x), xp.sin(x)\nif x.sum() < 0:\n    z = w",
        "z = scaled(x); z = z * 2; z = scaled(z)",
        "z = scaled(x); z.shape = (3, 4)",
    ],
)
def test_plain_code_around_the_last_op(body, tmp_path):
    program, _ = runner(body, tmp_path)(sample(), nd.record)
    with pytest.raises(ValueError, match=r"(computed from|changed) [xz]"):
        program.to_python()


def test_a_shape_that_plain_code_reads_is_checked():
    x, positive = np.array([1.0, -1.0]), nd.dispatch(lambda a: a[a > 0])
    with nd.record() as program:
        y = positive(x)
        z = xp.multiply(x, len(y))
    np.testing.assert_array_equal(program(2 * x)["z"], 2 * z)
    with pytest.raises(ValueError, match="different for these inputs"):
        program(abs(x))


def test_a_helper_that_reads_a_global(notebook):
    notebook.run("import nbdispatch.numpy as xp\nx = np.ones(3)\ndef top():\n    return x.max()")
    notebook.run("with nd.record() as p:\n    z = xp.divide(x, top())")
    with pytest.raises(ValueError, match="computed from x"):
        notebook.names["p"](np.ones(3))


UNSEEN = """
import contextlib
@contextlib.contextmanager
def largest():
    yield float(x.max())
class Box:
    def __init__(self, a):
        self.a = a
    def __len__(self):
        return int(self.a.sum())
    def __iter__(self):
        yield float(self.a.sum())
    def __enter__(self):
        return float(self.a.sum())
    def __exit__(self, *error):
        pass
    top = property(None, lambda self, a: vars(self).update(k=a.max()))
"""


def recorded_both_ways(notebook, body):
    notebook.run(UNSEEN + "x = np.arange(4.0)")
    notebook.run(f"%%dispatch --record p\n{body}")
    notebook.run("def f(x):\n    " + body.replace("\n", "\n    ") + "\n    return z")
    return notebook.names["p"], nd.trace(notebook.names["f"], np.arange(4.0))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("z = np.fft.fft(x); z.imag = 0; z = z * 2", "sets imag"),
        ("z = x * 2; z.shape = (2, 2); z = z.sum(axis=0)", "sets shape"),
        ("z = x * 2; z.flat = 1", "sets flat"),
        ("z = x * 2; z.dtype = 'i8'", "sets dtype"),
        ("x.real = 3; z = x * 2", "sets real"),
        ("z = x * 2j; z.real += 1", "sets real"),
        ("z = x * 2; setattr(z, 'shape', (2, 2))", "setattr"),
        ("b = Box(1); z = x * 2; b.top = x; z = z * b.k", "sets top"),
        ("class C:\n    k = x.sum()\nz = x * C.k", "uses x"),
        ("def g(a, k=x.sum()):\n    return a * k\nz = g(x)", "uses x"),
        ("g = lambda a, k=x.sum(): a * k\nz = g(x)", "uses x"),
        ("z = x * eval('x.sum()')", "uses x"),
        ("z = x * len(Box(x))", "len"),
        ("for k in Box(x):\n    z = x * k", "iterates"),
        ("with Box(x) as k:\n    z = x * k", "enters"),
        ("with largest() as k:\n    z = x * k", "largest"),
    ],
)
def test_what_dispatched_code_does_out_of_sight_is_refused(notebook, body, cause):
    for program in recorded_both_ways(notebook, body):
        with pytest.raises(ValueError, match=f"cannot be run again.*{cause}"):
            program(np.arange(4.0))


def test_definitions_and_plain_attributes_in_dispatched_code_are_harmless(notebook):
    body = "z = x * 2\nclass C:\n    k = 2\n    def f(self, n=1 + k):\n        return x * n\nC.k = 4"
    cell, traced = recorded_both_ways(notebook, f"{body}\nb = Box(z); b.a += x; z = b.a * C.k + C().f()")
    assert cell(np.ones(4))["z"].tolist() == traced(np.ones(4)).tolist() == [15] * 4


def test_a_random_draw_in_plain_code_is_an_input():
    x = sample()
    with nd.record() as program:
        noise = np.random.default_rng(0).normal(size=x.shape)
        noise = noise * 2
        z = xp.add(x, noise)
    assert program.inputs == ["x", "noise"]
    np.testing.assert_array_equal(program(x, noise)["z"], z)


def test_a_traced_function_without_source_that_writes_to_a_global():
    names = {"w": np.ones(3), "np": np}
    function = eval("lambda x: [x * w, np.negative(w, out=w), x * w][::2]", names)
    with pytest.raises(ValueError, match="changed w"):
        nd.trace(function, np.ones(3))(np.ones(3), np.ones(3))


def test_a_plain_cell_between_dispatched_ones(notebook):
    notebook.run("x = np.ones(3); recording = nd.record(); program = recording.__enter__()")
    for cell in "%%dispatch\ny = np.exp(x)", "x *= 2", "%%dispatch\nz = y + x":
        notebook.run(cell)
    notebook.run("recording.__exit__(None, None, None)")
    with pytest.raises(ValueError, match="changed x"):
        notebook.names["program"](np.ones(3))


MANAGER = """
class Doubling:
    def __enter__(self):
        x[:] *= factor
    def __exit__(self, *error):
        pass
"""


@pytest.mark.parametrize("header", ["fused", "gpu --simulate"])
@pytest.mark.parametrize(
    "unseen",
    [
        "class C:\n    x[:] *= factor",
        "exec('x *= factor')",
        "with manager:\n    pass",
        "for _ in range(9):\n    y = y * x\n    import os\nwith manager:\n    pass",
    ],
)
def test_code_that_runs_as_written_in_a_recorded_cell(notebook, header, unseen):
    notebook.run(MANAGER + "manager = Doubling()")
    cell = f"%%dispatch {header} --min-size 0 --record p\ny = np.exp(x)\n{unseen}\nz = y + x"
    notebook.run("x, factor = np.full(3, 1.5), 1")
    notebook.run(cell)
    np.testing.assert_array_equal(notebook.names["p"](np.full(3, 1.5))["z"], notebook.names["z"])
    notebook.run("factor = 2")
    notebook.run(cell)
    with pytest.raises(ValueError, match="changed x"):
        notebook.names["p"](np.ones(3))


def test_an_array_that_comes_from_its_device_has_not_changed(notebook):
    notebook.run("import nbdispatch.numpy as xp; x = np.ones(3)")
    cell = "y = xp.exp(x)\nimport os\nprint(y)\nz = y * 2"
    notebook.run(f"%%dispatch gpu --simulate --min-size 0 --record p\n{cell}")
    assert notebook.names["p"](np.zeros(3))["z"].tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "array",
    [
        "np.array(['a', 'bc'], 'T')",
        "np.array(['a', 'bc'])",
        "np.arange(2).astype('M8[s]')",
        "np.ones((0, 2))",
        "np.array(np.nan)",
        "np.ones(2, 'G')[::-1]",
        "np.broadcast_to(np.arange(3, dtype='>i2'), (2, 3))",
    ],
)
def test_unusual_arrays_that_nothing_changes(notebook, array):
    notebook.run(f"import nbdispatch.numpy as xp; x = {array}")
    notebook.run("%%dispatch --record first\ny = np.copy(x)\nimport os\nz = np.tile(y, 2)")
    notebook.run("with nd.record() as second:\n    z = xp.tile(xp.copy(x), 2)")
    for program in notebook.names["first"], notebook.names["second"]:
        np.testing.assert_array_equal(program(notebook.names["x"])["z"], np.tile(notebook.names["x"], 2))
