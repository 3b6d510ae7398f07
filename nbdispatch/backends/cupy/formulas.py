"""The CUDA expression for each ufunc, cast and reduction. The functions they name are in `prelude.h`."""

import numpy as np

from nbdispatch.backends.base import Refusal
from nbdispatch.program.ir import DType, Instruction

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
DTYPES = frozenset(map(np.dtype, "?bhilqBHILQefdFD"))

Formula = dict[str, str]
"""Expressions by the kinds of the first argument. Float16 is computed in float32, as NumPy does it."""


def _library(kinds: str, names: str) -> dict[str, Formula]:
    """Functions of the prelude, as `ufunc` or `ufunc=function`."""
    pairs = (name.partition("=") for name in names.split())
    return {ufunc: {kinds: f"nd::{function or ufunc}({{all}})"} for ufunc, _, function in pairs}


COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
FINITE_IF_COMPLEX = ("sin", "cos", "sinh", "cosh", "power", "float_power")
_PI = "{T}(3.141592653589793)"

FORMULAS: dict[str, Formula] = {
    "add": {"b": "{0} || {1}", "iu": "nd::wrap({0}) + nd::wrap({1})", "fc": "{0} + {1}"},
    "subtract": {"iu": "nd::wrap({0}) - nd::wrap({1})", "fc": "{0} - {1}"},
    "multiply": {"b": "{0} && {1}", "iu": "nd::wrap({0}) * nd::wrap({1})", "fc": "{0} * {1}"},
    "divide": {"fc": "{0} / {1}"},
    "square": {"iu": "nd::wrap({0}) * nd::wrap({0})", "fc": "{0} * {0}"},
    "reciprocal": {"f": "{T}(1) / {0}", "c": "nd::reciprocal({0})"},
    "negative": {"iu": "0 - nd::wrap({0})", "fc": "-{0}"},
    "positive": {"iufc": "{0}"},
    "conjugate": {"iuf": "{0}", "c": "nd::conjugate({0})"},
    "absolute": {
        "bu": "{0}",
        "i": "nd::magnitude({0})",
        "f": "nd::fabs({0})",
        "c": "nd::hypot({0}.re, {0}.im)",
    },
    "floor_divide": {"iu": "nd::int_floor_divide({all})", "f": "nd::floor_divide({all})"},
    "remainder": {"iu": "nd::int_remainder({all})", "f": "nd::remainder({all})"},
    "fmod": {"iu": "nd::int_fmod({all})", "f": "nd::fmod({all})"},
    "power": {"iu": "nd::int_power({all}, bad)", "fc": "nd::power({all})"},
    "gcd": {"iu": "nd::gcd(nd::magnitude({0}), nd::magnitude({1}))"},
    "lcm": {"iu": "nd::lcm(nd::magnitude({0}), nd::magnitude({1}))"},
    "bitwise_and": {"biu": "{0} & {1}"},
    "bitwise_or": {"biu": "{0} | {1}"},
    "bitwise_xor": {"biu": "{0} ^ {1}"},
    "bitwise_count": {"iu": "__popcll(nd::magnitude({0}))"},
    "invert": {"b": "!{0}", "iu": "~{0}"},
    "logical_and": {"biufc": "nd::truth({0}) && nd::truth({1})"},
    "logical_or": {"biufc": "nd::truth({0}) || nd::truth({1})"},
    "logical_xor": {"biufc": "nd::truth({0}) != nd::truth({1})"},
    "logical_not": {"biufc": "!nd::truth({0})"},
    "isnan": {"biufc": "nd::is_nan({0})"},
    "isinf": {"biu": "false", "fc": "nd::is_inf({0})"},
    "isfinite": {"biu": "true", "fc": "nd::is_finite({0})"},
    **{name: {"biu": "{0}", "f": f"nd::{name}({{0}})"} for name in ("floor", "ceil", "trunc")},
    **{name: {"f": f"{{0}} * ({_PI} / {{T}}(180))"} for name in ("deg2rad", "radians")},
    **{name: {"f": f"{{0}} * ({{T}}(180) / {_PI})"} for name in ("rad2deg", "degrees")},
    **{
        name: {"biufc" if sign in ("==", "!=") else "biuf": f"{{0}} {sign} {{1}}"}
        for name, sign in COMPARISONS.items()
    },
    **_library("iu", "left_shift right_shift"),
    **_library("iuf", "sign"),
    **_library("biuf", "maximum minimum fmax fmin clip"),
    **_library("fc", "sqrt exp log rint sin cos sinh cosh float_power=power"),
    **_library(
        "f",
        """
        tan tanh arcsin=asin arccos=acos arctan=atan arctan2=atan2 arcsinh=asinh arccosh=acosh arctanh=atanh
        exp2 expm1 log2 log10 log1p logaddexp logaddexp2 cbrt hypot fabs copysign signbit=sign_bit heaviside
        ldexp nextafter spacing
        special.erf=erf special.erfc=erfc special.erfinv=erfinv special.erfcinv=erfcinv special.ndtr=normcdf
        special.ndtri=normcdfinv special.expit=expit special.logit=logit special.log_expit=log_expit
        special.gamma=tgamma special.gammaln=gammaln special.xlogy=xlogy special.xlog1py=xlog1py
        special.entr=entr special.huber=huber special.exp2=exp2 special.exp10=exp10 special.expm1=expm1
        special.log1p=log1p special.cbrt=cbrt
        """,
    ),
}
# Their answers are steps of the type itself, which float32 cannot stand in for.
_NO_FLOAT16 = ("nextafter", "spacing")

