"""Attributes of modules, classes, arrays, numbers and the user's objects, and variables in cells."""

import sys
from collections import namedtuple
from types import MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from nbdispatch.compiler import containers, views
from nbdispatch.compiler.boxes import (
    call_pure,
    composite,
    constant,
    evaluated,
    search,
    unboxed,
    with_example,
)
from nbdispatch.compiler.containers import class_member
from nbdispatch.compiler.context import Context, Unsupported
from nbdispatch.compiler.types import (
    FACTS,
    FLOAT,
    FLOAT64,
    INT,
    NOTHING,
    OBJECT,
    POINTER,
    exactly,
    instance,
)
from nbdispatch.compiler.values import Typed
from nbdispatch.runtime.unbound import UNBOUND

_PLAIN_LOOKUPS = [vars(kind).get("__getattribute__") for kind in (object, SimpleNamespace, tuple)]
_PLAIN_STORES = [vars(kind).get("__setattr__") for kind in (object, SimpleNamespace)]
_TUPLE_FIELD = type(vars(namedtuple("Pair", "first"))["first"])
_HEAP_TYPE = 1 << 9


def method(owner: Typed, name: str) -> Typed:
    """Of a builtin class, or of one of NumPy's."""
    return composite(getattr, [owner, Typed(exactly(name))])


def field(c: Context, owner: Typed, name: str) -> Typed:
    """Of one of Python's own objects, such as a function."""
    if not owner.slot:
        raise Unsupported(f"a {type(owner.example).__name__} that changes from turn to turn")
    return c.input("FIELD", owner, name, getattr(owner.example, name))


def _of_array(c: Context, value: Typed, name: str) -> Typed:
    if name == "T":
        return views.transposed(c, value)
    if name == "shape":
        return composite(tuple, views.shape_of(c, value))
    if name == "size":
        size, *others = views.lengths(c, value)
        for other in others:
            size = c.pure(f"mul i64 {size}, {other}")
        return Typed(INT, [size], value.example.size)
    if name in ("ndim", "dtype"):
        return constant(c, value.type.ndim if name == "ndim" else np.dtype(value.type.of))
    if name in ("real", "imag"):
        return call_pure(c, getattr, [value, constant(c, name)])
    return _builtin_method(value, np.ndarray, name)


def _builtin_method(owner: Typed, kind: type, name: str) -> Typed:
    if not callable(getattr(kind, name, None)):
        raise Unsupported(f"the attribute {name} of a {kind.__name__}")
    return method(owner, name)


def _is_descriptor(value: Typed) -> bool:
    return value.type != NOTHING and hasattr(type(value.example), "__get__")


def _own(example: Any, name: str) -> Any:
    member = getattr(type(example), name, None)
    if isinstance(member, MemberDescriptorType):
        return evaluated(member.__get__, example)
    own = evaluated(object.__getattribute__, example, "__dict__")
    return UNBOUND if own is UNBOUND else own.get(name, UNBOUND)


def _place_of(c: Context, owner: Typed, name: str) -> dict[str, Any]:
    return {
        "callee": sys.intern(name),
        "is_member": class_member(c, owner.type, name).type == instance(MemberDescriptorType),
    }


def _shares_its_dict(owner: Any) -> bool:
    return sys.getrefcount(evaluated(object.__getattribute__, owner, "__dict__")) > 2


def _may_change_as_key(c: Context, owner: Typed, name: str) -> bool:
    """Through `vars(owner)`."""
    if not (c.knows("changes dicts") or c.knows("assigns key", name)) or not owner.type.of.__dictoffset__:
        return False
    is_shared = _shares_its_dict(owner.example)
    c.input("CALL", owner, _shares_its_dict, is_shared, exactly(is_shared))
    return is_shared


def _index_of(getter: Any) -> int:
    """Of a named tuple's field."""
    return int(getter.__reduce__()[1][0])


def is_in_class(c: Context, owner: Typed, name: str) -> bool:
    return class_member(c, owner.type, name).type not in (NOTHING, instance(MemberDescriptorType))


def _own_attribute(c: Context, owner: Typed, name: str, may_be_absent: bool) -> Typed:
    example = _own(owner.example, name)
    if owner.slot and not c.knows("assigns attribute", name) and not _may_change_as_key(c, owner, name):
        return c.input("ATTRIBUTE", owner, name, example)
    examples = containers.samples(c, owner.example, lambda each: [_own(each, name)], key=name)
    if may_be_absent:
        c.lessons.types[c.site].setdefault(NOTHING, UNBOUND)
    c.spend(7)
    return unboxed(c, search(c, "find_attribute", [owner], **_place_of(c, owner, name))[0], examples)


