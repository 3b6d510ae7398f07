"""Rough costs of array work on one core, for deciding what is worth handing over."""

SECONDS_PER_BYTE = 0.03e-9
"""Of an addition. An op's row gives its cost as a multiple of that."""
TRANSCENDENTAL = 16
"""The multiple for a ufunc that is not exact, such as `exp`, unless its row has another."""
