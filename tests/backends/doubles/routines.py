"""CuPy's functions, ufuncs and array methods: NumPy's, behind CuPy's parameters and with its quirks."""

import contextlib
import operator
from pathlib import Path

import numpy as np
import scipy.special

from tests.backends.doubles import machine, quirks
from tests.backends.doubles.memory import from_host, ndarray, view_of

UFUNCS = """
    add subtract multiply floor_divide remainder fmod power logaddexp2 invert frexp matmul isnan isinf
    isfinite equal not_equal less less_equal greater greater_equal
"""
SPECIAL = """
    beta betainc betaincinv betaln binom boxcox boxcox1p chdtr chdtrc cosm1 ellipk ellipkm1 erfcx exp1 expi
    exprel gammainc gammaincc gammainccinv gammaincinv gdtr gdtrc i0 i0e i1 i1e inv_boxcox inv_boxcox1p j0 j1
    k0 k0e k1 k1e kl_div log_ndtr pdtr pdtrc poch pseudo_huber psi rel_entr y0 y1
"""
OPERATORS = "add=add sub=subtract mul=multiply floordiv=floor_divide mod=remainder invert=invert"
COMPARISONS = "eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal"


def _signatures():
    for line in Path(__file__).with_name("signatures.txt").read_text().splitlines()[1:]:
        names, _, parameters = line.partition(":")
        arrays, _, rest = parameters.partition("|")
        yield from ((name, (arrays.split(), rest.split())) for name in names.split())


SIGNATURES = dict(_signatures())


def _host(thing):
    if isinstance(thing, list | tuple):
        return type(thing)(map(_host, thing))
    if isinstance(thing, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return thing._host if isinstance(thing, ndarray) else thing


def _launch(function, *args, **kwargs):
    """Results are new C-ordered arrays, scalars included, in plain tuples. Nothing warns."""
    machine.current.happen("launch")
    with np.errstate(all="ignore"):
        result = function(*args, **kwargs)
    return tuple(map(from_host, result)) if isinstance(result, tuple | list) else from_host(result)


def _function(name, arrays, rest):
    named = [parameter for parameter in rest if not parameter.startswith("*")]

    def function(*args, **kwargs):
        operands, extra = args[: len(arrays)], args[len(arrays) :]
        for operand in operands:
            parts = operand if isinstance(operand, list | tuple) and arrays == ["tup"] else [operand]
            if not all(isinstance(part, ndarray) for part in parts):
                raise TypeError("Only cupy arrays can be used here")
        if not set(kwargs) <= set(named) and "**kwargs" not in rest:
            raise TypeError(f"{name}() got an unexpected keyword argument")
        if not any(parameter in rest for parameter in ("*varargs", "*xi", "*operands")):
            kwargs, extra = dict(zip(named[: len(extra)], extra, strict=True)) | kwargs, ()
        compute = quirks.QUIRKS[name] if name in quirks.QUIRKS else operator.attrgetter(name)(np)
        return _launch(compute, *_host((*operands, *extra)), **{k: _host(v) for k, v in kwargs.items()})

    return function


class ufunc:
    def __init__(self, compute):
        self._compute = compute

    def __call__(self, *args):
        if any(isinstance(arg, list | tuple) for arg in args):
            raise TypeError("Unsupported type <class 'list'>")
        return _launch(lambda: quirks.flush(self._compute(*map(quirks.flush, _host(args)))))

    def at(self, a, indices, b):
        if self._compute is not np.add:
            raise NotImplementedError
        if a.dtype.char not in "iIlLqQefd":
            raise TypeError("cupy.add.at does not support this dtype")
        machine.current.happen("launch")
        np.add.at(a._host, quirks.wrapped(a.shape, _host(indices)), _host(b))


def _special(name):
    """Unlike SciPy's, these do not keep double precision for every integer type."""
    function = getattr(scipy.special, name)
    return ufunc(lambda *args: function(*(x if x.dtype == float else x.astype("f") for x in args)))


@contextlib.contextmanager
def errstate(*, linalg):
    before, machine.current.linalg = machine.current.linalg, linalg
    try:
        yield
    finally:
        machine.current.linalg = before


def asarray(a):
    if isinstance(a, ndarray):
        return a
    machine.current.transfer("upload", np.asarray(a).nbytes)
    return from_host(a)


ROUTINES = {
    **{f"cupy.{name}": _function(name, *signature) for name, signature in SIGNATURES.items()},
    **{f"cupy.{name}": ufunc(quirks.QUIRKS.get(name, getattr(np, name))) for name in UFUNCS.split()},
    **{f"cupyx.scipy.special.{name}": _special(name) for name in SPECIAL.split()},
    "cupy.asarray": asarray,
    "cupy.moveaxis": lambda a, source, destination: view_of(a, np.moveaxis(a._host, source, destination)),
    "cupy.may_share_memory": lambda a, b: np.may_share_memory(a._host, b._host),
}


def _getitem(self, index):
    index = quirks.wrapped(self.shape, _host(index))
    arrays = [item for item in index if isinstance(item, np.ndarray)]
    if not arrays:
        # One element is a view too.
        return view_of(self, self._host[index if ... in index else (*index, ...)])
    if any(array.dtype == bool for array in arrays):
        machine.current.wait()
    return _launch(operator.getitem, self._host, index)


def _setitem(self, index, value):
    machine.current.happen("launch")
    with np.errstate(all="ignore"):
        quirks.store(self._host, _host(index), _host(value))


def _astype(self, dtype, copy=True):
    return self if not copy and self.dtype == dtype else _launch(quirks.astype, self._host, np.dtype(dtype))


def _reshape(self, shape):
    source = self if self._host.flags.c_contiguous else self.flatten()
    return view_of(source, source._host.reshape(shape))


def _fill(self, value):
    self[...] = value + 0


_METHODS = {
    "__getitem__": _getitem,
    "__setitem__": _setitem,
    "__radd__": lambda self, other: self + other,
    "astype": _astype,
    "fill": _fill,
    "reshape": _reshape,
    "ravel": lambda self: self.reshape(-1),
    "flatten": lambda self: _launch(self._host.flatten),
    "imag": property(lambda self: view_of(self, self._host.imag)),
    **{name: ROUTINES[f"cupy.{name}"] for name in ("sum", "min", "max", "any", "all")},
}
for _pair in f"{OPERATORS} {COMPARISONS}".split():
    _operator, _name = _pair.split("=")
    _METHODS[f"__{_operator}__"] = lambda *args, _ufunc=ROUTINES[f"cupy.{_name}"]: _ufunc(*args)
for _name, _method in _METHODS.items():
    setattr(ndarray, _name, _method)
