"""Load the extension into a shell, and take it out again."""

from contextlib import ExitStack
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from IPython.core.interactiveshell import InteractiveShell

from nbdispatch.notebook import completion
from nbdispatch.notebook.cells import Cells
from nbdispatch.notebook.frontend import Attendant
from nbdispatch.notebook.header import HeaderTransformer
from nbdispatch.notebook.magics import DispatchMagics
from nbdispatch.runtime import scopes
from nbdispatch.runtime.native import MISSING

_loaded: WeakKeyDictionary[InteractiveShell, ExitStack] = WeakKeyDictionary()


def _join(undo: ExitStack, members: list[Any], member: object) -> None:
    members.append(member)
    undo.callback(lambda: members.remove(member) if member in members else None)


def _remove_hooks(cells: Cells) -> None:
    """If the cell that unloads is itself dispatched, the rest of it still needs its hooks."""
    is_running = bool(cells.runs)
    while cells.runs:
        cells.end()
    if not MISSING:
        from nbdispatch.rewrite.links import table

        table.outlived |= is_running
        table.uninstall()


def load(shell: Any) -> None:
    unload(shell)
    cells, undo = Cells(shell), ExitStack()
    magics = DispatchMagics(shell, cells)
    attendant = Attendant()
    undo.callback(attendant.leave)
    undo.callback(scopes.notify)
    _join(undo, scopes.observers, attendant.tell)
    shell.register_magics(magics)
    undo.callback(magics.forget_config)
    undo.callback(shell.configurables.remove, magics)
    undo.callback(shell.magics_manager.registry.pop, type(magics).__name__, None)
    for table in shell.magics_manager.magics.values():
        undo.callback(table.pop, "dispatch", None)
    _join(undo, scopes.observers, magics.follow_settings)
    _join(undo, shell.input_transformer_manager.cleanup_transforms, HeaderTransformer(shell))
    _join(undo, shell.ast_transformers, cells)
    _join(undo, shell.Completer.magic_arg_matchers, completion.matcher_for(shell))
    for event in ("pre_execute", "pre_run_cell", "post_execute"):
        shell.events.register(event, getattr(cells, event))
        undo.callback(shell.events.unregister, event, getattr(cells, event))
    undo.callback(_remove_hooks, cells)
    _loaded[shell] = undo
    if not MISSING:  # or the first dispatched cell would wait for these
        import_module("nbdispatch.rewrite.cells")
        scopes.publish()
    scopes.notify()


def unload(shell: InteractiveShell) -> None:
    if shell in _loaded:
        _loaded.pop(shell).close()
