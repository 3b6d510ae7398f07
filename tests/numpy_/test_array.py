import copy
import gc
import pickle
import threading
import traceback
import warnings

import numpy as np
import pytest

import nbdispatch as nd
import nbdispatch.numpy as xp
from nbdispatch.backends import catalogue
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.errors import DataLostError
from tests.devices import stood_in
from tests.numpy_.support import assert_same, backends_of, calls, on_device

DATA = np.arange(1.0, 25.0).reshape(4, 6)
SCOPES = {
    "auto": lambda: nd.policy("auto"),
    "fused": lambda: nd.policy("fused", min_size=0),
    "simulated": on_device,
}

SNIPPETS = """
r = (a + b) * 2 - b / a // 1 % 5, 2 - a, 2 / a, 2**a, a**2, -a, +a, abs(-a), divmod(a, 5), divmod(50, a)
r = a < b, a <= 3, 3 == a, a != b, a > b, a >= 3, DATA + a, DATA < a, np.float64(2) * a
i = a.astype(int); r = i & 3, 3 | i, i ^ i, ~i, i << 2, 1024 >> i
r = a @ b.T, DATA @ a.mT, a.real, a.imag, a.dot(b.T)
r = a.sum(), a.mean(axis=0), a.max(1, keepdims=True), a.argmin(), a.std(), a.cumsum(), a.clip(2, 9), a.round()
r = a.reshape(6, 4), a.reshape((-1,)), a.T.ravel(), a.flatten(), a.copy(), a.swapaxes(0, 1), a.view(int)
r = a[1], a[1, 2], a[::-1, 1:], a[[0, 0, 2]], a[a > 9], a[..., None], a[a.argmax(0), 0], a[2, 3, ...]
a[0] = 7; a[1, 1] = 8; a[a > 30] = 0; a[[2, 3], 1] = b[0, :2]; r = a
a += b; a *= 2; a[1:] -= 1; a[0, 0] /= 4; a **= 2; r = a
v = a[1:3]; v += 1; a *= 2; v[0] = 0; r = a, v
v = a.T[::2]; del a; v += 1; r = v
a.sort(); a[1].fill(3); a.put([1, 2], 5); r = a
r = np.add(a, b, out=a) is a, np.exp(b / 99, b) is b, a, b
out = np.zeros((4, 6)); out += a; np.multiply(a, out, out=out); r = out.tolist()
np.add.at(a, ([0, 0], [1, 1]), 1); r = a, np.add.reduce(a), np.fmax.accumulate(b), np.add.outer(a[0], b[0])
r = np.concatenate([a, b, DATA]), np.split(a, 2), np.where(a > 9, a, 0), np.linalg.slogdet(a[:, :4] ** 3)
r = np.shape(a), np.ndim(a), np.size(a), np.result_type(a, 1), np.shares_memory(a, a[1]), len(a), a.nbytes
r = a.tolist(), a.item(3), a.tobytes(), float(a[0, 0, ...]), bool(a[0, :1]), 3.0 in a, list(a[0]), list(a)
r = f"{a[0, 0, ...]:.2f}", str(a), a.strides, a.flags.c_contiguous, a.dtype, a.itemsize
z = a * 1j; z.real = b; z.imag = 2; z.imag += a; r = z
a.flat[3] = 0; a += 1; r = a
r = np.resize(a, 30).tolist(), np.emath.sqrt(-a).tolist(), np.apply_along_axis(sum, 0, a)
w = np.lib.stride_tricks.sliding_window_view(a, 2, 0); a += 1; r = w.tolist()
m = a.view(np.ma.MaskedArray); a += 1; r = m.tolist()
n = np.asarray(a[1]); a += 1; n[0] = -1; r = n.tolist(), a * 1
n = np.from_dlpack(a); a += 1; r = n.tolist()
c = copy.copy(a); d = copy.deepcopy(a); e = pickle.loads(pickle.dumps(a)); a += 1; r = c, d, e
""".strip().splitlines()


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("snippet", SNIPPETS)
def test_an_array_behaves_as_an_ndarray(snippet, scope):
    def run(make):
        names = {**globals(), "a": make(DATA) * 1.5, "b": make(DATA[::-1]) + 1}
        exec(snippet, names)
        return names["r"]

    wanted = run(np.array)
    with SCOPES[scope]():
        got = run(nd.Array)
    assert_same(got, wanted)
    assert scope == "auto" or backends_of("multiply") >= {scope}
    assert not residency.of_thread().is_active


def test_an_array_stays_on_its_device_between_calls_and_scopes():
    with on_device():
        a = xp.exp(nd.Array(DATA) / 24)
    with on_device():
        a[1:] += xp.sqrt(a.T[:, 0])
        b = xp.cumsum(a, axis=0)
    counts = calls()
    assert (a.device, b.device) == ("simulated", "simulated")
    assert (counts["to_device", "simulated"], counts["to_host", "simulated"]) == (1, 0)
    plain = np.exp(DATA / 24)
    plain[1:] += np.sqrt(plain.T[:, 0])
    assert_same(b, plain.cumsum(0))


def test_printing_leaves_an_array_on_its_device_and_exporting_does_not():
    with on_device():
        a = xp.negative(DATA)
        assert repr(a) == repr(-DATA).replace("array", "Array")
        assert a.device == "simulated"
        exported = np.asarray(a)
        a += 1
    assert a.device == "cpu"
    np.testing.assert_array_equal(exported, 1 - DATA)


