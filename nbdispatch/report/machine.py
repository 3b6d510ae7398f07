"""What `%dispatch info` shows: the settings, and each backend or why it is missing."""

import platform

import numpy as np

from nbdispatch._version import __version__
from nbdispatch.backends import catalogue
from nbdispatch.runtime import machine
from nbdispatch.runtime.policy.settings import Settings


def info_text(settings: Settings, every_cell: bool) -> str:
    policy = settings.chosen
    min_size = (
        f"{policy.min_size:,} (the policy's own)" if settings.min_size is None else f"{settings.min_size:,}"
    )
    lines = [
        f"nbdispatch {__version__}, NumPy {np.__version__}, Python {platform.python_version()}",
        f"policy: {settings.policy}; minimum size: {min_size}; fusion: {'on' if settings.fuse else 'off'}; "
        f"every cell: {'on' if every_cell else 'off'}",
        "numpy: available",
    ]
    for name in (name for name in catalogue.names() if name not in ("numpy", "simulated")):
        backend = machine.backend(name, settings)
        why = machine.missing(backend)
        lines.append(f"{name}: missing, {why}" if why else f"{name}: available, {backend.describe()}")
    return "\n".join(lines)
