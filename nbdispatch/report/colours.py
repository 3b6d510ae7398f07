"""One look per backend: a colour from Okabe and Ito's palette for colour-blind readers, and a shape."""

from functools import cache
from typing import NamedTuple

from nbdispatch.report.style import label


class Look(NamedTuple):
    colour: str
    symbol: str
    hatch: str


_LOOKS = {
    "numpy": Look("#8F8F8F", "●", ".."),
    "fused": Look("#1C86C8", "■", ""),
    "compiled": Look("#7B5CC4", "▼", "--"),
    "cupy": Look("#009E73", "▲", "//"),
    "simulated": Look("#CC79A7", "△", "\\\\"),
    "dask": Look("#E69F00", "◆", "xx"),
    "copies": Look("#D55E00", "⇄", "||"),
    "": Look("#88888888", "", ""),  # time outside array ops
}
_ANY_OTHER = Look("#56B4E9", "★", "++")


def look_of(backend: str) -> Look:
    return _LOOKS.get(backend, _ANY_OTHER)


def in_order(backends: set[str]) -> list[str]:
    """The same order in every legend and stack."""
    return [name for name in _LOOKS if name in backends] + sorted(backends - _LOOKS.keys())


def symbol(backend: str) -> str:
    look = look_of(backend)
    return f'<span style="color:{look.colour}" aria-hidden="true">{look.symbol}</span>'


@cache
def chip(backend: str) -> str:
    """The backend's name after its symbol."""
    return f"{symbol(backend)}&nbsp;{label(backend)}"
