from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import numpy as np

from nbdispatch.backends.base import Launch
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.op import Op, Pairs
from nbdispatch.ops.origins import Origin
from nbdispatch.program.ir import DType, Place, Shape
from nbdispatch.reasons import Reason, Refusal

# The records of `hooks/records.c`. Each is made with keywords, and a member left out is None, 0 or False.

class Dispatcher:
    serial: int
    min_size: int
    accelerates: bool  # has a backend besides NumPy
    fuses: bool
    compiles: bool
    threads: int  # or 0 for one per CPU
    compiled_size: int  # a compiled loop leaves an op on this many elements to the backends
    verifies: bool
    adaptive: bool  # weighs its own overhead against the gain, even for arrays of `min_size`
    is_thrifty: bool  # only Python reads it
    has_device: bool
    takes_calls: bool  # has a backend that is asked about every op that is no kernel
    decomposed: dict[Op, int]  # the others are asked about these, from so many elements
    chunked_types: tuple[type, ...]

@dataclass(kw_only=True, eq=False)
class OpSpelling:
    """One way to spell an op: an operator, a function or a method, perhaps with its attrs bound."""

    op: Op
    function: Callable[..., Any] | None
    reason: Reason  # for a call that is no kernel
    operator: int  # its number in OPERATORS, or -1
    arity: int = ...  # a call with this many positional arguments and no others needs no binding
    is_fusable: bool = ...
    is_view: bool = ...  # counted only when it copies
    is_outer: bool = ...  # its size is the product of two operands'
    is_indexing: bool = ...  # its size is the index's, times that of the rows that it picks
    size_at: int = ...  # the op's own
    sides: int = ...  # of a new array: the power of the first argument that is its size
    origin: Origin | None = ...  # if a library would run it. Then `function` runs it so
    attrs: Pairs
    spelled: Pairs | None = ...  # the attrs as the user gave them, where that differs

@dataclass(kw_only=True)
class Binding:
    """A call's arguments, split into attrs, operands and `out`."""

    spelling: OpSpelling
    operands: tuple[Any, ...]
    out: Any = ...

@dataclass(kw_only=True)
class Unwrapped:
    """An op on labelled objects, as one on their data."""

    spelling: OpSpelling
    operands: tuple[Any, ...]
    labels: Any = ...  # its `wrap` makes the result from its data. None if that stays bare

@dataclass(kw_only=True)
class TypedOp:
    """A spelling at one place in the source, for one combination of operand types."""

    spelling: OpSpelling
    refusal: Reason | None = ...  # with one, the rest is not set
    loop: Loop = ...
    place: Place = ...
    dtype: DType = ...
    lowest: tuple[float | None, ...] = ...  # for each operand that the loop reads, the range of a scalar
    highest: tuple[float | None, ...] = ...
    stride_sensitive: bool = ...
    whole_from: int = ...  # array operands from this one on may not be broadcast
    reduces: bool = ...
    reads_floats: bool = ...  # all of the result's own type
    check: Callable[[], Reason | None] | None = ...  # asked each time
    seconds: float = ...  # for one element, roughly

@dataclass(kw_only=True)
class Plan:
    """How a job runs. The hooks keep a kernel's, for one combination of types, shapes and strides."""

    launch: Launch | None = ...  # without one, the ops run as they are written
    reason: Reason
    backend: str = ...
    fallback: Callable[[Refusal], Plan] = ...  # for when the launch refuses
    splits: bool = ...  # without a launch: the last op and each of its operands are sites of their own
    shape_generic: bool = ...
    shares: tuple[Share, ...] = ...  # none if the launch counts its own work
    job: Any = ...

@dataclass(kw_only=True)
class Share:
    """One op's part of a launch."""

    counter: Counter
    nbytes: int
    time: float
    item_bytes: int = ...  # for a shape-generic plan: of the op's arrays that have the kernel's size
    smaller: tuple[int, ...] = ...  # and the numbers of its other inputs, with -1 for a reduction's result

@dataclass(kw_only=True, eq=False)
class Account:
    """What one site has gained by a device in this cell, in estimated seconds."""

    place: Place
    net: float = ...
    least_bytes: int = ...  # once it has retreated: of operands, to go to the device again
    visits: int = ...

@dataclass(kw_only=True, eq=False)
class Allocation:
    """All the memory of one array, with its copy on a device."""

    start: int
    end: int
    buffer: Any  # None for a blank
    writers: tuple[Account, ...]  # since the host's copy was current
    address: int = ...  # the buffer's
    owner: Callable[[], np.ndarray[Any, Any] | None] | None = ...  # None outside the table
    blank: Any = ...  # for a new array that is to start where it is first used
    stale: bool = ...
    touches: int = ...  # of single elements, since an op that gained
    def forget(self) -> None: ...

