"""Notebooks in percent format, where `# %% dispatch` marks the cells to dispatch."""

import re
from pathlib import Path

WORKLOADS = Path(__file__).parent / "workloads"


def read_cells(path: Path) -> list[tuple[str, bool]]:
    """Each cell's source, and whether it is marked."""
    _, *parts = re.split(r"^# ?%%(.*)\n", path.read_text(encoding="utf-8-sig"), flags=re.MULTILINE)
    return [(source, "dispatch" in mark) for mark, source in zip(parts[::2], parts[1::2], strict=True)]


def typed(source: str, header: str | None) -> str:
    return f"%%dispatch {header}\n{source}" if header else source
