"""A program as the source of one Python function, for NumPy or CuPy. Names in it stay names."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from nbdispatch.program.export.cupy import CupyWriter
from nbdispatch.program.export.forms import Form, Tag, line, literal, written
from nbdispatch.program.export.lines import GLOBALS, NumpyWriter
from nbdispatch.program.export.loops import rolled
from nbdispatch.program.export.printer import INDENT, Printer, tidy
from nbdispatch.program.listing import Listing, Ref, as_name
from nbdispatch.program.text import type_text

_WRITERS = {"numpy": NumpyWriter, "cupy": CupyWriter}


def _type_checks(listing: Listing, variable: str) -> Iterator[str]:
    """Lengths that the code read, and dtypes that it passed on, are constants in the program."""
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, ref in listing.inputs.items():
        wanted = listing.types[ref.number]
        has_name = wanted.dtype.isnative and wanted.dtype.kind not in "SU"
        dtype, ndim = wanted.dtype.name if has_name else wanted.dtype.str, len(wanted.shape)
        if ref in listing.any_shape:
            differs, kind = f"{{0}}.ndim != {ndim}", f"a {ndim}-d array of {dtype}"
        else:
            differs, kind = f"{{0}}.shape != {wanted.shape}", f"an array of {type_text(wanted)}"
        alike[f"if {differs} or {{0}}.dtype != {dtype!r}:", kind].append(name)
    for (test, kind), names in alike.items():
        if len(names) == 1:
            yield test.format(*names)
            yield f"{INDENT}raise ValueError({f'the input {names[0]!r} must be {kind}'!r})"
        else:
            yield f"for {variable} in ({', '.join(names)}):"
            yield INDENT + test.format(variable)
            message = f"each of {', '.join(names)} must be {kind}"
            yield f"{INDENT * 2}raise ValueError({message!r})"


def _name_results(node: Any, names: dict[Ref, str], name: str = "") -> None:
    """After their keys in the dict that is returned, lists that a loop collects included."""
    if isinstance(node, Ref) and name:
        names.setdefault(node, name)
    elif isinstance(node, Form) and node.tag is Tag.LIST and name:
        lists = {part.parts[0] for part in node.parts if isinstance(part, Form) and part.tag is Tag.ITEM}
        names |= {ref: name for ref in lists if isinstance(ref, Ref) and len(lists) == 1}


def _ending(nodes: list[Form], names: dict[Ref, str]) -> list[Form]:
    """`return a + b`, where the last line makes a value only to return it."""
    *body, last = nodes
    if body and body[-1].tag is Tag.LINE and len(targets := body[-1].parts[0].parts) == 1:
        returned = last.parts[1].parts[0]
        if returned == targets[0] and returned not in names:
            return [*body[:-1], line((), written("return {}", body[-1].parts[1]))]
    return nodes


def to_python(listing: Listing, library: str) -> str:
    if library not in _WRITERS:
        raise ValueError(f"programs are exported for 'numpy' or 'cupy', not for {library!r}")
    writer = _WRITERS[library](listing)
    parameters = listing.inputs | {name: ref for name, (ref, _) in listing.keywords.items()}
    names = listing.names | {ref: name for name, ref in parameters.items()}
    nodes = [*writer.lines(), line((), written("return {}", writer.form(listing.returns)))]
    nodes = rolled(nodes, names, len(listing.types))
    if isinstance(listing.returns, dict):
        for key, node in zip(listing.returns, nodes[-1].parts[1].parts[0].parts[1::2], strict=True):
            _name_results(node, names, as_name(str(key).partition("[")[0].rpartition(".")[2]))
    taken = {*GLOBALS, *writer.constants, *writer.helpers, "_", "__", "item", "part"}
    printer = Printer(_ending(nodes, names), parameters, names, taken, writer.builtin("range"))
    body = [*_type_checks(listing, as_name("given", {*parameters, *taken})), *printer.block(printer.nodes)]
    keywords = [f"{name}={tidy(literal(value).text)}" for name, (_, value) in listing.keywords.items()]
    signature = ", ".join([*listing.inputs, *["*"] * bool(keywords), *keywords])
    imports = "\n".join(sorted(writer.imports, key=lambda text: (text.startswith("from"), text)))
    constants = [(name, value) for name, value in listing.constants.items() if name in writer.constants]
    head = (
        imports + "\n" * bool(constants) + "".join(f"\n{n} = {tidy(literal(v).text)}" for n, v in constants)
    )
    function = f"\n{INDENT}".join([f"def program({signature}):", *body])
    return "\n\n\n".join([head, *writer.helpers.values(), function]) + "\n"
