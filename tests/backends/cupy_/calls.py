"""Calls written as data: `the.sum(a, axis=0)` names an op and its arguments, and runs nothing."""

import operator
from dataclasses import dataclass, field

import numpy as np
import scipy.special

from nbdispatch.ops.registry import registry
from tests.backends.cupy_.support import assert_same, fetch, op_of, send


def _copied(thing, copies):
    """A copy that keeps strides, and keeps views of one array together."""
    if isinstance(thing, list | tuple):
        return type(thing)(_copied(item, copies) for item in thing)
    if not isinstance(thing, np.ndarray):
        return thing
    owner = thing
    while owner.base is not None:
        owner = owner.base
    memory = copies.setdefault(id(owner), owner.ravel("K").view(np.uint8).copy())
    return np.ndarray(thing.shape, thing.dtype, memory, thing.ctypes.data - owner.ctypes.data, thing.strides)


@dataclass
class Call:
    name: str
    args: tuple = ()
    kwargs: dict = field(default_factory=dict)

    @property
    def exists(self):
        """Not every NumPy has every op."""
        return self.name in registry or "." in self.name

    @property
    def op(self):
        if self.name in registry:
            return registry[self.name]
        return op_of(operator.attrgetter(self.name)(scipy if self.name.startswith("special.") else np))

    def on_numpy(self):
        """The result, and the arguments as they are afterwards."""
        args = _copied(self.args, {})
        with np.errstate(all="ignore"):
            return self.op.function(*args, **self.kwargs), args

    def sent(self, device):
        return send(device, (self.args, self.kwargs))

    def assert_agrees(self, device, *, exact=False):
        expected, expected_args = self.on_numpy()
        args, kwargs = self.sent(device)
        with np.errstate(all="ignore"):
            result = device.call(self.op, args, kwargs)
        exact = exact or device.name == "simulated"
        got = fetch(device, result)
        if self.name.startswith("empty"):
            got[...], expected[...] = 0, 0
        assert_same(got, expected, exact=exact, ulps=512, scale=1, note=self.name)
        _spoil(device, result)
        for arg, expected_arg in zip(args, expected_args, strict=True):
            if isinstance(expected_arg, np.ndarray):
                assert_same(fetch(device, arg), expected_arg, exact=exact or self.name != "add.at", ulps=512)


def _spoil(device, result):
    """Overwrite a result, which shows in the arguments if it is a view of one."""
    for part in result if isinstance(result, list | tuple) else [result]:
        if getattr(part, "shape", ()):
            device.upload(part.data, np.full(part.nbytes, 0x55, np.uint8))


class _Namer:
    def __init__(self, path=""):
        self._path = path

    def __getattr__(self, name):
        return _Namer(f"{self._path}.{name}".lstrip("."))

    def __call__(self, *args, **kwargs):
        return Call(self._path, args, kwargs)


the = _Namer()


def each(names, *args, **kwargs):
    return [Call(name, args, kwargs) for name in names.split()]
