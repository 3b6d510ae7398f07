"""The state of one pass over a loop: variables, checks and their exits, and paths that part and join."""

import ast
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

from nbdispatch.compiler.emitter import BasicBlock, real
from nbdispatch.compiler.frames import FRAME, Frames, Variable
from nbdispatch.compiler.lessons import Lessons
from nbdispatch.compiler.listing import ListedLine
from nbdispatch.compiler.snapshots import Activation, Enclosing, Exit, Level, Snapshot, saved
from nbdispatch.compiler.types import FACTS, INT, POINTER, UNION, Type, instance, type_held, type_of
from nbdispatch.compiler.values import Bound, Choices, Join, OnEntry, Typed
from nbdispatch.runtime.unbound import UNBOUND

FLOAT_WARNING = "arithmetic that warns or raises"
OTHER_TYPE = "a value of a type that was not seen before"
LARGE = "large arrays"
PAUSED = "an interrupt"
_TURNS_OF_A_LOOP = 8
Environment = dict[Variable, Bound]


class Unsupported(Exception):
    """The interpreter must do this. The message names what the line has, as in "a call of print"."""


class HasEffect(Exception):
    """In code that the interpreter would do again from its start."""


class DeadEnd(Exception):
    """Every path to here has left for the interpreter."""


@dataclass
class Path:
    """One that ends in a jump which has not been written yet."""

    block: BasicBlock
    variables: Environment
    snapshot: Snapshot | None
    value: Typed | None = None


@dataclass(eq=False)
class Scope:
    """An activation while it is being compiled."""

    activation: Activation
    variables: dict[str, Variable]
    function: Typed | None
    """Whose closure has the cells."""
    globals: Typed
    key: tuple[ast.AST, ...] = ()
    """The calls that lead to it."""
    outer: Snapshot = ()
    path: tuple[Enclosing, ...] = ()
    pending: Sequence[ast.stmt] = ()
    done: dict[ast.AST, ast.expr] = field(default_factory=dict)
    returns: list[Path] = field(default_factory=list)
    loops: list[tuple[list[Path], list[Path], list[Path]]] = field(default_factory=list)
    """The paths that continue each open loop, those that break it, and those on which its items end."""
    line: ListedLine | None = None

    def level(self, call: ast.AST | None = None) -> Level:
        return Level(self.activation, self.path, self.pending, dict(self.done), call)


def _references(value: Typed) -> int:
    counts = list(map(_references, value.items))
    return max(counts) if value.type is UNION else sum(counts) + value.type.is_reference


