"""Work on other threads in ways that Ctrl-C, a failure or a deadline can end."""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_POLL_S = 0.05
_TIME_TO_STOP_S = 2


class _Worker(threading.local):
    signals: tuple[threading.Event, ...] = ()  # any of these cancels this thread's work
    is_awaited = False  # a pool waits for this thread, even after Ctrl-C


_worker = _Worker()


def read_ahead(chunks: Iterable[Item], depth: int) -> Generator[Item, None, None]:
    """Produce on another thread. Sockets, hashes and inflating all release the GIL."""
    ready: queue.Queue[Item | Exception | None] = queue.Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for chunk in chunks:
                ready.put(chunk)
                if abandoned.is_set():
                    return
            ready.put(None)
        except Exception as error:
            ready.put(error)

    _detach(produce, abandoned)
    try:
        while (item := _take(ready)) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            while True:  # make room, so that the producer wakes and stops
                ready.get_nowait()


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], width: int) -> list[Result]:
    """The first failure, or Ctrl-C, ends the others at their next chunk or wait."""
    cancelled = threading.Event()
    signals = (*_worker.signals, cancelled)

    def run(item: Item) -> Result:
        _worker.signals, _worker.is_awaited = signals, True
        raise_if_cancelled()
        return work(item)

    pool = ThreadPoolExecutor(width)
    try:
        futures = [pool.submit(run, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def in_background(
    work: Callable[[Item], Result], items: Iterable[Item], width: int, seconds: float = math.inf
) -> dict[Item, Result]:
    """Return the results that are in by the deadline. A failure lets the started items finish.

    No socket timeout ends a dribbling answer, so the threads are daemons, and late ones are left
    behind. After Ctrl-C they have a moment to tidy up.
    """
    waiting, results, failures = deque(items), dict[Item, Result](), list[Exception]()
    ended, cancelled = threading.Semaphore(0), threading.Event()
    running = min(len(waiting), width)

    def run() -> None:
        with suppress(IndexError):  # none is left
            while not failures and not cancelled.is_set():
                item = waiting.popleft()
                try:
                    results[item] = work(item)
                except Exception as error:
                    failures.append(error)
        ended.release()

    def wait(seconds: float) -> None:
        nonlocal running
        deadline = time.monotonic() + min(seconds, threading.TIMEOUT_MAX / 2)
        while running and ended.acquire(timeout=max(deadline - time.monotonic(), 0)):
            running -= 1

    for _ in range(running):
        _detach(run, cancelled)
    try:
        wait(seconds)
    except BaseException:
        cancelled.set()
        wait(_TIME_TO_STOP_S)
        raise
    done, failed = results.copy(), failures.copy()
    cancelled.set()
    if failed:
        raise failed[0]
    return done


def interruptibly(action: Callable[[], Result]) -> Result:
    """Run what may block on a socket, so that a cancelled worker can leave it and tidy up."""
    if not _worker.is_awaited:  # a signal wakes the main thread, and nobody waits for a daemon
        return action()
    outcome: queue.Queue[tuple[Result] | Exception] = queue.Queue()

    def act() -> None:
        try:
            outcome.put((action(),))
        except Exception as error:
            outcome.put(error)

    _detach(act)
    if isinstance(result := _take(outcome), Exception):
        raise result
    return result[0]


def interruptible(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Do for a stream what `interruptibly` does for a call."""
    yield from read_ahead(chunks, 1) if _worker.is_awaited else chunks


def stop_if_cancelled(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        raise_if_cancelled()
        yield chunk


def sleep(seconds: float) -> None:
    """Wait, unless this thread's work is cancelled."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_S))
        raise_if_cancelled()


def raise_if_cancelled() -> None:
    if any(signal.is_set() for signal in _worker.signals):
        raise CancelledError


def _take(items: queue.Queue[Item]) -> Item:
    while True:
        try:
            return items.get(timeout=_POLL_S)
        except queue.Empty:
            pass
        raise_if_cancelled()


def _detach(action: Callable[[], None], *further: threading.Event) -> None:
    """Start a thread that is cancelled with this one, and does not hold up the process's exit."""
    signals = (*_worker.signals, *further)

    def run() -> None:
        _worker.signals = signals
        action()

    threading.Thread(target=run, daemon=True).start()
