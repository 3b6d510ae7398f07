"""A program's lines for CuPy. An op that is not listed here as giving NumPy's answer runs on the host."""

from typing import Any

import numpy as np

from nbdispatch.ops.op import Kind
from nbdispatch.ops.tables import KINDS, OPERATORS, by_name, words
from nbdispatch.program.export.cupy_helpers import HELPERS, needed_by
from nbdispatch.program.export.forms import Form, Literal, written
from nbdispatch.program.export.lines import NumpyWriter, items_of, writes
from nbdispatch.program.listing import CHOOSERS, Listing, Ref, Spelling, Statement, refs_in

ANY_NUMBERS = words("""
    absolute add conjugate cos cosh divide equal exp isfinite isinf isnan log matmul multiply negative
    not_equal positive power sin sinh sqrt square subtract tan tanh
""")
REAL_NUMBERS = words("""
    arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or bitwise_xor cbrt ceil copysign
    deg2rad degrees exp2 expm1 fabs floor greater greater_equal hypot invert less less_equal log10 log1p log2
    logaddexp maximum minimum rad2deg radians rint sign signbit trunc
""")
OF_BOOLEANS = words("logical_and logical_not logical_or logical_xor")
OF_INTEGERS = words("floor_divide remainder")
SPECIAL = {f"special.{name}" for name in words("erf erfc expit gamma gammaln i0 j0 j1 logit ndtr")}

CALLS: dict[str, tuple[int, str]] = by_name(
    {
        "sum prod mean min max any all": (1, "axis * keepdims"),
        "var std": (1, "axis * ddof keepdims"),
        "cumsum cumprod sort argmin argmax flip expand_dims squeeze count_nonzero": (1, "axis"),
        "real imag angle copy ravel flatten conj nonzero flatnonzero trace ascontiguousarray": (1, ""),
        "zeros_like ones_like empty_like array asarray astype": (1, "dtype"),
        "diff": (1, "n axis"),
        "roll": (1, "shift axis"),
        "tile": (1, "reps"),
        "tril triu diag": (1, "k"),
        "swapaxes": (1, "axis1 axis2"),
        "moveaxis": (1, "source destination"),
        "broadcast_to": (1, "shape"),
        "stack concatenate": (1, "axis"),
        "vstack hstack column_stack": (1, ""),
        "dot outer vdot linalg.solve": (2, ""),
        "linalg.inv linalg.cholesky linalg.det linalg.eigvalsh": (1, ""),
        "linalg.norm": (1, "* axis keepdims"),
        "fft.fft fft.ifft fft.rfft": (1, "n axis norm"),
        "fft.irfft": (1, "n axis"),
        "fft.irfft2": (1, "s"),
        "fft.fft2 fft.ifft2 fft.fftn fft.ifftn fft.rfft2 fft.rfftn": (1, "* axes norm"),
        "fft.fftshift fft.ifftshift": (1, "axes"),
        "zeros ones empty": (0, "shape dtype"),
        "eye": (0, "N M k dtype"),
    }
)
"""How many arrays come first, and the constants that may follow. Those after `*` must be named."""
_ONLY_IF_FINITE = words("argmax argmin linalg.cholesky linalg.det linalg.eigvalsh linalg.inv linalg.solve")
_JOINS = words("array column_stack concatenate hstack stack vstack")
_RESHAPES = words("ravel reshape")
_TRANSPOSES = words("T mT asfortranarray moveaxis swapaxes transpose")


