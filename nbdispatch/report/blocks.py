"""A program's instructions grouped into kernels, with repeats collapsed."""

from collections import Counter
from dataclasses import dataclass
from html import escape
from itertools import groupby

from nbdispatch.ops import tables
from nbdispatch.ops.op import Kind
from nbdispatch.program import text
from nbdispatch.program.listing import Listing, Spelling, Statement
from nbdispatch.report.colours import chip, look_of
from nbdispatch.report.units import counted, duration, shortened

MOST_BLOCKS = 100
_MOST_LINES = 40
_VIEWS = {"getitem", *tables.KINDS[Kind.VIEW]}


@dataclass(eq=False)
class Block:
    """A kernel, or one instruction that is in none."""

    statements: list[Statement]
    times: int
    """How often it ran in a collapsed loop."""
    of_all_turns: list[Statement]
    stretch: int

    @property
    def root(self) -> Statement:
        return self.statements[-1]

    @property
    def ops(self) -> str:
        counts = Counter(
            statement.op for statement in self.statements if statement.kernel == self.root.kernel
        )
        return ", ".join(
            op + f" \N{MULTIPLICATION SIGN}{count}" * (count > 1) for op, count in counts.items()
        )

    @property
    def where(self) -> list[str]:
        numbers = {"kernel": self.root.kernel, "line": self.root.place.line}
        return [f"{name} {number}" for name, number in numbers.items() if number]


def is_view(statement: Statement) -> bool:
    is_spelled_so = statement.spelling in (Spelling.ATTRIBUTE, Spelling.WINDOW)
    return (is_spelled_so or statement.op in _VIEWS) and len(statement.operands) == 1 and not statement.kernel


def _groups(statements: list[Statement]) -> list[list[int]]:
    """Positions. The views that a kernel reads are taken between its ops, and go with it."""
    groups: dict[object, list[int]] = {}
    kernel = None
    for position, statement in reversed(list(enumerate(statements))):
        kernel = kernel if is_view(statement) else statement.kernel
        groups.setdefault(kernel or statement, []).append(position)
    return [positions[::-1] for positions in reversed(groups.values())]


def blocks_of(listing: Listing) -> list[Block]:
    """One more than MOST_BLOCKS means that there are further ones."""
    blocks: list[Block] = []
    start = 0
    for number, stretch in enumerate(text.stretches(listing)):
        period = len(stretch.statements)
        starts = range(start, start := start + period * stretch.times, period)
        for positions in _groups(stretch.statements):
            every = [listing.statements[at + position] for at in starts for position in positions]
            blocks.append(Block(every[: len(positions)], stretch.times, every, number))
            if len(blocks) > MOST_BLOCKS:
                return blocks
    return blocks


def blocks_html(listing: Listing, blocks: list[Block]) -> str:
    names = text.names_of(listing)

    def box(group: list[Block]) -> str:
        """Instructions in no kernel share a box with their neighbours."""
        statements = [statement for block in group for statement in block.statements]
        seconds = sum(statement.seconds or 0 for block in group for statement in block.of_all_turns)
        backend, facts = group[-1].root.backend, group[-1].where + [duration(seconds)] * bool(seconds)
        lines = [shortened(text.statement_text(s, listing, names), 200) for s in statements[:_MOST_LINES]]
        lines += [f"and {len(statements) - _MOST_LINES} more"] * (len(statements) > _MOST_LINES)
        code = escape("\n".join(lines))
        return (
            f'<div class="block" style="border-color:{look_of(backend).colour}">'
            f'{chip(backend)} <span class="dim">{" · ".join(facts)}</span>'
            f"<pre>{code}</pre></div>"
        )

    parts = []
    for _, members in groupby(blocks[:MOST_BLOCKS], lambda block: block.stretch):
        stretch = list(members)
        groups = groupby(stretch, lambda b: b if b.root.kernel else (b.root.backend, b.root.place))
        boxes, times = "".join(box(list(group)) for _, group in groups), stretch[0].times
        parts.append(
            f'<div class="loop"><b>{counted(times, "time")}</b>{boxes}</div>' if times > 1 else boxes
        )
    return "".join(parts)
