"""How far a long Dask computation has come, under its cell."""

from typing import Any

from IPython.display import DisplayHandle

from nbdispatch.backends.dask import DaskBackend
from nbdispatch.backends.dask.events import Progress
from nbdispatch.report.bars import meter
from nbdispatch.report.colours import chip
from nbdispatch.report.style import dashboard_link, styled


def progress_html(progress: Progress) -> str:
    bar = meter({"dask": progress.done}, progress.total)
    return f"{chip('dask')} {bar} {progress.done:,} of {progress.total:,} tasks"


class ProgressLine:
    """One for each cell. It is gone once the work has ended, so it is not saved with the notebook."""

    def __init__(self, can_update: bool) -> None:
        self._can_update = can_update
        self._handle: DisplayHandle | None = None

    def show(self, progress: Progress) -> None:
        text = "" if progress.ended else f"dask: {progress.done:,} of {progress.total:,} tasks"
        if not self._can_update:
            print(f"{text:50}", end="\r", flush=True)
            return
        data: dict[str, Any] = {"text/plain": text}
        if not progress.ended:
            data["text/html"] = styled(
                f"{progress_html(progress)} {dashboard_link(DaskBackend().dashboard())}"
            )
        if self._handle:
            self._handle.update(data, raw=True)
        else:
            self._handle = DisplayHandle()
            self._handle.display(data, raw=True)
