"""Write one function of LLVM's text.

Pure instructions are shared, and placed before the outermost loop that their operands allow. So the code
needs none of LLVM's passes, which would take longer than all the rest. Pointers are typed, for LLVM 15."""

import itertools
import re
import struct

from nbdispatch.compiler.types import FACTS, POINTER

_NAMES = re.compile(r"%v\d+").findall


def real(value: float) -> str:
    """A constant of either width, which must be exact in it."""
    return f"0x{struct.pack('>d', value).hex()}"


def address(value: int, kind: str = POINTER) -> str:
    return f"inttoptr (i64 {value} to {kind})"


class BasicBlock:
    def __init__(self, label: str, depth: int, known: dict[str, str]) -> None:
        self.label, self.depth = label, depth
        self.known = known
        """The pure instructions and the checks that lie on every way here."""
        self.phis: list[str] = []
        self.lines: list[str] = []
        self.end = "unreachable"


class Emitter:
    def __init__(self) -> None:
        self._serials = itertools.count()
        self.entry = self.block = BasicBlock("entry", 0, {})
        self.blocks = [self.entry]
        self.preheaders: list[BasicBlock] = []
        """The block before each loop that is open."""
        self.declarations: set[str] = set()
        self._depths: dict[str, int] = {}

    def new_block(self) -> BasicBlock:
        """Every way to it must pass through the present block."""
        block = BasicBlock(f"b{next(self._serials)}", len(self.preheaders), self.block.known.copy())
        self.blocks.append(block)
        return block

    def name(self, block: BasicBlock) -> str:
        name = f"%v{next(self._serials)}"
        self._depths[name] = block.depth
        return name

    def emit(self, text: str, block: BasicBlock | None = None) -> str:
        block = block or self.block
        name = self.name(block)
        block.lines.append(f"{name} = {text}")
        return name

    def do(self, text: str) -> None:
        self.block.lines.append(text)

    def pure(self, text: str, block: BasicBlock | None = None) -> str:
        """An instruction that touches no memory and cannot trap."""
        if block:
            return self.emit(text, block)
        if name := self.block.known.get(text):
            return name
        depth = max(map(self._depths.__getitem__, _NAMES(text)), default=0)
        home = self.preheaders[depth] if depth < len(self.preheaders) else self.block
        name = home.known.get(text) or self.emit(text, home)
        home.known[text] = self.block.known[text] = name
        return name

    def select(self, condition: str, kind: str, yes: str, no: str) -> str:
        if yes == no or condition in ("true", "false"):
            return no if condition == "false" else yes
        return self.pure(f"select i1 {condition}, {kind} {yes}, {kind} {no}")

    def both(self, *conditions: str) -> str:
        result = "true"
        for condition in dict.fromkeys(conditions):
            if condition != "true":
                result = condition if result == "true" else self.pure(f"and i1 {result}, {condition}")
        return result

    def negated(self, condition: str) -> str:
        return {"true": "false", "false": "true"}.get(condition) or self.pure(f"xor i1 {condition}, true")

    def intrinsic(self, name: str, result: str, *args: tuple[str, str]) -> str:
        self.declarations.add(f"declare {result} @llvm.{name}({', '.join(kind for kind, _ in args)})")
        return self.pure(f"call {result} @llvm.{name}({', '.join(map(' '.join, args))})")

    def call_text(self, function: str | int, result: str, *args: tuple[str, str]) -> str:
        """By address, so that LLVM cannot put anything else in a function's place."""
        kind = f"{result} ({', '.join(kind for kind, _ in args)})*"
        callee = address(FACTS[function] if isinstance(function, str) else function, kind)
        return f"call {result} {callee}({', '.join(map(' '.join, args))})"

    def pointer(self, base: str, offset: str | int, kind: str, block: BasicBlock | None = None) -> str:
        """Left beside its use, where it folds into the instruction."""
        place = self.emit(f"getelementptr i8, i8* {base}, i64 {offset}", block) if offset else base
        return place if kind == "i8" else self.emit(f"bitcast i8* {place} to {kind}*", block)

    def load(self, base: str, offset: str | int, kind: str, block: BasicBlock | None = None) -> str:
        if kind == "i1":
            return self.emit(f"icmp ne i8 {self.load(base, offset, 'i8', block)}, 0", block)
        return self.emit(f"load {kind}, {kind}* {self.pointer(base, offset, kind, block)}", block)

    def store(self, base: str, offset: str | int, kind: str, value: str) -> None:
        if kind == "i1":
            kind, value = "i8", self.pure(f"zext i1 {value} to i8")
        self.do(f"store {kind} {value}, {kind}* {self.pointer(base, offset, kind)}")

    def jump(self, block: BasicBlock) -> None:
        self.block.end = f"br label %{block.label}"

    def branch(self, condition: str, yes: BasicBlock, no: BasicBlock, is_likely: bool = False) -> None:
        self.block.end = (
            f"br i1 {condition}, label %{yes.label}, label %{no.label}" + ", !prof !0" * is_likely
        )

    @property
    def size(self) -> int:
        """Roughly, in instructions."""
        return len(self._depths)


def function_text(blocks: list[BasicBlock], head: str) -> str:
    lines = [f"define {head} nounwind {{"]
    for block in blocks:
        lines += [f"{block.label}:", *block.phis, *block.lines, block.end]
    return "\n".join([*lines, "}"])
