"""Lines and loops as text. A value gets the source's name for it, once that name's last value is dead."""

import ast
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import chain, count, pairwise
from typing import Any

from nbdispatch.program.export.forms import Form, Literal, Tag, refs_of
from nbdispatch.program.listing import Ref

_NAMES_TRIED = 16
INDENT = "    "


@lru_cache(maxsize=1024)
def tidy(code: str) -> str:
    """Without needless brackets."""
    return ast.unparse(ast.parse(code))


class _Lifetimes:
    """Each line has a position, and a loop has one for its start and one for the end of a turn."""

    def __init__(self, nodes: Iterable[Form]) -> None:
        self.positions = count(1)
        self.born: dict[Ref, int] = {}
        self.last_use: dict[Ref, int] = {}
        self.ends: dict[int, int] = {}
        """Of each loop, by its start."""
        self.walk(nodes)

    def use(self, node: Any, position: int) -> set[Ref]:
        self.last_use |= dict.fromkeys(refs := set(refs_of(node)), position)
        return refs

    def walk(self, nodes: Iterable[Form]) -> set[Ref]:
        used: set[Ref] = set()
        for node in nodes:
            start = next(self.positions)
            if node.tag is Tag.LINE:
                used |= self.use(node.parts[1], start)
                self.born |= dict.fromkeys(node.parts[0].parts, start)
                continue
            counter, carries, body, collections = node.parts
            self.born |= dict.fromkeys([counter, *(each.parts[0] for each in collections.parts)], start)
            for carry in carries.parts:
                used |= self.use(carry.parts[1], start)
                self.born[carry.parts[0]] = start
            inner = self.walk(body.parts)
            end = self.ends[start] = next(self.positions)
            outer = {ref for ref in inner if self.born.get(ref, 0) < start}  # the next turn needs them again
            self.last_use |= dict.fromkeys(outer | ({counter} & inner), end)
            used |= outer | self.use(collections, end)
            for carry in carries.parts:
                self.use(carry.parts[2], end)
        return used


