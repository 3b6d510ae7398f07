"""How far a long Dask computation has come, under its cell."""

from IPython import get_ipython
from IPython.display import DisplayHandle

from nbdispatch.backends.dask import DaskBackend
from nbdispatch.backends.dask.events import Progress
from nbdispatch.report.bars import meter
from nbdispatch.report.colours import chip
from nbdispatch.report.style import dashboard_link, styled


def progress_html(progress: Progress) -> str:
    bar = meter({"dask": progress.done}, progress.total)
    return f"{chip('dask')} {bar} {progress.done:,} of {progress.total:,} tasks"


def show_progress(progress: Progress, line: DisplayHandle | None) -> DisplayHandle | None:
    """In the cell's `line`, or else in a new one. It is emptied when the work ends, so it is not saved."""
    text = "" if progress.ended else f"dask: {progress.done:,} of {progress.total:,} tasks"
    if not hasattr(get_ipython(), "kernel"):  # a terminal cannot update what it has displayed
        print(f"{text:50}", end="\r", flush=True)
        return None
    data = {"text/plain": text}
    if not progress.ended:
        data["text/html"] = styled(f"{progress_html(progress)} {dashboard_link(DaskBackend().dashboard())}")
    handle = line or DisplayHandle()
    handle.display(data, raw=True, update=bool(line))
    return handle
