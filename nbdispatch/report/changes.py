"""What changed since a cell's last run, in all and by line."""

from collections import defaultdict

from nbdispatch.program.ir import Place
from nbdispatch.report.runs import Run
from nbdispatch.report.units import duration, shortened

_SAME = 1.15
"""Times within this factor count as the same."""
_WORTH_SAYING, _SHORTEST = 0.05, 0.05
"""Of the longer run, and in seconds: a line's time is known only to a sample or two."""
_MOST_NAMED = 3


class Changes:
    def __init__(self, before: Run, now: Run) -> None:
        self._before, self._now = before, now
        self.were: dict[Place, float] = {}
        """The earlier seconds of the lines whose time has changed."""
        self._gone: list[tuple[str, float]] = []
        longer = max(before.seconds, now.seconds)
        if longer >= _SHORTEST:
            self._match(max(_WORTH_SAYING * longer, _SHORTEST))

    def _match(self, least: float) -> None:
        """By their text, and an edited line by its number."""
        before, now = self._before, self._now
        homes: dict[str, list[Place]] = defaultdict(list)
        for file, lines in now.sources.lines.items():
            for number, text in enumerate(lines, 1):
                homes[text.strip()].append(Place(file, number))
        old_texts = {text.strip() for lines in before.sources.lines.values() for text in lines}
        were: dict[Place, float] = defaultdict(float)
        for place, line in before.lines.items():
            text = before.sources.text(place).strip()
            alike = homes.get(text, []) if text else []
            is_edited = not place.file and now.sources.text(place).strip() not in old_texts | {""}
            if alike:
                were[min(alike, key=lambda new: (new not in now.lines, abs(new.line - place.line)))] += (
                    line.seconds
                )
            elif is_edited:
                were[place] += line.seconds
            elif text and line.seconds >= least:
                self._gone.append((text, line.seconds))
        for place in {*were, *now.lines}:
            old, new = were[place], self._seconds(place)
            if place.line and abs(old - new) >= least and max(old, new) >= _SAME * min(old, new):
                self.were[place] = old

    def _seconds(self, place: Place) -> float:
        return line.seconds if (line := self._now.lines.get(place)) else 0.0

    def headline(self) -> str:
        before, now = self._before.seconds, self._now.seconds
        if max(before, now) < _SAME * min(before, now):
            return "as last run"
        ratio = max(before, now) / min(before, now)
        return f"{ratio:.1f}x {'faster' if now < before else 'slower'} than last run"

    def text(self) -> str:
        before, now = self._before, self._now
        under = f", under {before.policy}" * (before.policy != now.policy)
        largest = sorted(self.were, key=lambda place: -abs(self.were[place] - self._seconds(place)))
        texts = [
            f"{now.sources.name(place)} "
            + (f"went from {duration(self.were[place])} to" if self.were[place] else "now takes")
            + f" {duration(self._seconds(place))}."
            for place in largest[:_MOST_NAMED]
        ]
        texts += [f"Gone: {shortened(text, 60)} ({duration(was)})." for text, was in self._gone[:_MOST_NAMED]]
        return " ".join([f"The last run took {duration(before.seconds)}{under}.", *texts])
