"""Ops that the user has sent to one backend, whatever the policy."""

from nbdispatch.ops.op import Op

by_op: dict[Op, str] = {}
"""The hooks read this."""


def by_name() -> dict[str, str]:
    return {op.name: backend for op, backend in by_op.items()}
