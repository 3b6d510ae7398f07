"""Backends that other packages add through an entry point."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends import base
from nbdispatch.backends.base import Call, Launch, Names
from nbdispatch.ops.op import Kind, Op
from nbdispatch.program.ir import Instruction, Kernel
from nbdispatch.reasons import Refusal

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_log = logging.getLogger("nbdispatch")


class Backend:
    """The base class for a package's own backend. Name the subclass in the entry point group
    `nbdispatch.backends`.

    `ops` maps an op's name to a function with NumPy's signature, which takes read-only ndarrays and
    returns a new one. It may return NotImplemented to leave a call to the next backend.
    """

    __module__ = "nbdispatch"
    ops: Mapping[str, Callable[..., Any]] = MappingProxyType({})

    def missing(self) -> str | None:
        """Why the backend cannot be used on this machine, or None."""
        return None


@cache
def entry_points() -> dict[str, "EntryPoint"]:
    from importlib import metadata

    return {point.name.lower(): point for point in metadata.entry_points(group="nbdispatch.backends")}


def _read_only(value: Any) -> Any:
    """So that a plugin that fails half way has changed nothing."""
    if type(value) in (list, tuple):
        return type(value)(map(_read_only, value))
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _name_of(instruction: Instruction) -> str:
    """`x ** 2` is done by `square`."""
    op, ufunc = instruction.op, instruction.ufunc
    return ufunc.__name__ if ufunc and op.name in ("power", "clip") else op.name


class Plugin(base.Backend):
    options = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name
        self.ops: dict[str, Callable[..., Any]] = {}
        self.failed: set[str] = set()
        self.wrong: set[str] = set()
        try:
            kind = entry_points()[name].load()
            if not (isinstance(kind, type) and issubclass(kind, Backend)):
                raise TypeError("its entry point must name a subclass of nd.Backend")
            backend = kind()
            self.ops, self.why_missing = dict(backend.ops), backend.missing()
            _log.debug("registered the backend %s", name)
        except (Exception, SystemExit) as error:
            _log.warning("the backend %s did not load: %r", name, error)
            self.why_missing = f"it did not load ({type(error).__name__}: {error})"

    def missing(self) -> str | None:
        return self.why_missing and str(self.why_missing)

    def describe(self) -> str:
        return f"{len(self.ops)} op{'s' * (len(self.ops) != 1)} from another package"

    def parameters(self, op: Op, names: Names) -> Names | None:
        return (super().parameters(op, names) or names) if op.name in self.ops else None

    def _check(self, op: str) -> None:
        if op not in self.ops:
            raise Refusal(reasons.OP_NOT_TAKEN(self.name, op))
        if op in self.wrong:
            raise Refusal(reasons.WRONG_RESULT(self.name))

    def _call(self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            result = self.ops[op](*map(_read_only, args), **{k: _read_only(v) for k, v in kwargs.items()})
        except Exception as error:
            if op not in self.failed:
                self.failed.add(op)
                _log.warning("%s falls back, because %s failed at it: %r", op, self.name, error)
            raise Refusal(reasons.FAILED(self.name, type(error).__name__)) from None
        if result is NotImplemented or result is None:
            raise Refusal(reasons.FORM_NOT_TAKEN(self.name))
        return result

    def _step(self, instruction: Instruction, operands: list[Any]) -> np.ndarray[Any, Any]:
        op, wanted = _name_of(instruction), instruction.result
        if op == "setitem":
            return np.asarray(operands[0]).astype(wanted.dtype)
        if op == "astype":
            result = self._call(op, [*operands, wanted.dtype], {})
        elif instruction.op.kind is Kind.REDUCTION:
            result = self._call(op, operands, dict(instruction.attrs))
        else:
            result = self._call(op, list(map(np.asarray, operands, instruction.dtypes)), {})
        is_array = isinstance(result, np.ndarray | np.generic)
        if not is_array or (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
            self.wrong.add(op)
            raise Refusal(reasons.WRONG_RESULT(self.name))
        if type(result) is np.ndarray and result.flags.writeable and result.strides == wanted.strides:
            return result
        laid_out: np.ndarray[Any, Any] = np.ndarray(
            wanted.shape, wanted.dtype, strides=wanted.strides or None
        )
        laid_out[...] = result
        return laid_out

    def prepare_kernel(self, kernel: Kernel) -> Launch:
        for instruction in kernel.instructions:
            if instruction.op.name != "setitem" or len(kernel.instructions) == 1:
                self._check(_name_of(instruction))

        def launch(*operands: Any) -> Any:
            values = list(operands[: len(kernel.inputs)])
            for instruction in kernel.instructions:
                values.append(self._step(instruction, [values[number] for number in instruction.args]))
            if kernel.target:
                operands[-1][...] = values[-1]
                return operands[-1]
            return values[-1] if values[-1].shape else values[-1][()]

        return launch

    def prepare_call(self, call: Call) -> Launch:
        self._check(call.op.name)
        if call.arguments is None or call.written is not None or call.op.kind is Kind.VIEW:
            raise Refusal(reasons.FORM_NOT_TAKEN(self.name))

        def launch(*args: Any, **kwargs: Any) -> Any:
            result = self._call(call.op.name, args, kwargs)
            return (
                result.copy("K") if isinstance(result, np.ndarray) and not result.flags.writeable else result
            )

        return launch
