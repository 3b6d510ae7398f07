"""A picture of how arrays flow between a program's kernels. It is one column, to fit a sidebar."""

from html import escape
from typing import NamedTuple

from nbdispatch.program.listing import Listing, Ref, Spelling, Statement, refs_in
from nbdispatch.program.text import type_text
from nbdispatch.report.blocks import Block, is_view
from nbdispatch.report.colours import look_of
from nbdispatch.report.units import shortened

MOST_BOXES = 60
_GUTTER, _WIDTH, _HEIGHT, _PITCH = 56, 250, 38, 54
_LETTERS = 33


class Box(NamedTuple):
    title: str
    detail: str
    backend: str = ""
    """Empty for an input."""


def _written(statement: Statement) -> list[Ref]:
    in_place = statement.result is None or statement.spelling is Spelling.IN_PLACE
    outs = list(refs_in(statement.kwargs.get("out")))
    return [*statement.results, *(outs or statement.operands[:in_place])]


def _box(block: Block) -> Box:
    facts = [block.root.backend, *block.where] + [f"{block.times:,} times"] * (block.times > 1)
    return Box(block.ops, " · ".join(facts), block.root.backend)


def graph(listing: Listing, blocks: list[Block]) -> tuple[list[Box], set[tuple[int, int]]]:
    """An edge runs from what last wrote an array to what reads it. A view counts as the array under it."""
    block_of = {s: block for block in blocks for s in block.of_all_turns}
    inputs = {ref: name for name, ref in listing.inputs.items()}
    boxes: dict[Block | Ref, Box] = {}
    under: dict[Ref, Ref] = {}
    writer: dict[Ref, Block | Ref] = {}
    edges = set()
    for statement in listing.statements:
        if not (block := block_of.get(statement)) or len(boxes) >= MOST_BOXES:
            break
        operands = [under.get(ref, ref) for ref in statement.operands]
        if is_view(statement):
            under.update(dict.fromkeys(statement.results, operands[0]))
        elif statement.spelling is not Spelling.CHECK:
            for ref in operands:
                if ref in inputs and ref not in writer:
                    boxes[ref] = Box(inputs[ref], f"input · {type_text(listing.types[ref.number])}")
                    writer[ref] = ref
            if block not in boxes:
                boxes[block] = _box(block)
            edges |= {(writer[ref], block) for ref in operands if ref in writer}
            writer.update((under.get(ref, ref), block) for ref in _written(statement))
    # An input goes above the first block that reads it, even if that has other inputs before it.
    order = {key: 2 * position for position, key in enumerate(boxes)}
    for source, target in edges:
        if isinstance(source, Ref):
            order[source] = min(order[source], order[target] - 1)
    row = {key: number for number, key in enumerate(sorted(boxes, key=order.__getitem__))}
    arrows = {(row[source], row[target]) for source, target in edges if source != target}
    return [boxes[key] for key in row], arrows


def _drawn(row: int, box: Box) -> str:
    look, top, middle = look_of(box.backend), row * _PITCH + 1, _GUTTER + _WIDTH / 2
    shape = f'width="{_WIDTH}" height="{_HEIGHT}" rx="{4 if box.backend else _HEIGHT / 2}"'
    paint = f'fill="{look.colour}" fill-opacity=".16" stroke="{look.colour}" stroke-width="1.5"'
    title = escape(shortened(box.title, _LETTERS))
    detail = escape(shortened(f"{look.symbol} {box.detail}".strip(), _LETTERS + 7))
    return (
        f"<g><title>{escape(box.title)}: {escape(box.detail)}</title>"
        f'<rect x="{_GUTTER}" y="{top}" {shape} {paint}/>'
        f'<text x="{middle}" y="{top + 16}" font-weight="600">{title}</text>'
        f'<text x="{middle}" y="{top + 31}" font-size="10.5">{detail}</text></g>'
    )


def _arrow(source: int, target: int) -> str:
    """Straight down to the next box, round the left to a later one, and round the right to an earlier one."""
    if target == source + 1:
        x, top = _GUTTER + _WIDTH // 2, target * _PITCH
        return f'<path d="M{x} {top - _PITCH + _HEIGHT + 2}V{top}m-4 -5l4 5l4 -5"/>'
    side, x = (-1, _GUTTER - 1) if target > source else (1, _GUTTER + _WIDTH + 1)
    start, end = source * _PITCH + _HEIGHT / 2 - 3 * side, target * _PITCH + _HEIGHT / 2 + 3 * side
    bend = x + side * min(_GUTTER + 12 if side < 0 else 36, 14 + 9 * abs(target - source))
    dashes = ' stroke-dasharray="4 3"' * (side > 0)
    head = f'<path d="M{x + 5 * side} {end - 4}l{-5 * side} 4l{5 * side} 4"/>'
    return f'<path d="M{x} {start}C{bend} {start} {bend} {end} {x} {end}"{dashes}/>{head}'


def picture(boxes: list[Box], edges: set[tuple[int, int]]) -> str:
    width, height = _GUTTER + _WIDTH + 32, len(boxes) * _PITCH - 12
    arrows = "".join(_arrow(*edge) for edge in sorted(edges))
    shapes = "".join(_drawn(*pair) for pair in enumerate(boxes))
    return (
        f'<svg class="dataflow" role="img" aria-label="Dataflow" viewBox="0 0 {width} {height}" '
        f'width="{width}" style="max-width:100%" font-size="12" fill="currentColor" text-anchor="middle">'
        f'<g fill="none" stroke="currentColor" opacity=".7">{arrows}</g>{shapes}</svg>'
    )
