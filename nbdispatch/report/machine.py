"""This machine: for `%dispatch info`, with each backend or why it is missing, and for reports."""

import platform
from contextlib import suppress
from datetime import datetime
from importlib import metadata

import numpy as np

from nbdispatch._version import __version__
from nbdispatch.backends import catalogue
from nbdispatch.runtime.native import MISSING
from nbdispatch.runtime.policy.settings import Settings


def _compiler() -> str:
    try:
        return f"missing, {MISSING}" if MISSING else f"available, llvmlite {metadata.version('llvmlite')}"
    except metadata.PackageNotFoundError:
        return "missing, llvmlite is not installed"


def info_text(settings: Settings, every_cell: str | None) -> str:
    """`every_cell` has the options of `%dispatch on`."""
    policy = settings.chosen
    min_size = (
        f"{policy.min_size:,} (the policy's own)" if settings.min_size is None else f"{settings.min_size:,}"
    )
    every = "off" if every_cell is None else f"on {every_cell}".strip()
    lines = [
        f"nbdispatch {__version__}, NumPy {np.__version__}, Python {platform.python_version()}",
        f"policy: {settings.policy}; minimum size: {min_size}; fusion: {'on' if settings.fuse else 'off'}; "
        f"compiling: {'on' if settings.compile else 'off'}; every cell: {every}",
    ]
    for backend in (
        settings.backend(name) for name in catalogue.names() if not catalogue.info(name).simulates
    ):
        why = backend.missing()
        state = ["missing", why] if why else ["available", backend.describe()]
        lines.append(f"{backend.name}: {', '.join(filter(None, state))}")
    lines.append(f"compiled: {_compiler()}")
    return "\n".join(lines)


def _cpu() -> str:
    """Linux does not tell `platform` the model."""
    with suppress(OSError, StopIteration), open("/proc/cpuinfo", encoding="utf-8") as file:
        return next(line for line in file if line.startswith("model name")).partition(":")[2].strip()
    return platform.processor() or platform.machine()


def facts(settings: Settings) -> dict[str, object]:
    """For a report that is read later or elsewhere."""
    from nbdispatch.backends.fused import cpus

    return {
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
        "nbdispatch": __version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": _cpu(),
        "threads": settings.threads or cpus.cpu_count(),
    }
