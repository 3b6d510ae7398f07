"""`nd.add_backend`."""

import re

from nbdispatch.backends import catalogue, discovery
from nbdispatch.backends.plugins import Backend, Plugin
from nbdispatch.runtime import scopes


def add_backend(name: str, backend: type[Backend]) -> None:
    """Add a subclass of `nd.Backend` under a name, which then works as a backend and as a policy.

    It replaces any plugin of that name, so the cell that defines it can be edited and run again.
    """
    if not isinstance(name, str):
        raise TypeError(f"a backend is named by a string, not by {type(name).__name__}")
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise TypeError(f"nd.add_backend takes a subclass of nd.Backend, not {repr(backend)[:60]}")
    if not re.fullmatch("[a-z][a-z0-9_-]*", name):
        raise ValueError(f"a backend's name is a word in lower case, such as 'mine', not {name[:40]!r}")
    if name in discovery.TAKEN:
        raise ValueError(f"{name!r} is built in, so a plugin needs another name")
    instance = backend()  # before anything changes, since it may raise
    discovery.added[name] = backend
    plugin = catalogue.backend(name)
    assert isinstance(plugin, Plugin)
    plugin.adopt(instance)
    scopes.dispatcher_for.cache_clear()  # and with them the plans that hold an earlier plugin's functions
    scopes.publish()
    scopes.notify()