class CupyWriter(NumpyWriter):
    """A scalar that NumPy would compute is an array without axes here, or stays a scalar on the host."""

    def __init__(self, listing: Listing) -> None:
        super().__init__(listing)
        self.imports.add("import cupy as cp")
        for value in listing.types:
            if value.dtype.kind not in "biufc" or value.dtype.char in "gG" or not value.dtype.isnative:
                raise ValueError(f"CuPy has no arrays of {value.dtype}, which this program uses")
        self.on_host = {ref for ref, _ in listing.keywords.values()}
        self.roots: dict[Ref, Ref] = {}
        for statement in listing.statements:
            is_view = statement.op in KINDS[Kind.VIEW] or statement.spelling in (
                Spelling.ATTRIBUTE,
                Spelling.WINDOW,
            )
            if statement.operands and (
                is_view or (statement.op == "getitem" and self.is_basic(statement.args[1]))
            ):
                self.roots |= dict.fromkeys(statement.results, self.root(statement.operands[0]))
        self.changed = {
            self.root(ref) for each in listing.statements if writes(each) for ref in _targets(each)
        }
        self.has_transposes = any(
            each.op in _TRANSPOSES or "order" in each.kwargs for each in listing.statements
        )

    def root(self, ref: Ref) -> Ref:
        return self.roots.get(ref, ref)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, Ref) and bool(self.type_of(value).shape)

    def kind(self, value: Any) -> str:
        if isinstance(value, Ref):
            return self.type_of(value).dtype.kind
        return np.asarray(value).dtype.kind if isinstance(value, int | float | complex | np.generic) else "O"

    def helper(self, name: str, /, *args: Any, **kwargs: Any) -> Form:
        needed = needed_by(name) | self.helpers.keys()
        self.helpers = {key: text for key, text in HELPERS.items() if key in needed}
        self.imports |= {"import cupyx"} if name == "_if_finite" else set()
        return self.call(name, args, kwargs)

    def keeps_order(self, product: Statement) -> bool:
        return True

    def window(self, base: Ref, base_strides: Any, dtype: Any, shape: Any, offset: Any, strides: Any) -> Form:
        return self.call(
            "cp.ndarray", (shape, dtype, written("{}.data + {}", base, self.form(offset)), strides)
        )

    def numpys(self, statement: Statement) -> Literal:
        op = statement.op
        if op.startswith("special."):
            self.imports.add("import scipy.special")
            return Literal(f"scipy.{op}")
        if op in ("getitem", "setitem") or statement.spelling is Spelling.METHOD:
            return Literal(f"np.ndarray.{f'__{op}__' if statement.spelling is Spelling.OPERATOR else op}")
        return Literal(f"np.{op}")

    def by_numpy(self, statement: Statement) -> Form:
        args, kwargs = self.arguments(statement), statement.kwargs
        if any(ref in self.roots and self.root(ref) in self.changed for ref in statement.results):
            raise ValueError(
                f"CuPy cannot make the view at line {statement.place.line} ({statement.op}), "
                "whose memory the program writes to"
            )
        if statement.spelling is Spelling.IN_PLACE:  # its target may be an expression, which is written once
            method = Literal(f"np.ndarray.{OPERATORS[statement.op].method('i')}")
            return self.helper("_update_on_host", method, *args)
        if statement.spelling is Spelling.METHOD and not self.is_array(args[0]):
            args[0] = self.call("cp.asarray", args[:1])
        return self.helper(
            "_update_on_host" if writes(statement) else "_on_host", self.numpys(statement), *args, **kwargs
        )

    # Kinds of op. Each gives None for a call that is not CuPy's to make.

    def is_sound_ufunc(self, op: str, operands: tuple[Any, ...]) -> bool:
        kinds = set(map(self.kind, operands))
        if op == "power" and not kinds & set("fc"):
            return type(operands[1]) is int and operands[1] >= 0 and "b" not in kinds
        if op in SPECIAL:
            return all(isinstance(x, Ref) and self.type_of(x).dtype.char in "fd" for x in operands)
        if op in ("left_shift", "right_shift"):
            return kinds <= set("iu") and type(operands[1]) is int and 0 <= operands[1] < 8
        allowed = "biufc" * (op in ANY_NUMBERS) + "biuf" * (op in REAL_NUMBERS) + "b" * (op in OF_BOOLEANS)
        return bool(kinds) and kinds <= set(allowed + "iu" * (op in OF_INTEGERS))

    def elementwise(self, statement: Statement) -> Form | None:
        op, how, args = statement.op, statement.spelling, self.arguments(statement)
        has_only_out = all(name == "out" and self.is_array(x) for name, x in statement.kwargs.items())
        if not has_only_out or how is Spelling.METHOD:
            return None
        if op == "remainder" and "f" in (kinds := set(map(self.kind, statement.args))) and "O" not in kinds:
            if how is Spelling.IN_PLACE and args[0] not in self.inline:
                return written("{}[...] = {}", args[0], self.helper("_remainder", *args))
            return None if writes(statement) else self.helper("_remainder", *args)
        if not self.is_sound_ufunc(op, statement.args) or (op == "matmul" and writes(statement)):
            return None
        if how is not Spelling.FUNCTION or self.is_complex_product(statement):
            return super().code(statement)
        self.imports |= {"from cupyx.scipy import special"} if op in SPECIAL else set()
        return self.call(op if op in SPECIAL else f"cp.{op}", args, statement.kwargs)

    def plain_index(self, item: Any) -> Any:
        """CuPy takes an integer array without axes for an array of indices, which it would wrap."""
        if isinstance(item, slice):
            return slice(*map(self.plain_index, (item.start, item.stop, item.step)))
        return self.call("int", [item]) if isinstance(item, Ref) and not self.is_array(item) else item

    def indexing(self, statement: Statement) -> Form | None:
        array, index, *rest = statement.args
        items = items_of(index)
        kinds = {self.kind(x) if isinstance(x, Ref) else type(x) for x in items}
        is_mask = len(items) == 1 and self.is_array(items[0]) and kinds == {"b"}
        if not self.is_array(array) or (not is_mask and kinds & {"b", bool, np.bool, list, tuple}):
            return None
        is_basic = self.is_basic(index)
        plain = tuple(map(self.plain_index, items)) if isinstance(index, tuple) else self.plain_index(index)
        if not rest:
            if not is_basic and not is_mask:
                return self.helper("_take", array, plain)
            is_element = is_basic and not self.is_array(statement.result) and ... not in items
            part = self.subscript(array, plain)  # of one element too, it is a view
            return written("{}.copy()", part) if is_element and self.root(array) in self.changed else part
        [value] = rest
        if self.is_array(value) and is_mask:
            return self.helper("_store_where", array, items[0], value)
        if not is_basic and not is_mask:
            return self.helper("_store", array, plain, value)
        if self.is_array(value) and self.root(array) == self.root(value):
            value = written("{}.copy()", self.form(value))
        return self.store(array, plain, value)

    def is_plain_store(self, statement: Statement) -> bool:
        kinds = self.kind(statement.args[0]), self.kind(statement.args[2])
        return kinds[1] != "O" and (kinds[1] not in "fc" or kinds[0] in "fc") and kinds != ("f", "c")

    def listed(self, statement: Statement) -> Form | None:
        op, args, kwargs = statement.op, statement.args, statement.kwargs
        is_method, is_constant = statement.spelling is Spelling.METHOD, not refs_in((args[1:], kwargs))
        if op in ("reshape", "transpose") and is_constant and not kwargs and self.is_array(args[0]):
            return self.direct(statement) if is_method or len(args) < 3 else None
        if op == "where" and len(args) == 3 and self.is_array(args[0]) and "O" not in map(self.kind, args):
            return self.direct(statement) if any(map(self.is_array, args[1:])) else None
        if op == "clip" and len(args) == 3 and is_constant and not kwargs and self.kind(args[0]) == "f":
            is_plain = all(type(bound) in (int, float) and bound == bound for bound in args[1:])
            return (
                self.direct(statement) if is_plain and self.is_array(args[0]) and args[1] <= args[2] else None
            )
        if op == "einsum" and isinstance(args[0], str) and not kwargs and all(map(self.is_array, args[1:])):
            return self.direct(statement)
        if op not in CALLS or (op == "sort" and is_method):
            return None
        count, options = CALLS[op]
        operands = args[0] if op in _JOINS and args and isinstance(args[0], list | tuple) else args[:count]
        if (
            len(args) not in range(count, count + len(options.partition("*")[0].split()) + 1)
            or not kwargs.keys() <= set(options.split())
            or refs_in((args[count:], kwargs))
            or not all(map(self.is_array, operands))
            or not all(self.is_sound_operand(op, operand) for operand in operands)
        ):
            return None
        if statement.results and operands and op not in ("argmin", "argmax", "count_nonzero", "any", "all"):
            kinds, dtype = set(map(self.kind, operands)), self.type_of(statement.results[0]).dtype
            if op == "astype" and kinds == {"f"} and dtype.kind in "iu":
                return self.helper("_as_integers", args[0], dtype)
            if op in ("array", "asarray", "astype") and kinds & set("fc") and dtype.kind in "iu":
                return None
        if op in _ONLY_IF_FINITE:
            return self.helper("_if_finite", Literal(f"cp.{op}"), Literal(f"np.{op}"), *args, **kwargs)
        if op in ("fft.irfft", "fft.irfft2"):
            return self.helper(f"_{op[4:]}", *args, **kwargs) if self.kind(args[0]) == "c" else None
        return self.direct(statement)

    def is_sound_operand(self, op: str, operand: Ref) -> bool:
        value = self.type_of(operand)
        if op.startswith("linalg.") and op != "linalg.norm":  # NumPy solves in double precision
            return value.dtype.char in "dD" and len(value.shape) <= 2
        if op in ("min", "max", "sort", "argmin", "argmax") or op.startswith("fft.rfft"):
            return value.dtype.kind in "iuf" and value.dtype.char != "e"
        return value.dtype.char != "e" or op == "astype"

    def direct(self, statement: Statement) -> Form:
        if statement.spelling is Spelling.METHOD:
            return super().code(statement)
        return self.call(f"cp.{statement.op}", self.arguments(statement), statement.kwargs)

    def code(self, statement: Statement) -> Form:
        op, how = statement.op, statement.spelling
        gives_scalars = bool(statement.results) and not any(map(self.is_array, statement.results))
        if gives_scalars and (
            self.on_host.issuperset(statement.operands) or (how is Spelling.BUILTIN and op not in CHOOSERS)
        ):
            self.on_host.update(statement.results)
            if not op.startswith("special."):
                return super().code(statement)
        if how in (Spelling.CHECK, Spelling.WINDOW, Spelling.ATTRIBUTE, Spelling.BUILTIN):
            return super().code(statement)
        if op in _RESHAPES and self.has_transposes:
            root = self.root(statement.operands[0]) if statement.operands else None
            if root in self.changed and root in self.makers and len(self.type_of(root).shape) > 1:
                raise ValueError(
                    f"the {op} at line {statement.place.line} may be a view in CuPy and a copy in NumPy, "
                    "and the program writes to it"
                )
        if op in ("getitem", "setitem"):
            found = self.indexing(statement) if op == "getitem" or self.is_plain_store(statement) else None
        else:
            found = self.elementwise(statement) or self.listed(statement)
        return found or self.by_numpy(statement)


def _targets(statement: Statement) -> list[Ref]:
    """Those that it may write to."""
    if statement.op == "setitem" or statement.spelling is Spelling.IN_PLACE:
        return statement.operands[:1]
    return refs_in(statement.kwargs["out"]) if "out" in statement.kwargs else statement.operands
