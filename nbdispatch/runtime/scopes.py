"""Which settings are in force: a scope's, else the running cell's, else the current ones.

The current settings and the cell's are shared between threads, since a widget's callback may come
on any. A scope belongs to its thread or task.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from nbdispatch.runtime.native import MISSING, hooks
from nbdispatch.runtime.policy.learned_fallbacks import LearnedRule, rules
from nbdispatch.runtime.policy.settings import Settings

if TYPE_CHECKING:
    from nbdispatch.runtime.dispatch import Dispatcher

Overrides = Mapping[str, Any]


class _Idle(NamedTuple):
    """Stands in for a dispatcher where the hooks are not built."""

    settings: Settings
    has_device: bool = False


scope: ContextVar["Dispatcher | _Idle | None"] = ContextVar("nbdispatch scope", default=None)
recording: ContextVar[Any] = ContextVar("nbdispatch recording", default=None)
"""The recorder of this thread or task."""
observers: list[Callable[[], None]] = []
"""Called after the current settings, a pin or anything else that a panel shows has changed."""

_lock = threading.RLock()
_current = Settings()
_cell: Overrides = {}
_planned_under: list[LearnedRule] = []


@cache
def _first_use() -> type["Dispatcher"]:
    """Importing the package does not wait for the registry of ops."""
    from nbdispatch.runtime.dispatch import Dispatcher
    from nbdispatch.runtime.install import install

    install(scope, recording)
    return Dispatcher


@lru_cache(maxsize=128)
def dispatcher_for(settings: Settings) -> "Dispatcher | _Idle":
    return _Idle(settings) if MISSING else _first_use()(settings)


def publish() -> None:
    """Tell the hooks what is in force outside any scope."""
    with _lock:
        if _planned_under != (learned := list(rules)):  # plans are remembered by their dispatcher
            _planned_under[:] = learned
            dispatcher_for.cache_clear()
        dispatcher = dispatcher_for(of_cell())
        if not isinstance(dispatcher, _Idle):
            hooks.set_dispatcher(dispatcher)


def current() -> Settings:
    return _current


def of_cell() -> Settings:
    """What is in force outside any scope."""
    return replace(_current, **_cell)


def in_force() -> Settings:
    scoped = scope.get()
    return scoped.settings if scoped else of_cell()


def cell_is_on_host() -> bool:
    return not dispatcher_for(of_cell()).has_device


def cell_can_follow(overrides: Overrides) -> bool:
    """Whether another thread may change the current settings under the running cell.

    Each op keeps the dispatcher that it began with. But a device needs barriers, which a cell gets when it
    is rewritten, and `--strict` has been checked against the cell's first policy.
    """
    before, after = of_cell(), replace(_current, **{**overrides, **_cell})
    if before == after:
        return True
    return not before.strict and cell_is_on_host() and not dispatcher_for(after).has_device


def has_device() -> bool:
    return dispatcher_for(in_force()).has_device


def notify() -> None:
    for observer in list(observers):
        observer()


def change_current(overrides: Overrides) -> None:
    global _current
    with _lock:
        before, _current = _current, replace(_current, **overrides)
        publish()
    if _current != before:
        notify()


def within(outer: Settings, overrides: Overrides) -> "Dispatcher | _Idle":
    """A scope that names another policy leaves the cell's `--strict` and `--simulate` behind."""
    inner = replace(outer, **overrides)
    if inner.policy != outer.policy:
        inner = replace(outer, **{"strict": False, "simulate": False, "insisted": None, **overrides})
    return dispatcher_for(inner)


@contextmanager
def scoped(overrides: Overrides) -> Iterator[None]:
    token = scope.set(within(in_force(), overrides))
    try:
        yield
    finally:
        scope.reset(token)


def enter_cell(overrides: Overrides) -> Callable[[], None]:
    """Returns what leaves the cell again. That may run in another context, so no token is used."""
    global _cell
    outer_cell, outer_scope = _cell, scope.get()
    _cell = {**(vars(outer_scope.settings) if outer_scope else outer_cell), **overrides}
    scope.set(None)
    settings = in_force()
    backends = list(map(settings.backend, settings.chosen.backends))
    for backend in backends:
        backend.set_in_cell(True)
    publish()

    def leave() -> None:
        global _cell
        _cell = outer_cell
        scope.set(outer_scope)
        for backend in backends:
            backend.set_in_cell(False)
        publish()

    return leave
