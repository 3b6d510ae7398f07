"""The form in which a user's function runs while its gradient is taken.

NumPy hands a traced value the ops that it is an operand of, but not `np.array([x, y])`, `math.exp(x)` or
`plain[i] = x`. So each call, read and store goes by a helper. A call is still made from the user's frame,
and a nested function keeps its own code until it is called.
"""

import ast
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from nbdispatch.rewrite.expressions import OPS, changed, placed, position_of
from nbdispatch.rewrite.functions import recompiled
from nbdispatch.rewrite.links import Constants

_AS_WRITTEN = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.pattern, ast.Constant)


class Helpers(NamedTuple):
    seen: Callable[[Any], Any]
    """Takes each value that is read or returned, and gives the one to go on with."""
    callee: Callable[[Any], Any]
    """Gives what to call in place of a callable."""
    attribute: Callable[[Any, str], Any]
    items: Callable[[Any], Any]
    """Gives what to store an item in, or to update one of."""
    attributes: Callable[[Any], Any]
    """Gives what to update an attribute of."""
    updated: Callable[[Any, str, Any], Any]
    """An augmented assignment to a variable: from its value, the op's name and the operand, the new value."""
    matmul: Callable[[Any, Any], Any]
    formatted: Callable[[Any], Any]
    """Takes what follows `"text" %`."""


class _Follower:
    def __init__(self, helpers: Helpers, constants: Constants, class_name: str) -> None:
        self.helpers, self.constants, self.class_name = helpers, constants, class_name.lstrip("_")

    def through(self, helper: object, where: ast.AST, *args: ast.expr) -> ast.expr:
        at = position_of(where)
        return ast.Call(self.constants.constant(helper, at), [placed(arg, where) for arg in args], [], **at)

    def parts(self, node: Any) -> Any:
        return changed(node, **{name: self.visit(value) for name, value in ast.iter_fields(node)})

    def visit(self, node: Any) -> Any:
        if type(node) is list:
            return [self.visit(item) for item in node]
        if not isinstance(node, ast.AST) or isinstance(node, _AS_WRITTEN) or not node._fields:
            return node
        helpers = self.helpers
        match node:
            case ast.Name(ctx=ast.Load()) | ast.Subscript(ctx=ast.Load()):
                return self.through(helpers.seen, node, self.parts(node))
            case ast.Attribute(owner, name, ast.Load()):
                if self.class_name and name.startswith("__") and not name.endswith("__"):
                    name = f"_{self.class_name}{name}"
                return self.through(helpers.attribute, node, self.visit(owner), ast.Constant(name))
            case ast.Call(function, args, keywords):
                function = function if type(function) is ast.Name else self.visit(function)
                callee = self.through(helpers.callee, node.func, function)
                call = changed(node, func=callee, args=self.visit(args), keywords=self.visit(keywords))
                return self.through(helpers.seen, node, call)
            case ast.Subscript(ctx=ast.Store()):
                return self.target(node, helpers.items)
            case ast.AugAssign(ast.Name(name) as target, op, value):
                old, spelled = self.visit(changed(target, ctx=ast.Load())), ast.Constant(OPS[type(op)])
                new = self.through(helpers.updated, node, old, spelled, self.visit(value))
                return ast.Assign([target], new, **position_of(node))
            case ast.AugAssign(target, _, value):
                helper = helpers.items if type(target) is ast.Subscript else helpers.attributes
                return changed(node, target=self.target(target, helper), value=self.visit(value))
            case ast.AnnAssign(target, _, value):
                return changed(node, target=self.visit(target), value=self.visit(value))
            case ast.BinOp(left, ast.MatMult(), right):
                return self.through(helpers.matmul, node, self.visit(left), self.visit(right))
            case ast.BinOp(ast.Constant(str()), ast.Mod(), right):
                return changed(node, right=self.through(helpers.formatted, right, self.visit(right)))
        return self.parts(node)

    def target(self, node: Any, helper: object) -> Any:
        node = self.parts(node)
        return changed(node, value=self.through(helper, node.value, node.value))


def followed_code(function: FunctionType, helpers: Helpers) -> CodeType:
    """Raises CannotRewrite."""
    return recompiled(function, lambda body, constants, name: _Follower(helpers, constants, name).visit(body))
