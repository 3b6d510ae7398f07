"""Numbers as people read them."""

import math


def _scaled(value: float, units: tuple[tuple[float, str], ...]) -> str:
    for size, unit in units:  # noqa: B007 (the first that fits, or else the last)
        if value >= 0.9995 * size:
            break
    number = value / size
    digits = max(0, 2 - math.floor(math.log10(number / 0.9995))) if number >= 0.1 else 0
    return f"{number:,.{digits}f} {unit}"


def duration(seconds: float) -> str:
    return _scaled(seconds, ((1, "s"), (1e-3, "ms"), (1e-6, "µs")))


def volume(nbytes: float) -> str:
    return (
        f"{nbytes:.0f} B"
        if nbytes < 1000
        else _scaled(nbytes, ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")))
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def clipped(items: list[str], most: int) -> list[str]:
    return items if len(items) <= most else [*items[: most - 1], f"and {len(items) - most + 1:,} more"]
