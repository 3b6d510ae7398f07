"""One colour per backend, from Okabe and Ito's palette for colour-blind readers."""

from html import escape

BACKENDS = {
    "numpy": "#999999",
    "fused": "#0072B2",
    "cupy": "#009E73",
    "simulated": "#CC79A7",
    "dask": "#E69F00",
}
COPY = "#D55E00"


def colour_of(backend: str) -> str:
    return COPY if backend == "copies" else BACKENDS.get(backend, "#56B4E9")


def chip(backend: str) -> str:
    """The backend's name after a square of its colour."""
    return (
        f'<span style="color:{colour_of(backend)}" aria-hidden="true">&#9632;</span>&nbsp;{escape(backend)}'
    )