def _of_instance(c: Context, owner: Typed, name: str) -> Typed:
    kind = owner.type
    if name.startswith("__") and name.endswith("__"):
        raise Unsupported(f"the attribute {name}")
    if class_member(c, kind, "__getattribute__", is_exact=True).example not in _PLAIN_LOOKUPS:
        raise Unsupported(f"an attribute of a {kind}")
    member = class_member(c, kind, name)
    if member.type == instance(property) and not is_in_class(c, owner, "__getattr__"):
        return composite(property, [field(c, member, "fget"), owner])
    if member.type == instance(_TUPLE_FIELD) and containers.is_tuple(c, owner):
        index = _index_of(member.example)
        c.input("CALL", member, _index_of, index, exactly(index))
        return containers.load(c, owner, constant(c, index))
    is_slot = member.type == instance(MemberDescriptorType) and kind.of.__flags__ & _HEAP_TYPE
    is_method = member.type.form == "FUNCTION" or member.type in map(instance, (staticmethod, classmethod))
    if _is_descriptor(member) and not is_slot and not is_method:
        raise Unsupported(f"the attribute {name} of a {kind}")

    def found(own: Typed) -> Typed:
        if own.type != NOTHING:
            return own
        if member.type == NOTHING or is_slot:
            raise Unsupported(f"the attribute {name}, which a {kind} lacks")
        if member.type == instance(classmethod):
            raise Unsupported("a class method that is called on an instance")
        return (
            composite(MethodType, [member, owner])
            if member.type.form == "FUNCTION"
            else _unwrapped(c, member, owner)
        )

    is_shadowed = _own(owner.example, name) is not UNBOUND
    result: Typed = c.each(
        [_own_attribute(c, owner, name, member.type != NOTHING and not is_slot and not is_shadowed)], found
    )
    return result


def _unwrapped(c: Context, member: Typed, owner: Typed) -> Typed:
    if member.type == instance(classmethod):
        return composite(MethodType, [field(c, member, "__func__"), owner])
    return field(c, member, "__func__") if member.type == instance(staticmethod) else member


def load(c: Context, owner: Typed, name: str) -> Typed:
    """A property comes as a composite of its getter and the owner, for the caller to call."""
    kind, found = owner.type, UNBOUND
    if kind.is_array:
        return _of_array(c, owner, name)
    if kind.is_number and kind.kind == "c" and name in ("real", "imag"):
        part = Typed(FLOAT64 if kind.is_numpy else FLOAT, [owner.parts[name == "imag"]])
        return with_example(part, getattr, owner, constant(c, name))
    if kind.is_number and name in ("real", "imag"):
        return call_pure(c, getattr, [owner, constant(c, name)])
    if kind.form == "CONSTANT":
        if type(kind.of) is ModuleType and owner.slot and kind.of.__name__ != "__main__":
            found = c.input("ATTRIBUTE", owner, name, vars(kind.of).get(name, UNBOUND))
        elif type(kind.of) is type and not name.startswith("__"):
            member = class_member(c, kind, name)
            is_known = not _is_descriptor(member) or member.type.of in (staticmethod, classmethod)
            found = _unwrapped(c, member, owner) if is_known or member.type.form == "FUNCTION" else UNBOUND
        elif type(kind.of) is np.ufunc:
            return _builtin_method(owner, np.ufunc, name)
        if not isinstance(found, Typed) or found.type == NOTHING:
            raise Unsupported(f"the attribute {name} of {kind}")
        return found
    if kind.form in ("OBJECT", "FUNCTION") or not isinstance(kind.of, type):
        raise Unsupported(f"an attribute of a {type(owner.example).__name__}")
    if is_library_class(kind.of):
        return _builtin_method(owner, kind.of, name)
    return _of_instance(c, owner, name)


def is_library_class(kind: type) -> bool:
    """One whose methods the compiler may know by their names."""
    is_random = (kind.__module__, kind.__name__) == ("random", "Random")
    is_ours = kind.__module__.partition(".")[0] in (
        "builtins",
        "numpy",
        "collections",
    ) and "_fields" not in vars(kind)
    return is_random or is_ours


def check_store(c: Context, owner: Typed, name: str) -> None:
    kind = owner.type
    if (
        kind.form != "INSTANCE"
        or is_library_class(kind.of)
        or (name.startswith("__") and name.endswith("__"))
    ):
        raise Unsupported(f"a store into an attribute of a {owner}")
    member = class_member(c, kind, name)
    is_plain = member.type == instance(MemberDescriptorType) or not _is_descriptor(member)
    if class_member(c, kind, "__setattr__", is_exact=True).example not in _PLAIN_STORES or not is_plain:
        raise Unsupported(f"a store into the attribute {name} of a {kind}")


def store(c: Context, owner: Typed, name: str, value: Typed) -> None:
    check_store(c, owner, name)
    c.declare("assigns attribute", name)
    containers.note_store(c, None, value, name)
    if id(owner.example) in c.lessons.stand_ins:
        object.__setattr__(owner.example, name, value.example)
    containers.run_store(c, "store_attribute", [owner, value], **_place_of(c, owner, name))


def _cell(c: Context, name: str) -> Typed:
    function = c.scope.function
    assert function
    closure = field(c, function, "__closure__")
    index = function.example.__code__.co_freevars.index(name)
    return c.input("ENTRY", closure, index, closure.example[index], OBJECT)


def load_cell(c: Context, name: str) -> Typed:
    cell = _cell(c, name)
    example = evaluated(getattr, cell.example, "cell_contents")
    if not c.knows("assigns cell", name):
        return c.input("CELL", cell, None, example)
    contents = c.load(cell.part, FACTS["cell_contents"], POINTER)
    c.guard(c.emit(f"icmp ne i8* {contents}, null"), f"{name}, which holds nothing")
    return unboxed(c, contents, containers.samples(c, UNBOUND, first=example, key=(name,)))


def store_cell(c: Context, name: str, value: Typed) -> None:
    c.declare("assigns cell", name)
    containers.note_store(c, None, value, (name,))
    containers.run_store(c, "store_cell", [_cell(c, name), value])
