"""Backends that other packages add through an entry point."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import Any

import numpy as np

from nbdispatch.backends import base, catalogue
from nbdispatch.backends.base import Call, Launch, Missing, Refusal
from nbdispatch.ops.op import Kind
from nbdispatch.program.ir import Instruction, Kernel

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
    def __init__(self, name: str, backend: Backend) -> None:
        self.name, self.ops, self.why_missing = name, dict(backend.ops), backend.missing()
        self.failed: set[str] = set()
        self.refusals: dict[str, str] = {}
        """For the ops that it has been seen to get wrong."""

    def missing(self) -> str | None:
        return self.why_missing and str(self.why_missing)

    def describe(self) -> str:
        return f"{len(self.ops)} op{'s' * (len(self.ops) != 1)} from another package"

    def _check(self, op: str) -> None:
        if self.why_missing or op not in self.ops:
            raise Refusal(
                f"{self.name} is missing" if self.why_missing else f"{self.name} does not take {op}"
            )
        if op in self.refusals:
            raise Refusal(self.refusals[op])

    def _call(self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            result = self.ops[op](*map(_read_only, args), **{k: _read_only(v) for k, v in kwargs.items()})
        except Exception as error:
            if op not in self.failed:
                self.failed.add(op)
                _log.warning("%s falls back, because %s failed at it: %r", op, self.name, error)
            raise Refusal(f"{self.name} failed with {type(error).__name__}") from None
        if result is NotImplemented or result is None:
            raise Refusal(f"{self.name} does not take the op in this form")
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
            self.refusals[op] = f"{self.name} gave another type, shape or dtype than NumPy would"
            raise Refusal(self.refusals[op])
        if type(result) is np.ndarray and result.flags.writeable and result.strides == wanted.strides:
            return result
        laid_out: np.ndarray[Any, Any] = np.ndarray(
            wanted.shape, wanted.dtype, strides=wanted.strides or None
        )
        laid_out[...] = result
        return laid_out

    def prepare(self, kernel: Kernel) -> Launch:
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

    def run(self, call: Call) -> Any:
        self._check(call.op.name)
        if call.arguments is None or call.written is not None or call.op.kind is Kind.VIEW:
            raise Refusal(f"{self.name} does not take the op in this form")
        result = self._call(call.op.name, *call.arguments)
        return result.copy("K") if isinstance(result, np.ndarray) and not result.flags.writeable else result


@cache
def load(name: str) -> base.Backend:
    try:
        kind = catalogue.plugins()[name].load()
        if not (isinstance(kind, type) and issubclass(kind, Backend)):
            raise TypeError("its entry point must name a subclass of nd.Backend")
        plugin = Plugin(name, kind())
    except (Exception, SystemExit) as error:
        _log.warning("the backend %s did not load: %r", name, error)
        return Missing(name, f"it did not load ({type(error).__name__}: {error})")
    _log.debug("registered the backend %s", name)
    return plugin


def supported_ops(name: str) -> frozenset[str]:
    return frozenset(getattr(load(name), "ops", ()))
