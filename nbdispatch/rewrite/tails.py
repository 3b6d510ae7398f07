"""Find the local variables whose arrays may never need to be written.

In `d = x - m` followed by `return np.exp(-d * d)`, only hooks read `d`, and only hooks run until the function
ends. So `d` may hold a deferred op, which `held.c` writes if any other code could see it after all.
"""

import ast
from collections.abc import Iterator, Set

from nbdispatch.rewrite.expressions import is_watched, operation
from nbdispatch.rewrite.namespaces import names_in
from nbdispatch.runtime.spellings import is_fusable_method

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def _operands(node: ast.AST) -> list[ast.expr]:
    """Those that its hook takes while they are deferred."""
    match node:
        case ast.Call(ast.Attribute(owner, name), args) if is_fusable_method(name):
            return [owner, *args]
        case ast.Call(args=args):
            return args
    found = operation(node)
    return found[1] if found else []


def _target(statement: ast.stmt) -> str:
    match statement:
        case ast.Assign([ast.Name(name)], value) if is_watched(value):
            return name
    return ""


def _uses(name: str, statements: list[ast.stmt]) -> int:
    """Until it is assigned again. 0 if any is no operand."""
    loads = operands = 0
    for statement in statements:
        for node in ast.walk(vars(statement)["value"]):
            loads += type(node) is ast.Name and node.id == name
            operands += sum(type(each) is ast.Name and each.id == name for each in _operands(node))
        if _target(statement) == name:
            break
    return loads if loads == operands else 0


def _in_block(block: list[ast.stmt]) -> Iterator[tuple[ast.stmt, str, int]]:
    for statement in block:
        if isinstance(statement, ast.If):
            yield from (*_in_block(statement.body), *_in_block(statement.orelse))
    match block:
        case [_, *_, ast.Return(ast.expr() as value)] if is_watched(value):
            for start in reversed(range(len(block) - 1)):
                if not (name := _target(block[start])):
                    break
                value = vars(block[start])["value"]
                if (operation(value) or type(value) is ast.Call) and (
                    uses := _uses(name, block[start + 1 :])
                ):
                    yield block[start], name, uses


def held_in(body: list[ast.stmt], local: Set[str]) -> dict[ast.stmt, int]:
    """The assignments, each with the number of its uses. A variable that a loop shares stays as it is."""
    found = list(_in_block(body))
    nodes = (node for statement in body * bool(found) for node in ast.walk(statement))
    shared = names_in(node for node in nodes if isinstance(node, (ast.For, ast.While, *_COMPREHENSIONS)))
    return {statement: uses for statement, name, uses in found if name in local and name not in shared}
