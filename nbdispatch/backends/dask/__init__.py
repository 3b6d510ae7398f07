"""The Dask backend."""

from nbdispatch.backends.base import Backend, Missing


def load(threads: int | None) -> Backend:
    return Missing("dask", "this release has no Dask backend")
