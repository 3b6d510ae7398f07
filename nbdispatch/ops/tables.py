"""Which of NumPy's and SciPy's names are ops of which kind. Ufuncs need no row."""

import operator
from collections.abc import Callable
from typing import Any

from nbdispatch.ops.op import Kind


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


KINDS = {
    Kind.ELEMENTWISE: words("where clip astype"),
    Kind.REDUCTION: words("sum mean min max any all"),
    Kind.VIEW: words("""
        asarray asanyarray ascontiguousarray atleast_1d atleast_2d atleast_3d broadcast_to diagonal
        expand_dims flip fliplr flipud imag matrix_transpose moveaxis ravel real reshape rollaxis rot90
        squeeze swapaxes transpose view
    """),
    Kind.CREATION: words("""
        arange array copy empty empty_like eye fromfile fromiter full full_like geomspace identity indices
        linspace load loadtxt logspace meshgrid ones ones_like tri zeros zeros_like fft.fftfreq fft.rfftfreq
    """),
}

ALIASES = {
    "amax": "max",
    "amin": "min",
    "around": "round",
    "concat": "concatenate",
    "conj": "conjugate",
    "permute_dims": "transpose",
}

EXPORTS = words("item save savetxt savez savez_compressed tobytes tofile tolist")

# These compute nothing: they ask about an array, print it or configure NumPy.
NOT_OPS = words("""
    array2string array_repr array_str base_repr binary_repr broadcast_shapes byteswap can_cast common_type
    datetime_data dump dumps format_float_positional format_float_scientific from_dlpack frombuffer
    frompyfunc get_include get_printoptions getbufsize geterr geterrcall getfield info iscomplexobj isdtype
    isfortran isrealobj isscalar issubdtype iterable may_share_memory min_scalar_type mintypecode ndim
    nested_iters printoptions promote_types random.default_rng random.get_state random.seed random.set_state
    random.spawn resize result_type set_printoptions setbufsize seterr seterrcall setfield setflags shape
    shares_memory show_config show_runtime size test to_device typename
""")

# A loop that calls back into Python, to warn or to raise, must not run on the engine's threads.
# These do so only when `scipy.special.errstate` asks for it.
SPECIAL = words("""
    bei beip ber berp beta betaln binom boxcox boxcox1p cbrt chdtr chdtrc cosdg cosm1 cotdg dawsn ellipe
    ellipeinc ellipk ellipkinc ellipkm1 entr erf erfc erfcinv erfcx erfi exp1 exp10 exp2 expi expit expm1
    exprel gamma gammainc gammaincc gammainccinv gammaincinv gammaln gammasgn gdtr gdtrc hankel1 hankel2 huber
    i0 i0e i1 i1e inv_boxcox inv_boxcox1p iv ive j0 j1 jv jve k0 k0e k1 k1e kei ker kl_div kv kve log1p
    log_expit log_ndtr loggamma logit ndtr ndtri ndtri_exp owens_t pdtr pdtrc poch pseudo_huber psi radian
    rel_entr rgamma sindg spence tandg voigt_profile wofz xlog1py xlogy y0 y1 yv yve zetac
""")

# On real data these give the same bits whichever inner loop NumPy picks for the strides at hand.
STRIDE_BLIND = words("""
    absolute add ceil copysign divide equal fabs floor floor_divide fmod greater greater_equal isfinite isinf
    isnan less less_equal logical_and logical_not logical_or logical_xor maximum minimum multiply negative
    not_equal positive reciprocal remainder rint sign signbit sqrt square subtract trunc
""")
STRIDE_BLIND_COMPLEX = words("add conjugate equal negative not_equal positive subtract")


def _operator(
    op: str, symbol: str, name: str
) -> tuple[str, tuple[str, Callable[..., Any], Callable[..., Any]]]:
    plain = getattr(operator, f"__{name}__")
    return op, (symbol, plain, getattr(operator, f"__i{name}__", plain))


_OPERATORS = """
    add + add, subtract - sub, multiply * mul, divide / truediv, floor_divide // floordiv, remainder % mod,
    power ** pow, matmul @ matmul, left_shift << lshift, right_shift >> rshift, bitwise_and & and,
    bitwise_or | or, bitwise_xor ^ xor, less < lt, less_equal <= le, equal == eq, not_equal != ne,
    greater > gt, greater_equal >= ge, negative - neg, positive + pos, invert ~ invert, absolute abs abs
"""
OPERATORS = dict(_operator(*row.split()) for row in _OPERATORS.split(","))
"""For each op that has an operator: its symbol, its function and its augmented assignment."""
