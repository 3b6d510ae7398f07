"""The functions that compiled code may call as Python would, on numbers, strings, arrays and lists of those.

A pure one changes nothing, calls nothing that it is given, and warns only through NumPy's errstate where no
array is empty. So the interpreter can call it again, and then warn or raise."""

import bisect
import builtins
import cmath
import heapq
import itertools
import math
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from nbdispatch.ops.tables import words

_OF_NUMPY = """
    abs all allclose amax amin angle any append argmax argmin argsort argwhere around array array_equal
    asarray atleast_1d atleast_2d average bincount clip column_stack concatenate convolve copy correlate
    count_nonzero cumprod cumsum delete diag diagonal diff digitize dot einsum empty_like flatnonzero flip
    fliplr flipud full_like gradient hstack imag inner insert interp isclose isin isscalar max mean median min
    nan_to_num nancumsum nansum ndim nonzero ones_like outer partition percentile polyval prod ptp
    quantile ravel real reshape roll rot90 round searchsorted shape sinc size sort squeeze stack std sum
    swapaxes take tensordot trace transpose trapezoid tril triu unique unravel_index var vdot vstack where
    zeros_like
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128
"""
_OF_LINALG = "cholesky det eigh eigvalsh inv matrix_power norm pinv qr slogdet solve svd"
_OF_FFT = "fft ifft rfft irfft fft2 ifft2 fftshift ifftshift"


def _named(owner: Any, names: str) -> set[Any]:
    return {getattr(owner, name) for name in words(names)}


MAKERS = _named(np, "arange empty eye full identity kron linspace ones pad repeat tile zeros")
MAKERS |= _named(math, "comb factorial perm")
"""Pure, with arguments that say how much they make."""
PURE = {
    *MAKERS,
    *_named(np, _OF_NUMPY),
    *_named(np.linalg, _OF_LINALG),
    *_named(np.fft, _OF_FFT),
    *(
        each
        for module in (math, cmath)
        for name, each in vars(module).items()
        if callable(each) and name[0] != "_"
    ),
    *_named(bisect, "bisect_left bisect_right"),
    *_named(operator, "add sub mul truediv neg"),
    *_named(builtins, "abs all any bin bool chr complex divmod float format frozenset hex int max min ord"),
    *_named(builtins, "pow repr round set sorted str sum"),
}
WARN_IF_EMPTY = words("average mean median percentile quantile std var")
"""They are given a list as an array, which is refused if it is empty."""
AS_METHODS = {
    getattr(np, name): getattr(np.ndarray, name)
    for name in words("argmax argmin argsort cumprod cumsum max min nonzero prod searchsorted sum")
}
"""For an array they only call its method, with the same arguments."""
COPIERS = {list, tuple, dict, deque}
"""Pure, and do not look at the items of a builtin container."""
ITERATORS = {enumerate, zip, reversed, *_named(itertools, "chain combinations pairwise permutations product")}
"""The same, for the head of a `for` loop."""
REFUSED_KEYWORDS = words("out key ddof correction overwrite_input copy like where mode")
"""They make a function write, call or warn."""
MOST_POSITIONAL = {
    "nan_to_num": 1,
    **dict.fromkeys(words("all amax amin any argmax argmin around astype concatenate cumprod cumsum dot"), 2),
    **dict.fromkeys(words("max mean median min nancumsum nansum outer prod ptp round stack std sum"), 2),
    **dict.fromkeys(words("trace var"), 2),
    **dict.fromkeys(words(f"clip percentile quantile take {_OF_FFT}"), 3),
}
"""A later one could be such a keyword."""

_OF_DICTS = words("copy get items keys values")
_OF_SETS = words("copy difference intersection isdisjoint issubset union")
PURE_METHODS: dict[type, frozenset[str]] = {
    np.ndarray: words("""
        all any argmax argmin argsort astype clip conj conjugate copy cumprod cumsum diagonal dot flatten item
        max mean min nonzero prod ravel reshape round squeeze std sum swapaxes take tolist trace transpose var
    """),
    np.ufunc: words("accumulate outer reduce"),
    str: words("""
        count endswith find index isalpha isdigit islower isupper join lower lstrip replace rstrip split
        startswith strip upper zfill
    """),
    list: words("copy count index"),
    tuple: words("count index"),
    set: _OF_SETS,
    frozenset: _OF_SETS,
    **dict.fromkeys((dict, defaultdict, Counter, OrderedDict), _OF_DICTS),
}
OF_NUMBERS = words("bit_count bit_length conj conjugate is_integer item")
CHANGING_METHODS: dict[type, frozenset[str]] = {
    list: words("extend insert pop remove reverse"),
    set: words("add discard pop remove"),
    deque: words("append appendleft pop popleft"),
    **dict.fromkeys((dict, defaultdict, Counter), words("pop setdefault")),
}
"""These raise before they change anything, or not at all."""
OF_HEAPS = _named(heapq, "heappop heappush heappushpop heapreplace")