# What a reduction starts from, by the ufunc's name and then the kind. `{high}` is the largest integer.
IDENTITIES: dict[str, Formula] = {
    "add": {"biuf": "0", "c": "{{0, 0}}"},
    "multiply": {"biuf": "1", "c": "{{1, 0}}"},
    "minimum": {"b": "1", "iu": "{high}ULL", "f": "nd::inf()"},
    "maximum": {"bu": "0", "i": "-{high}LL - 1", "f": "-nd::inf()"},
    "fmin": {"b": "1", "iu": "{high}ULL", "f": "nd::nan()"},
    "fmax": {"bu": "0", "i": "-{high}LL - 1", "f": "nd::nan()"},
    "logical_and": {"b": "1"},
    "logical_or": {"b": "0"},
    "logical_xor": {"b": "0"},
    "bitwise_and": {"biu": "-1"},
    "bitwise_or": {"biu": "0"},
    "bitwise_xor": {"biu": "0"},
}


def c_type(dtype: DType) -> str:
    return "bool" if dtype.kind == "b" else f"nd::{dtype.kind}{8 * dtype.itemsize}"


def working(dtype: DType) -> DType:
    """The dtype in which arithmetic on `dtype` is done."""
    return F32 if dtype == np.float16 else dtype


def name_of(instruction: Instruction) -> str:
    """The row for an instruction's ufunc. SciPy has ufuncs named like NumPy's."""
    assert instruction.ufunc is not None
    return instruction.op.name if instruction.op.name.startswith("special.") else instruction.ufunc.__name__


def _look_up(table: dict[str, Formula], name: str, dtype: DType) -> str:
    if name not in table:
        raise Refusal(f"{name} has no GPU kernel")
    for kinds, text in table[name].items():
        if dtype.kind in kinds and not (dtype == np.float16 and name in _NO_FLOAT16):
            return text
    raise Refusal(f"{name} has no GPU kernel for {dtype.name}")


def apply(name: str, args: list[str], dtypes: tuple[DType, ...]) -> str:
    """A ufunc of `args`, which have the working forms of `dtypes`."""
    if name in COMPARISONS and dtypes[0].kind != dtypes[1].kind:
        return f"nd::compare({args[0]}, {args[1]}) {COMPARISONS[name]} 0"
    text = _look_up(FORMULAS, name, dtypes[0]).format(
        *args, all=", ".join(args), T=c_type(working(dtypes[0]))
    )
    return f"nd::finite({text}, bad)" if dtypes[0].kind == "c" and name in FINITE_IF_COMPLEX else text


def identity(name: str, dtype: DType) -> str:
    if dtype == np.float16 and name in ("add", "multiply"):
        raise Refusal("float16 totals depend too much on the order of their terms")
    text = _look_up(IDENTITIES, name, dtype).format(high=np.iinfo(dtype).max if dtype.kind in "iu" else 0)
    return c_type(working(dtype)) + (text if dtype.kind == "c" else f"({text})")


def integer_range(dtype: DType) -> tuple[float, float]:
    """The lowest value and the first that is too high, both exact as floats."""
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max + 1)


def cast(text: str, source: DType, to: DType) -> str:
    if source == to:
        return text
    if source == np.float16:
        return cast(f"nd::unpack({text})", F32, to)
    if to.kind == "b":
        return f"nd::truth({text})"
    if source.kind == "c" and to.kind != "c":
        raise Refusal("a cast that discards imaginary parts")
    if to.kind == "c" and source.kind != "c":
        return f"nd::to_complex({cast(text, source, np.finfo(to).dtype)})"
    if to == np.float16:
        return f"nd::pack({text if source == F64 else cast(text, source, F32)})"
    if source.kind == to.kind and to.kind in "fc":
        return f"nd::{'widen' if to.itemsize > source.itemsize else 'narrow'}({text})"
    if source.kind == "f":
        low, past_high = integer_range(to)
        return f"nd::to_integer<{c_type(to)}>({cast(text, source, F64)}, {low!r}, {past_high!r}, bad)"
    return f"{c_type(to)}({text})"
