"""Choosing a policy, for good or for a block."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbdispatch as nd
from tests.notebooks import calls, rows

X = np.linspace(0, 1, 300_000)


@nd.dispatch
def affine(v, k=2):
    return v * k + 1


def test_get_returns_what_was_set():
    for name in ("numpy", "fused", "gpu", "gpu:1", "auto"):
        nd.set_policy(name)
        assert nd.get_policy() == name


@pytest.mark.parametrize("function", [nd.set_policy, nd.policy, nd.dispatch])
@pytest.mark.parametrize(
    ("policy", "keywords", "error", "words"),
    [
        ("fusd", {}, ValueError, "did you mean 'fused'"),
        ("", {}, ValueError, "unknown policy"),
        (3, {}, TypeError, "int"),
        ("fused", {"threads": 0}, ValueError, "between 1 and 256"),
        ("fused", {"threads": 2.5}, TypeError, "whole number"),
        ("fused", {"min_size": -1}, ValueError, "min_size"),
        ("fused", {"fuse": "no"}, TypeError, "True or False"),
    ],
)
def test_a_bad_setting_changes_nothing(function, policy, keywords, error, words):
    with pytest.raises(error, match=words):
        function(policy, **keywords)
    assert nd.get_policy() == "auto"


def test_scopes_nest_and_restore_on_error():
    with pytest.raises(KeyError), nd.policy("fused"):
        with nd.policy("numpy"):
            affine(X)
        affine(X)
        raise KeyError
    assert nd.get_policy() == "auto"
    assert calls(backend="numpy") == calls(backend="fused") == 2


def test_the_current_policy_is_shared_and_a_scope_is_not():
    with nd.policy("numpy"), ThreadPoolExecutor(1) as pool:
        pool.submit(nd.set_policy, "fused").result()
        assert (nd.get_policy(), pool.submit(nd.get_policy).result()) == ("numpy", "fused")
    assert nd.get_policy() == "fused"


def test_each_task_has_its_own_scope():
    async def task(name):
        with nd.policy(name):
            await asyncio.sleep(0)
            return nd.get_policy()

    async def both():
        return await asyncio.gather(task("numpy"), task("fused"))

    assert asyncio.run(both()) == ["numpy", "fused"]


@pytest.mark.parametrize(("size", "backend"), [(50, "numpy"), (300_000, "fused")])
def test_auto_goes_by_size(size, backend):
    affine(X[:size])
    assert {row["backend"] for row in rows()} == {backend}
