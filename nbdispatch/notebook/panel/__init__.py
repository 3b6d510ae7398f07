"""The panel: the settings on top, and a tab each for live stats, ops, programs and rules."""

import ipywidgets

from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.panel.clock import clock
from nbdispatch.notebook.panel.live import LivePage
from nbdispatch.notebook.panel.parts import close_all, serve_all
from nbdispatch.notebook.panel.programs import ProgramsPage
from nbdispatch.notebook.panel.registry import RegistryPage
from nbdispatch.notebook.panel.rules import RulesPage
from nbdispatch.notebook.panel.settings import SettingsBar
from nbdispatch.notebook.panel.style import SHEET
from nbdispatch.report import style, tables
from nbdispatch.runtime import scopes
from nbdispatch.runtime.stats import ledgers


class Panel(ipywidgets.VBox):  # type: ignore[misc]
    _is_open = False
    _ipython_display_ = None  # ipywidgets 7 has one, which IPython would prefer to `_repr_mimebundle_`

    def __init__(self) -> None:
        self._settings, self._pages = SettingsBar(), (LivePage(), RegistryPage(), ProgramsPage(), RulesPage())
        self._tabs = ipywidgets.Tab([page.widget for page in self._pages])
        for index, page in enumerate(self._pages):
            self._tabs.set_title(index, page.title)
        sheet = ipywidgets.HTML(SHEET).add_class("sheet")
        super().__init__(
            [sheet, self._settings.widget, self._tabs], _dom_classes=[*style.CLASSES, "nbdispatch-panel"]
        )
        self._refresh()
        self._tabs.observe(self._frame, "selected_index")
        serve_all(self)
        self._is_open = True
        scopes.observers.append(self._refresh)
        clock.join(self._frame)

    def _frame(self, *_: object) -> None:
        """Every tab is drawn, since the kernel may not hear which is in front until it is idle."""
        with activity.lock:
            self._settings.show_status()
            for page in self._pages:
                page.refresh()

    def _refresh(self) -> None:
        with activity.lock:
            self._settings.refresh()
            self._frame()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            clock.leave(self._frame)
            scopes.observers.remove(self._refresh)
            with activity.lock:
                close_all(self)

    def _repr_mimebundle_(self, **options: object) -> dict[str, object]:
        """ipywidgets would cut the text, which is all that a terminal shows."""
        return {"application/vnd.jupyter.widget-view+json": self.get_view_spec(), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"policy: {scopes.current().policy}\n{tables.stats_table(ledgers.total_rows())}"


def panel() -> Panel:
    """A widget with the settings, live stats, the registry, recorded programs and learned rules.

    It redraws while cells run, until its `close()` is called.
    """
    return Panel()


_shared: list[Panel] = []


def shared_panel() -> Panel:
    """The magic and the sidebar show one panel, so that running the magic again adds no work."""
    with activity.lock:
        _shared[:] = [widget for widget in _shared if widget._is_open] or [Panel()]
        return _shared[0]
