"""Programs as JSON. Reading runs no code from the file, and admits only registered ops."""

import json
import keyword
import math
import operator
import os
from importlib import import_module
from typing import Any

import numpy as np

from nbdispatch.ops.registry import find
from nbdispatch.ops.tables import OPERATORS
from nbdispatch.program import files
from nbdispatch.program.ir import Place, Value
from nbdispatch.program.listing import (
    ATTRIBUTES,
    BUILTINS,
    MOST_INSTRUCTIONS,
    MOST_LEVELS,
    Listing,
    Ref,
    Spelling,
    Statement,
    as_name,
    is_recordable,
    refs_in,
    substitute,
)

FORMAT = "nbdispatch program"
VERSION = 2
LARGEST_FILE = 100_000_000

TYPES = {kind.__name__: kind for kind in (bool, int, float, complex)} | {
    f"numpy.{kind.__name__}": kind for kind in np.sctypeDict.values() if np.dtype(kind).kind in "biufc"
}
_WINDOW_KEYS = {"base_strides", "dtype", "shape", "offset", "strides"}


def _dtype_text(dtype: np.dtype[Any]) -> str:
    return str(dtype.type.__name__ if dtype.isnative and dtype.kind in "biufc" else dtype.str)


def _encoded(value: Any) -> Any:
    if isinstance(value, Ref):
        return {"value": value.number}
    if isinstance(value, np.generic):
        return {"scalar": [_dtype_text(value.dtype), _encoded(value.item())]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, complex):
        return {"complex": _encoded([value.real, value.imag])}
    if isinstance(value, np.dtype):
        return {"dtype": _dtype_text(value)}
    if isinstance(value, type):
        return {"type": next(name for name, kind in TYPES.items() if kind is value)}
    if isinstance(value, slice):
        return {"slice": _encoded([value.start, value.stop, value.step])}
    if isinstance(value, dict):
        return {"dict": [[_encoded(key), _encoded(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = list(map(_encoded, value))
        return items if isinstance(value, list) else {"tuple": items}
    return {"ellipsis": None} if value is ... else value


def _dtype(text: Any) -> np.dtype[Any]:
    if not isinstance(text, str) or np.dtype(text).kind in "OV":
        raise ValueError(f"{str(text)[:40]!r} is no dtype that a program can hold")
    return np.dtype(text)


def _decoded(value: Any, levels: int = MOST_LEVELS + 4) -> Any:
    if not levels:
        raise ValueError("an argument is nested too deeply")
    if isinstance(value, list):
        return [_decoded(item, levels - 1) for item in value]
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    content = content if tag == "dict" else _decoded(content, levels)
    match tag, content:
        case "value", int(number):
            return Ref(number)
        case "scalar", [name, int() | float() | complex() as number] if _dtype(name).kind in "biufc":
            return _dtype(name).type(number)
        case "float", "nan" | "inf" | "-inf":
            return float(content)
        case "complex", [float(real), float(imaginary)]:
            return complex(real, imaginary)
        case "dtype", _:
            return _dtype(content)
        case "type", str(name) if name in TYPES:
            return TYPES[name]
        case "slice", [_, _, _]:
            return slice(*content)
        case "tuple", list(items):
            return tuple(items)
        case "dict", list(pairs) if all(isinstance(key, str | int) for key, _ in pairs):
            return {key: _decoded(item, levels - 1) for key, item in pairs}
        case "ellipsis", None:
            return ...
    raise ValueError(f"an argument tagged {tag[:40]!r} is not understood")


def _statement_record(statement: Statement) -> dict[str, Any]:
    record = {"op": statement.op, "as": statement.spelling, "args": _encoded(list(statement.args))}
    if statement.kwargs:
        record["kwargs"] = {name: _encoded(value) for name, value in statement.kwargs.items()}
    if statement.formulas:
        record["formulas"] = list(statement.formulas.items())
    return record | {
        "result": substitute(statement.result, lambda ref: ref.number),
        "line": statement.place.line,
        "backend": statement.backend,
        "kernel": statement.kernel,
        "seconds": statement.seconds and round(statement.seconds, 9),
    }


def save(listing: Listing, path: str | os.PathLike[str]) -> None:
    """One instruction to a line, so that the file can be read and compared."""
    head = {
        "format": FORMAT,
        "version": VERSION,
        "inputs": {name: ref.number for name, ref in listing.inputs.items()},
        "keywords": {name: _encoded(list(pair)) for name, pair in listing.keywords.items()},
        "any_shape": sorted(ref.number for ref in listing.any_shape),
        "names": [[ref.number, name] for ref, name in listing.names.items()],
        "constants": {name: _encoded(value) for name, value in listing.constants.items()},
        "returns": _encoded(listing.returns),
        "omitted": listing.omitted,
        "refusal": listing.refusal,
        "types": [[_dtype_text(value.dtype), value.shape] for value in listing.types],
    }
    fields = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in head.items()]
    statements = ",\n  ".join(json.dumps(_statement_record(statement)) for statement in listing.statements)
    text = "{\n " + ",\n ".join([*fields, f'"instructions": [\n  {statements}\n ]']) + "\n}\n"
    if len(text) > LARGEST_FILE:
        raise ValueError(f"the program would be larger than the limit of {LARGEST_FILE:,} bytes for a file")
    files.write_text(path, text)


def _field(record: Any, name: str, *kinds: type | None) -> Any:
    if not isinstance(record, dict) or name not in record:
        raise ValueError(f"{name!r} is missing")
    if (None if record[name] is None else type(record[name])) not in kinds:
        raise ValueError(f"{name!r} has a value of the wrong type")
    return record[name]


def _is_recordable(name: str) -> bool:
    if name.startswith("special."):
        import_module("scipy.special")
    return find(name).name == name and is_recordable(find(name))


def _is_allowed(statement: Statement) -> bool:
    op = statement.op
    match statement.spelling, statement.args, statement.result:
        case Spelling.FUNCTION, _, _:
            return _is_recordable(op) and op not in ("getitem", "setitem")
        case Spelling.METHOD, [Ref(), *_], _:
            return _is_recordable(op) and op in vars(np.ndarray)
        case Spelling.WINDOW, [Ref()], _:
            return op == "view" and statement.kwargs.keys() == _WINDOW_KEYS
        case _ if statement.kwargs:
            return False
        case Spelling.CHECK, [Ref(), _], None:
            return op in ("value", "truth", "shape", "dtype")
        case Spelling.BUILTIN, [_, *_], Ref():
            return op in BUILTINS
        case Spelling.ATTRIBUTE, [Ref()], _:
            return op in ATTRIBUTES
        case Spelling.IN_PLACE, [Ref(), _], None:
            return op in OPERATORS and OPERATORS[op].in_place is not None
        case Spelling.OPERATOR, args, _ if op in OPERATORS:
            return len(args) == find(op).arity
        case Spelling.OPERATOR, [Ref(), _], Ref() | tuple():
            return op == "getitem"
        case Spelling.OPERATOR, [Ref(), _, _], None:
            return op == "setitem"
    return False


def _read_statement(record: Any) -> Statement:
    result = _field(record, "result", int, list, None)
    kwargs = _field(record, "kwargs", dict) if "kwargs" in record else {}
    if not all(name.isascii() and name.isidentifier() and not keyword.iskeyword(name) for name in kwargs):
        raise ValueError("a keyword is not a name")
    statement = Statement(
        _field(record, "op", str),
        Spelling(_field(record, "as", str)),
        tuple(_decoded(_field(record, "args", list))),
        {name: _decoded(value) for name, value in kwargs.items()},
        Ref(result) if isinstance(result, int) else None if result is None else tuple(map(Ref, result)),
        Place("", _field(record, "line", int)),
        _field(record, "backend", str),
        _field(record, "kernel", int, None),
        _field(record, "seconds", float, int, None),
    )
    if "formulas" in record:
        statement.formulas = {operator.index(at): str(text) for at, text in _field(record, "formulas", list)}
    if statement.seconds is not None and not 0 <= statement.seconds < math.inf:
        raise ValueError("its time is not a number of seconds")
    if not _is_allowed(statement):
        raise ValueError(f"a program may not use {statement.op[:40]!r} in this way")
    return statement


def _read_wording(content: dict[str, Any], listing: Listing) -> None:
    """What version 1 lacks."""
    for name, pair in _field(content, "keywords", dict).items():
        match _decoded(pair):
            case [Ref() as ref, float(value)] if name not in listing.inputs:
                listing.keywords[name] = ref, value
            case _:
                raise ValueError("a keyword is not a float with a name of its own")
    listing.any_shape = set(map(Ref, _field(content, "any_shape", list)))
    listing.names = {Ref(number): as_name(str(name)) for number, name in _field(content, "names", list)}
    listing.constants = {name: _decoded(value) for name, value in _field(content, "constants", dict).items()}
    if not set(map(type, listing.constants.values())) <= {int, float, complex}:
        raise ValueError("a constant is not a number")


def _read_listing(content: dict[str, Any]) -> Listing:
    records = _field(content, "instructions", list)
    if len(records) > MOST_INSTRUCTIONS:
        raise ValueError(f"it has more than the limit of {MOST_INSTRUCTIONS:,} instructions")
    listing = Listing(
        inputs={name: Ref(number) for name, number in _field(content, "inputs", dict).items()},
        types=[
            Value(_dtype(dtype), tuple(map(operator.index, shape)))
            for dtype, shape in _field(content, "types", list)
        ],
        returns=_decoded(_field(content, "returns", dict, list, str, int, float, bool, None)),
        omitted=list(map(str, _field(content, "omitted", list))),
        refusal=_field(content, "refusal", str, None),
    )
    if content["version"] > 1:
        _read_wording(content, listing)
    if any(as_name(name) != name for name in (*listing.inputs, *listing.keywords, *listing.constants)):
        raise ValueError("an input's name is not a name")
    defined: set[Ref] = set()

    def define(refs: Any) -> None:
        for ref in refs:
            if type(ref.number) is not int or not 0 <= ref.number < len(listing.types) or ref in defined:
                raise ValueError("a value is defined twice or has no type")
            defined.add(ref)

    define(listing.inputs.values())
    define(ref for ref, _ in listing.keywords.values())
    for number, record in enumerate(records, 1):
        try:
            statement = _read_statement(record)
            if not defined.issuperset(statement.operands):
                raise ValueError("it uses a value that nothing has made")
            define(statement.results)
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise ValueError(f"instruction {number}: {error.args[0]}") from None
        listing.statements.append(statement)
    if not defined.issuperset(refs_in(listing.returns)):
        raise ValueError("it returns a value that nothing has made")
    return listing


def load(path: str | os.PathLike[str]) -> Listing:
    content = files.read(path, FORMAT, VERSION, LARGEST_FILE)
    try:
        return _read_listing(content)
    except (ValueError, TypeError, OverflowError, SyntaxError) as error:
        raise ValueError(f"{os.fspath(path)} is damaged: {error}") from None
