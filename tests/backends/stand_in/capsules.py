"""CuPy's compiled modules reach CUDA through capsules. These put Python functions behind them."""

import ctypes
import re
import sysconfig

from tests.backends.stand_in.builds import library

_FORMATS = {"int": "i", "unsigned int": "I", "intptr_t": "n", "size_t": "k", "PyObject *": "O"}
_RESULTS = {
    "int": (-1, "PyLong_AsLong"),
    "intptr_t": (0, "PyLong_AsSsize_t"),
    "float": (0, "PyFloat_AsDouble"),
}
"""For each type, the value that tells Cython of an error, and the conversion."""

_name_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_keep = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))
"""For ever: CuPy frees memory while the interpreter shuts down."""


def _forwarder(name, signature):
    """In C, since a callback from ctypes cannot raise."""
    result, parameters = re.fullmatch(r"(.*?) ?\((.*)\)", signature).groups()
    types = [kind for kind in parameters.split(", ") if kind in _FORMATS]
    declared = ", ".join(f"{kind} a{number}" for number, kind in enumerate(types))
    values = "".join(f", a{number}" for number in range(len(types)))
    call = f'PyObject_CallFunction({name}_in_python, "({"".join(map(_FORMATS.get, types))})"{values})'
    head = f"PyObject *{name}_in_python;"
    if result not in _RESULTS:
        return f"{head} PyObject *{name}_in_c({declared}) {{ return {call}; }}"
    error, convert = _RESULTS[result]
    return f"""{head} {result} {name}_in_c({declared}) {{
        PyObject *answer = {call};
        {result} value = answer ? {convert}(answer) : {error};
        Py_XDECREF(answer);
        return value;
    }}"""


def forward(module, functions):
    """Send the calls of a Cython module's functions to those of the same names in `functions`."""
    exported = module.__pyx_capi__
    signatures = {name: _name_of(capsule) for name, capsule in exported.items() if hasattr(functions, name)}
    forwarders = (_forwarder(name, ctypes.string_at(text).decode()) for name, text in signatures.items())
    source = '#include <Python.h>\nextern "C" {\n' + "\n".join(forwarders) + "}"
    built = library(source, "-O1", f"-I{sysconfig.get_path('include')}")
    for name, signature in signatures.items():
        function = getattr(functions, name)
        ctypes.py_object.in_dll(built, f"{name}_in_python").value = function
        _keep((function, exported[name]))  # the capsule owns the signature
        exported[name] = _new_capsule(ctypes.cast(built[f"{name}_in_c"], ctypes.c_void_p), signature, None)
        setattr(module, name, function)