def test_a_plain_operand_is_uploaded_at_each_call_and_never_left_stale():
    plain = DATA.copy()
    with on_device():
        xp.exp(plain)
        plain += 1
        assert_same(xp.negative(plain), -(DATA + 1))
        assert calls()["to_device", "simulated"] == 2
        view = xp.reshape(plain, -1)
        view *= 2
    np.testing.assert_array_equal(plain, (DATA + 1) * 2)


@pytest.mark.parametrize("policy", ["numpy", "fused"])
def test_another_policy_reads_and_writes_an_array_that_is_on_a_device(policy):
    with on_device():
        a = xp.negative(DATA)
    with nd.policy(policy, min_size=0):
        assert_same(a * 2, -DATA * 2)
        a += 1
    with on_device():
        assert_same(a * 1, 1 - DATA)


def test_another_thread_sees_the_data():
    with on_device():
        a = xp.negative(DATA)
    seen = []
    thread = threading.Thread(target=lambda: seen.append(a + 1))
    thread.start()
    thread.join()
    assert_same(seen[0], 1 - DATA)


def test_an_error_loses_nothing_and_device_memory_is_freed():
    gc.collect()
    before = catalogue.backend("simulated").used
    with on_device():
        a = xp.negative(DATA)
        with pytest.raises(ValueError, match="broadcast"):
            a + np.ones(5)
        assert a.tolist() == (-DATA).tolist()
    assert catalogue.backend("simulated").used > before
    del a
    assert catalogue.backend("simulated").used == before


def test_an_array_that_a_failed_gpu_held_raises_at_every_use():
    with stood_in() as gpu, nd.policy("gpu", min_size=0):
        used, idle = xp.negative(DATA), xp.negative(DATA)
        gpu.fail("launch", 1, "lost")
        for use in (lambda: used + 1, used.tolist, idle.tolist, lambda: np.asarray(idle), lambda: idle * 2):
            with pytest.raises(DataLostError, match="computed by a call are lost"):
                use()
        assert_same(xp.negative(DATA), -DATA)


def test_other_libraries_take_an_array():
    import matplotlib.pyplot as plt
    import pandas as pd
    import scipy.linalg
    import scipy.special

    def fresh():
        with on_device():
            return xp.add(DATA, 0)

    assert pd.DataFrame(fresh()).equals(pd.DataFrame(DATA))
    assert pd.Series(fresh()[0]).equals(pd.Series(DATA[0]))
    assert (fresh()[0] + pd.Series(DATA[0])).equals(pd.Series(DATA[0] * 2))
    np.testing.assert_array_equal(scipy.linalg.svdvals(fresh()), scipy.linalg.svdvals(DATA))
    assert_same(scipy.special.erf(fresh()), scipy.special.erf(DATA))
    figure, axes = plt.subplots()
    np.testing.assert_array_equal(axes.plot(fresh()[0])[0].get_ydata(), DATA[0])
    np.testing.assert_array_equal(axes.imshow(fresh()).get_array(), DATA)
    plt.close(figure)


def test_the_constructor_copies_and_asarray_does_not():
    assert not np.shares_memory(nd.Array(DATA), DATA)
    assert np.asarray(xp.asarray(DATA)) is DATA
    assert nd.Array([1, 2], "f4").dtype == np.float32
    assert pickle.loads(pickle.dumps(copy.copy(nd.Array(2.0)))).shape == ()


def test_bad_input():
    a = nd.Array(DATA)
    with pytest.raises(AttributeError, match="did you mean 'reshape'"):
        a.rehsape(-1)
    with pytest.raises(TypeError, match="unhashable"):
        hash(a)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(a)
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError):
        xp.array(endless)


def test_rewritten_code_counts_an_arrays_work_once(notebook):
    notebook.run("import nbdispatch.numpy as xp; a = xp.ones(8); p = np.ones(8); nd.reset_stats()")
    notebook.run("%%dispatch gpu --simulate --min-size 0\nb = np.exp(a) + p * 2\nc = xp.sqrt(b).sum(axis=0)")
    notebook.run("assert b.device == 'simulated' and np.array_equal(b, np.exp(p) + 2)")
    counts = calls()
    assert [counts[op, "simulated"] for op in ("exp", "add", "multiply", "sqrt", "sum")] == [1] * 5


WARNS = """
np.log(a - a)
np.log(a - a)
a / 0
np.divide(a, 0, out=a * 1)
np.nanmean(a * np.nan)
for _ in range(2): np.sqrt(-a)
"""


@pytest.mark.parametrize("scope", SCOPES)
def test_a_warning_names_the_callers_line(scope):
    def warned(a):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            exec(compile(WARNS, "mine.py", "exec"), {"np": np, "a": a})
        return [(warning.filename, warning.lineno, str(warning.message)) for warning in caught]

    with SCOPES[scope]():
        assert warned(nd.Array(DATA)) == warned(DATA) != []
    assert scope == "auto" or backends_of("log") == {scope}


def test_a_traceback_has_the_callers_line_once():
    with pytest.raises(ValueError, match="broadcast") as caught:
        nd.Array(DATA) + np.ones(5)
    assert [frame.filename for frame in traceback.extract_tb(caught.tb)].count(__file__) == 1
