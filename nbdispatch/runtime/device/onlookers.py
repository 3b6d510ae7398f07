"""Code of the user's that can run at any moment, where no barrier stands before it.

While there is any, every array must be current on the host whenever Python runs. Such code is set up by
calls into libraries, which are barriers, so it is enough to look whenever a device is taken into use.
"""

import functools
import gc
import queue
import signal
import sys
import threading
import traceback
import warnings
import weakref
from types import BuiltinMethodType, FrameType, FunctionType, MethodType
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.user_code import is_users, is_users_file

_SIGNALS = sorted(map(int, signal.valid_signals()))


def _reaches_arrays(value: Any, levels: int = 4) -> bool:
    """Whether it is the user's function or an array, or plainly leads to one."""
    kind = type(value)
    if kind is FunctionType:
        return is_users(value) or _reaches_arrays(vars(value).get("__wrapped__"), levels - 1)
    if issubclass(kind, np.ndarray | memoryview):
        return True
    if issubclass(kind, queue.Queue | queue.SimpleQueue):  # a pool's work that has yet to start
        return not value.empty()
    if kind.__name__ == "_PoolCache":  # the unfinished jobs of a pool of `multiprocessing`
        return bool(value)
    if kind is MethodType:
        parts = [value.__func__]
    elif kind is BuiltinMethodType:
        parts = [value.__self__]
    elif kind is functools.partial:
        parts = [value.func, value.args, value.keywords]
    elif kind in (tuple, list, dict):
        parts = list(value.values() if kind is dict else value)
    elif callable(value) and kind is not type:
        parts = [vars(kind).get("__call__"), getattr(value, "__dict__", {}).get("__wrapped__")]
    else:
        return False
    return levels > 0 and any(_reaches_arrays(part, levels - 1) for part in parts)


def _is_task(frame: FrameType) -> bool:
    return frame.f_code.co_name == "run" and frame.f_globals.get("__name__") == "concurrent.futures.thread"


def _works_for_user(frame: FrameType) -> bool:
    if _is_task(frame):
        return _reaches_arrays(getattr(frame.f_locals.get("self"), "__dict__", None))
    return is_users_file(frame.f_code.co_filename, frame.f_globals.get("__name__") == "__main__")


def _busy_workers(threads: list[threading.Thread]) -> int:
    """As their executors count them. From Python 3.13 a task goes straight to a worker, past the queue."""
    given = (arg for thread in threads for arg in vars(thread).get("_args", ()) if type(arg) is weakref.ref)
    pools = [
        vars(pool)
        for pool in {id(arg()): arg() for arg in given}.values()
        if hasattr(pool, "_idle_semaphore")
    ]
    return sum(max(0, len(pool["_threads"]) - pool["_idle_semaphore"]._value) for pool in pools)


def _has_busy_thread() -> bool:
    own = threading.current_thread()
    others = [thread for thread in threading.enumerate() if thread is not own]
    # What waits is looked at before what runs, so that work which starts meanwhile is seen.
    if any(_reaches_arrays((vars(thread), type(thread).run), 5) for thread in others):
        return True
    workers = _busy_workers(others)
    tops = [frame for ident, frame in sys._current_frames().items() if ident != own.ident]
    frames = [frame for top in tops for frame, _ in traceback.walk_stack(top)]
    return any(map(_works_for_user, frames)) or workers > sum(map(_is_task, frames))


def _defines_finalizer() -> bool:
    return any(_reaches_arrays(vars(kind).get("__del__")) for kind in hooks.finalized_classes())


@functools.lru_cache(maxsize=1)
def _has_finalizer_class(_root_classes: int) -> bool:
    """The search is made once in a cell, and again when there are new classes."""
    if not _defines_finalizer():
        return False
    gc.collect()  # a class that was deleted or redefined lives on until then
    return _defines_finalizer()


forget_classes = _has_finalizer_class.cache_clear


def _has_finalizer() -> bool:
    calls = filter(None, [finalizer.peek() for finalizer in list(getattr(weakref.finalize, "_registry", ()))])
    return any(_reaches_arrays(call[1:]) for call in calls) or _has_finalizer_class(
        len(object.__subclasses__())
    )


def has_warning_handler() -> bool:
    return _reaches_arrays((warnings.showwarning, warnings.formatwarning))


def find() -> reasons.Reason | None:
    """Why no data may stay on a device just now."""
    if _has_busy_thread():
        return reasons.THREAD_LOOKS_ON
    if has_warning_handler() or _reaches_arrays(list(filter(callable, map(signal.getsignal, _SIGNALS)))):
        return reasons.HANDLER_LOOKS_ON
    return reasons.FINALIZER_LOOKS_ON if _has_finalizer() else None
