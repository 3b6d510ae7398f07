"""What the package's modules may know of each other."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

import nbdispatch as nd
from nbdispatch import reasons
from nbdispatch.backends import catalogue

PACKAGE = Path(nd.__file__).parent
LAYERS = "ops program backends runtime compiler rewrite numpy autodiff report api notebook"
FIRST = ("_version", "costs", "reasons")
HOMES = {"IPython": "notebook", "ipywidgets": "notebook", "traitlets": "notebook", "matplotlib": "report"}
TREES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in PACKAGE.rglob("*.py")
}


def imports(tree):
    """Also those in functions, under TYPE_CHECKING, and by a name in a string."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                assert not level, "imports are absolute"
                yield from (f"{module}.{a.name}" if f"{module}.{a.name}" in TREES else module for a in names)
            case ast.Call(args=[ast.Constant(str(text)), *_]) if text in TREES and "." in text:
                yield text


def circle_in(trees):
    try:
        graphlib.TopologicalSorter({name: set(imports(tree)) for name, tree in trees.items()}).prepare()
    except graphlib.CycleError as error:
        return error.args[1]


def planted(tree):
    """Statements that change an imported module or class, or a list of another's while being imported."""
    imported = {
        (alias.asname or alias.name).partition(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("nbdispatch")
        for alias in node.names
        if alias.name[0].isupper() or f"{node.module}.{alias.name}" in TREES
    }
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name(owner), ctx=ast.Store()) | ast.Call(
                ast.Name("setattr"), [ast.Name(owner), *_]
            ):
                yield from [node.lineno] * (owner in imported)
    for node in tree.body:
        match node:
            case ast.Expr(ast.Call(ast.Attribute() as callee)):
                yield from [node.lineno] * (ast.unparse(callee).partition(".")[0] in imported)


def name_tests(tree):
    """Comparisons and patterns that hold a backend's name."""
    for node in ast.walk(tree):
        parts = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
        parts += [node.value] if isinstance(node, ast.MatchValue) else []
        for part in parts:
            for item in getattr(part, "elts", [part]):
                if isinstance(item, ast.Constant) and item.value in catalogue.BUILT_IN:
                    yield ast.unparse(node)


def found(search, outside=()):
    return {
        name: hits
        for name, tree in TREES.items()
        if not name.startswith(outside) and (hits := list(search(tree)))
    }


def test_a_folder_imports_only_from_those_before_it():
    order = [*FIRST, *LAYERS.split(), "command", "__main__"]
    for name, tree in TREES.items():
        layer = name.split(".")[1] if "." in name else "command"
        for package, folder, *_ in (f"{imported}.".split(".") for imported in imports(tree)):
            if package == "nbdispatch" and name != "nbdispatch":
                assert order.index(folder) <= order.index(layer), f"{name} imports {folder}"


def test_each_heavy_package_is_used_in_one_folder():
    for name, tree in TREES.items():
        running = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
        homes = {HOMES.get(imported.partition(".")[0]) for node in running for imported in imports(node)}
        assert homes <= {None, *name.split(".")[1:2]}, name


def test_there_is_no_import_circle():
    assert circle_in(TREES) is None


def test_no_module_plants_anything_in_another():
    assert found(planted) == {}


def test_nothing_outside_the_backends_tests_a_backends_name():
    about_packages = re.compile(r"__module__|__name__|sys\.modules|library_of")
    tests = found(name_tests, outside="nbdispatch.backends")
    assert [test for hits in tests.values() for test in hits if not about_packages.search(test)] == []


def test_the_runtime_knows_no_backends_insides():
    own = tuple(f"nbdispatch.backends.{name}" for name in catalogue.BUILT_IN)
    runtime = [tree for name, tree in TREES.items() if name.startswith("nbdispatch.runtime")]
    assert [name for tree in runtime for name in imports(tree) if name.startswith(own)] == []


def test_a_class_name_has_one_meaning():
    homes = defaultdict(list)
    for name, tree in TREES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(name)
    homes["Backend"].remove("nbdispatch.backends.plugins")  # the public name of what plugins derive from
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_every_reason_is_in_the_table_and_in_use():
    sources = {
        path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*") if path.suffix in (".py", ".c")
    }
    del sources[PACKAGE / "reasons.py"]
    text = "\n".join(sources.values())
    assert set(re.findall(r'(?:reasons\.|refuse\(")([A-Z_]+)\b', text)) - set(
        reasons.ReasonKind.__members__
    ) == {code.upper() for code in reasons.TABLE}
    assert not re.search(r"\bReason\(|reasons\.(CHOICE|FALLBACK|COPY|NOTE|VERDICT|ALARM)\(", text)


@pytest.mark.parametrize(
    ("search", "source"),
    [
        (planted, "from nbdispatch import costs\ndef f(): costs.finders = [f]"),
        (planted, "from nbdispatch import costs\ncosts.observers.append(print)"),
        (name_tests, "if row.backend in ('cupy', 'simulated'): pass"),
        (lambda tree: circle_in({"a": tree, "b": ast.parse("import a")}), "def f(): import b"),
    ],
)
def test_these_checks_can_fail(search, source):
    assert list(search(ast.parse(source)))
