"""A comprehension as a function with a loop, which the compiler takes like any other."""

import ast
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
ITEMS, RESULT, IS_IMMUTABLE = "@iterable", "@result", "@is_immutable"
BATCH = 4096

_KEEPERS = ("list", "sorted", "tuple")
_DECIDERS = ("any", "all")
_IMMUTABLE = (bool, int, float, complex, str, np.number, np.bool)
_FRESH = (ast.BinOp, ast.Compare, ast.Constant, ast.UnaryOp)
_TEMPLATES = {
    ast.ListComp: "RESULT.append(ELEMENT)",
    ast.SetComp: "RESULT.add(ELEMENT)",
    ast.DictComp: "ITEM = ELEMENT\nRESULT[ITEM] = VALUE",
    ast.GeneratorExp: "ITEM = ELEMENT\nRESULT.append(ITEM)",
}


def is_immutable(value: object) -> bool:
    return issubclass(type(value), _IMMUTABLE)


HELPERS = {IS_IMMUTABLE: is_immutable, "@len": len}
"""The hidden variables that a body needs."""


def adds_in_turn(consumer: str) -> bool:
    """From Python 3.12 `sum` carries a correction."""
    return consumer == "sum" and sys.version_info < (3, 12)


def takes_over(consumer: str) -> bool:
    """Whether the loop does the consumer's work itself, and so needs no list of the items."""
    return consumer in _DECIDERS or adds_in_turn(consumer)


def may_be_batched(node: ast.GeneratorExp, consumer: str) -> bool:
    """An item that the generator changes later must be consumed at once. Only the outer loop stops for it."""
    return (
        consumer in _KEEPERS
        or takes_over(consumer)
        or len(node.generators) == 1
        or isinstance(node.elt, _FRESH)
    )


def _filled(template: str, where: ast.AST, **parts: Any) -> list[ast.stmt]:
    names = {"RESULT": RESULT, "ITEM": "@item", "IS_IMMUTABLE": IS_IMMUTABLE, "LEN": "@len"}

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id) or ast.copy_location(ast.Name(names[node.id], node.ctx), where)

    tree = ast.parse(template)
    for node in ast.walk(tree):
        ast.copy_location(node, where)
    return list(Filler().visit(tree).body)


def name_of(node: Comprehension) -> str:
    return {ast.ListComp: "<listcomp>", ast.SetComp: "<setcomp>", ast.DictComp: "<dictcomp>"}.get(
        type(node), "<genexpr>"
    )


def empty(node: Comprehension, consumer: str) -> Any:
    """What its function adds to."""
    if adds_in_turn(consumer):
        return 0
    return set() if isinstance(node, ast.SetComp) else {} if isinstance(node, ast.DictComp) else []


def is_plain(node: Comprehension) -> bool:
    """Whether it would mean the same in a function."""
    return not any(
        isinstance(child, ast.NamedExpr | ast.Await)
        or getattr(child, "id", "") == "super"
        or getattr(child, "is_async", False)
        for child in ast.walk(node)
    )


def targets(node: Comprehension) -> set[str]:
    walked = (child for clause in node.generators for child in ast.walk(clause.target))
    return {child.id for child in walked if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store)}


def free_names(node: Comprehension, among: Iterable[str], mangled: Callable[[str], str]) -> list[str]:
    """Those that it reads, apart from its first iterable."""
    first, *others = node.generators
    parts = [*(getattr(node, name) for name in node._fields[:-1]), first.target, *first.ifs, *others]
    read = {child.id for part in parts for child in ast.walk(part) if isinstance(child, ast.Name)}
    return sorted({*map(mangled, read - targets(node))}.intersection(among))


def body_of(node: Comprehension, consumer: str = "", is_batched: bool = False) -> Sequence[ast.stmt]:
    """It adds to `RESULT` from `ITEMS`, and returns that. In batches, it returns whether more may come."""
    is_batched = is_batched and not adds_in_turn(consumer)
    element = node.key if isinstance(node, ast.DictComp) else node.elt
    template, result = _TEMPLATES[type(node)], "False" if is_batched else "RESULT"
    if consumer in _DECIDERS:
        verdict = consumer == "any"
        ending = f"RESULT.append({verdict}); return False" if is_batched else f"return {verdict}"
        template = f"if {'not ' * (not verdict)}ELEMENT: {ending}"
        result, is_batched = "False" if is_batched else str(not verdict), False
    elif adds_in_turn(consumer):
        template = "RESULT = RESULT + ELEMENT"
    body = _filled(template, element, ELEMENT=element, VALUE=getattr(node, "value", None))
    if adds_in_turn(consumer):
        vars(vars(body[0])["value"]).update(col_offset=0, end_col_offset=0)
    if is_batched and consumer not in _KEEPERS and len(node.generators) == 1:
        body += _filled("if not IS_IMMUTABLE(ITEM): return True", element)
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = [ast.copy_location(ast.If(test, body, []), test)]
        iterable = clause.iter
        if clause is node.generators[0]:
            iterable = ast.copy_location(ast.Name(ITEMS, ast.Load()), iterable)
            body += _filled(f"if LEN(RESULT) >= {BATCH}: return True", element) * is_batched
        body = [ast.copy_location(ast.For(clause.target, iterable, body, []), node)]
    return [*body, *_filled(f"return {result}", node)]
