"""The callable that `@nd.dispatch` puts in a function's place."""

import functools
import inspect
import types
from collections.abc import Callable, Generator
from typing import Any

from nbdispatch.program.ir import NOWHERE, Place
from nbdispatch.rewrite import reloads
from nbdispatch.rewrite.functions import replaced
from nbdispatch.rewrite.hooks import hook_at
from nbdispatch.runtime import scopes
from nbdispatch.runtime.dispatch import Dispatcher
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.pickling import goes_by_name


class Dispatched(hooks.Entry):
    """It is called in C, so that a traceback goes from the caller straight into the function."""

    __qualname__: str
    __closure__ = None

    def __init__(self, function: Callable[..., Any], overrides: scopes.Overrides) -> None:
        scopes.publish()
        functools.update_wrapper(self, function)
        code = getattr(function, "__code__", None)
        place = Place(code.co_filename, code.co_firstlineno) if code else NOWHERE
        self._retarget(function, hook_at("call", place, guarded=False), hook_at("call", place))
        self._overrides = overrides
        reloads.follow(Dispatched, Dispatched._replace)

    def _become(self, function: Callable[..., Any], overrides: scopes.Overrides) -> None:
        vars(self).clear()
        Dispatched.__init__(self, function, overrides)

    def _replace(self, new: Callable[..., Any]) -> None:
        """After its module was reloaded: run what has taken its place there, decorated or not."""
        self._become(*((vars(new)["__wrapped__"], new._overrides) if type(new) is Dispatched else (new, {})))

    @property
    def __code__(self) -> types.CodeType:
        code: types.CodeType = inspect.unwrap(self).__code__
        return code

    def __setattr__(self, name: str, value: Any) -> None:
        """To reload one function, IPython 9 assigns the new one's attributes: bare, and then decorated."""
        if name == "__code__":
            if value.co_freevars:  # it would write the closure into this object's memory
                raise RuntimeError("a dispatched function takes no code that has a closure")
            self._become(types.FunctionType(value, inspect.unwrap(self).__globals__), self._overrides)
        elif name in ("__defaults__", "__kwdefaults__"):
            setattr(vars(self)["__wrapped__"], name, value)
        elif name != "__dict__":
            super().__setattr__(name, value)
        elif "_overrides" in value:
            self._become(value["__wrapped__"], value["_overrides"])

    def scoped(self, outer: Dispatcher) -> object:
        """The dispatcher within `outer`."""
        return scopes.within(outer.settings, self._overrides)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if goes_by_name(self):
            return self.__qualname__
        return wrap, (vars(self)["__wrapped__"], dict(self._overrides))

    def __repr__(self) -> str:
        return f"<dispatched {vars(self)['__wrapped__']!r}>"


@types.coroutine
def _drive(steps: Any, overrides: scopes.Overrides) -> Generator[Any, Any, Any]:
    """Resume a generator or a coroutine under its own settings, and suspend it under the caller's."""
    __tracebackhide__ = True
    resume, message = steps.send, None
    while True:
        try:
            with scopes.scoped(overrides):
                item = [resume(message)]
        except StopIteration as stop:
            return stop.value
        try:
            resume, message = steps.send, (yield item.pop())
        except BaseException as error:
            resume, message = steps.throw, error


def _holding(entry: Dispatched, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """`%autoreload` renews a function's attributes, but not its closure."""
    vars(functools.update_wrapper(wrapper, vars(entry)["__wrapped__"]))["_entry"] = entry
    return wrapper


def _steps(wrapper: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    entry = vars(wrapper)["_entry"]
    return _drive(entry(*args, **kwargs), entry._overrides)


def wrap(function: Callable[..., Any], overrides: scopes.Overrides) -> Callable[..., Any]:
    if type(function) is types.FunctionType and function.__code__.co_filename == __file__:
        # `%autoreload` has compiled it under the file name of the wrapper that it replaces.
        function.__code__ = replaced(function.__code__, co_filename=function.__globals__["__file__"])
    entry = Dispatched(function, overrides)
    if inspect.iscoroutinefunction(function):

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return await _steps(coroutine, args, kwargs)

        return _holding(entry, coroutine)
    if inspect.isgeneratorfunction(function):

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            __tracebackhide__ = True
            return (yield from _steps(generator, args, kwargs))

        return _holding(entry, generator)
    return entry
