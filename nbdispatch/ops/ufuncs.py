"""One row for each ufunc: its operator, rounding, cost, GPU formula and gradient. See `Facts` for the fields.

A key may name several ufuncs. Without a row, NumPy's still run in CPU kernels, and SciPy's do not.
"""

import ast
import math
import operator

import numpy as np

from nbdispatch.ops.derivatives import (
    EXTREMUM,
    POWER,
    REMAINDER,
    arctan2,
    conjugated,
    nonzero,
    nonzero_where,
    psi,
    trigamma,
    widened,
)
from nbdispatch.ops.op import Facts, Operator

LN2, LN10, ROOT_PI, ROOT_TAU = math.log(2), math.log(10), math.sqrt(math.pi), math.sqrt(math.tau)


def _comparison(spelled: Operator, kinds: str = "biuf", exact: str = "f") -> Facts:
    return Facts(operator=spelled, exact=exact, cuda={kinds: f"{{0}} {spelled.symbol} {{1}}"})


def _bitwise(spelled: Operator, identity: str) -> Facts:
    formula = f"{{0}} {spelled.symbol} {{1}}"
    return Facts(
        operator=spelled, any_order=True, cost=1, cuda={"biu": formula}, cuda_identity={"biu": identity}
    )


NUMPY = {
    # Arithmetic
    "add": Facts(
        operator=Operator("+", ast.Add, operator.add, operator.iadd),
        exact="fc",
        any_order=True,
        cuda={"b": "{0} || {1}", "iu": "nd::wrap({0}) + nd::wrap({1})", "fc": "{0} + {1}"},
        cuda_identity={"biuf": "0", "c": "{{0, 0}}"},
        gradient=(lambda g, y, a, b: g, lambda g, y, a, b: g),
    ),
    "subtract": Facts(
        operator=Operator("-", ast.Sub, operator.sub, operator.isub),
        exact="fc",
        cuda={"iu": "nd::wrap({0}) - nd::wrap({1})", "fc": "{0} - {1}"},
        gradient=(lambda g, y, a, b: g, lambda g, y, a, b: -g),
    ),
    "multiply": Facts(
        operator=Operator("*", ast.Mult, operator.mul, operator.imul),
        exact="f",
        any_order=True,
        cuda={"b": "{0} && {1}", "iu": "nd::wrap({0}) * nd::wrap({1})", "fc": "{0} * {1}"},
        cuda_identity={"biuf": "1", "c": "{{1, 0}}"},
        gradient=(lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    ),
    "divide": Facts(
        operator=Operator("/", ast.Div, operator.truediv, operator.itruediv),
        exact="f",
        cost=3,
        complex_cost=9,
        cuda={"fc": "{0} / {1}"},
        gradient=(lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    ),
    "floor_divide": Facts(
        operator=Operator("//", ast.FloorDiv, operator.floordiv, operator.ifloordiv),
        exact="f",
        cost=20,
        cuda={"iu": "nd::int_floor_divide", "f": "nd::floor_divide"},
        stepwise=True,
    ),
    "remainder": Facts(
        operator=Operator("%", ast.Mod, operator.mod, operator.imod),
        exact="f",
        cost=20,
        cuda={"iu": "nd::int_remainder", "f": "nd::remainder"},
        gradient=REMAINDER,
    ),
    "fmod": Facts(exact="f", cost=20, cuda={"iu": "nd::int_fmod", "f": "nd::fmod"}, gradient=REMAINDER),
    "power": Facts(
        operator=Operator("**", ast.Pow, operator.pow, operator.ipow),
        cuda={"iu": "nd::int_power({0}, {1}, bad)", "fc": "nd::power"},
        cuda_finite=True,
        gradient=POWER,
    ),
    "float_power": Facts(cuda={"fc": "nd::power"}, cuda_finite=True, gradient=POWER),
    "matmul": Facts(operator=Operator("@", ast.MatMult, operator.matmul, operator.imatmul)),
    "negative": Facts(
        operator=Operator("-", ast.USub, operator.neg),
        exact="fc",
        cuda={"iu": "0 - nd::wrap({0})", "fc": "-{0}"},
        gradient=lambda g, y, x: -g,
    ),
    "positive": Facts(
        operator=Operator("+", ast.UAdd, operator.pos),
        exact="fc",
        cuda={"iufc": "{0}"},
        gradient=lambda g, y, x: g,
    ),
    "absolute": Facts(
        operator=Operator("abs", ast.Call, operator.abs),
        exact="f",
        complex_cost=6,
        cuda={"bu": "{0}", "i": "nd::magnitude", "f": "nd::fabs", "c": "nd::hypot({0}.re, {0}.im)"},
        gradient=lambda g, y, x: g * (conjugated(x) / nonzero(abs(x)) if x.dtype.kind == "c" else np.sign(x)),
    ),
    "fabs": Facts(exact="f", cuda={"f": "nd::fabs"}, gradient=lambda g, y, x: g * np.sign(x)),
    "conjugate": Facts(
        method="similar",
        exact="c",
        cuda={"iuf": "{0}", "c": "nd::conjugate"},
        gradient=lambda g, y, x: conjugated(g),
    ),
    "square": Facts(
        exact="f",
        cuda={"iu": "nd::wrap({0}) * nd::wrap({0})", "fc": "{0} * {0}"},
        gradient=lambda g, y, x: g * 2 * x,
    ),
    "reciprocal": Facts(
        exact="f",
        cost=3,
        cuda={"f": "{T}(1) / {0}", "c": "nd::reciprocal"},
        gradient=lambda g, y, x: -g * y * y,
    ),
    "sqrt": Facts(exact="f", cost=5, cuda={"fc": "nd::sqrt"}, gradient=lambda g, y, x: g / (2 * y)),
    "cbrt": Facts(cuda={"f": "nd::cbrt"}, gradient=lambda g, y, x: g / (3 * y * y)),
    "hypot": Facts(
        any_order=True,
        cuda={"f": "nd::hypot"},
        gradient=(lambda g, y, a, b: g * a / nonzero(y), lambda g, y, a, b: g * b / nonzero(y)),
    ),
    # Comparisons, logic and extrema
    "less": _comparison(Operator("<", ast.Lt, operator.lt)),
    "less_equal": _comparison(Operator("<=", ast.LtE, operator.le)),
    "greater": _comparison(Operator(">", ast.Gt, operator.gt)),
    "greater_equal": _comparison(Operator(">=", ast.GtE, operator.ge)),
    "equal": _comparison(Operator("==", ast.Eq, operator.eq), "biufc", exact="fc"),
    "not_equal": _comparison(Operator("!=", ast.NotEq, operator.ne), "biufc", exact="fc"),
    "logical_and": Facts(
        exact="f",
        any_order=True,
        cuda={"biufc": "nd::truth({0}) && nd::truth({1})"},
        cuda_identity={"b": "1"},
    ),
    "logical_or": Facts(
        exact="f",
        any_order=True,
        cuda={"biufc": "nd::truth({0}) || nd::truth({1})"},
        cuda_identity={"b": "0"},
    ),
    "logical_xor": Facts(
        exact="f",
        any_order=True,
        cuda={"biufc": "nd::truth({0}) != nd::truth({1})"},
        cuda_identity={"b": "0"},
    ),
    "logical_not": Facts(exact="f", cuda={"biufc": "!nd::truth({0})"}),
    "isnan": Facts(exact="f", cuda={"biufc": "nd::is_nan"}),
    "isinf": Facts(exact="f", cuda={"biu": "false", "fc": "nd::is_inf"}),
    "isfinite": Facts(exact="f", cuda={"biu": "true", "fc": "nd::is_finite"}),
    "isnat": Facts(fusable=False),  # kernels hold no dates
    "minimum": Facts(
        exact="f",
        any_order=True,
        cuda={"biuf": "nd::minimum"},
        cuda_identity={"b": "1", "iu": "{high}ULL", "f": "nd::inf()"},
        gradient=EXTREMUM,
    ),
    "maximum": Facts(
        exact="f",
        any_order=True,
        cuda={"biuf": "nd::maximum"},
        cuda_identity={"bu": "0", "i": "-{high}LL - 1", "f": "-nd::inf()"},
        gradient=EXTREMUM,
    ),
    "fmin": Facts(
        either_zero=True,
        any_order=True,
        cuda={"biuf": "nd::fmin"},
        cuda_identity={"b": "1", "iu": "{high}ULL", "f": "nd::nan()"},
        gradient=EXTREMUM,
    ),
    "fmax": Facts(
        either_zero=True,
        any_order=True,
        cuda={"biuf": "nd::fmax"},
        cuda_identity={"bu": "0", "i": "-{high}LL - 1", "f": "nd::nan()"},
        gradient=EXTREMUM,
    ),
    # Integers and their bits
    "bitwise_and": _bitwise(Operator("&", ast.BitAnd, operator.and_, operator.iand), identity="-1"),
    "bitwise_or": _bitwise(Operator("|", ast.BitOr, operator.or_, operator.ior), identity="0"),
    "bitwise_xor": _bitwise(Operator("^", ast.BitXor, operator.xor, operator.ixor), identity="0"),
    "invert": Facts(
        operator=Operator("~", ast.Invert, operator.invert), cost=1, cuda={"b": "!{0}", "iu": "~{0}"}
    ),
    "left_shift": Facts(
        operator=Operator("<<", ast.LShift, operator.lshift, operator.ilshift), cuda={"iu": "nd::left_shift"}
    ),
    "right_shift": Facts(
        operator=Operator(">>", ast.RShift, operator.rshift, operator.irshift), cuda={"iu": "nd::right_shift"}
    ),
    "bitwise_count": Facts(cost=1, cuda={"iu": "__popcll(nd::magnitude({0}))"}),
    "gcd": Facts(cuda={"iu": "nd::gcd(nd::magnitude({0}), nd::magnitude({1}))"}),
    "lcm": Facts(cuda={"iu": "nd::lcm(nd::magnitude({0}), nd::magnitude({1}))"}),
    # Rounding, and the parts of a float
    "floor": Facts(exact="f", cuda={"biu": "{0}", "f": "nd::floor"}, stepwise=True),
    "ceil": Facts(exact="f", cuda={"biu": "{0}", "f": "nd::ceil"}, stepwise=True),
    "trunc": Facts(exact="f", cuda={"biu": "{0}", "f": "nd::trunc"}, stepwise=True),
    "rint": Facts(exact="f", cuda={"fc": "nd::rint"}, stepwise=True),
    "sign": Facts(exact="f", cuda={"iuf": "nd::sign"}, stepwise=True),
    "signbit": Facts(exact="f", cuda={"f": "nd::sign_bit"}),
    "copysign": Facts(
        exact="f",
        cuda={"f": "nd::copysign"},
        gradient=(lambda g, y, a, b: g * np.sign(a) * np.sign(y), lambda g, y, a, b: None),
    ),
    "heaviside": Facts(cuda={"f": "nd::heaviside"}),
    "ldexp": Facts(cuda={"f": "nd::ldexp"}, gradient=lambda g, y, a, b: np.ldexp(g, b)),
    "nextafter": Facts(cuda={"f": "nd::nextafter"}, cuda_float16=False),
    "spacing": Facts(cuda={"f": "nd::spacing"}, cuda_float16=False),
    # Exponentials and logarithms
    "exp": Facts(cuda={"fc": "nd::exp"}, gradient=lambda g, y, x: g * y),
    "exp2": Facts(cuda={"f": "nd::exp2"}, gradient=lambda g, y, x: g * y * LN2),
    "expm1": Facts(cuda={"f": "nd::expm1"}, gradient=lambda g, y, x: g * np.exp(x)),
    "log": Facts(cuda={"fc": "nd::log"}, gradient=lambda g, y, x: g / x),
    "log2": Facts(cuda={"f": "nd::log2"}, gradient=lambda g, y, x: g / (x * LN2)),
    "log10": Facts(cuda={"f": "nd::log10"}, gradient=lambda g, y, x: g / (x * LN10)),
    "log1p": Facts(cuda={"f": "nd::log1p"}, gradient=lambda g, y, x: g / (1 + x)),
    "logaddexp": Facts(
        any_order=True,
        cuda={"f": "nd::logaddexp"},
        gradient=(lambda g, y, a, b: g * np.exp(a - y), lambda g, y, a, b: g * np.exp(b - y)),
    ),
    "logaddexp2": Facts(
        cuda={"f": "nd::logaddexp2"},
        gradient=(lambda g, y, a, b: g * np.exp2(a - y), lambda g, y, a, b: g * np.exp2(b - y)),
    ),
    # Trigonometry
    "sin": Facts(cuda={"fc": "nd::sin"}, cuda_finite=True, gradient=lambda g, y, x: g * np.cos(x)),
    "cos": Facts(cuda={"fc": "nd::cos"}, cuda_finite=True, gradient=lambda g, y, x: -g * np.sin(x)),
    "tan": Facts(cuda={"f": "nd::tan"}, gradient=lambda g, y, x: g * (1 + y * y)),
    "arcsin": Facts(cuda={"f": "nd::asin"}, gradient=lambda g, y, x: g / np.sqrt(1 - x * x)),
    "arccos": Facts(cuda={"f": "nd::acos"}, gradient=lambda g, y, x: -g / np.sqrt(1 - x * x)),
    "arctan": Facts(cuda={"f": "nd::atan"}, gradient=lambda g, y, x: g / (1 + x * x)),
    "arctan2": Facts(cuda={"f": "nd::atan2"}, gradient=(arctan2, lambda g, y, a, b: -arctan2(g, y, b, a))),
    "sinh": Facts(cuda={"fc": "nd::sinh"}, cuda_finite=True, gradient=lambda g, y, x: g * np.cosh(x)),
    "cosh": Facts(cuda={"fc": "nd::cosh"}, cuda_finite=True, gradient=lambda g, y, x: g * np.sinh(x)),
    "tanh": Facts(cuda={"f": "nd::tanh"}, gradient=lambda g, y, x: g * (1 - y * y)),
    "arcsinh": Facts(cuda={"f": "nd::asinh"}, gradient=lambda g, y, x: g / np.hypot(x, 1)),
    "arccosh": Facts(cuda={"f": "nd::acosh"}, gradient=lambda g, y, x: g / np.sqrt(x * x - 1)),
    "arctanh": Facts(cuda={"f": "nd::atanh"}, gradient=lambda g, y, x: g / (1 - x * x)),
    "deg2rad radians": Facts(
        cuda={"f": "{0} * ({pi} / {T}(180))"}, gradient=lambda g, y, x: g * (math.pi / 180)
    ),
    "rad2deg degrees": Facts(
        cuda={"f": "{0} * ({T}(180) / {pi})"}, gradient=lambda g, y, x: g * (180 / math.pi)
    ),
}

# A loop that calls back into Python, to warn or to raise, must not run on the engine's threads.
# Those that are fusable do so only when `scipy.special.errstate` asks for it.
SPECIAL = {
    "cbrt": Facts(cuda={"f": "nd::cbrt"}),
    "entr": Facts(cuda={"f": "nd::entr"}),
    "erf": Facts(cuda={"f": "nd::erf"}, gradient=lambda g, y, x: g * np.exp(-x * x) * (2 / ROOT_PI)),
    "erfc": Facts(cuda={"f": "nd::erfc"}, gradient=lambda g, y, x: g * np.exp(-x * x) * (-2 / ROOT_PI)),
    "erfcinv": Facts(cuda={"f": "nd::erfcinv"}, gradient=lambda g, y, x: g * np.exp(y * y) * (-ROOT_PI / 2)),
    "erfinv": Facts(
        fusable=False, cuda={"f": "nd::erfinv"}, gradient=lambda g, y, x: g * np.exp(y * y) * (ROOT_PI / 2)
    ),
    "exp10": Facts(cuda={"f": "nd::exp10"}),
    "exp2": Facts(cuda={"f": "nd::exp2"}),
    "expit": Facts(cuda={"f": "nd::expit"}, gradient=lambda g, y, x: g * y * (1 - y)),
    "expm1": Facts(cuda={"f": "nd::expm1"}, gradient=lambda g, y, x: g * np.exp(x)),
    "gamma": Facts(cuda={"f": "nd::tgamma"}, gradient=lambda g, y, x: g * y * psi(x)),
    "gammaln": Facts(cuda={"f": "nd::gammaln"}, gradient=lambda g, y, x: g * psi(x)),
    "huber": Facts(arity=2, cuda={"f": "nd::huber"}),
    "log1p": Facts(cuda={"f": "nd::log1p"}, gradient=lambda g, y, x: g / (1 + x)),
    "log_expit": Facts(cuda={"f": "nd::log_expit"}, gradient=lambda g, y, x: -g * np.expm1(y)),
    "logit": Facts(cuda={"f": "nd::logit"}, gradient=lambda g, y, x: g / (x * (1 - x))),
    "ndtr": Facts(cuda={"f": "nd::normcdf"}, gradient=lambda g, y, x: g * np.exp(-x * x / 2) / ROOT_TAU),
    "ndtri": Facts(cuda={"f": "nd::normcdfinv"}, gradient=lambda g, y, x: g * np.exp(y * y / 2) * ROOT_TAU),
    "log_ndtr": Facts(in_cupy=True, gradient=lambda g, y, x: g * np.exp(-x * x / 2 - y) / ROOT_TAU),
    "psi": Facts(in_cupy=True, gradient=lambda g, y, x: g * trigamma(x)),
    "betaln": Facts(
        arity=2,
        in_cupy=True,
        gradient=(lambda g, y, a, b: g * (psi(a) - psi(a + b)), lambda g, y, a, b: g * (psi(b) - psi(a + b))),
    ),
    "xlog1py": Facts(arity=2, cuda={"f": "nd::xlog1py"}),
    "xlogy": Facts(
        arity=2,
        cuda={"f": "nd::xlogy"},
        gradient=(
            lambda g, y, a, b: g * np.log(widened(b, y)),
            lambda g, y, a, b: g * a / nonzero_where(b, a == 0),
        ),
    ),
    "cosm1 ellipk ellipkm1 erfcx exp1 expi exprel": Facts(in_cupy=True),
    "i0 i0e i1 i1e j0 j1 k0 k0e k1 k1e y0 y1": Facts(in_cupy=True),
    "beta binom gammainc gammaincc gammainccinv gammaincinv poch": Facts(arity=2, in_cupy=True),
    "boxcox boxcox1p inv_boxcox inv_boxcox1p kl_div pseudo_huber rel_entr": Facts(arity=2, in_cupy=True),
    "chdtr chdtrc pdtr pdtrc": Facts(arity=2, in_cupy=True),
    "gdtr gdtrc": Facts(arity=3, in_cupy=True),
    "betainc betaincinv": Facts(arity=3, fusable=False, in_cupy=True),
    "bei beip ber berp cosdg cotdg dawsn ellipe erfi gammasgn kei ker loggamma ndtri_exp": Facts(),
    "rgamma sindg spence tandg wofz zetac": Facts(),
    "ellipeinc ellipkinc hankel1 hankel2 iv ive jv jve kv kve owens_t yv yve": Facts(arity=2),
    "radian voigt_profile": Facts(arity=3),
}
