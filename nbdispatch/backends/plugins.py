"""Backends that users and other packages add."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pkgutil import resolve_name
from types import MappingProxyType
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends import base, discovery
from nbdispatch.backends.base import Call, Launch, Names
from nbdispatch.ops.op import Kind, Op
from nbdispatch.program.ir import Instruction, Kernel, Value
from nbdispatch.program.lifting import computing, function_name, lifted
from nbdispatch.reasons import Refusal

_log = logging.getLogger("nbdispatch")
_MOST_SIGNATURES = 4096


class Backend:
    """The base class for your own backend. Give the subclass to `nd.add_backend`, or name it in the entry
    point group `nbdispatch.backends`.

    `ops` maps an op's name to a function with NumPy's signature, which takes read-only ndarrays and
    returns a new one. It may return NotImplemented to leave a call to the next backend.
    """

    __module__ = "nbdispatch"
    ops: Mapping[str, Callable[..., Any]] = MappingProxyType({})

    def compile(self, program: Any) -> Any:
        """A function for a whole site, given as an `nd.Program`, or NotImplemented to leave it to `ops`.

        It is asked once for each signature. The function takes the program's inputs and returns its result.
        """
        return NotImplemented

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


def _signature(kernel: Kernel) -> tuple[Any, ...]:
    """What its program shows, but for the lines."""
    steps = [(each.op, each.ufunc, each.args, each.dtypes, each.attrs) for each in computing(kernel)]
    results = [each.result.dtype for each in computing(kernel)]
    return *((value.dtype, value.shape) for value in kernel.inputs), *steps, *results


def _laid_out(result: Any, wanted: Value, operands: Sequence[Any]) -> Any:
    """A new array in NumPy's layout, or a scalar."""
    if not wanted.shape:
        return np.asarray(result)[()]
    is_new = not any(np.may_share_memory(result, operand) for operand in operands)
    if is_new and type(result) is np.ndarray and result.flags.writeable and result.strides == wanted.strides:
        return result
    copy: np.ndarray[Any, Any] = np.ndarray(wanted.shape, wanted.dtype, strides=wanted.strides)
    copy[...] = result
    return copy


class Plugin(base.Backend):
    options = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name
        self.why_missing: str | None
        self.adopt(Backend())
        try:
            kind = discovery.load(name)
            if not (isinstance(kind, type) and issubclass(kind, Backend)):
                raise TypeError("its entry point must name a subclass of nd.Backend")
            self.adopt(kind())
            _log.debug("registered the backend %s", name)
        except (Exception, SystemExit) as error:
            _log.warning("the backend %s did not load: %r", name, error)
            self.why_missing = f"it did not load ({type(error).__name__}: {error})"

    def adopt(self, backend: Backend) -> None:
        self.ops, self.why_missing = dict(backend.ops), backend.missing()
        self.compile = None if type(backend).compile is Backend.compile else backend.compile
        self.compiled: dict[tuple[Any, ...], Any] = {}
        """By signature: a function, or the reason that there is none."""
        self.failed: set[str] = set()
        self.wrong: set[Any] = set()

    def missing(self) -> str | None:
        return self.why_missing and str(self.why_missing)

    def describe(self) -> str:
        ops = [f"{len(self.ops)} op{'s' * (len(self.ops) != 1)}"] * bool(self.ops or not self.compile)
        return f"{' and '.join(['whole sites'] * bool(self.compile) + ops)} from a plugin"

    def parameters(self, op: Op, names: Names) -> Names | None:
        return (super().parameters(op, names) or names) if op.name in self.ops else None

    def _check(self, op: str) -> None:
        if op not in self.ops:
            raise Refusal(reasons.OP_NOT_TAKEN(self.name, op))
        if op in self.wrong:
            raise Refusal(reasons.WRONG_RESULT(self.name))

    def _call(self, what: str, function: Launch, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            result = function(*map(_read_only, args), **{k: _read_only(v) for k, v in kwargs.items()})
        except Exception as error:
            if what not in self.failed:
                self.failed.add(what)
                _log.warning("%s falls back, because %s failed at it: %r", what, self.name, error)
            raise Refusal(reasons.FAILED(self.name, type(error).__name__)) from None
        if result is NotImplemented or result is None:
            raise Refusal(reasons.FORM_NOT_TAKEN(self.name))
        return result

    def _step(self, instruction: Instruction, inputs: list[Any]) -> Any:
        op, operands = function_name(instruction), [inputs[number] for number in instruction.args]
        if op == "astype":
            return self._call(op, self.ops[op], [*operands, instruction.result.dtype], {})
        if instruction.op.kind is Kind.REDUCTION:
            return self._call(op, self.ops[op], operands, dict(instruction.attrs))
        return self._call(op, self.ops[op], list(map(np.asarray, operands, instruction.dtypes)), {})

    @cached_property
    def _program_class(self) -> Any:
        """A plugin is code from outside, so it gets the public class."""
        return resolve_name("nbdispatch:Program")

    def _compiled(self, kernel: Kernel, key: tuple[Any, ...], site: str) -> Any:
        assert self.compile
        if key not in self.compiled:
            if len(self.compiled) >= _MOST_SIGNATURES:
                self.compiled.clear()
            program = self._program_class._of_site(lifted(kernel))
            try:
                self.compiled[key] = self._call(site, self.compile, [program], {})
            except Refusal as refusal:
                has_declined = refusal.reason.row is reasons.FORM_NOT_TAKEN
                self.compiled[key] = reasons.OP_NOT_TAKEN(self.name, site) if has_declined else refusal.reason
        return self.compiled[key]

    def prepare_kernel(self, kernel: Kernel) -> Launch:
        if not (steps := computing(kernel)):
            raise Refusal(reasons.PLAIN_COPY)
        names = list(map(function_name, steps))
        if self.compile:
            site, key = "+".join(names), _signature(kernel)
            found = self._compiled(kernel, key, site)
            if not isinstance(found, reasons.Reason):
                return partial(self._launch, kernel, key, lambda inputs: self._call(site, found, inputs, {}))
            if not self.ops.keys() >= set(names):
                raise Refusal(found)
        for name in names:
            self._check(name)
        if len(steps) > 1:  # so that an op which it declines wastes none of those before
            raise Refusal(reasons.ONE_AT_A_TIME(self.name))
        return partial(self._launch, kernel, names[0], partial(self._step, steps[0]))

    def _launch(self, kernel: Kernel, key: Any, compute: Callable[[list[Any]], Any], *operands: Any) -> Any:
        if key in self.wrong:
            raise Refusal(reasons.WRONG_RESULT(self.name))
        inputs = [
            np.asarray(given, value.dtype) for given, value in zip(operands, kernel.inputs, strict=False)
        ]
        result, wanted = compute(inputs), computing(kernel)[-1].result
        is_array = isinstance(result, np.ndarray | np.generic)
        if not is_array or (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
            self.wrong.add(key)
            raise Refusal(reasons.WRONG_RESULT(self.name))
        if not kernel.target:
            return _laid_out(result, wanted, inputs)
        operands[-1][...] = result
        return operands[-1]

    def prepare_call(self, call: Call) -> Launch:
        self._check(call.op.name)
        if call.arguments is None or call.written is not None or call.op.kind is Kind.VIEW:
            raise Refusal(reasons.FORM_NOT_TAKEN(self.name))

        def launch(*args: Any, **kwargs: Any) -> Any:
            result = self._call(call.op.name, self.ops[call.op.name], args, kwargs)
            return (
                result.copy("K") if isinstance(result, np.ndarray) and not result.flags.writeable else result
            )

        return launch
