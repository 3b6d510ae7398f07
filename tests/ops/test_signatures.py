"""Signatures that stand only in a docstring, as those of NumPy's C functions do before 2.4."""

import pytest

from nbdispatch.ops.signatures import signature_of


class Opaque:
    __signature__ = "none that inspect can use"

    def __call__(self): ...


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        (
            "zeros(shape, dtype=float, order='C', *, like=None)",
            "(shape, dtype=None, order='C', *, like=None)",
        ),
        ("where(condition, [x, y], /)", "(condition, x=None, y=None, /)"),
        ("a.copy(order='C')", "(self, order='C')"),
        ("arange([start,] stop[, step,], dtype=None)", "(*args, **kwargs)"),
        ("f(a=print('run'))", "(*args, **kwargs)"),
        ("No heading.", "(*args, **kwargs)"),
    ],
)
def test_a_signature_from_a_docstring(heading, expected):
    function = Opaque()
    function.__doc__ = f"{heading}\n\nWhat it does."
    assert str(signature_of(function)) == expected
