"""Recording array work as a program, and running it again."""

import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from numbers import Real
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from nbdispatch.backends.flags import user_frame
from nbdispatch.ops.guesses import did_you_mean
from nbdispatch.program import export, storage
from nbdispatch.program.ir import NOWHERE, Kernel, Value
from nbdispatch.program.listing import Listing, Ref, Statement
from nbdispatch.program.text import type_text
from nbdispatch.runtime import scopes
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.native import MISSING, hooks
from nbdispatch.runtime.recording.composites import CompositeCall
from nbdispatch.runtime.recording.replay import Replay

if not MISSING:
    from nbdispatch.api.entries import Dispatched
    from nbdispatch.rewrite.hooks import guarded_finder, hook_at
    from nbdispatch.rewrite.links import TABLE_NAME
    from nbdispatch.runtime.recording import scalar_calls

_MOST_FLOATS = 16
"""A longer list of floats is data, and no set of parameters."""


class Program:
    """Recorded array work: a list of typed instructions. Call it to replay them on new inputs."""

    __module__ = "nbdispatch"

    def __init__(self) -> None:
        self._listing = Listing(refusal="The recording has not ended.")

    @classmethod
    def _of_site(cls, listing: Listing) -> "Program":
        """For a plugin. It replays on NumPy, since the policy would lead back to the plugin."""
        program = cls()
        program._listing, program._replay = listing, Replay(listing, None)
        return program

    @property
    def inputs(self) -> list[str]:
        """The names of the arrays that it reads from outside, in order of first use."""
        return list(self._listing.inputs)

    @property
    def arguments(self) -> list[Ref]:
        """The value that stands for each input in the instructions."""
        return list(self._listing.inputs.values())

    def type_of(self, value: Ref) -> Value:
        """The `dtype` and `shape` of an argument or a result."""
        return self._listing.types[value.number]

    @property
    def instructions(self) -> list[Statement]:
        """Each has `op`, `args`, `kwargs`, `result`, `attrs`, `backend`, `kernel`, `seconds` and `place`."""
        return list(self._listing.statements)

    @property
    def kernels(self) -> dict[int, Kernel]:
        return dict(self._listing.kernels)

    def __len__(self) -> int:
        return len(self._listing.statements)

    def __iter__(self) -> Iterator[Statement]:
        return iter(self._listing.statements)

    def __repr__(self) -> str:
        from nbdispatch.report.programs import program_text

        return program_text(self._listing)

    def _repr_html_(self) -> str:
        from nbdispatch.report.programs import program_html

        return program_html(self._listing)

    def _require_whole(self) -> None:
        if self._listing.refusal:
            raise ValueError(f"this program cannot be run again. {self._listing.refusal}")

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self._listing, None if MISSING else hook_at)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[Ref, Any]:
        from nbdispatch.numpy._array import Array

        inputs, keywords = self._listing.inputs, self._listing.keywords
        bound: dict[Ref, Any] = {}
        for name, (ref, default) in keywords.items():
            value = kwargs.pop(name, default)
            if not issubclass(type(value), Real):
                raise TypeError(f"{name} must be a float, not a {type(value).__name__}")
            bound[ref] = value if type(value) is type(default) else type(default)(value)
        expected = f"its inputs are {', '.join(inputs)}" if inputs else "it has no inputs"
        expected += f", and it takes {', '.join(keywords)} by name" * bool(keywords)
        if len(args) > len(inputs):
            raise TypeError(
                f"the program got {len(args)} arguments, but {expected}; other scalars are constants in it"
            )
        given = dict(zip(inputs, args, strict=False))
        for name, value in kwargs.items():
            if name not in inputs:
                hint = did_you_mean(name, [*inputs, *keywords], f"; {expected}")
                raise TypeError(f"the program has no input {name!r}{hint}")
            if given.setdefault(name, value) is not value:
                raise TypeError(f"the program got two values for {name!r}")
        if missing := [name for name in inputs if name not in given]:
            raise TypeError(f"the program needs {', '.join(missing)}; {expected}")
        for name, ref in inputs.items():
            array, wanted = np.asarray(given[name]), self._listing.types[ref.number]
            kind = type(given[name])
            has_own_arithmetic = issubclass(kind, np.ndarray) and kind not in (np.ndarray, np.memmap)
            if has_own_arithmetic or (array.dtype, array.shape) != (wanted.dtype, wanted.shape):
                found = f"{type(given[name]).__name__} of {array.dtype.name}{list(array.shape)}"
                raise ValueError(
                    f"the input {name!r} must be a plain array of {type_text(wanted)}, not a {found}"
                )
            if not isinstance(given[name], np.ndarray | Array):  # it may be a copy, and an update lost
                (array := array.view()).flags.writeable = False
            bound[ref] = array
        return bound

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Replay under the policy in force. Inputs go by position or name, and may be updated in place."""
        self._require_whole()
        return self._replay.run(self._bind(args, kwargs))

    def to_python(self, library: str = "numpy") -> str:
        """Source for "numpy" or "cupy" that needs no nbdispatch. Its last function is the one to call."""
        self._require_whole()
        return export.to_python(self._listing, library)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON. A failure leaves any earlier file as it was."""
        storage.save(self._listing, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Program":
        """Read a saved program. Raises ValueError for a damaged, newer or oversized file."""
        program = cls()
        program._listing = storage.load(path)
        return program


def _is_plain(code: CodeType) -> bool:
    return TABLE_NAME not in code.co_names and hooks.Hook not in map(type, code.co_consts)


class Recording:
    """Records in this thread or task from `start` to `stop`. `keep_inputs` copies them, for `compare`."""

    def __init__(self, keep_inputs: bool = False) -> None:
        self.program = Program()
        self.keep_inputs = keep_inputs
        self.copies: dict[Ref, Any] | None = None
        self.composites: list[CompositeCall] = []

    def start(self) -> None:
        if MISSING:
            raise RuntimeError(
                "recording needs the C extension, which is not built; "
                "see `%dispatch info` or `nbdispatch --info`"
            )
        from nbdispatch.runtime.recording.recorder import Recorder, Recorders

        scopes.publish()
        self.recorder, self.outer = Recorder(_is_plain, self.keep_inputs), scopes.recording.get()
        scopes.recording.set(Recorders(*(self.outer.members if self.outer else ()), self.recorder))
        hooks.count_recordings(1)
        scalar_calls.count_recordings(1)

    def detach(self) -> None:
        scopes.recording.set(self.outer)  # not by token: a cell with `await` ends in another context
        hooks.count_recordings(-1)
        scalar_calls.count_recordings(-1)

    def finish(self, returns: Any) -> None:
        self.program._listing = self.recorder.finish(returns)
        self.copies, self.composites = self.recorder.values.copies, self.recorder.composites
        self.recorder.values.copies = None  # it is in a cycle, and so may linger
        del self.recorder

    def stop(self, names: FrameType | dict[str, Any] | None = None) -> None:
        """Results are named after the variables that hold them: a frame's, a namespace's or `__main__`'s."""
        self.detach()
        try:
            residency.of_thread().barrier(None)
        finally:
            self.finish(
                self.recorder.living_results(vars(sys.modules["__main__"]) if names is None else names)
            )


@contextmanager
def record() -> Iterator[Program]:
    """Record the block's `nbdispatch.numpy` calls and dispatched code: `with nd.record() as program:`."""
    recording = Recording()
    recording.start()
    recording.recorder.expect_plain_code()
    try:
        yield recording.program
    finally:
        recording.stop(user_frame())
    if not len(recording.program):
        warnings.warn(
            "nd.record() saw no array work. It sees nbdispatch.numpy calls, %%dispatch cells and "
            "@nd.dispatch functions; for a plain function use nd.trace",
            stacklevel=3,
        )


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ["x"] * count
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return (names + ["x"] * count)[:count]


def _float_defaults(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, float]:
    """Those that the call leaves out."""
    try:
        signature = inspect.signature(function, follow_wrapped=isinstance(function, Dispatched))
        given = signature.bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return {}
    left = [
        p for p in signature.parameters.values() if p.name not in given and p.kind is not p.POSITIONAL_ONLY
    ]
    return {p.name: p.default for p in left if type(p.default) is float}


def _can_be_rewritten(function: Callable[..., Any]) -> bool:
    function = getattr(function, "__func__", function)
    function = vars(function)["__wrapped__"] if isinstance(function, Dispatched) else function
    return isinstance(function, FunctionType) and guarded_finder(function).code is not None


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Program:
    """Run a plain NumPy function once, and give the program of what it did.

    Its array arguments, also inside lists, tuples and dicts, are the program's first inputs. Its float
    arguments are the program's keywords.
    """
    if not callable(function):
        raise TypeError(f"nd.trace takes a function and its arguments, not a {type(function).__name__}")
    recording = Recording()
    recording.start()
    from nbdispatch.numpy._array import Array
    from nbdispatch.runtime.recording.values import Unrecordable, unwrapped

    recorder = recording.recorder
    if not (sees_inside := _can_be_rewritten(function)):
        recorder.expect_plain_code()

    def traced(value: Any, name: str, siblings: int = 1) -> Any:
        if type(value) in (list, tuple):
            return type(value)(traced(x, f"{name}_{n}", siblings * len(value)) for n, x in enumerate(value))
        if type(value) is dict:
            return {key: traced(item, f"{name}_{key}", siblings) for key, item in value.items()}
        if type(value) in (float, np.float64) and siblings <= _MOST_FLOATS:
            recorder.values.add_keyword(value := scalar_calls.distinct(value), name)
        if type(unwrapped(value)) is not np.ndarray:
            return value
        array = np.asarray(value)[...]  # an object of its own, even where one array is given twice
        recorder.values.add_input(array, name)
        return array if sees_inside else Array._wrap(array)

    try:
        kwargs |= _float_defaults(function, args, kwargs) if sees_inside else {}
        args = tuple(map(traced, args, _parameter_names(function, len(args))))
        kwargs = {name: traced(value, name) for name, value in kwargs.items()}
        if not sees_inside:
            recorder.fix_keywords(NOWHERE)
        result = (Dispatched(function, {}) if sees_inside else function)(*args, **kwargs)
        returns = recorder.returned(result)
        recorder.doubts += ["The function caught an error from an op."] * bool(recorder.unfinished)
        recorder.settle_doubts()
    except Unrecordable as error:
        raise TypeError(f"the traced function {error}") from None
    finally:
        recording.detach()
    recording.finish(returns)
    return recording.program
