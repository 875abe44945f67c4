"""A TCP proxy with a set rate and delay, which counts the round trips that cross it."""

from __future__ import annotations

import queue
import socket
import threading
import time
from contextlib import suppress

_PIECE = 1 << 16


class SlowLink:
    def __init__(self, far: str, bits_a_second: float, round_trip_s: float) -> None:
        self.far = far.partition(":")[0], int(far.partition(":")[2])
        self.rate, self.delay = bits_a_second / 8, round_trip_s / 2
        self._free_at = {True: 0.0, False: 0.0}  # when each direction has sent all that it holds
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.reset()
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self) -> None:
        self.requests = 0
        self.in_a_row = 0  # the longest chain of them in which each began after the last's answer

    def _accept(self) -> None:
        while True:
            near = self._listener.accept()[0]
            threading.Thread(target=self._join, args=(near,), daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        time.sleep(2 * self.delay)  # the handshake
        far, waiting = socket.create_connection(self.far), list[int]()
        for source, sink in ((near, far), (far, near)):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            line: queue.Queue[tuple[float, bytes]] = queue.Queue(64)
            taking = (source, line, source is near, waiting)
            threading.Thread(target=self._take, args=taking, daemon=True).start()
            threading.Thread(target=_deliver, args=(line, sink), daemon=True).start()

    def _take(
        self,
        source: socket.socket,
        line: queue.Queue[tuple[float, bytes]],
        is_request: bool,
        waiting: list[int],
    ) -> None:
        with suppress(OSError):
            while piece := source.recv(_PIECE):
                with self._lock:
                    if is_request and not waiting:
                        self.requests += 1
                        waiting.append(self.in_a_row + 1)
                    elif waiting and not is_request:
                        self.in_a_row = max(self.in_a_row, waiting.pop())
                    start = max(time.monotonic(), self._free_at[is_request])
                    self._free_at[is_request] = sent = start + len(piece) / self.rate
                line.put((sent + self.delay, piece))
        line.put((0, b""))


def _deliver(line: queue.Queue[tuple[float, bytes]], sink: socket.socket) -> None:
    with suppress(OSError):
        for due, piece in iter(line.get, (0, b"")):
            time.sleep(max(due - time.monotonic(), 0))
            sink.sendall(piece)
        sink.shutdown(socket.SHUT_WR)
