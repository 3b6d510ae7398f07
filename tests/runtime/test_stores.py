"""Stores whose memory the addresses do not tell all about, and what a store may allocate."""

import tracemalloc
from multiprocessing import shared_memory

import numpy as np
import pytest
import scipy.special

import nbdispatch as nd
from tests.notebooks import calls, ops_on
from tests.oracle import VARIANTS, assert_same

SIZE = 120_000
STORES = [
    "dst[1:] = src[:-1] * 0.5 + 1",
    "dst[:] = src[::-1] * 0.5 + 1",
    "dst[1:] += src[:-1] * 2",
    "dst[1:] += src[:-1]",
    "np.multiply(src[:-9] + 1, 2, out=dst[9:])",
    "dst[:] = src[::-1]",
    "np.copyto(dst, src[::-1])",
    "dst[np.arange(len(dst)) % 2 > 0] = src[: len(src) // 2]",
    "dst.reshape(300, -1)[...] = src[:400] * 2 + dst.reshape(300, -1)",
]


@pytest.fixture(params=["file", "shared memory"])
def two_maps(request, tmp_path):
    """Gives a function that makes two arrays over the same bytes, at different addresses."""
    blocks = []

    def of_a_file():
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", np.arange(float(SIZE)))
        return {
            name: np.asarray(np.load(path, mmap_mode=mode)) for name, mode in (("src", "r"), ("dst", "r+"))
        }

    def of_shared_memory():
        blocks.append(first := shared_memory.SharedMemory(create=True, size=8 * SIZE))
        blocks.append(second := shared_memory.SharedMemory(first.name))
        first.unlink()
        src, dst = (np.ndarray(SIZE, buffer=block.buf) for block in (first, second))
        dst[:] = np.arange(SIZE)
        return {"src": src, "dst": dst}

    return of_a_file if request.param == "file" else of_shared_memory


@pytest.mark.parametrize("backend", VARIANTS)
@pytest.mark.parametrize("store", STORES)
def test_a_store_between_two_maps_of_the_same_memory(two_maps, store, backend):
    assert_same(f"{store}\nafter = dst * 2 + src", two_maps, **VARIANTS[backend], threads=3)
    assert ops_on(backend)


def test_a_store_within_one_map_is_still_fused(two_maps):
    assert_same("dst[1:] += dst[:-1] * 2 + np.ones(len(dst) - 1)", two_maps)
    assert calls(op="add", backend="fused") == 2


def test_a_slow_op_in_place_takes_no_copy_of_its_array():
    @nd.dispatch("fused", threads=1)
    def transform(a):
        scipy.special.gammaincinv(2.5, a, out=a)

    sample = np.linspace(0.1, 0.9, 100)
    a = np.tile(sample, 15_000)
    tracemalloc.start()
    try:
        transform(a)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < a.nbytes / 4 and ops_on("fused") == {"special.gammaincinv"}
    assert (a.reshape(-1, 100) == scipy.special.gammaincinv(2.5, sample)).all()
