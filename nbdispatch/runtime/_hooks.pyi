from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, Self

import numpy as np

from nbdispatch.program.ir import Place

OPERATORS: list[str]

class Dispatcher:
    min_size: int
    decomposition_size: int
    serial: int
    accelerates: bool
    fuses: bool
    adaptive: bool
    offers: bool
    chunked_types: tuple[type, ...]

class Hook:
    def __init__(
        self,
        kind: str,
        place: object,
        detail: object,
        extra: object,
        may_defer: bool,
        guarded: bool,
        spans_lines: bool,
        /,
    ) -> None: ...

class Table:
    def __init__(self, entries: dict[str, Any], make: Callable[[str], Hook], /) -> None: ...

class Deferred:
    dtype: np.dtype[Any]
    ndim: int
    shape: tuple[int, ...]
    record: Any

class Counter:
    def __init__(self, key: object, /) -> None: ...
    def count(self, nbytes: int, seconds: float, /) -> None: ...

class RewrittenFunction:
    code: CodeType | None
    def __init__(self, original: CodeType, code: CodeType | None, note: Counter | None, /) -> None: ...

class Entry:
    def _retarget(self, function: Callable[..., Any], /) -> None: ...
    def __new__(cls, function: Callable[..., Any], /) -> Self: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def install(shared: Mapping[str, object], /) -> None: ...
def set_dispatcher(dispatcher: Dispatcher, /) -> None: ...
def set_residency(residency: object, /) -> None: ...
def hold_warning(give: Callable[[Place], None], /) -> None: ...
def check_warnings() -> str | None: ...
def extent(array: np.ndarray[Any, Any], /) -> tuple[int, int, int]: ...
def may_alias(target: object, /, *operands: object) -> bool: ...
def set_thresholds(
    hooks_per_verdict: int, tolerated_overhead: float, as_written_seconds: float, worth_a_plan: float, /
) -> tuple[int, float, float, float]: ...
def count_recordings(change: int, /) -> None: ...
def drain() -> list[tuple[Any, int, float, int, int]]: ...
