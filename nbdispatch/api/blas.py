"""Give a BLAS that is already loaded the number of threads that the environment now asks for."""

import os

_OWN_VARIABLES = {
    "openblas": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"),
    "mkl": ("MKL_NUM_THREADS",),
    "blis": ("BLIS_NUM_THREADS",),
}
_SHARED_VARIABLE = "OMP_NUM_THREADS"
VARIABLES = (_SHARED_VARIABLE, *(name for names in _OWN_VARIABLES.values() for name in names))


def follow_variables() -> None:
    from threadpoolctl import ThreadpoolController

    loaded = ThreadpoolController()
    for library, names in _OWN_VARIABLES.items():
        values = (os.environ.get(name, "").partition(",")[0] for name in (*names, _SHARED_VARIABLE))
        if threads := next(filter(None, map(int, filter(str.isdecimal, values))), 0):
            loaded.select(internal_api=library).limit(limits=min(threads, os.cpu_count() or 1))
