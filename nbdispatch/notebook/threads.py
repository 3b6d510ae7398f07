"""Work on other threads while a cell runs."""

import _imp
import sys
import time
import traceback
from collections.abc import Callable
from contextvars import copy_context
from importlib import import_module
from threading import Thread

from nbdispatch.runtime import scopes


def start_thread(name: str, work: Callable[..., object], *args: object) -> None:
    """It gets the kernel's context, without which ipykernel 7.0 cannot send a widget's state."""
    context = copy_context()
    for ours in scopes.scope, scopes.recording:
        context.run(ours.set, None)
    Thread(target=context.run, args=(work, *args), name=name, daemon=True).start()


def _is_anyone_importing() -> bool:
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return any(frame.f_code.co_name == "_find_and_load" for stack in stacks for frame, _ in stack)


def import_alone(name: str) -> None:
    """Waits for other threads' imports, and makes new ones wait.

    If two threads enter a package whose modules import each other, as matplotlib's do, Python ends the
    deadlock by giving one of them a module that is half built. That one might be the cell.
    """
    while name not in sys.modules:
        _imp.acquire_lock()
        try:
            if not _is_anyone_importing():
                import_module(name)
                return
        finally:
            _imp.release_lock()
        time.sleep(0.05)
