"""`%dispatch report FILE`."""

from pathlib import Path

from IPython.core.error import UsageError

from nbdispatch.report import machine, page, runs
from nbdispatch.report.summary import Summary
from nbdispatch.report.units import counted
from nbdispatch.runtime import scopes


def write_report(name: str) -> str:
    """Of the runs that are kept. Gives what to tell the user."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in (".html", ".htm", ".json"):
        raise UsageError("name a file that ends in .html or .json, as in `%dispatch report times.html`")
    if not runs.kept:
        raise UsageError(
            "no dispatched cell has ended since the stats were reset, so there is nothing to report"
        )
    summaries = [Summary(run) for run in runs.kept]
    try:
        page.write_report(path, "nbdispatch report", summaries, machine.facts(scopes.current()))
    except OSError as error:
        raise UsageError(f"cannot write {name}: {error.strerror}") from None
    return f"Wrote {counted(len(summaries), 'run')} to {name}."
