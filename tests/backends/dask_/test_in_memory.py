"""Results that fit are NumPy's in all but rounding."""

import numpy as np
import pytest

from nbdispatch.backends import interpret
from tests.backends.dask_.support import assert_agrees, on_dask
from tests.notebooks import ops_on

pytestmark = pytest.mark.usefixtures("roomy")


def arrays():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(45, 38))
    return {
        "x": x,
        "f": np.asfortranarray(x + 1),
        "row": rng.random(38),
        "cube": rng.random((7, 11, 13)),
        "n": rng.integers(-100, 100, (45, 38), dtype=np.int8),
        "h": np.full(5000, 30, np.float16),
    }


@pytest.mark.parametrize(
    "source",
    [
        "y = np.exp(-x * x) + row",
        "y = f * 2 + 1",
        "y = f * x",
        "y = x[::-1, ::2] + 1",
        "y = cube.transpose(1, 2, 0) * 2",
        "y = np.where(n > 3, n * n, 7).astype(np.float32)",
        "y = np.clip(x, -0.5, 0.5) ** 2 * 1j",
        "y = (x * 1e300).astype(np.float32)",
        "y = np.broadcast_to(row, (45, 38)) + 1",
        "y = (x * x).sum()",
        "y = (x + row).mean(axis=0)",
        "y = f.max(axis=1, keepdims=True)",
        "y = (cube * 2).sum(axis=(0, 2))",
        "y = cube.T.min(axis=1)",
        "y = n.sum(); z = n.mean(axis=1)",
        "y = (n > 98).any(axis=0); z = (n > -101).all()",
        "y = h.mean()",
        "x[3, 4] = np.nan; y = x.max()",
        "y = x @ f.T",
        "y = x @ row; z = x[:, 0] @ x; w = row @ row",
        "y = np.dot(n, n.T); z = (n > 90) @ (n.T > 90)",
        "y = cube @ cube[0].T",
    ],
)
def test_results_have_numpys_values_and_layout(source):
    ours, plain = assert_agrees(source, arrays)
    assert ours["y"].strides == plain["y"].strides
    assert ours["y"].flags.writeable == plain["y"].flags.writeable
    assert ours["y"].base is None


@pytest.mark.parametrize(
    "source",
    [
        "view = x[5:]; x += row",
        "view = x.T; x[1:-1, 1:-1] += 0.2 * (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] - 3 * x[1:-1, 1:-1])",
        "view = x[0]; x[1:] = x[:-1] * 2",
        "view = x[0]; x -= x[0]",
        "view = x[:38]; view += view.T",
        "view = n[::2]; n[::-1] = x * 10",
        "view = f[1:]; np.multiply(x, row, out=f)",
    ],
)
def test_stores_reach_the_array_and_its_views(source):
    assert_agrees(source, arrays)


def test_each_chunk_is_one_fused_kernel(monkeypatch):
    from nbdispatch.backends.dask import chunks

    launched = []
    prepare = chunks._prepare

    def counting(work, shape, inputs):
        launched.append([term.op for term in work.terms] + [work.reduction.op])
        return prepare(work, shape, inputs)

    monkeypatch.setattr(chunks, "_prepare", counting)
    monkeypatch.setattr(interpret, "evaluate", None)
    assert_agrees("y = np.exp(-x * row).sum()", arrays)
    assert launched == [["negative", "multiply", "exp", "sum"]] * 4


def test_without_the_engine_numpy_computes_the_chunks(monkeypatch):
    from nbdispatch.backends.dask import chunks

    monkeypatch.setattr(chunks, "_prepare", lambda *key: None)
    assert_agrees("y = np.where(x > 0, x, row) + 1; z = (x * x).mean(axis=0); w = n.max()", arrays)


def test_small_arrays_stay_on_numpy_by_default():
    on_dask("y = x * 2 + 1; z = x @ x.T; w = np.zeros(10)", arrays(), min_size=None)
    assert ops_on("numpy") >= {"multiply", "add", "matmul", "zeros"}
    assert not ops_on("dask")


def test_an_errstate_that_raises_is_honoured():
    with pytest.raises(FloatingPointError), np.errstate(all="raise"):
        on_dask("y = np.log(x) + 1", arrays())