class Residency:
    entries: list[Allocation]  # by address
    operands: list[Sequence[Any]]  # of the ops under way
    lost: list[Reason]
    epoch: int  # changes whenever a site must be looked at afresh
    balance: float  # of all accounts
    most_credit: float
    spent: float  # seconds, in a simulated device and on the way to it
    poisons: bool
    def find(self, array: np.ndarray[Any, Any], /) -> Allocation | None: ...
    def add(self, owner: np.ndarray[Any, Any], buffer: Any, /) -> Allocation: ...
    def mark_written(self, entry: Allocation, account: Account, /) -> None: ...
    def credit(self, account: Account, seconds: float, /) -> None: ...

@dataclass(kw_only=True)
class Repeat:
    """A kernel's launch on a device. Within one epoch it calls `at` itself, `countdown` times."""

    first: Callable[[Repeat, tuple[Any, ...]], Any]  # for every other launch
    shares: tuple[Share, ...]
    dtype: DType  # of the result
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    stores: bool
    may_retreat: bool
    gain: float  # of each launch
    at: Callable[..., Any] | None = ...
    account: Account = ...
    epoch: int = ...
    countdown: int = ...
    seconds: float = ...  # of the last launch that was timed
    untimed: int = ...  # the launches before that was known
    def __call__(self, *operands: Any) -> Any: ...

Position = tuple[
    int, int, str | None
]  # the id of the user's code or 0, its instruction, the module that it calls

@dataclass(kw_only=True)
class Profile:
    folders: tuple[str, ...]  # of code that is not the user's
    cells: tuple[str, ...]  # how the names of the user's code that has no file begin
    outer: FrameType | None  # the user's innermost frame that is no part of the run
    seconds: dict[Position, float]
    peaks: dict[Position, float]
    namespaces: dict[int, tuple[CodeType, dict[str, Any]]]  # by the code's id
    blocks: dict[int, int]  # the sizes of the live arrays, by address
    def start(self) -> bool: ...  # false while another runs
    def sample(self) -> None: ...  # for a thread of its own, until `stop`
    def stop(self) -> None: ...

@dataclass(kw_only=True)
class Outcome:
    """Of a call: a result and its backend, or else the reason to run it as written."""

    result: Any = ...
    backend: str = ...
    reason: Reason | None = ...
    on_success: Callable[[], None] | None = ...  # to call once it has so run

@dataclass(kw_only=True)
class Counter:
    key: Any
    calls: int = ...
    nbytes: int = ...
    seconds: float = ...
    sampled: bool = ...  # the code around it has gone on as written, and so uncounted
    def count(self, nbytes: int, seconds: float, /) -> None: ...

@dataclass(kw_only=True)
class RewrittenFunction:
    original: CodeType
    code: CodeType | None = ...  # deleted when it leaves its cache
    note: Counter | None = ...  # of the calls that run as written for want of code

@dataclass(kw_only=True)
class Callback:
    """A function of the user's, at one place that hands it to a library."""

    note: Counter  # of the times that the library did not call it there and then
    may_be_long: bool  # even its first call is worth rewriting it for

@dataclass(kw_only=True)
class Table:
    """Hooks by key, made when they are first asked for."""

    entries: dict[str, Any]
    make: Callable[[str], Hook]

class Hook:
    """Its members are those of `rewrite.links.HookSpec`, and what `rewrite.hooks.make_hook` adds."""

    root: Any

    def __init__(self, kind: str, /, **members: object) -> None: ...
    def __call__(self, *args: Any) -> Any: ...

class Deferred:
    dtype: DType
    ndim: int
    size: int
    shape: Shape
    labels: Any
    record: Any

class Entry:
    def _retarget(self, function: Callable[..., Any], hook: Hook, guarded_hook: Hook, /) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

OPERATORS: list[str]

def install(shared: Mapping[str, Any], reasons: Mapping[str, Any], costs: Mapping[str, Any], /) -> None: ...
def set_dispatcher(dispatcher: Dispatcher, /) -> None: ...
def set_residency(residency: Residency | None, /) -> None: ...
def hold_warning(give: Callable[[Place], None], /) -> None: ...
def check_warnings() -> Reason | None: ...
def extent(array: np.ndarray[Any, Any], /) -> tuple[int, int, int]: ...
def call_key(values: object, /) -> tuple[bytes, list[np.ndarray[Any, Any]]] | None: ...
def finalized_classes() -> list[type]: ...  # those with a `__del__`, their own or a base's
def may_alias(target: object, /, *operands: object) -> bool: ...
def retype(array: np.ndarray[Any, Any], dtype: np.dtype[Any], /) -> None: ...
def count_recordings(change: int, /) -> None: ...
def is_recording() -> bool: ...
def drain() -> list[Counter]: ...

