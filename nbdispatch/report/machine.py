"""What `%dispatch info` shows: the settings, and each backend or why it is missing."""

import platform

import numpy as np

from nbdispatch._version import __version__
from nbdispatch.backends import catalogue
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
    ]
    for backend in (
        settings.backend(name) for name in catalogue.names() if not catalogue.info(name).simulates
    ):
        why = backend.missing()
        facts = ["missing", why] if why else ["available", backend.describe()]
        lines.append(f"{backend.name}: {', '.join(filter(None, facts))}")
    return "\n".join(lines)
