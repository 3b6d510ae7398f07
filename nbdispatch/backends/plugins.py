"""Backends that other packages add."""

from nbdispatch.backends.base import Backend, Missing


def load(name: str) -> Backend:
    return Missing(name, "this release loads no backends from other packages")
