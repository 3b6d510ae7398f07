"""What the panel's tabs are built from."""

import base64
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from typing import Any

import ipywidgets

from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.delivery import Message, delivery

IMPORT = "import nbdispatch as nd"
"""For hints, since `%load_ext` defines no name."""


def row(*children: Any) -> Any:
    """Side by side, and one under another where there is no room."""
    return ipywidgets.HBox(children).add_class("row")


def button(label: str, action: Callable[[], object], tooltip: str = "") -> Any:
    widget = ipywidgets.Button(description=label, tooltip=tooltip, layout={"width": "auto"})
    widget.on_click(lambda _: action())
    return widget


def with_tooltip(widget: Any, text: str) -> Any:
    """ipywidgets 8 renamed the trait."""
    widget.set_trait("tooltip" if widget.has_trait("tooltip") else "description_tooltip", text)
    return widget


def switch(label: str, tooltip: str) -> Any:
    return with_tooltip(
        ipywidgets.Checkbox(description=label, indent=False, layout={"width": "auto"}), tooltip
    )


def text_box(placeholder: str, width: str, value: str = "") -> Any:
    return with_tooltip(ipywidgets.Text(value, placeholder=placeholder, layout={"width": width}), placeholder)


def choice(options: Any, **more: Any) -> Any:
    return ipywidgets.ToggleButtons(options=options, style={"button_width": "auto"}, **more)


def dropdown(label: str, **more: Any) -> Any:
    return ipywidgets.Dropdown(
        description=label, style={"description_width": "auto"}, layout={"width": "auto"}, **more
    )


def code(text: str, kind: str = "") -> str:
    return f'<pre class="{kind}" tabindex="0">{escape(text)}</pre>'


def show(widget: Any, is_shown: object) -> None:
    widget.layout.display = None if is_shown else "none"


def download(name: str, data: bytes, kind: str) -> str:
    """A link that holds the file, so that it works where the kernel is on another machine."""
    address = f"data:{kind};base64,{base64.b64encode(data).decode()}"
    return f'<a download="{name}" href="{address}">Download {name}</a>'


def _walk(widget: Any) -> Iterator[Any]:
    for child in getattr(widget, "children", ()):
        yield from _walk(child)
    yield widget


def _handle(widget: Any, message: Message) -> None:
    with activity.lock:
        widget._handle_msg(message)


def serve_all(widget: Any) -> None:
    """Have their clicks handled at once, where the kernel allows it."""
    for part in _walk(widget):
        delivery.serve(part.model_id, partial(_handle, part))


def close_all(widget: Any) -> None:
    """ipywidgets closes neither children nor layouts."""
    for part in _walk(widget):
        if part.comm:
            delivery.withdraw(part.model_id)
        for each in filter(None, (*map(part._trait_values.get, ("layout", "style")), part)):
            ipywidgets.Widget.close(each)


def refill(box: Any, children: list[Any]) -> None:
    for widget in children:
        serve_all(widget)
    old, box.children = box.children, children
    for widget in old:
        close_all(widget)


class Control:
    """Keeps a widget in step with a setting that other panels, magics and code may change too."""

    def __init__(
        self, name: str, widget: Any, read: Callable[[], Any], choose: Callable[[Any], object]
    ) -> None:
        """`name` is the setting's in `activity.waiting`."""
        self.name, self.widget, self.read, self.choose = name, widget, read, choose
        self._is_refreshing = False
        self.refresh()
        widget.observe(self._clicked, "value")

    def _clicked(self, change: dict[str, Any]) -> None:
        with activity.lock:
            if not self._is_refreshing:
                self.choose(change["new"])
                self.widget.send_state()  # a second window may not accept ipywidgets' own echo

    def refresh(self, **traits: object) -> None:
        """`traits` go to the widget first."""
        with activity.lock:
            if self.name not in activity.waiting:
                traits["value"] = self.read()
            was_refreshing, self._is_refreshing = self._is_refreshing, True
            try:
                for trait, value in traits.items():
                    self.widget.set_trait(trait, value)
            finally:
                self._is_refreshing = was_refreshing


class Page:
    """One tab. `refresh` is called often and from any thread, so it redraws only what has changed."""

    title: str
    widget: Any

    def __init__(self, *inputs: Any) -> None:
        """It is redrawn when its `state` changes, or the value of one of the widgets in `inputs`."""
        self._inputs = inputs
        self._shown: object = None
        self._is_drawing = False
        for widget in inputs:
            widget.observe(self.refresh, "value")

    def state(self) -> Any:
        raise NotImplementedError

    def draw(self, state: Any) -> None:
        raise NotImplementedError

    def refresh(self, *_: object) -> None:
        with activity.lock:
            state, values = self.state(), [widget.value for widget in self._inputs]
            if not self._is_drawing and (state, values) != self._shown:
                self._is_drawing = True  # drawing may change a widget that is observed
                try:
                    self._shown = state, values
                    self.draw(state)
                finally:
                    self._is_drawing = False
