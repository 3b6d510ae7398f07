"""`nd.stats`: its records, and the names and bytes in them."""

import json

import numpy as np
import pytest

import nbdispatch as nd
from tests.notebooks import calls, rows
from tests.oracle import VARIANTS, assert_same

X = np.linspace(0, 1, 300_000)


@nd.dispatch
def affine(v, k=2):
    return v * k + 1


N = 1000


BYTES = {
    "r = a * 2 + f": {"multiply": 16 * N, "add": 20 * N},
    "r = a * a": {"multiply": 24 * N},
    "r = (a > 0).sum()": {"greater": 9 * N, "sum": N + 8},
    "r = a[:10, None] * a": {"multiply": 80 + 88 * N},
    "r = np.where(f, a, 0)": {"where": 20 * N},
    "r = a.astype('i2')": {"astype": 10 * N},
    "r = a.reshape(10, -1).max(axis=1)": {"max": 8 * N + 80},
    "a += f": {"add": 20 * N},
    "a[::2] = f[::2] - 1": {"subtract": 4 * N, "setitem": 6 * N},
    "np.add(a, 1, out=a)": {"add": 16 * N},
    "r = np.sort(a)": {"sort": 16 * N},
    "r = a @ a": {"matmul": 16 * N + 8},
    "r = np.concatenate([a, a])": {"concatenate": 32 * N},
    "r = np.zeros(1000)": {"zeros": 8 * N},
    "for _ in range(3): r = -a": {"negative": 48 * N},
    "r = a.T[1:].reshape(-1)": {},
}


@pytest.mark.parametrize(
    "settings", [*VARIANTS.values(), {"fuse": False}, {"policy": "numpy"}, {"min_size": 10**9}], ids=str
)
@pytest.mark.parametrize("source", BYTES)
def test_bytes_are_operands_plus_result_on_every_backend(source, settings):
    assert_same(source, lambda: {"a": np.ones(N), "f": np.ones(N, "f")}, compile=False, **settings)
    counted = {row["op"]: row["bytes"] for row in rows() if not row["op"].startswith("to_")}
    assert counted == BYTES[source]


def test_records_are_plain_data_and_a_snapshot():
    with nd.policy("fused"):
        affine(X)
        snapshot = nd.stats()
        affine(X)
    records = snapshot.to_records()
    assert json.loads(json.dumps(records)) == records
    assert [list(record) for record in records] == [
        ["op", "backend", "calls", "seconds", "bytes", "reason"]
    ] * 2
    assert all(record["calls"] == 1 and record["seconds"] > 0 for record in records)
    nd.reset_stats()
    assert not rows()


@pytest.mark.parametrize(
    ("source", "op"),
    [
        ("np.linalg.solve(np.eye(3), a[:3])", "linalg.solve"),
        ("np.amax(a)", "max"),
        ("abs(a)", "absolute"),
        ("np.add.reduce(a)", "add.reduce"),
        ("np.fft.rfft(a)", "fft.rfft"),
        ("np.random.default_rng(0).normal(size=9)", "random.normal"),
        ("np.random.rand(9)", "random.rand"),
        ("a[a > 0]", "getitem"),
        ("a[a > 0] = 1", "setitem"),
    ],
)
def test_ops_carry_numpys_names(source, op):
    assert_same(source, lambda: {"a": np.ones(N)})
    assert calls(op=op) == 1
