"""Rewriting changes nothing that a Python program can observe."""

import pytest

from tests import snippets
from tests.notebooks import ops_on
from tests.oracle import VARIANTS, assert_same

PYTHON, ERRORS = snippets.read("python"), snippets.read("errors")

pytestmark = [
    pytest.mark.parametrize("backend", VARIANTS),
    pytest.mark.parametrize("scope", [str, snippets.in_function], ids=["top level", "function"]),
]


@pytest.mark.parametrize("name", PYTHON)
def test_python(name, scope, backend):
    assert assert_same(scope(PYTHON[name]), **VARIANTS[backend])["the error"] is None
    assert ops_on(backend)


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_has_its_message_and_frames_and_leaves_the_same_arrays(name, scope, backend):
    assert assert_same(scope(ERRORS[name]), **VARIANTS[backend])["the error"]
    assert ops_on(backend)