class Printer:
    def __init__(
        self,
        nodes: list[Form],
        parameters: dict[str, Ref],
        names: dict[Ref, str],
        taken: Collection[str],
        range_: str,
    ) -> None:
        self.nodes, self.names, self.taken, self.range = nodes, names, taken, range_
        self.lifetimes, self.positions = _Lifetimes(nodes), count(1)
        self.holders = dict(parameters)
        self.variables = {ref: name for name, ref in parameters.items()}
        self.fresh = Counter[str]()
        self.carried: list[tuple[str, Ref, int]] = []
        """A variable that is assigned at the end of each turn, with that value and that position."""

    def is_free(self, variable: str, ref: Ref, position: int) -> bool:
        last_use = self.lifetimes.last_use
        if variable in self.holders:
            if last_use.get(self.holders[variable], 0) > position:
                return False
        elif variable in self.taken:
            return False
        return all(
            variable != name or ref == following or last_use.get(ref, 0) <= end
            for name, following, end in self.carried
        )

    def name(self, ref: Ref, position: int) -> str:
        name = self.names.get(ref, "")
        for number in chain(range(1, _NAMES_TRIED), count(_NAMES_TRIED + self.fresh[name])):
            variable = f"t{number}" if not name else name if number == 1 else f"{name}_{number}"
            self.fresh[name] += number >= _NAMES_TRIED
            if self.is_free(variable, ref, position):
                break
        self.holders[variable], self.variables[ref] = ref, variable
        return variable

    def text(self, node: Any) -> str:
        if isinstance(node, Ref):
            return self.variables[node]
        if isinstance(node, Literal):
            return node.text
        if node.tag is Tag.LIST:
            return self.whole(node) or f"[{', '.join(self.items(node.parts))}]"
        template: str = "{}[{}]" if node.tag is Tag.ITEM else node.about
        return template.format(*map(self.text, node.parts))

    def whole(self, node: Form) -> str:
        """The variable, if the list is one that a loop has collected."""
        runs = _runs(node.parts)
        return self.text(runs[0][0]) if len(runs) == 1 and runs[0][1] == 1 else ""

    def items(self, parts: tuple[Any, ...]) -> Iterator[str]:
        for node, levels in _runs(parts):
            text = self.text(node)
            for _ in range(levels - 1):
                text = f"(item for part in {text} for item in part)"
            yield "*" * bool(levels) + text

    def assignment(self, pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
        if moves := [(target, tidy(value)) for target, value in pairs if target != value]:
            yield " = ".join(map(", ".join, zip(*moves, strict=True)))

    def is_only_collected(self, ref: Ref, loop: Form, end: int) -> bool:
        """Whether the body's last line makes it, and nothing but the loop's one list needs it."""
        _, carries, body, collections = loop.parts
        is_last = body.parts[-1].tag is Tag.LINE and body.parts[-1].parts[0].parts == (ref,)
        is_spent = self.lifetimes.last_use[ref] == end and ref not in refs_of(carries)
        return is_last and is_spent and ref not in self.names and len(collections.parts) == 1

    def loop(self, node: Form, start: int) -> Iterator[str]:
        counter, carries, body, collections = node.parts
        end, outer = self.lifetimes.ends[start], len(self.carried)
        starts = [self.text(carry.parts[1]) for carry in carries.parts]
        variables = []
        for carry in carries.parts:
            variables.append(self.name(carry.parts[0], start))
            self.carried.append((variables[-1], carry.parts[2], end))
        yield from self.assignment(zip(variables, starts, strict=True))
        yield from (f"{self.name(each.parts[0], start)} = []" for each in collections.parts)
        if any(len(each.about) < node.about for each in collections.parts):
            self.lifetimes.last_use[counter] = end
        step = (
            self.name(counter, start)
            if counter in self.lifetimes.last_use
            else "_" * (1 + ("_" in self.holders))
        )
        yield f"for {step} in {self.range}({node.about}):"
        lines = list(self.block(body.parts))
        next(self.positions)
        for each in collections.parts:
            items, item = map(self.text, each.parts)
            test = _among(step, each.about, node.about)
            if not test and self.is_only_collected(each.parts[1], node, end):
                item = lines.pop().partition(" = ")[2]
            append = f"{items}.append({item})"
            lines += [f"if {test}:", INDENT + append] if test else [append]
        lines += self.assignment(zip(variables, (self.text(c.parts[2]) for c in carries.parts), strict=True))
        del self.carried[outer:]
        for variable, carry in zip(
            variables, carries.parts, strict=True
        ):  # the last turn has assigned it too
            following = carry.parts[2]
            if self.lifetimes.born[following] > start and self.is_free(variable, following, end):
                self.holders[variable], self.variables[following] = following, variable
        yield from (INDENT + text for text in lines)

    def block(self, nodes: Iterable[Form]) -> Iterator[str]:
        for node in nodes:
            position = next(self.positions)
            if node.tag is Tag.LOOP:
                yield from self.loop(node, position)
                continue
            code = tidy(self.text(node.parts[1]))
            targets = ", ".join(self.name(ref, position) for ref in node.parts[0].parts)
            yield from f"{targets}{' = ' * bool(targets)}{code}".split("\n")


def _among(step: str, turns: tuple[int, ...], total: int) -> str:
    """A test that holds in these turns alone. It is empty for all."""
    if len(turns) == total:
        return ""
    if len(turns) == 1:
        return f"{step} == {turns[0]}"
    if len(gaps := {b - a for a, b in pairwise(turns)}) > 1:
        return f"{step} in {turns}"
    [gap] = gaps
    tests = [f"{step} % {gap} == {turns[0] % gap}"] * (gap > 1) + [f"{step} >= {turns[0]}"] * (
        turns[0] >= gap
    )
    return " and ".join(tests + [f"{step} <= {turns[-1]}"] * (turns[-1] + gap < total))


def _runs(parts: Iterable[Any]) -> list[tuple[Any, int]]:
    """Each node, with how many levels of lists it is. All the items of a list in order become that list."""
    runs: list[tuple[Any, int]] = []
    for part in parts:
        runs.append((part, 0))
        while isinstance(last := runs[-1][0], Form) and last.tag is Tag.ITEM:
            (items, index), length, levels = last.parts, last.about, runs[-1][1]
            if getattr(index, "number", None) != length - 1 or runs[-length:] != [
                (Form(Tag.ITEM, length, (items, Literal(f"({n})"))), levels) for n in range(length)
            ]:
                break
            runs[-length:] = [(items, levels + 1)]
    return runs
