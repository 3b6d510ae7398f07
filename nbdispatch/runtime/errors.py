"""The errors that users see."""


class FallbackError(RuntimeError):
    """Under `--strict`, the policy's first backend is missing or cannot run an op."""

    __module__ = "nbdispatch"
