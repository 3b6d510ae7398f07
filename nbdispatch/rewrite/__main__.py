"""Print a cell's source as it is rewritten. Each hook is shown under a name that says what it does."""

import argparse
import ast
import sys
from pathlib import Path

from nbdispatch.rewrite.barriers import Guarded
from nbdispatch.rewrite.limits import CannotRewrite, check_size
from nbdispatch.rewrite.links import HookSpec, Position
from nbdispatch.rewrite.statements import Statements


def link(spec: HookSpec, at: Position) -> ast.expr:
    kind = "" if spec.kind == "operator" else spec.kind
    is_deferred = spec.may_defer and spec.kind in ("operator", "call")  # others use the flag differently
    words = kind, spec.op, spec.name, spec.guard, "deferred" if is_deferred else ""
    return ast.Name("_".join(filter(None, words)), ast.Load())


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m nbdispatch.rewrite", description=__doc__)
    parser.add_argument("file", metavar="FILE", help="Python source, or - for standard input")
    parser.add_argument("--barriers", action="store_true", help="with the guards that a device needs")
    given = parser.parse_args()
    try:
        tree = ast.parse(sys.stdin.read() if given.file == "-" else Path(given.file).read_bytes(), given.file)
        check_size(tree.body)
    except (OSError, SyntaxError, CannotRewrite) as error:
        parser.error(str(error))
    tree.body = (Guarded if given.barriers else Statements)(link).block(tree.body)
    print(ast.unparse(tree))
