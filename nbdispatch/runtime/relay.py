"""Call NumPy from a frame that has the user's file, line and globals.

A warning names the innermost frame, and by default each line warns once. From a line of ours, only the
first of all the user's calls would.
"""

import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

_NAME = "<nbdispatch>"
_MOST_SITES = 4096
_RELAY = (lambda _run, _args, _kwargs: _run(*_args, **_kwargs)).__code__.replace(co_name=_NAME)

_codes: dict[tuple[int, int], tuple[CodeType, CodeType]] = {}
"""By the id of the caller's code and its offset: that code, to keep the id its own, and the relay's."""
_is_ours: dict[str, bool] = {}


def is_relay(frame: FrameType) -> bool:
    return frame.f_code.co_name is _NAME


def caller(frame: FrameType) -> FrameType:
    """The first frame outward that is neither nbdispatch's nor a relay."""
    while (outer := frame.f_back) is not None:
        code = frame.f_code
        if (is_ours := _is_ours.get(code.co_filename)) is None:
            is_ours = str(frame.f_globals.get("__name__")).startswith("nbdispatch.")
            _is_ours[code.co_filename] = is_ours
        if not is_ours and code.co_name is not _NAME:
            break
        frame = outer
    return frame


def relay(run: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    frame = caller(sys._getframe(2))
    if (codes := _codes.get(site := (id(frame.f_code), frame.f_lasti))) is None:
        if len(_codes) >= _MOST_SITES:
            _codes.clear()
            _is_ours.clear()
        code = _RELAY.replace(co_filename=frame.f_code.co_filename, co_firstlineno=frame.f_lineno or 1)
        codes = _codes[site] = frame.f_code, code
    try:
        return FunctionType(codes[1], frame.f_globals)(run, args, kwargs)
    except BaseException as error:
        if (ours := error.__traceback__) and ours.tb_next and is_relay(ours.tb_next.tb_frame):
            ours.tb_next = ours.tb_next.tb_next  # or the user's line would show twice
        del ours
        raise
