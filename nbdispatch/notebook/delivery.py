"""Take the panel's messages while a cell runs.

A kernel handles its messages in turn, so a click would wait for the running cell and all queued ones. From
version 7, ipykernel reads them on a thread of its own, where ours can be picked out. All others go their
usual way, and so do ours in any other kernel.

A subshell would not do. Each message there fires IPython's `post_execute`, on which matplotlib shows and
closes the running cell's figures, and becomes the parent of what that cell's threads print.
"""

import logging
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from IPython import get_ipython

from nbdispatch.notebook.threads import start_thread

Message = dict[str, Any]
_NEEDED = ("shell_channel_thread", "shell_channel_thread_main", "shell_stream")


def is_executing() -> bool:
    """Whether ipykernel is running a cell."""
    top = sys._current_frames().get(threading.main_thread().ident or 0)
    return any(frame.f_code.co_name == "execute_request" for frame, _ in traceback.walk_stack(top))


class Delivery:
    def __init__(self) -> None:
        self._handlers: dict[str, Callable[[Message], object]] = {}
        self._kernel: Any = None
        self._inbox: SimpleQueue[Message | None] = SimpleQueue()

    @property
    def is_direct(self) -> bool:
        """Whether messages overtake cells."""
        return self._kernel is not None

    def serve(self, comm_id: str, handler: Callable[[Message], object]) -> None:
        self._handlers[comm_id] = handler
        kernel: Any = getattr(get_ipython(), "kernel", None)
        if not self.is_direct and all(getattr(kernel, name, None) for name in _NEEDED):
            self._kernel, self._inbox = kernel, SimpleQueue()
            arguments = kernel, self._inbox
            start_thread("nbdispatch clicks", self._work, *arguments)
            self._listen(lambda frames: self._sort(*arguments, frames))

    def withdraw(self, comm_id: str) -> None:
        self._handlers.pop(comm_id, None)
        if self.is_direct and not self._handlers:
            self._listen(self._kernel.shell_channel_thread_main)
            self._kernel.shell_stream.io_loop.add_callback(self._inbox.put, None)
            self._kernel = None

    def send(self, comm_id: str, data: dict[str, Any], request: Message | None = None) -> None:
        """A front end ignores a comm that it does not know."""
        if kernel := self._kernel:
            kernel.session.send(kernel.iopub_socket, "comm_msg", {"comm_id": comm_id, "data": data}, request)

    def _listen(self, receive: Callable[[list[Any]], object]) -> None:
        stream = self._kernel.shell_stream
        stream.io_loop.add_callback(stream.on_recv, receive, copy=False)

    def _sort(self, kernel: Any, inbox: SimpleQueue[Message | None], frames: list[Any]) -> object:
        with suppress(Exception):  # the kernel reports a damaged message itself
            _, parts = kernel.session.feed_identities(frames, copy=False)
            # A signature is good for one full reading.
            head = kernel.session.deserialize(parts, content=False, copy=False)
            is_comm = head["msg_type"] == "comm_msg"
            if is_comm and kernel.session.unpack(head["content"])["comm_id"] in self._handlers:
                inbox.put(kernel.session.deserialize(parts, copy=False))
                return None
        return kernel.shell_channel_thread_main(frames)

    def _work(self, kernel: Any, inbox: SimpleQueue[Message | None]) -> None:
        while message := inbox.get():
            try:
                if handler := self._handlers.get(message["content"]["comm_id"]):
                    handler(message)
            except Exception:
                logging.getLogger("nbdispatch").exception("The panel could not handle a message")
            # A widget holds back its next change until it hears "idle", which a running cell makes untrue.
            said, state = "", "idle"
            while state != said:
                kernel.session.send(kernel.iopub_socket, "status", {"execution_state": state}, message)
                said, state = state, "busy" if is_executing() else "idle"


delivery = Delivery()
