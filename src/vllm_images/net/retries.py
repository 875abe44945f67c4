"""Decide which network faults are worth another try, and for how long."""

import email.utils
import os
import re
import socket
import ssl
import time
from collections.abc import Callable
from typing import TypeVar

from vllm_images.errors import BadInput, Unreachable
from vllm_images.net.threads import interruptibly, raise_if_cancelled, sleep
from vllm_images.progress import SILENT, Reporter

T = TypeVar("T")
BRIEF_S = 1.0
FIRST_CONTACT_S = 4.0  # for an address that has never answered
_VARIABLE = "VLLM_IMAGES_RETRY_SECONDS"
_USUAL_S = 60
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 5
_LONGEST_ASKED_S = 120
_ALWAYS_SAID = 3
_THEN_SAID_EVERY_S = 10


class TransientError(Unreachable):
    """This fault may pass."""

    def __init__(self, message: str, retry_after: str = "", status: int = 0) -> None:
        super().__init__(message)
        self.retry_after = _seconds(retry_after)
        self.status = status


class RetryPolicy:
    """One transfer carries on while it advances, and for a set time after it has stopped."""

    def __init__(self, reporter: Reporter, seconds: float | None = None, tries: int = 2) -> None:
        """It makes at least `tries`, as a single one may take longer than the set time."""
        self.reporter = reporter
        self.seconds = _usual_seconds() if seconds is None else seconds
        self.tries = tries
        self._failures = 0  # in a row
        self._since = 0.0
        self._said = 0
        self._said_at = 0.0

    @classmethod
    def of(cls, reporter: Reporter, is_essential: bool) -> "RetryPolicy":
        """A read that the job can do without is not essential: it is silent, and soon gives up."""
        return cls(reporter) if is_essential else cls(SILENT, BRIEF_S, tries=1)

    def wait(self, fault: TransientError, advanced: bool = False) -> None:
        """Wait before the next try, or give up."""
        raise_if_cancelled()
        now = time.monotonic()
        if advanced or not self._failures:
            self._failures, self._since = 0, now
        self._failures += 1
        left = self._since + self.seconds - now
        if fault.retry_after > (_LONGEST_ASKED_S if self.seconds > BRIEF_S else self.seconds):
            raise Unreachable(f"{fault}, and asks to wait {fault.retry_after:.0f} s") from None
        if left <= 0 and self._failures >= self.tries:
            spent = f" (gave up after {self._failures} tries in {now - self._since:.0f} s)"
            raise Unreachable(f"{fault}{spent * (self._failures > 1)}") from None
        backoff = min(_FIRST_PAUSE_S * 2 ** min(self._failures - 1, 10), _LONGEST_PAUSE_S)
        pause = max(fault.retry_after, 0 if advanced else min(backoff, left), 0)
        if self._said < _ALWAYS_SAID or now + pause - self._said_at > _THEN_SAID_EVERY_S:
            self.reporter.say(f"{fault}; retrying" + (f" in {pause:.1f} s" if pause else ""))
            self._said, self._said_at = self._said + 1, now
        sleep(pause)

    def retrying(self, action: Callable[[], T]) -> T:
        while True:
            try:
                return interruptibly(action)
            except TransientError as fault:
                self.wait(fault)


def may_pass(status: int) -> bool:
    """Tell whether an HTTP status is a passing fault. Proxies add their own, such as 520."""
    return status in (408, 429) or (status >= 500 and status not in (501, 505, 507))


def is_hopeless(error: BaseException) -> bool:
    """Tell whether a first attempt to connect shows that the address or its trust is wrong."""
    cause = innermost(error)
    if isinstance(cause, socket.gaierror):
        return cause.errno != socket.EAI_AGAIN
    is_tls = isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError)
    return is_tls or isinstance(cause, ConnectionRefusedError)


def innermost(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error


def root_cause(error: BaseException) -> str:
    """Return the innermost cause without its URL, whose query may be a signature."""
    error = innermost(error)
    return (
        getattr(error, "strerror", None) or re.sub(r"\?\S+", "", str(error)) or type(error).__name__
    )


def _usual_seconds() -> int:
    text = os.environ.get(_VARIABLE) or str(_USUAL_S)
    if not text.isdecimal():
        raise BadInput(f"{_VARIABLE} is {text!r}, not a whole number of seconds")
    return int(text)


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return int(retry_after)
    date = email.utils.parsedate_tz(retry_after)
    return email.utils.mktime_tz(date) - time.time() if date else 0
