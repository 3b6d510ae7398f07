"""Lines that repeat become loops. Every operand is compared, so a loop does what its lines did."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import Any

from nbdispatch.program.export.forms import (
    Form,
    Literal,
    Tag,
    defined_by,
    group,
    is_operand,
    line,
    literal,
    refs_of,
    written,
)
from nbdispatch.program.listing import Ref

_FEWEST_TURNS = 3
_LONGEST_BODY = 2048
_PERIODS_TRIED = 16
_LONGEST_LAG = 4
_MOST_TRIES = 3
_MOST_STAGES = 8
_MOST_LEVELS = 12
"""Python allows 20 blocks inside each other."""


class _Irregular(Exception):
    """The turns take their operands from places that no loop can name."""


def _outline(node: Any) -> Any:
    return None if is_operand(node) else (node.tag, node.about, *map(_outline, node.parts))


def _depth(node: Form) -> int:
    return 1 + max(map(_depth, node.parts[2].parts)) if node.tag is Tag.LOOP else 0


def _listed(node: Any) -> Iterator[Ref]:
    if isinstance(node, Form):
        yield from (
            refs_of(node) if node.tag is Tag.LIST else (r for part in node.parts for r in _listed(part))
        )


class _Values:
    """Those that loops add to a program's."""

    def __init__(self, names: dict[Ref, str], first_free: int) -> None:
        self.names, self.numbers = names, count(first_free)
        self.as_item: dict[Ref, Form] = {}
        """A last turn's value, as the end of the list that its loop collects."""

    def new(self, name: str) -> Ref:
        ref = Ref(next(self.numbers))
        if name:
            self.names[ref] = name
        return ref


