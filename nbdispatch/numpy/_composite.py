"""`@nd.op`: an op made from a plain NumPy function."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any, TypeVar, overload

from nbdispatch import reasons
from nbdispatch.backends import catalogue
from nbdispatch.backends.as_written import AsWritten
from nbdispatch.backends.base import Call, NumpyBackend
from nbdispatch.backends.flags import user_frame
from nbdispatch.backends.nested import is_host_array, replace_arrays
from nbdispatch.numpy import _hooks
from nbdispatch.numpy._array import Array
from nbdispatch.numpy._calls import Args, Invocation, Kwargs, Primitive
from nbdispatch.numpy._hooks import Run
from nbdispatch.numpy._keeping import watched
from nbdispatch.ops import registry
from nbdispatch.ops.op import Kind, Op
from nbdispatch.program.ir import Place
from nbdispatch.rewrite import reloads
from nbdispatch.runtime import scopes
from nbdispatch.runtime.native import MISSING
from nbdispatch.runtime.pickling import goes_by_name
from nbdispatch.runtime.policy import pins
from nbdispatch.runtime.policy.policies import Site, check_backend

F = TypeVar("F", bound=Run)

by_name: dict[str, "Composite"] = {}
module_policy: list[tuple[str, Any]] = []
"""The overrides of the dispatch module's own policy, which composite ops follow too."""

_log = logging.getLogger("nbdispatch")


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
    _vjp: Run | None

    def __init__(self, function: Run, name: str, fuse: bool) -> None:
        self.__setstate__((function, name, fuse, {}, None))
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
        if catalogue.info(check_backend(backend)).simulates:
            raise ValueError("the simulated device runs an op's body, and takes no implementation")

        def register(function: F) -> F:
            self._implementations[backend] = _checked_function(function, "implement")
            _log.debug("registered %s for the backend %s", self._op.name, backend)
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
            _log.info("%s falls back to primitives: it could not be rewritten", self._op.name)
        return body

    def _apply(self, args: Args, kwargs: Kwargs | None = None, place: Place | None = None) -> Any:
        """`place` is that of the call, if it is being replayed."""
        __tracebackhide__ = True
        call = Invocation(self, args, kwargs or {})
        if call.interceptor is not None:
            return call.result()
        if MISSING and (on_numpy := self._implementations.get(NumpyBackend.name)):
            return call.result(on_numpy)
        if MISSING or not self._implementations:
            return self._run_body(call)
        job = self._job(call, place)
        if (recorder := scopes.recording.get()) is not None:  # a program holds primitives alone
            how = functools.partial(self._is_implemented, job.site), self._replayed
            with recorder.composite(self._op.name, *call.given, *how) as results:
                results.append(self._run_body(call))
            return results.pop()
        if not (plan := _dispatcher().plan(job)).launch:
            return self._run_body(call)
        return call.result(functools.partial(watched, call, functools.partial(self._run_plan, job, plan)))

    def _job(self, call: Invocation, place: Place | None) -> Any:
        from nbdispatch.runtime.jobs import ImplementationJob

        dispatcher, frame, arguments = _dispatcher(), user_frame(), (tuple(call.args), call.kwargs)
        work = Call(self._op, AsWritten(self._plain_body, *arguments, None), arguments, reasons.NO_KERNEL)
        work.min_size, work.implementations = dispatcher.min_size, self._implementations
        place = place or Place(frame.f_code.co_filename, frame.f_lineno)
        return ImplementationJob(dispatcher, work, place, any(array._storage.device for array in call.arrays))

    def _run_plan(self, job: Any, plan: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not (outcome := _dispatcher().run(job, plan)).reason:
            return outcome.result
        _log.info("%s falls back to its body: %s", self._op.name, outcome.reason)
        result = (self._body or _hooks.for_call(self._op.function))(*args, **kwargs)
        job.learn()
        return result

    def _plain_body(self, args: Args, kwargs: Kwargs, written: None) -> Any:
        """What `--verify` checks an implementation against."""
        with scopes.scoped({"policy": "numpy", "verify": False, "strict": False, "simulate": False}):
            return self._op.function(*args, **kwargs)

    def _run_body(self, call: Invocation) -> Any:
        __tracebackhide__ = True
        if self._body:
            return call.result(functools.partial(watched, call, self._body))
        args, kwargs = replace_arrays(call.given, Array._wrap, is_host_array)
        return self._op.function(*args, **(kwargs or {}))

    def _replayed(self, place: Place, /, *args: Any, **kwargs: Any) -> list[Any]:
        from nbdispatch.runtime.recording.dependence import leaves_of

        return leaves_of(self._apply(args, kwargs, place))

    def _is_implemented(self, site: Site) -> bool:
        """Under the policy in force. For a comparison, whose reference is the body."""
        dispatcher = _dispatcher()
        usable = (
            backend.name
            for backend, _, applies in dispatcher.choices
            if applies(site) and not backend.missing()
        )
        name = next(usable, "") if site.resident or site.size >= dispatcher.min_size else ""
        return name in self._implementations and catalogue.info(name).accelerates

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if goes_by_name(self):
            return getattr(self, "__qualname__", self._op.name)
        state = self._op.function, self._op.name, self._fuse, self._implementations, self._vjp
        return object.__new__, (Composite,), state

    def __setstate__(self, state: tuple[Run, str, bool, dict[str, Run], Any]) -> None:
        """A copy leaves the registry to the op that this process has defined, if any."""
        function, name, self._fuse, self._implementations, self._vjp = state
        functools.update_wrapper(self, function)
        self._op = Op(name, function, Kind.COMPOSITE)


def _dispatcher() -> Any:
    return scopes.scope.get() or _hooks.scope_for(None)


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
