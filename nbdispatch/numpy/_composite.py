"""`@nd.op`: an op made from a plain NumPy function."""

import functools
import inspect
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar, overload

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.flags import user_frame
from nbdispatch.numpy import _hooks
from nbdispatch.numpy._array import Array
from nbdispatch.numpy._calls import Args, Invocation, Kwargs, Primitive
from nbdispatch.numpy._hooks import Run
from nbdispatch.numpy._keeping import watched
from nbdispatch.ops import registry
from nbdispatch.ops.op import Kind, Op
from nbdispatch.program.ir import NOWHERE, Place
from nbdispatch.rewrite import reloads
from nbdispatch.runtime import machine, scopes
from nbdispatch.runtime.device import offload, residency
from nbdispatch.runtime.native import MISSING
from nbdispatch.runtime.pickling import goes_by_name
from nbdispatch.runtime.policy import pins
from nbdispatch.runtime.policy.policies import Site, check_backend
from nbdispatch.runtime.records import Share
from nbdispatch.runtime.stats import counters

F = TypeVar("F", bound=Run)

by_name: dict[str, "Composite"] = {}
module_policy: list[tuple[str, Any]] = []
"""The overrides of the dispatch module's own policy, which composite ops follow too."""

_OWN_IMPLEMENTATION = "the op has an implementation for this backend"


def _checked_fuse(fuse: object) -> bool:
    if not isinstance(fuse, bool):
        raise TypeError(f"fuse must be True or False, not {fuse!r}")
    return fuse


def _checked_function(function: F, taker: str) -> F:
    if not callable(function) or inspect.isclass(function):
        raise TypeError(f"{taker} takes a function, not {type(function).__name__}")
    return function


