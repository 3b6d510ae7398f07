"""Common GPUs by their published figures, and those that this machine has."""

import functools
import subprocess
from typing import NamedTuple


class Card(NamedTuple):
    name: str
    bandwidth: float
    """Of its memory, in bytes a second."""
    single: float
    """Operations a second on float32, with no tensor cores."""
    double: float
    link: float
    """Bytes a second between it and the host, one way."""
    memory: float


COMMON = (
    Card("T4", 320e9, 8.1e12, 0.25e12, 16e9, 16e9),
    Card("RTX 4060", 272e9, 15.1e12, 0.236e12, 16e9, 8e9),
    Card("RTX 4090", 1008e9, 82.6e12, 1.29e12, 32e9, 24e9),
    Card("A100", 1555e9, 19.5e12, 9.7e12, 32e9, 40e9),
)


@functools.cache
def installed() -> tuple[str, ...]:
    """Their names. The driver's own tool is asked, since starting CUDA takes seconds and spoils a fork."""
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=5)
    except (OSError, subprocess.SubprocessError):
        return ()
    return tuple(names.splitlines())
