"""Guesses at a mistyped name."""

import pytest

from nbdispatch.ops.guesses import did_you_mean, nearest

POLICIES = ("numpy", "fused", "gpu", "auto", "dask")


@pytest.mark.parametrize(
    ("word", "guess"),
    [("fusd", "fused"), ("DSK", "dask"), ("cpu", "fused"), ("cuda:1", "gpu"), ("zzz", ""), ("", ""), (3, "")],
)
def test_only_a_near_name_is_guessed(word, guess):
    assert nearest(word, POLICIES) == guess


def test_a_guess_is_a_valid_name_in_its_own_case():
    assert nearest("myprogram", ["MyProgram"]) == "MyProgram"
    assert nearest("cuda", ["numpy", "cupy"]) == "cupy"


def test_the_hint_ends_a_message():
    assert did_you_mean("fusd", POLICIES, ".") == "; did you mean 'fused'?"
    assert did_you_mean("zzz", POLICIES, ".") == "."
