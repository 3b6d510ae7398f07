"""What `%dispatch info` shows: the settings, and each backend or why it is missing."""

import platform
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


def info_text(settings: Settings, every_cell: bool) -> str:
    policy = settings.chosen
    min_size = (
        f"{policy.min_size:,} (the policy's own)" if settings.min_size is None else f"{settings.min_size:,}"
    )
    lines = [
        f"nbdispatch {__version__}, NumPy {np.__version__}, Python {platform.python_version()}",
        f"policy: {settings.policy}; minimum size: {min_size}; fusion: {'on' if settings.fuse else 'off'}; "
        f"compiling: {'on' if settings.compile else 'off'}; every cell: {'on' if every_cell else 'off'}",
    ]
    for backend in (
        settings.backend(name) for name in catalogue.names() if not catalogue.info(name).simulates
    ):
        why = backend.missing()
        facts = ["missing", why] if why else ["available", backend.describe()]
        lines.append(f"{backend.name}: {', '.join(filter(None, facts))}")
    lines.append(f"compiled: {_compiler()}")
    return "\n".join(lines)
