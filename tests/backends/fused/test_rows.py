"""Functions that work along an axis, shared among threads."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from nbdispatch import costs
from nbdispatch.backends.fused import parts
from tests import posix
from tests.notebooks import ops_on
from tests.oracle import assert_same


def fields():
    rng = np.random.default_rng(5)
    a, cube = rng.normal(size=(70, 301)), rng.normal(size=(6, 35, 200)).astype("f4")
    holes = np.where(rng.random(a.shape) < 0.1, np.nan, a)
    one_hole, land = a.copy(), np.where(rng.random(cube.shape) < 0.2, np.float32("nan"), cube)
    one_hole[3, 7] = land[:, 4, 5] = land[2, 3] = np.nan
    return {
        "a": a,
        "v": rng.normal(size=20_001),
        "cube": cube,
        "ties": rng.integers(0, 9, (50, 400)),
        "z": a[:64, :90] + 1j * a[:64, 90:180],
        "holes": holes,
        "one_hole": one_hole,
        "land": land,
        "m": rng.normal(size=(41, 3, 3)),
    }


@pytest.fixture(autouse=True)
def short_parts(monkeypatch):
    monkeypatch.setattr(costs, "PART_SIZE", 1000)


EVERY_AXIS = "r = [np.{0}(x, axis=k) for x in ({1}) for k in range(-1, x.ndim)]"
WHOLE = "r = [np.{0}(x) for x in ({1})]"
KEPT = "r = [np.{0}(x, axis=k, keepdims=True) for x in ({1}) for k in (0, 1, (0, 1), None)]"
NAN_OPS = ("nansum", "nanmean", "nanvar", "nanstd")
TAKEN = [
    *((op, EVERY_AXIS.format(op, "a, cube, ties, holes")) for op in ("sort", "argsort", "median")),
    ("cumsum", EVERY_AXIS.format("cumsum", "a, cube, ties, ties > 3, holes")),
    *((op, EVERY_AXIS.format(op, "a, cube, ties, holes, v")) for op in ("argmin", "argmax")),
    *((op, WHOLE.format(op, "a, v, ties, holes, one_hole")) for op in ("argmin", "argmax", "median")),
    *((op, EVERY_AXIS.format(op, "a, holes, one_hole, land")) for op in (*NAN_OPS, "nanmin", "nanmax")),
    *((op, WHOLE.format(op, "v, holes, land, land[2, 3]")) for op in (*NAN_OPS, "nanmin", "nanmax")),
    *((op, KEPT.format(op, "holes, land")) for op in (*NAN_OPS, "median")),
    *((f"fft.{op}", EVERY_AXIS.format(f"fft.{op}", "a, cube, a.T, z.real")) for op in ("rfft", "fft")),
    *((f"fft.{op}", EVERY_AXIS.format(f"fft.{op}", "z, z.astype('F'), z.T")) for op in ("ifft", "irfft")),
    *(
        (f"fft.{op}", WHOLE.format(f"fft.{op}", "z, a, cube, z.T[::2], cube.transpose(1, 2, 0)"))
        for op in ("fft2", "ifft2", "irfft2", "fftn", "ifftn", "irfftn")
    ),
    ("fft.rfft2", WHOLE.format("fft.rfft2", "a, cube, a.T")),
    ("fft.rfftn", "r = np.fft.rfftn(cube, axes=[2, 0], norm='ortho'), np.fft.rfftn(a, norm='forward')"),
    *(
        (
            f"fft.{op}",
            f"r = [np.fft.{op}(x, n, 0, norm) for x in (a, cube[0]) for n in (2, 37, 101, 128)\n"
            "     for norm in ('backward', 'ortho', 'forward')]",
        )
        for op in ("fft", "ifft", "rfft", "irfft")
    ),
    ("fft.fft", "r = np.fft.fft(z, 200), np.fft.fft(z, 17, 0, 'ortho')"),
    ("cumprod", "r = np.cumprod(a, 0), (ties + 1).cumprod(axis=1)"),
    ("sort", "r = np.sort(v), np.sort(holes.ravel()), np.sort(ties.ravel()), np.sort(z, 0, kind='stable')"),
    ("argsort", "r = ties.argsort(kind='stable'), ties.argsort(0)"),
    ("partition", "r = np.partition(a, 7), np.partition(ties, -3, axis=0)"),
    ("argpartition", "r = np.argpartition(a, 7), np.argpartition(ties, -3, axis=0)"),
    ("nanvar", "r = np.nanvar(land, 0, ddof=2), np.nanvar(a, 0, ddof=70), np.nanvar(holes, ddof=1)"),
    ("nanmedian", "r = np.nanmedian(holes), np.nanmedian(land), np.nanmedian(v)"),
    (
        "percentile",
        "r = [np.percentile(x, q, k) for x in (a, cube, ties, one_hole) for k in (None, 0, -1, (0, 1))\n"
        "     for q in (50, 99.9, [0, 2.5, 100], np.array([16.0, 84]))]",
    ),
    (
        "quantile",
        "r = np.quantile(cube, (0.1, 0.5), 1, keepdims=True), np.quantile(ties, 1), np.quantile(v, 0.3)",
    ),
    (
        "histogram",
        "r = [np.histogram(x, b) for x in (a, cube, ties, v * 0) for b in (7, np.arange(-2, 5.0))]\n"
        "s = np.histogram(holes, bins=50, range=(-1, 2.5))",
    ),
    ("bincount", "r = np.bincount(ties.ravel()), np.bincount(np.arange(9000) // 999, minlength=9)"),
    (
        "gradient",
        "r = np.gradient(a), np.gradient(cube, 0.1, 2, 3.5), np.gradient(v, 0.3), np.gradient(a, axis=1)",
    ),
    ("concatenate", "r = [np.concatenate([a, a[:9].astype('f4'), a > 0]), np.concatenate((a, a), axis=-1)]"),
    ("concatenate", "r = [np.concatenate([cube, cube], k) for k in range(3)], np.concatenate([v, v[:1], v])"),
    ("stack", "r = [np.stack([a, holes, a > 0], k) for k in (0, 1, 2, -1)], np.stack([v])"),
    *(
        (op, WHOLE.format(op, "[a, holes], (v, v), [cube] * 2"))
        for op in ("vstack", "hstack", "column_stack")
    ),
    ("dstack", WHOLE.format("dstack", "[a, holes], [cube] * 2")),
    *(
        (f"linalg.{op}", WHOLE.format(f"linalg.{op}", "m, m * 1j, m.astype('f4')"))
        for op in ("inv", "det", "slogdet")
    ),
    ("linalg.solve", "r = np.linalg.solve(m, m[..., :1].copy())"),
    ("linalg.svd", "r = np.linalg.svd(m), np.linalg.svd(m, compute_uv=False)"),
    *((f"linalg.{op}", f"r = np.linalg.{op}(m @ m.mT)") for op in ("cholesky", "eigh", "eigvalsh")),
]


@pytest.mark.parametrize(("op", "source"), TAKEN, ids=[op for op, _ in TAKEN])
@pytest.mark.parametrize("threads", [2, 5])
def test_it_has_numpys_bits_layout_and_warnings(op, source, threads):
    assert not assert_same(source, fields, threads=threads, compile=False)["the error"]
    assert op in ops_on("fused") and op not in ops_on("numpy")


@pytest.mark.parametrize(
    "call",
    [
        "sort(np.round(v))",
        "median(np.round(a / 9), axis=0)",
        "sort(a, axis=None)",
        "sort(a, axis=2)",
        "sort(a, kind='any')",
        "argsort(v)",
        "partition(v, 5)",
        "partition(a, 999)",
        "cumsum(a)",
        "cumsum(a, 0, dtype='f4')",
        "cumprod(a * 1e20, 1)",
        "median(a.T, 0)",
        "median(a, overwrite_input=True)",
        "median(np.where(a > 0, 1e308, 1.7e308), 0)",
        "percentile(a, 101)",
        "percentile(a, 50, method='lower')",
        "nanmedian(land[2, 3])",
        "nanmean(ties)",
        "nansum(holes * 1e307)",
        "histogram(holes)",
        "histogram(a, 'auto')",
        "histogram(a, 0)",
        "histogram(a, 5, density=True)",
        "bincount(ties.ravel() - 1)",
        "bincount(ties.ravel(), v[1:])",
        "gradient(a, v[:70], axis=0)",
        "gradient(a, 0)",
        "gradient(a, edge_order=2)",
        "concatenate([a, ties])",
        "concatenate([a.T, a.T])",
        "concatenate([a, a], axis=None)",
        "stack([a, a[1:]])",
        "fft.fft(v)",
        "fft.fft(a, 0)",
        "fft.rfft(z)",
        "fft.fft2(a, (64, 64))",
        "fft.fft2(a, axes=(0, 0))",
        "fft.fft(a * 1e307)",
        "fft.fftn(a, axes=0)",
        "bincount(np.append(ties, 10**6))",
        "histogram(a, 9000)",
        "concatenate([v] * 99)",
        "linalg.inv(m * 0)",
        "linalg.cholesky(m)",
        "linalg.solve(m, m[0])",
        "linalg.det(m * 1e200)",
    ],
)
def test_the_rest_is_left_to_numpy(call):
    assert_same(f"r = np.{call}", fields, threads=2)
    assert call.partition("(")[0] not in ops_on("fused")


def test_one_thread_takes_only_what_gains_without_a_second():
    assert_same("r = np.sort(a), np.fft.fft2(z), np.median(a, 1)", fields, threads=1)
    assert ops_on("fused") == {"median", "fft.fft2"}


def test_parts_run_on_other_threads_with_the_callers_errstate():
    meeting = threading.Barrier(2, timeout=30)

    def part(_):
        meeting.wait()
        return threading.get_ident(), np.geterr()["over"]

    with np.errstate(over="ignore"):
        idents, modes = zip(*parts.on_threads(2, part, range(2)), strict=True)
    assert len(set(idents)) == 2 and modes == ("ignore", "ignore")


def test_an_error_in_a_part_stops_the_rest():
    begun = []

    def part(number):
        begun.append(number)
        raise KeyError

    with pytest.raises(KeyError):
        parts.on_threads(2, part, range(99))
    assert len(begun) <= 2


@posix.only
def test_a_store_through_a_mask_writes_no_other_element():
    """Another thread or process may own those. Here they are in a page that is not even writable."""
    script = """
import ctypes, mmap, numpy as np
from tests.oracle import observe
from tests.notebooks import ops_on
a = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE))
assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(a.ctypes.data), mmap.PAGESIZE, mmap.PROT_READ) == 0
observe("a[m] = 1.5", {"a": a, "m": np.arange(len(a)) >= len(a) - 70}, {"policy": "fused", "min_size": 0})
print(a.sum(), *ops_on("fused"))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["105.0", "setitem"]
