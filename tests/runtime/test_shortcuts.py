"""The hooks' own indexing and vector products, against NumPy's."""

import random

import numpy as np
import pytest

from tests.notebooks import calls
from tests.oracle import VARIANTS, assert_same

ITEMS = [
    "0", "2", "-1", "-6", "6", "True", "None", "...", ":", "1:", ":-1", "-9:9", "3:3", "4:2", "::2",
    "::-1", "2**40", ":2**70", "np.int64(1)", "np.int32(-2):", "np.uint32(3)", "np.uint64(1)", "1.0", "1.0:",
]  # fmt: skip
ARRAYS = [
    "x",
    "x.T",
    "x[::-1, 1]",
    "x[0, 0]",
    "x[:, :0]",
    "np.array(2.0)",
    "x.astype('>f8')",
    "x.astype('f4')",
    "x > 50",
    "np.broadcast_to(x[0], x.shape)",
    "np.broadcast_arrays(x[0], x)[0]",
    "np.frombuffer(bytearray(49), offset=1)",
]


def attempts(statements):
    return "r = []\n" + "".join(
        f"try:\n    {statement}\nexcept Exception as error:\n    r.append(repr(error))\n"
        for statement in statements
    )


def cube():
    return {"x": np.arange(120.0).reshape(5, 6, 4).copy()}


@pytest.mark.filterwarnings("ignore:future versions will not create a writeable")
@pytest.mark.parametrize("array", ARRAYS)
def test_views_and_elements(array):
    choose = random.Random(array)
    indices = [*ITEMS, "()", "1, 2, 3", "-1, -1", "4, 3"]
    indices += [", ".join(choose.choices(ITEMS, k=choose.randint(2, 4))) for _ in range(150)]
    reads = (
        f"v = a[{index}]; r.append((v, v.copy(), v.base is a, v.base is x, v.flags.num))" for index in indices
    )
    stores = (f"a[{index}] = {number}.5; a[{index}] += 1" for number, index in enumerate(indices))
    assert_same(f"a = {array}\n{attempts([*reads, *stores])}", cube)
    assert calls(op="setitem") or "broadcast_to" in array


@pytest.mark.parametrize("product", ["{} @ {}", "np.dot({}, {})"])
def test_products_of_vectors(product):
    vectors = [
        "m[0]",
        "m[1]",
        "m[:, 2]",
        "m[3, ::-1]",
        "m[4] * 1e300",
        "m[5] * 1e200",
        "m[0, :9]",
        "m[6] * -0.0",
    ]
    vectors += ["m[0].astype('f4')", "np.broadcast_to(m[0, 0], 301)", "m[0, :1]", "m[0, :0]", "m"]
    source = attempts(f"r.append({product.format(f'({a})', f'({b})')})" for a in vectors for b in vectors)
    assert_same(source, lambda: {"m": np.random.default_rng(0).normal(size=(301, 301))})
    assert calls(op="matmul" if "@" in product else "dot", backend="numpy") > len(vectors)


@pytest.mark.parametrize("backend", VARIANTS)
def test_a_store_that_numpy_warns_about_warns_as_often(backend):
    source = "a = np.broadcast_arrays(x[0] + 1, x)[0]\na[1, 1, 1] = 2.0\na[2] = 3\ndel a"
    assert len(assert_same(source, cube, **VARIANTS[backend])["the warnings"]) == 1


@pytest.mark.parametrize("shift", [0, 1, -1, 7, -30])
def test_a_roll_is_numpys(shift):
    source = f"""
x = np.arange(60).reshape(3, 4, 5)
r = [np.roll(y, {shift}, axis=k) for y in (x, x * 1j, x > 9, x.T, x[:, :1].copy(), x[:0]) for k in (0, 1, -1)]
s = np.log(x) + np.roll(x, {shift}, 1) * x.reshape(3, 4, 5)
np.roll(x, {shift}, 3)"""
    assert assert_same(source, policy="auto", min_size=None, compile=False)["the error"]
