"""All of NumPy's names, dispatched: `import nbdispatch.numpy as xp`. Ops return an `nd.Array`."""

# The files of this package have private names, because each becomes an attribute beside NumPy's.
import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

import numpy as _numpy

from nbdispatch.numpy import ext as ext
from nbdispatch.numpy._module import become as _become

if _TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...


_become(_sys.modules[__name__], _numpy, {"ext": ext}, ("linalg", "fft", "random"))
