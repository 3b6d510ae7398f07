"""The rows of NumPy's functions and methods that are no ufuncs, by kind. `Facts` explains the fields.

A key may name several ops. One that has no row is of the kind OTHER, and has the default facts.
"""

import numpy as np

from nbdispatch.ops.op import Facts, Kind

_AXES = "a axis keepdims"

FUNCTIONS = {
    Kind.ELEMENTWISE: {
        "where": Facts(arity=3, kernel_parameters="condition x y", cost=3),
        "clip": Facts(
            arity=3,
            method="similar",
            exact="fc",
            kernel_parameters="a a_min a_max out min max",
            complex_cost=2,
            cuda={"biuf": "nd::clip"},
        ),
        "astype": Facts(arity=0, method="same", kernel_parameters="x dtype"),
        "setitem": Facts(writes_first=True, kernel_parameters="a b c"),
    },
    Kind.REDUCTION: {
        "sum mean": Facts(method="same", kernel_parameters=_AXES, reduces_with=np.add),
        "min": Facts(method="same", kernel_parameters=_AXES, reduces_with=np.minimum),
        "max": Facts(method="same", kernel_parameters=_AXES, reduces_with=np.maximum),
        "any": Facts(method="similar", kernel_parameters=_AXES, reduces_with=np.logical_or),
        "all": Facts(method="similar", kernel_parameters=_AXES, reduces_with=np.logical_and),
    },
    Kind.VIEW: {
        "asarray asanyarray ascontiguousarray broadcast_to expand_dims imag real reshape view": Facts(),
        "flip fliplr flipud matrix_transpose moveaxis rollaxis rot90 transpose": Facts(),
        "diagonal ravel squeeze swapaxes": Facts(method="similar"),
        "atleast_1d atleast_2d atleast_3d": Facts(one_result_each=True),
    },
    Kind.CREATION: {
        "arange array geomspace indices linspace logspace fft.fftfreq fft.rfftfreq": Facts(),
        "copy": Facts(method="same"),
        "empty full ones zeros": Facts(fills=True),
        "empty_like full_like ones_like zeros_like": Facts(fills=True, reads_no_values=True),
        "eye identity tri": Facts(square=True),
        "meshgrid": Facts(one_result_each=True),
        "fromfile fromiter load loadtxt": Facts(recordable=False),
    },
    Kind.RANDOM: {
        "random.rand random.randn": Facts(size_at=-1),
        "random.random random.random_sample": Facts(size_at=1),
        "random.standard_exponential random.standard_normal": Facts(size_at=1),
        "random.exponential": Facts(size_at=2),
        "random.integers random.normal random.randint random.uniform": Facts(size_at=3),
    },
    Kind.OTHER: {
        "prod": Facts(method="same", reduces_with=np.multiply),
        "nansum": Facts(reduces_with=np.add),
        "nanprod": Facts(reduces_with=np.multiply),
        "nanmin": Facts(reduces_with=np.fmin, either_zero=True),
        "nanmax": Facts(reduces_with=np.fmax, either_zero=True),
        "argmax argmin argsort cumprod cumsum dot flatten nonzero repeat searchsorted": Facts(method="same"),
        "std trace var": Facts(method="same"),
        "take": Facts(method="same", cost=4),
        "round": Facts(method="same", stepwise=True),
        "fix": Facts(stepwise=True),
        "choose": Facts(method="similar"),
        "partition sort": Facts(method="in place"),
        "fill": Facts(method="same", writes_first=True),
        "copyto fill_diagonal place put put_along_axis putmask": Facts(writes_first=True),
        "diag_indices_from tril_indices_from triu_indices_from": Facts(reads_no_values=True),
        "broadcast_arrays": Facts(one_result_each=True),
        "convolve correlate linalg.cholesky linalg.det linalg.inv linalg.slogdet": Facts(spreads_error=True),
        "linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh linalg.qr": Facts(spreads_error=True),
        "linalg.lstsq linalg.pinv linalg.solve linalg.svd linalg.svdvals": Facts(spreads_error=True),
        "item": Facts(exports=True),
        "save savetxt savez savez_compressed tobytes tofile tolist": Facts(exports=True, recordable=False),
        "apply_along_axis apply_over_axes fromfunction mask_indices piecewise": Facts(recordable=False),
        "asmatrix bmat fromregex fromstring genfromtxt": Facts(recordable=False),
    },
}