class Context(Frames):
    is_redone = False
    """Whether this is a recursive function, from which every exit leads back to before the outermost call."""
    open_defaultdicts = 0
    """That have been evaluated since the snapshot, and not for a subscript."""
    countdown = Variable("@countdown", 0)
    scope: Scope
    node: ast.AST
    """The one being compiled."""

    def __init__(self, lessons: Lessons, watched: int, limit: int) -> None:
        super().__init__()
        self.lessons, self.watched, self.limit = lessons, watched, limit
        self.variables: Environment = {}
        self.snapshot: Snapshot | None = ()
        """None from an effect until the next snapshot. No check may lie there."""
        self.exits: list[Exit] = []
        self.last_obstacle: Exit | None = None
        self.is_final = True
        """Until this pass finds that it has relied on something false."""
        self.wants_another_pass = False
        """Its code is right, but would leave for a type that is now known."""
        self.plain_cost = self.compiled_cost = 1
        self.bounds: dict[str, tuple[int, int]] = {}
        """Of the integers in some registers."""
        self.work = 0
        """In rough nanoseconds, of the helpers that have been called."""
        self.unchecked: dict[str, str] = {}
        """Floats that must be finite, with their LLVM types. Arithmetic on one takes its place."""
        self.kernels: dict[str, list[Any]] = {}
        """The text of each, with the operations that call it."""
        self.loaded: dict[Any, Set[Type]] = {}
        """The types that every load expects, by the keys of `lessons.stored`."""
        self.origins: dict[int, tuple[Any, Any]] = {}
        """By the id of a new container's example: the site that makes it, and that example."""
        self.siblings: dict[int, list[Any]] = {}
        """By the id of an example: others of its type that the same load may give."""
        self.examples: list[Any] = []
        """So that those ids stay theirs."""
        self._conditions: dict[str, tuple[str, Any]] = {}
        self._asked: set[tuple[Any, ...]] = set()
        self._exit_blocks: dict[Any, BasicBlock] = {}
        self._inputs: dict[Any, Typed] = {}
        self._unfilled: list[tuple[Join, Choices, Typed]] = []

    # Lessons

    @property
    def site(self) -> Any:
        return self.scope.key, self.node

    @property
    def by_objects(self) -> tuple[Any, ...]:
        """The lesson that a line's numbers outgrow their registers."""
        return "by objects", self.scope.key, getattr(self.node, "lineno", 0)

    def spend(self, nanoseconds: int) -> None:
        """Roughly, in a helper."""
        self.work += nanoseconds
        self.compiled_cost += nanoseconds * _TURNS_OF_A_LOOP ** len(self.preheaders)

    def spare(self, nanoseconds: int) -> None:
        """Roughly, what the interpreter and NumPy would take."""
        self.plain_cost += nanoseconds * _TURNS_OF_A_LOOP ** len(self.preheaders)

    def knows(self, *fact: Any) -> bool:
        self._asked.add(fact)
        return fact in self.lessons.facts

    def declare(self, *fact: Any) -> None:
        self.is_final &= fact in self.lessons.facts or fact not in self._asked
        self.lessons.facts.add(fact)

    def expected(self, examples: Iterable[Any], site: Any, is_load: bool = True) -> dict[Type, Any]:
        """The types to compile a site for: those of the examples, and those that it has met."""
        found: dict[Type, Any] = {}
        for example in (each for each in examples if each is not UNBOUND):
            found.setdefault(type_of(example), example)
            found.setdefault((type_held if is_load else type_of)(example), example)
        return found | {kind: each for kind, each in self.lessons.types[site].items() if kind not in found}

    # Checks

    def bounds_of(self, part: str) -> tuple[int, int]:
        return self.bounds.get(part, (-(2**63), 2**63 - 1)) if part[0] == "%" else (int(part), int(part))

    def bounded(self, part: str, lowest: int = 0, highest: int = 2**61) -> str:
        self.bounds[part] = lowest, highest
        return part

    def exit(self, obstacle: str, lesson: Any) -> BasicBlock:
        assert self.snapshot is not None, "a check follows an effect"
        line = getattr(self.node, "lineno", 0)
        if (key := (id(self.snapshot), obstacle, lesson, line)) not in self._exit_blocks:
            self._exit_blocks[key] = block = BasicBlock(f"exit{len(self.exits)}", 0, {})
            block.end = f"ret i32 {FACTS['LEFT_AT'] + len(self.exits)}"
            self.blocks.append(block)
            function = self.scope.activation.name if self.scope.key else ""
            self.exits.append(Exit(self.snapshot, function, line, obstacle, lesson))
        return self._exit_blocks[key]

    def guard(self, condition: str, obstacle: str, lesson: Any = None) -> None:
        """Leave unless it holds."""
        if condition != "true" and condition not in self.block.known:
            self.block.known[condition] = condition
            before, after = (
                self.block,
                BasicBlock(f"ok{len(self.blocks)}", self.block.depth, self.block.known),
            )
            self.blocks.append(after)
            self.branch(condition, after, self.exit(obstacle, lesson), is_likely=True)
            before.known, self.block = {}, after

    def require(self, condition: str, obstacle: str, lesson: Any = None) -> None:
        """A guard that may wait until the next effect or branch, and so share one with others."""
        if condition != "true" and condition not in self.block.known:
            self._conditions[condition] = obstacle, lesson

    def is_finite(self, kind: str, value: str) -> str:
        size = self.intrinsic(f"fabs.{'f64' if kind == 'double' else 'f32'}", kind, (kind, value))
        return self.pure(f"fcmp olt {kind} {size}, {real(float('inf'))}")

    def flush(self) -> None:
        for value, kind in self.unchecked.items():
            self.require(self.is_finite(kind, value), FLOAT_WARNING, ("careful",))
        waiting, self._conditions, self.unchecked = self._conditions, {}, {}
        for why in dict.fromkeys(waiting.values()):
            conditions = [condition for condition in waiting if waiting[condition] == why]
            self.guard(self.both(*conditions), *why)
            self.block.known.update(zip(conditions, conditions, strict=True))

    def leave(self, obstacle: str, lesson: Any = None) -> None:
        self._conditions, self.unchecked = {}, {}
        self.jump(self.exit(obstacle, lesson))
        self.last_obstacle = next(each for each in reversed(self.exits) if each.obstacle == obstacle)

    def succeeds(self, status: str, obstacle: str, lesson: Any = None) -> None:
        self.guard(self.emit(f"icmp ne i32 {status}, 0"), obstacle, lesson)

    # Snapshots

    def take_snapshot(self) -> None:
        if not self.is_redone:
            self.snapshot, self.open_defaultdicts = (*self.scope.outer, self.scope.level()), 0

    def variable(self, name: str = "") -> Variable:
        return Variable(name, 0) if self.is_redone else super().variable(name)

    def begin(self, *statements: ast.stmt) -> None:
        self.flush()
        self.scope.pending, self.scope.done = statements, {}
        self.take_snapshot()

    def effect(self) -> None:
        """Call it after the last check before an effect, or after a helper that has had one."""
        if self.is_redone:
            raise HasEffect
        self.flush()
        self.snapshot = None

    def pin(self, value: Typed) -> int:
        """The word of a slot that holds the value from now on."""
        if value.slot or self.is_redone:
            return value.slot
        variable = self.variable()
        self.save(variable, value)
        return variable.word

    def mark_done(self, node: ast.AST, value: Typed) -> None:
        self.scope.done[node] = saved(self.pin(value), node)

    # Variables

    def save(self, variable: Variable, value: Typed, owns: bool = True) -> None:
        if value.type is UNION and any(
            len(option.parts) > 1 or option.type.is_reference or option.items for option in value.items
        ):
            self.each([value], lambda option: self.save(variable, option, owns), is_checked=False)
            return
        self.write_slot(variable, value, owns)
        if value.type.form == "COMPOSITE":
            for item, part in zip(variable.composites[value.type][1], value.items, strict=True):
                self.save(item, part, owns)

    def argument(self, value: Typed) -> int:
        """The word of a slot that lends the value to a helper."""
        if value.slot:
            return value.slot
        variable = self.slot_for(value)
        self.save(variable, value, owns=False)
        return variable.word

    def is_nan(self, value: Typed) -> str:
        """Of an option of a union too, or of anything else."""
        if not value.type.is_number or value.type.kind not in "fc":
            return "false"
        return self.pure(f"fcmp uno {value.type.parts[0]} {value.parts[0]}, {value.parts[-1]}")

    def _with_nan_as_object(self, value: Typed) -> Typed:
        def as_object() -> Typed:
            operation = self.operation([self.argument(value)], ())
            call = self.call_text("nan_object", POINTER, FRAME, (POINTER, self.pointer_to(operation)))
            return Typed(instance(value.type.of), [self.emit(call)])

        result: Typed = self.either([(self.is_nan(value), as_object), ("true", lambda: value)])
        return result

    def _guard_shared_nan(self, value: Typed, name: str | None, is_live: str = "true") -> None:
        name = value.details.get("variable", name)
        for option in value.options:
            is_it = self.both(is_live, self.has_type(value, option.type))
            if name is not None and (is_nan := self.is_nan(option)) != "false":
                self.guard(self.negated(self.both(is_it, is_nan)), "a NaN that is kept", ("keeps NaN", name))
            for item in option.items:
                self._guard_shared_nan(item, name, is_it)

    def object_argument(self, value: Typed) -> int:
        """For a helper that makes an object of it. One NaN must not become two."""
        self._guard_shared_nan(value, None)
        return self.argument(value)

    def assign(self, variable: Variable, value: Typed) -> None:
        if variable.word:
            self.effect()
            if self.knows("keeps NaN", variable.name):
                value = self.each([value], self._with_nan_as_object)
            if _references(value) > 1:  # storing one could free another
                self.pin(value)
            self.save(variable, value)
        self.variables[variable] = value

    def input(self, way: str, owner: Typed | None, key: Any, example: Any, kind: Type | None = None) -> Typed:
        """What is fetched once, on entry."""
        word = owner.slot if owner else 0
        if (name := (way, word, key, kind)) not in self._inputs:
            self._inputs[name] = self.new_input(way, word, key, {kind or type_held(example): example})
        return self.here(self._inputs[name])

    def here(self, value: Typed) -> Typed:
        """An input, in the registers of the function that is being written."""
        if value.home is not self.entry and (name := (self.entry, value.slot)) not in self._inputs:
            self._inputs[name] = self.read_slot(value.slot, {value.type: value.example}, self.entry)
            self._inputs[name].slot = value.slot
        return value if value.home is self.entry else self._inputs[self.entry, value.slot]

    def _choices(self, bound: Bound) -> Choices:
        choices, heads = Choices(), []
        for source in bound.sources() if isinstance(bound, Join) else [bound]:
            if value := source if isinstance(source, Typed) else source.value:
                choices.add(value)
            elif isinstance(source, OnEntry):
                choices.setdefault(type_held(source.example), (source.example, []))
            elif isinstance(source, Join) and source.site:
                heads.append(self.lessons.heads[source.site])
        for head in heads:
            choices.merge(head)
        return choices

    def read(self, bound: Bound) -> Typed:
        if isinstance(bound, Typed):
            return bound
        if not bound.value and isinstance(bound, Join):
            choices = self._choices(bound)
            bound.value = self._phis(bound.block, choices)
            self._unfilled.append((bound, choices, bound.value))
        assert bound.value
        return bound.value

    def _phis(self, block: BasicBlock, choices: Choices) -> Typed:
        """The options of a union share their registers."""
        names: dict[tuple[int, str], str] = {}
        options = []
        for kind, (example, items) in choices.items():
            parts = [
                names.get(part) or names.setdefault(part, self.name(block)) for part in enumerate(kind.parts)
            ]
            options.append(
                Typed(kind, parts, example, [self._phis(block, item) for item in items], home=block)
            )
        return options[0] if len(options) == 1 else Typed(UNION, [self.name(block)], items=options)

    def _flows(self, phis: Typed, value: Typed | None, flows: dict[tuple[str, str], str]) -> None:
        given = {option.type: option for option in value.options} if value else {}
        if phis.type is UNION:
            flows[phis.part, "i64"] = self.tag(value) if value else "undef"
        for option in phis.options:
            source = given.get(option.type)
            for n, phi in enumerate(zip(option.parts, option.type.parts, strict=True)):
                flows[phi] = source.parts[n] if source else flows.get(phi, "undef")
            for n, item in enumerate(option.items):
                self._flows(item, source.items[n] if source else None, flows)

    def _read_on_entry(self, bound: OnEntry, choices: Choices) -> None:
        examples = {
            kind: example for kind, (example, _) in choices.items() if kind.form not in ("COMPOSITE", "CHAR")
        }
        way, owner = ("GLOBAL", self.root_globals.slot) if bound.is_global else ("LOCAL", 0)
        bound.value = self.new_input(way, owner, bound.name, examples, is_variable=True)

    root_globals: Typed

    def fill_phis(self) -> None:
        """At the end of the pass, when all paths are known."""
        while self._unfilled:
            join, choices, phis = self._unfilled.pop()
            rows: dict[tuple[str, str], list[str]] = {}
            for block, bound in join.incoming:
                if isinstance(bound, OnEntry) and not bound.value:
                    self._read_on_entry(bound, choices)
                value, given = self.read(bound), Choices()
                given.add(value)
                self.is_final &= choices.covers(given)
                if join.site and block is not join.incoming[0][0]:
                    self.lessons.heads[join.site].merge(given)
                flows: dict[tuple[str, str], str] = {}
                self._flows(phis, value, flows)
                for phi, operand in flows.items():
                    rows.setdefault(phi, []).append(f"[{operand}, %{block.label}]")
            join.block.phis += [f"{name} = phi {kind} {', '.join(row)}" for (name, kind), row in rows.items()]

    # Paths

    def end_path(self, value: Typed | None = None) -> Path:
        self.flush()
        return Path(self.block, dict(self.variables), self.snapshot, value)

    def go_on(self, path: Path) -> None:
        self.block, self.variables, self.snapshot = path.block, dict(path.variables), path.snapshot

    def join(self, paths: Sequence[Path], known: Mapping[str, str]) -> Typed | None:
        """`known` is what held where they parted."""
        if not paths:
            raise DeadEnd
        self.go_on(paths[0])
        self.block = self.new_block()
        self.block.known = dict(known if len(paths) > 1 else paths[0].block.known)
        for path in paths:
            path.block.end = f"br label %{self.block.label}"
            self.snapshot = self.snapshot if path.snapshot is self.snapshot else None
        for variable, first in paths[0].variables.items():
            if any(variable not in path.variables for path in paths):
                del self.variables[variable]
            elif any(path.variables[variable] is not first for path in paths):
                self.variables[variable] = Join(self.block, [(p.block, p.variables[variable]) for p in paths])
        values: list[tuple[BasicBlock, Bound]] = [(path.block, path.value) for path in paths if path.value]
        return paths[0].value if len(values) < 2 else self.read(Join(self.block, values))

    def attempt(self, work: Callable[[], Typed | None]) -> list[Path]:
        """The path on which the work ends, unless it leaves."""
        try:
            return [self.end_path(work())]
        except Unsupported as obstacle:
            self.leave(*obstacle.args)
        except DeadEnd:
            pass
        return []

    def either(self, cases: Sequence[tuple[str, Callable[[], Typed | None]]], is_likely: bool = False) -> Any:
        """The work of the first case whose condition holds. That of the last is not tested."""
        start, paths = self.end_path(), []
        scope, node, done, known = self.scope, self.node, dict(self.scope.done), self.block.known.copy()
        for n, (condition, work) in enumerate(cases, 1):
            if condition == "false" and n < len(cases):
                continue
            is_last = condition == "true" or n == len(cases)
            self.go_on(start)
            if not is_last:
                taken, other = self.new_block(), self.new_block()
                self.branch(condition, taken, other, is_likely)
                self.block, start = taken, replace(start, block=other)
            paths += self.attempt(work)
            self.scope, self.node, scope.done = scope, node, dict(done)
            if is_last:
                break
        return self.join(paths, known)

    def option(self, union: Typed, option: Typed) -> Typed:
        details = {"variable": union.details["variable"]} if "variable" in union.details else {}
        return replace(option, home=self.block, details=details)

    def each(
        self, values: Sequence[Typed], work: Callable[..., Typed | None], is_checked: bool = True
    ) -> Any:
        """The work for each combination of the types that the values may have. It must give no view."""
        if all(value.type is not UNION for value in values):
            return work(*values)
        waiting = self._conditions, self.unchecked
        if not is_checked:
            self._conditions, self.unchecked = {}, {}

        def case(options: Sequence[Typed]) -> tuple[str, Callable[[], Typed | None]]:
            pairs = list(zip(values, options, strict=True))
            condition = self.both(*(self.has_type(value, option.type) for value, option in pairs))
            return condition, lambda: work(
                *(o if o is value else self.option(value, o) for value, o in pairs)
            )

        result = self.either(list(map(case, itertools.product(*(value.options for value in values)))))
        if not is_checked:
            self._conditions, self.unchecked = waiting
        return result

    def tick(self, countdown: Typed, work: int, helper: str = "pause_loop") -> Typed:
        """Count the work, and pause for signals and other threads when enough has been done."""
        left = self.pure(f"sub i64 {countdown.part}, {work}")

        def pause() -> Typed:
            self.succeeds(self.emit(self.call_text(helper, "i32", FRAME)), PAUSED)
            return Typed(INT, [self.load("%frame", FACTS["budget"], "i64")])

        cases = [(self.pure(f"icmp sgt i64 {left}, 0"), lambda: Typed(INT, [left])), ("true", pause)]
        result: Typed = self.either(cases, is_likely=True)
        return result