# The records of `hooks/compiled/`. A word is a position in the frame of a compiled loop.

@dataclass(kw_only=True, eq=False)
class Layout:
    """How a slot holds one type of value."""

    form: int
    type: Any  # the class, the constant, a function's code, or what makes a composite from its items
    dtype: DType | None = ...
    ndim: int = ...
    items: tuple[int, ...] = ...  # the words of a composite's items

@dataclass(kw_only=True)
class Input:
    """One object that is fetched and checked on entry."""

    way: int
    owner: int  # the word of the earlier input that it is fetched from
    key: Any
    layouts: tuple[Layout, ...]
    word: int
    is_variable: bool  # the loop assigns it, so that a pause does not check it

@dataclass(kw_only=True)
class Output:
    name: str
    owner: int  # the word of the globals, or -1 for a local variable
    word: int

@dataclass(kw_only=True)
class Operation:
    """All that one call of a helper needs."""

    args: tuple[int, ...]
    layouts: tuple[Layout, ...]  # those that the result may have
    out: int
    kept: int  # the first of the words that own its results
    callee: Any = ...  # or the name of an attribute
    keywords: tuple[str, ...] | None = ...
    unchecked: int = ...  # a bit for each argument that the callee does not look into
    shortcut: int = ...
    loop: int = ...
    data: int = ...
    core: Any = ...
    target: int = ...
    is_member: bool = ...  # the attribute is one of `__slots__`
    has_rows: bool = ...  # the loop is a kernel of ours, which walks two axes
    may_raise: bool = ...  # a floating-point flag
    forwards_only: bool = ...
    zeroed: bool = ...
    copies_view: bool = ...
    is_on_heap: bool = ...  # the first argument is a heap, whose items the callee compares
    is_final: bool = ...  # a call is not repeated if it raises; an array is made at any size, and in C order

class MachineCode:
    address: int
    size: int  # of the frame, in words
    limit: int
    watched: int  # the floating-point flags that NumPy reports
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    owned: tuple[int, ...]
    saved: tuple[tuple[int, ...], ...]  # for each exit, the words that resuming needs
    position: int
    result: int

class Root:
    codes: list[Any]
    counter: Counter
    note: Counter | None  # of the executions that are not compiled
    whole_seconds: float  # of the `turns` that were not compiled
    seconds: float  # the same, without those of compiled loops inside
    turns: int
    hooked_seconds: float  # of the turns with hooks
    steps: int  # in those, counted in hooks
    compiled_seconds: float  # entering and leaving included
    resumed_seconds: float  # of those, in the interpreter
    compiled_turns: int
    entries: int
    due: float  # the `seconds` after which `prepare` is called
    review_at: int  # the entries after which `review` is
    has_compiled_inside: bool
    is_off: bool
    is_settled: bool  # `prepare` is not called even at a minimum size of 0

class Visit:
    """A root's loop at the top of a turn, or where compiled code has left it."""

    place: Place
    frame: FrameType
    locals: dict[str, Any]  # a copy, with the loop's items and position
    cells: Any  # a function whose closure has the variables that live in cells, or None
    limit: int  # an op on this many elements is left to a backend
    is_eager: bool  # the minimum size is 0
    is_probe: bool  # the loop is to be compiled now, but not entered
    is_nested: bool  # in a loop that may yet be compiled

class Stop:
    code: Any
    exit: int
    values: list[Any]  # of the words that the code has saved for that exit
    error: BaseException | None  # from a signal, or from a call that cannot be repeated
    culprit: Any  # the object that failed a check of its type
    met_large: bool
    is_stale: bool  # it has left for time, or for what other code has changed

@dataclass(kw_only=True)
class Resumption:
    function: Callable[[], Any]
    values: list[Any]
    status: int  # the function sets these two
    locals: dict[str, Any] | None = ...

@dataclass(kw_only=True)
class Cursor:
    """A sequence from an index on, or an iterator. A rewritten loop over it moves the index."""

    items: Any
    index: int

FACTS: dict[str, int]

def ufunc_loop(ufunc: np.ufunc, index: int, /) -> tuple[int, int] | None: ...
def run_one_turn(
    code: MachineCode, locals: dict[str, Any], globals: dict[str, Any], cells: Any, /
) -> bool | None: ...
def probe(function: Callable[[Any], Any], argument: Any, /) -> Any: ...  # its first loop takes no turn
def current_resumption() -> Resumption: ...
def call_as_generator(function: Callable[[], Any]) -> Any: ...  # a StopIteration becomes a RuntimeError