class _Turns:
    """Makes one body of many like turns. The first turn's values stand for those of every turn."""

    def __init__(self, turns: list[list[Form]], made: _Values) -> None:
        self.made, self.new, self.names, self.count = made, made.new, made.names, len(turns)
        self.values = [[ref for node in turn for ref in defined_by(node)] for turn in turns]
        self.places = {ref: (n, slot) for n, refs in enumerate(self.values) for slot, ref in enumerate(refs)}
        names = ({self.names.get(ref) for ref in refs} for refs in zip(*self.values, strict=True))
        if self.count <= _MOST_STAGES and any(len(each - {None}) == self.count for each in names):
            raise _Irregular  # as k1, k2 and k3, which the source did not make in a loop
        self.counter = self.new("step")
        self.carries: dict[Any, Form] = {}
        self.tables: dict[tuple[Any, ...], Ref] = {}
        self.body = [self.common(column) for column in zip(*turns, strict=True)]

    def is_outer(self, column: Sequence[Any]) -> bool:
        return not any(ref in self.places for node in column for ref in refs_of(node))

    def common(self, column: Sequence[Any]) -> Any:
        """What gives each turn's node in that turn."""
        first, last = column[0], column[-1]
        if not is_operand(first):
            return self.by_parts(column)
        if isinstance(last, Ref) and last in self.places:
            turn, slot = self.places[last]
            lag = self.count - 1 - turn
            is_regular = all(ref == refs[slot] for ref, refs in zip(column[lag:], self.values, strict=False))
            if not is_regular or lag > min(_LONGEST_LAG, self.count - 2) or not self.is_outer(column[:lag]):
                raise _Irregular
            return self.carried(slot, tuple(column[:lag]))
        is_outer = self.is_outer(column)
        if is_outer and all(node == first for node in column):
            return first
        if is_outer and any(isinstance(node, Form) for node in column):
            column = [self.made.as_item.get(node, node) if isinstance(node, Ref) else node for node in column]
            first = column[0]
        kinds = {
            (node.tag, node.about, len(node.parts)) if isinstance(node, Form) else None for node in column
        }
        if len(kinds) == 1 and isinstance(first, Form) and (first.tag is not Tag.LIST or not is_outer):
            return self.by_parts(column)
        if not is_outer:
            raise _Irregular
        return self.progression(column) or self.looked_up(column)

    def by_parts(self, column: Sequence[Form]) -> Form:
        parts = zip(*(node.parts for node in column), strict=True)
        return column[0].with_parts(map(self.common, parts))

    def carried(self, slot: int, starts: tuple[Any, ...]) -> Ref:
        """The value of as many turns ago as there are `starts`, which stand in for it until then."""
        if not starts:
            return self.values[0][slot]
        if (slot, starts) not in self.carries:
            following = self.carried(slot, starts[1:])
            name = self.names.get(following, "")
            if len(starts) > 1 and name:
                own = self.names.get(starts[0], name)
                name = f"{name}_before" if own == name else own
            self.carries[slot, starts] = Form(Tag.CARRY, None, (self.new(name), starts[0], following))
        variable: Ref = self.carries[slot, starts].parts[0]
        return variable

    def shifted(self, start: int, step: int) -> Any:
        if step < 0:
            return written("({} - {})", literal(start), self.shifted(0, -step))
        scaled = self.counter if step == 1 else written("({} * {})", literal(step), self.counter)
        if not start:
            return scaled
        return written("({} + {})" if start > 0 else "({} - {})", scaled, literal(abs(start)))

    def progression(self, column: Sequence[Any]) -> Any:
        numbers = [node.number if isinstance(node, Literal) else None for node in column]
        kinds = set(map(type, numbers))
        if kinds == {int} and len({b - a for a, b in pairwise(numbers)}) == 1:  # type: ignore[operator]
            return self.shifted(numbers[0], numbers[1] - numbers[0])  # type: ignore[arg-type,operator]
        for start in (0, 1) if kinds == {float} else ():
            step: Any = numbers[1 - start]
            if all(repr(number) == repr((start + turn) * step) for turn, number in enumerate(numbers)):
                return written("({} * {})", self.shifted(start, 1), literal(step))
        return None

    def rotated(self, refs: tuple[Ref, ...]) -> Ref:
        """As in `u, v = v, u`."""
        if refs not in self.carries:
            variables = [self.new(self.names.get(ref, "")) for ref in refs]
            for at, parts in enumerate(zip(variables, refs, variables[1:] + variables[:1], strict=True)):
                self.carries[refs[at:] + refs[:at]] = Form(Tag.CARRY, None, parts)
        variable: Ref = self.carries[refs].parts[0]
        return variable

    def looked_up(self, column: Sequence[Any]) -> Form | Ref:
        periods = (n for n in range(2, min(self.count // 2, 64) + 1) if column[n:] == column[:-n])
        period = next(periods, self.count)
        items = tuple(column[:period])
        if period < min(self.count, _LONGEST_LAG) and len({x for x in items if isinstance(x, Ref)}) == period:
            return self.rotated(items)
        if items not in self.tables:
            self.tables[items] = self.new("values")
        index = self.counter if period == self.count else written("({} % {})", self.counter, literal(period))
        return written("{}[{}]", self.tables[items], index)


class _Pass:
    """Rolls the repeats of up to `longest` nodes. The last node is the `return`."""

    def __init__(self, nodes: list[Form], marks: list[int], made: _Values) -> None:
        self.nodes, self.marks, self.made = nodes, marks, made
        self.positions: dict[int, list[int]] = defaultdict(list)
        for position, mark in enumerate(marks):
            self.positions[mark].append(position)
        self.last_use: dict[Ref, int] = {}
        self.listed: set[Ref] = set()
        self.has_rolled = False
        self.finals: dict[Ref, Ref] = {}
        self.collected: dict[Ref, Form] = {}
        self.failures: dict[int, tuple[int, int]] = {}
        """By period: where the repeats end, and how often they proved irregular."""

    def renamed(self, node: Any, in_list: bool = False) -> Any:
        """With the values of rolled turns as the code after their loop has them."""
        if isinstance(node, Form):
            in_list |= node.tag is Tag.LIST
            return node.with_parts(self.renamed(part, in_list) for part in node.parts)
        if in_list and node in self.collected:
            return self.collected[node]
        return self.finals.get(node) or self.collected.get(node, node)

    def repeats(self, start: int, longest: int) -> Iterator[tuple[int, int]]:
        """Periods, with how many turns of each begin here."""
        alike = self.positions[self.marks[start]]
        later = bisect_right(alike, start)
        for period in (position - start for position in alike[later : later + _PERIODS_TRIED]):
            end, tries = self.failures.get(period, (0, 0))
            if period > longest or (start < end and tries >= _MOST_TRIES):
                continue
            first, turns = self.marks[start : start + period], 1
            while self.marks[start + turns * period : start + (turns + 1) * period] == first:
                turns += 1
            if turns >= _FEWEST_TURNS:
                yield period, turns

    def roll(self, start: int, period: int, turns: int) -> list[Form]:
        end = start + period * turns
        nodes = list(map(self.renamed, self.nodes[start:end]))
        if max(map(_depth, nodes[:period])) >= _MOST_LEVELS:
            raise _Irregular
        loop = _Turns([nodes[at : at + period] for at in range(0, len(nodes), period)], self.made)
        if len(loop.tables) + period + 1 >= len(nodes):  # it would be no shorter
            raise _Irregular
        if not self.last_use:
            self.last_use = {ref: at for at, node in enumerate(self.nodes) for ref in refs_of(node)}
            self.listed = {ref for node in self.nodes for ref in _listed(node)}
        self.has_rolled = True
        for key, carry in loop.carries.items():  # one that lags by two turns ends as the last but one
            if isinstance(slot := key[0], int) and len(key[1]) > 1:
                self.finals[loop.values[-len(key[1])][slot]] = carry.parts[0]
        collections = [found for refs in zip(*loop.values, strict=True) if (found := self.kept(refs, end))]
        parts = loop.counter, group(loop.carries.values()), group(loop.body), group(collections)
        tables = [
            line([ref], Form(Tag.LIST, None, items), number)
            for number, (items, ref) in enumerate(loop.tables.items())
        ]
        return [*tables, Form(Tag.LOOP, turns, parts)]

    def kept(self, refs: tuple[Ref, ...], end: int) -> Form | None:
        """A list for the turns' values that later code needs, unless variables still have them all."""
        self.finals[refs[-1]] = refs[0]
        turns = [turn for turn, ref in enumerate(refs) if self.last_use.get(ref, 0) >= end]
        if all(refs[turn] in self.finals for turn in turns):
            return None
        if len(turns) < len(refs):
            turns = [turn for turn in turns if refs[turn] not in self.finals or refs[turn] in self.listed]
        items = self.made.new(f"{self.made.names.get(refs[0], 'result')}_list")
        for index, turn in enumerate(turns):
            self.collected[refs[turn]] = Form(Tag.ITEM, len(turns), (items, literal(index)))
        if refs[-1] in self.collected:
            self.made.as_item[refs[0]] = self.collected[refs[-1]]
        return Form(Tag.COLLECT, tuple(turns), (items, refs[0]))

    def run(self, longest: int) -> list[Form]:
        done: list[Form] = []
        start = 0
        while start < len(self.nodes):
            step, rolled = 1, None
            for period, turns in self.repeats(start, longest):
                try:
                    rolled, step = self.roll(start, period, turns), period * turns
                except _Irregular:  # often only the first turn is
                    end, tries = self.failures.get(period, (0, 0))
                    self.failures[period] = start + period * turns, tries * (start < end) + 1
                    step = period if step == 1 else step
                else:
                    break
            nodes = self.nodes[start : start + step]
            done += rolled or (map(self.renamed, nodes) if self.finals else nodes)
            start += step
        return done


def rolled(nodes: list[Form], names: dict[Ref, str], first_free: int) -> list[Form]:
    """Inner loops first, as they have the shorter bodies. Adds names for the values that it makes."""
    made, longest, marks = _Values(names, first_free), 1, list[int]()
    while longest <= _LONGEST_BODY:
        outlines: dict[Any, int] = {}
        marks = marks or [outlines.setdefault(_outline(node), len(outlines)) for node in nodes]
        each = _Pass(nodes, marks, made)
        nodes = each.run(longest)
        if each.has_rolled:
            marks = []
        elif longest * _FEWEST_TURNS >= len(nodes):
            break
        else:
            longest *= 2
    return nodes
