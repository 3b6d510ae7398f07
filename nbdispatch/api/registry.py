"""`nd.registry`: every op, with what each backend takes of it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbdispatch.autodiff.vjps import is_differentiable
from nbdispatch.backends import catalogue
from nbdispatch.numpy import _composite
from nbdispatch.numpy._function import make_function, named
from nbdispatch.ops import op as ops
from nbdispatch.ops import registry as table
from nbdispatch.ops.attrs import Schema, schema_of
from nbdispatch.ops.attrs import make_attrs as make_attrs  # from here, so that the ops of `ext` are known
from nbdispatch.ops.op import Kind
from nbdispatch.ops.signatures import signature_of
from nbdispatch.runtime.policy.policies import check_backend

_GENERATOR = np.random.default_rng()


def _public(op: ops.Op) -> Callable[..., Any]:
    """A random op's own function is an unbound method. Users know the module's, or else a generator's."""
    if op.kind is not Kind.RANDOM:
        return op.function
    name = op.name.removeprefix("random.")
    owner = next(owner for owner in (np.random, _GENERATOR, np.random.RandomState(0)) if hasattr(owner, name))
    function: Callable[..., Any] = getattr(owner, name)
    return function


def _parameters(op: ops.Op, backend: str) -> tuple[str, ...] | None:
    names = tuple(signature_of(_public(op)).parameters)
    if op.kind is Kind.COMPOSITE:  # its body's ops are dispatched
        is_taken = backend in catalogue.BUILT_IN or backend in _composite.by_name[op.name]._implementations
        return names if is_taken else None
    taken = catalogue.backend(backend).parameters(op, names)
    return None if taken is None else tuple(name for name in names if name in taken)


@dataclass(unsafe_hash=True, repr=False)
class OpInfo:
    """What is known about an op. Calling it dispatches it, as the dispatch module would."""

    _op: ops.Op

    def __post_init__(self) -> None:
        self.name, self.__doc__ = self._op.name, _public(self._op).__doc__

    @property
    def signature(self) -> inspect.Signature:
        return signature_of(_public(self._op))

    __signature__ = signature

    @property
    def backends(self) -> tuple[str, ...]:
        """Those that take the op, whether or not this machine has them."""
        return tuple(name for name in catalogue.names() if _parameters(self._op, name) is not None)

    def parameters(self, backend: str) -> tuple[str, ...]:
        """Those that a backend supports. A call that sets any other runs on NumPy."""
        return _parameters(self._op, check_backend(backend)) or ()

    @property
    def attrs(self) -> Schema | None:
        """The `type` and `default` of each attribute, by name. None for a user's op, which takes any."""
        return schema_of(self._op)

    @property
    def differentiable(self) -> bool:
        return is_differentiable(self._op)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._op.kind is Kind.RANDOM:
            return make_function(self._op, _public(self._op))(*args, **kwargs)
        return (_composite.by_name.get(self.name) or named(self.name))(*args, **kwargs)

    def _phrase(self, backend: str) -> str:
        taken = self.parameters(backend)
        return "all" if taken == tuple(self.signature.parameters) else ", ".join(taken) or "on large results"

    def _support(self) -> list[str]:
        """One phrase for the backends that support the same parameters."""
        groups: dict[str, list[str]] = {}
        for backend in self.backends:
            groups.setdefault(self._phrase(backend), []).append(backend)
        return [f"{', '.join(backends)} ({phrase})" for phrase, backends in groups.items()]

    def __repr__(self) -> str:
        gradient = f"gradient: {'yes' if self.differentiable else 'no'}"
        return "\n  ".join([f"{self.name}{self.signature}", *self._support(), gradient])


class Registry(Mapping[str, OpInfo]):
    """Every op by name: `add`, `linalg.solve`, `add.reduce`, `special.erf`, `ext.softmax`."""

    def __getitem__(self, name: str) -> OpInfo:
        return OpInfo(table.find(name))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and super().__contains__(name)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(table.registry))

    def __len__(self) -> int:
        return len(table.registry)

    def __repr__(self) -> str:
        return f"<registry of {len(self)} ops>"


registry = Registry()
