"""Uploads that the host does not wait for. They go through pinned memory, which a GPU reads by itself."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch import costs
from nbdispatch.backends.device import Buffer


class Staging:
    """For one thread."""

    def __init__(self, cupy: Any) -> None:
        self._cuda = cupy.cuda
        self._pool = cupy.cuda.PinnedMemoryPool()
        self._under_way: deque[tuple[Any, Any]] = deque()
        """Each piece's pinned memory, with the event after which it is free."""

    def upload(self, buffer: Buffer, host: NDArray[np.uint8]) -> None:
        for start in range(0, host.nbytes, costs.GPU_UPLOAD_PIECE):
            piece = host[start : start + costs.GPU_UPLOAD_PIECE]
            self._retire(costs.GPU_PIECES_UNDER_WAY - 1)
            pinned, done = self._pool.malloc(piece.nbytes), self._cuda.Event(disable_timing=True)
            np.frombuffer(pinned, np.uint8, piece.nbytes)[:] = piece
            (buffer + start).copy_from_host_async(pinned.ptr, piece.nbytes)
            done.record()
            self._under_way.append((pinned, done))

    def _retire(self, most: int) -> None:
        while len(self._under_way) > most:
            if not (done := self._under_way[0][1]).done:
                done.synchronize()
            self._under_way.popleft()

    def release(self) -> None:
        self._retire(0)
        self._pool.free_all_blocks()
