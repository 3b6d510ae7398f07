"""What each option of `%%dispatch` does, and what a wrong word gets."""

import pytest
from IPython.core.error import UsageError

import nbdispatch as nd
from tests.notebooks import ops_on, rows

WORK = "y = x * 2 + 1"


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("fusd", "did you mean 'fused'"),
        ("cuda", "did you mean 'gpu'"),
        ("cpu", "did you mean 'fused'"),
        ("--cpu", "did you mean 'fused'"),
        ("-q", "did you mean '--quiet'"),
        ("--colour", "'--colour'. The options are"),
        ("gpu:x", "did you mean 'gpu'"),
        ("gpu:-1", "did you mean 'gpu'"),
        ("quiet", "did you mean '--quiet'"),
        ("fused --quite", "did you mean '--quiet'"),
        ("--nofuse", "did you mean '--no-fuse'"),
        ("--gpu", "did you mean 'gpu'"),
        ("fused numpy", "two policies"),
        ("--min-size", "number of elements"),
        ("--min-size -1", "number of elements"),
        ("--min-size 1.5", "number of elements"),
        ("--min-size nan", "number of elements"),
        ("--min-size 1e400", "number of elements"),
        ("--min-size 1e30", "must be between"),
        ("--min-size --quiet", "number of elements"),
        ("--record", "name of a variable"),
        ("--record for", "name of a variable, not 'for'"),
        ("-- fused", "unknown option '--'"),
        ("--threads 2", "unknown option '--threads'"),
        ("--strict", "--strict needs"),
        ("numpy --strict", "--strict needs"),
        ("fused --simulate", "--simulate needs"),
        ("fused'); ran = 1; ('", "unknown policy"),
        pytest.param("x" * 100_000, "unknown policy", id="long"),
    ],
)
def test_a_bad_header_stops_the_cell(arrays, header, words):
    ran = arrays.attempt(f"%%dispatch {header}\nran = True")
    assert isinstance(ran.error, UsageError) and words in str(ran.error) and len(str(ran.error)) < 300
    assert "ran" not in arrays.names and not ran.summaries
    assert nd.get_policy() == "auto"
    assert arrays.run(f"%%dispatch fused\n{WORK}").summary


def test_quiet(arrays):
    assert not arrays.run(f"%%dispatch fused --quiet\n{WORK}").displayed
    assert ops_on("fused")


@pytest.mark.parametrize(("size", "backend"), [(300_000, "fused"), (300_001, "numpy")])
@pytest.mark.parametrize("source", [WORK, "x[:600, None] + x[:500]"], ids=["whole", "broadcast"])
def test_the_minimum_size_counts_the_result(arrays, source, size, backend):
    arrays.run(f"%%dispatch fused --min-size {size}\n{source}")
    assert [row["backend"] for row in rows(op="add")] == [backend]


def test_strict_raises_before_an_op_falls_back(arrays):
    ran = arrays.attempt(f"%%dispatch fused --strict\n{WORK}\ny[::-1].sort()")
    assert isinstance(ran.error, nd.FallbackError) and "sort cannot run on fused" in str(ran.error)
    assert arrays.names["y"][0] == 1


def test_strict_lets_small_arrays_and_creation_pass(arrays):
    arrays.run("%%dispatch fused --strict\nnp.sort(x[:9] * 2), np.zeros(300_000) + x[7], x.reshape(3, -1)")
    assert ops_on("fused") == {"add"}


@pytest.mark.parametrize("header", ["fused", "gpu --simulate"])
def test_taking_values_out_is_no_fallback(arrays, header):
    ran = arrays.run(f"%%dispatch {header} --strict\n{WORK}\ny.tolist()[-1], y.item(0), len(y.tobytes())")
    assert ran.result == (3, 1, 2_400_000) and "Fell back" not in ran.summary