@_hooks.own
class Composite(Primitive):
    __qualname__: str

    def __init__(self, function: Run, name: str, fuse: bool) -> None:
        functools.update_wrapper(self, function)
        self._op, self._fuse = Op(name, function, Kind.COMPOSITE), fuse
        self._implementations: dict[str, Run] = {}
        self._vjp: Run | None = None
        if (earlier := registry.registry.get(name)) in pins.by_op:  # a cell that is run again keeps its pin
            pins.by_op[self._op] = pins.by_op.pop(earlier)
        registry.add(self._op)
        by_name[name] = self
        reloads.follow(Composite, Composite._replace)

    def _replace(self, new: Run) -> None:
        """After its module was reloaded: be what has taken its place there, decorated or not."""
        self.__dict__ = vars(new if type(new) is Composite else Composite(new, self._op.name, self._fuse))

    def implement(self, backend: str) -> Callable[[F], F]:
        """A decorator for a function that does the whole op on one backend, in place of its body.

        For "cupy" it takes and returns CuPy arrays, and for any other backend ndarrays.
        """
        if check_backend(backend) == "simulated":
            raise ValueError("the simulated device runs an op's body, and takes no implementation")

        def register(function: F) -> F:
            self._implementations[backend] = _checked_function(function, "implement")
            machine.log.debug("registered %s for the backend %s", self._op.name, backend)
            return function

        return register

    def defvjp(self, vjp: F) -> F:
        """A decorator for the op's gradient, which is otherwise that of its body.

        `vjp(g, result, *args, **kwargs)` gets the gradient `g` of the result. It returns that of the first
        argument, or a tuple with one for each positional argument.
        """
        self._vjp = _checked_function(vjp, "defvjp")
        return vjp

    def __call__(
        self, /, *args: Any, backend: str | None = None, fuse: bool | None = None, **kwargs: Any
    ) -> Any:
        __tracebackhide__ = True
        fuse, reason = self._fuse if fuse is None else _checked_fuse(fuse), reasons.ASKED_FOR
        if backend is None and self._op in pins.by_op and scopes.in_force().insisted != reason:
            backend, reason = pins.by_op[self._op], reasons.PINNED
        token = scopes.scope.set(_hooks.scope_for(backend, tuple(module_policy), fuse, reason))
        try:
            return self._apply(args, kwargs)
        finally:
            scopes.scope.reset(token)

    @functools.cached_property
    def _body(self) -> Run | None:
        body = _hooks.for_body(self._op.function)
        if body is None and not MISSING:
            machine.log.info("%s falls back to primitives: it could not be rewritten", self._op.name)
        return body

    def _apply(self, args: Args, kwargs: Kwargs | None = None, place: Place | None = None) -> Any:
        """`place` is that of the call, if it is being replayed."""
        __tracebackhide__ = True
        call = Invocation(self, args, kwargs or {})
        if call.interceptor is not None:
            return call.result()
        if not self._implementations:
            return self._run_body(call)
        arrays = _operands(call)
        resident = any(array._storage.device for array in call.arrays)
        size = max((array.size for array in arrays), default=0)
        site = Site((self._op.name,), tuple(array.dtype for array in arrays), size, resident)
        if (recorder := scopes.recording.get()) is not None:  # a program holds primitives alone
            how = functools.partial(self._is_implemented, site), self._replayed
            with recorder.composite(self._op.name, *call.given, *how) as results:
                results.append(self._run_body(call))
            return results.pop()
        if not (backend := self._implementing_backend(site)):
            return self._run_body(call)
        run = self._on_device if backend == "cupy" else functools.partial(self._on_host, backend)
        return call.result(
            functools.partial(watched, call, functools.partial(self._verified, run, call, place))
        )

    def _run_body(self, call: Invocation) -> Any:
        __tracebackhide__ = True
        if self._body:
            return call.result(functools.partial(watched, call, self._body))
        args, kwargs = offload.replace_arrays(call.given, Array._wrap, offload.is_host_array)
        return self._op.function(*args, **(kwargs or {}))

    def _replayed(self, place: Place, /, *args: Any, **kwargs: Any) -> list[Any]:
        from nbdispatch.runtime.recording.dependence import leaves_of

        return leaves_of(self._apply(args, kwargs, place))

    def _is_implemented(self, site: Site) -> bool:
        """For a comparison, whose reference is the body."""
        return self._implementing_backend(site) not in (None, "numpy")

    def _verified(self, run: Run, call: Invocation, place: Place | None, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if MISSING or not scopes.in_force().verify:
            return run(call, *args, **kwargs)
        from nbdispatch.runtime.verify import verification

        def body(*args: Any, **kwargs: Any) -> Any:
            with scopes.scoped({"policy": "numpy", "verify": False, "strict": False, "simulate": False}):
                return self._op.function(*args, **kwargs)

        frame = user_frame()
        place = place or Place(frame.f_code.co_filename, frame.f_lineno)
        check = verification.of_implementation(place, self._op, body, args, kwargs)
        result = run(call, *args, **kwargs)
        check(result)
        return result

    def _implementing_backend(self, site: Site) -> str | None:
        """The backend that the policy chooses, if the op has an implementation for it."""
        dispatcher: Any = scopes.scope.get() or _hooks.scope_for(None)
        chosen = "numpy"
        if not MISSING and (site.resident or site.size >= dispatcher.min_size):
            usable = (rule.backend for rule in dispatcher.rules if rule.applies(site))
            chosen = next((name for name in usable if _is_usable(name, dispatcher)), chosen)
        is_simulated = chosen == "cupy" and dispatcher.settings.simulate
        return chosen if chosen in self._implementations and not is_simulated else None

    def _on_host(self, backend: str, call: Invocation, /, *args: Any, **kwargs: Any) -> Any:
        if residency.of_thread().is_active:
            residency.of_thread().barrier(NOWHERE)
        started = time.perf_counter()
        result = self._implementations[backend](*args, **kwargs)
        if not MISSING:
            counters.count(self._shares(call, backend), time.perf_counter() - started)
        return result

    def _on_device(self, call: Invocation, /, *args: Any, **kwargs: Any) -> Any:
        arrays = _operands(call)

        def run(views: list[Any]) -> Any:
            placed = dict(zip(map(id, arrays), views, strict=True))
            on_device = offload.replace_arrays((args, kwargs), lambda a: placed[id(a)], offload.is_host_array)
            result = self._implementations["cupy"](*on_device[0], **on_device[1])
            # The residency table takes over only dense arrays that nothing else refers to.
            copy = functools.partial(device.call, registry.find("copy"))
            return offload.replace_arrays(
                result,
                lambda array: copy([array], {"order": "C"}) if array.ndim else array.get()[()],
                lambda thing: isinstance(thing, sys.modules["cupy"].ndarray),
            )

        device = machine.device(scopes.in_force())
        work = offload.Work(device, self._op.name, tuple(array.dtype.name for array in arrays), NOWHERE)
        outcome = work.obstacle() or work.attempt(arrays, None, run, lambda _: self._shares(call, "cupy"))
        if not isinstance(outcome, str):
            return outcome[0]
        machine.log.info("%s falls back to its body: %s", self._op.name, outcome)
        result = (self._body or _hooks.for_call(self._op.function))(*args, **kwargs)
        if isinstance(outcome, offload.Failure):
            outcome.confirm()
        return result

    def _shares(self, call: Invocation, backend: str) -> counters.Shares:
        counter = counters.new_counter(NOWHERE, self._op.name, backend, _OWN_IMPLEMENTATION)
        return (Share(counter, sum(array.nbytes for array in _operands(call))),)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if goes_by_name(self):
            return getattr(self, "__qualname__", self._op.name)
        state = self._op.function, self._op.name, self._fuse, self._implementations, self._vjp
        return object.__new__, (Composite,), state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        """A copy leaves the registry to the op that this process has defined, if any."""
        function, name, self._fuse, self._implementations, self._vjp = state
        functools.update_wrapper(self, function)
        self._op = Op(name, function, Kind.COMPOSITE)

    def __repr__(self) -> str:
        return f"<op {self._op.name}>"


def _operands(call: Invocation) -> list[np.ndarray[Any, Any]]:
    return [*(array for _, array in call.held()), *call.plain]


def _is_usable(backend: str, dispatcher: Any) -> bool:
    if backend == "cupy":
        return bool(dispatcher.has_device)
    return backend == "numpy" or not machine.backend(backend, dispatcher.settings).missing()


def _make(function: Run, name: str | None, fuse: bool) -> Composite:
    _checked_function(function, "nd.op")
    own_name = name or getattr(function, "__name__", type(function).__name__)
    try:
        is_taken = registry.find(own_name).kind is not Kind.COMPOSITE or own_name.startswith("ext.")
    except KeyError:
        is_taken = False
    if is_taken and name:
        raise ValueError(f"{name!r} is the name of a built-in op")
    return Composite(function, f"user.{own_name}" if is_taken else own_name, fuse)


@overload
def op(function: Run, /, *, name: str | None = None, fuse: bool = True) -> Composite: ...
@overload
def op(*, name: str | None = None, fuse: bool = True) -> Callable[[Run], Composite]: ...
def op(function: Run | None = None, /, *, name: str | None = None, fuse: bool = True) -> Any:
    """Make an op from a plain NumPy function.

    The op takes `backend=` and `fuse=`, returns an `nd.Array`, and has `.implement(backend)` and `.defvjp`.
    Its sites run as fused kernels or, with `fuse=False`, as primitives. It is in `nd.registry` under
    `name`, by default the function's, after "user." if NumPy has an op of that name.
    """
    if name is not None and not (isinstance(name, str) and all(map(str.isidentifier, name.split(".")))):
        raise ValueError(f"an op's name is an identifier, or several joined by dots, not {name!r}")
    make = functools.partial(_make, name=name, fuse=_checked_fuse(fuse))
    return make if function is None else make(function)
