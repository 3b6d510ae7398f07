"""The errors that users see."""


class FallbackError(RuntimeError):
    """Under `--strict`, the policy's first backend is missing or cannot run an op."""

    __module__ = "nbdispatch"


class DataLostError(RuntimeError):
    """A device failed while it held the only copy of some results."""
