"""Fetch a plan's files with huggingface_hub, which owns the cache's layout and its locks."""

import errno
import functools
import hashlib
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from huggingface_hub import get_session, hf_hub_download, set_client_factory

from vllm_images import atomic
from vllm_images.errors import Failure, Unreachable, shown
from vllm_images.models.download_plan import DownloadPlan
from vllm_images.models.hub_client import HubFile
from vllm_images.models.hub_settings import HubSettings
from vllm_images.models.selection import WEIGHTS
from vllm_images.net.threads import in_background, raise_if_cancelled
from vllm_images.net.trust import TrustingAdapter
from vllm_images.progress import Reporter

_AT_ONCE = 8
_ABANDONED_AFTER_S = 600
_AGAIN = "run this again to resume; the finished files are kept"


def fetch(hub: HubSettings, plan: DownloadPlan, reporter: Reporter) -> None:
    total, lock = sum(each.size for each in plan.files), threading.Lock()
    # The weights go last, as whole weights are taken for a whole checkpoint.
    waiting = sorted(plan.unlinked(), key=lambda file: file.path.endswith(WEIGHTS))
    done = total - sum(each.size for each in waiting)

    def advance(count: int) -> None:
        nonlocal done
        raise_if_cancelled()  # on which huggingface_hub removes its unfinished file
        with lock:
            done += count
            reporter.transfer(plan.checkpoint.name, done, total)

    def work(file: HubFile) -> None:
        try:
            _fetch_file(hub, plan, file, advance)
        except Exception as error:
            raise _failure(hub, plan, file, error) from None

    if waiting:
        advance(0)
        with _quiet(), _trusting(hub):
            in_background(work, waiting, _AT_ONCE)
    sweep(plan)


def point_at(plan: DownloadPlan) -> None:
    """Make the revision's name lead to the fetched commit, so that an offline vLLM finds it."""
    revision = plan.checkpoint.key.revision or "main"
    ref = plan.repository / "refs" / revision
    if revision != plan.commit and not (ref.is_file() and ref.read_text() == plan.commit):
        atomic.write(ref, plan.commit.encode())


def sweep(plan: DownloadPlan) -> None:
    """Remove the parts that a killed download left, which huggingface_hub never uses again."""
    for part in plan.repository.glob("blobs/*.*.incomplete"):
        with suppress(OSError):
            is_finished = part.with_name(part.name.partition(".")[0]).exists()
            if is_finished or time.time() - part.stat().st_mtime > _ABANDONED_AFTER_S:
                part.unlink()


def _fetch_file(
    hub: HubSettings, plan: DownloadPlan, file: HubFile, advance: Callable[[int], None]
) -> None:
    counted = 0

    class Bar:
        """This stands in for tqdm."""

        def __init__(self, **_: object) -> None:
            self.total = file.size

        def __enter__(self) -> Self:
            return self

        def __exit__(self, *_: object) -> None:
            pass

        def update(self, count: int) -> None:
            nonlocal counted
            counted += count
            advance(count)

        def close(self, *_: object, **__: object) -> None:
            pass

        # With update_transfer, Xet makes no second bar for the bytes on the wire.
        update_transfer = set_postfix_str = set_transfer_postfix_str = refresh = close

    bar: Any = Bar
    copies = (plan.snapshot / file.path, plan.blob(file))
    atomic.write(plan.mark(file), b"")
    hf_hub_download(
        plan.checkpoint.key.name,
        file.path,
        revision=plan.commit,  # so that a branch which moves cannot mix two checkpoints
        cache_dir=plan.cache,
        endpoint=hub.endpoint,
        token=hub.token or False,  # with None it would find this machine's token by itself
        force_download=any(each.exists() and each.stat().st_size != file.size for each in copies),
        tqdm_class=bar,
    )
    if not _is_as_listed(copies[0], file):
        for each in (copies[0].resolve(), copies[0]):
            each.unlink(missing_ok=True)
        raise Failure(
            f"{file.path} of {plan.checkpoint.key.name} does not have the hash that {hub.host} "
            f"lists for it, and is removed; {_AGAIN}"
        )
    plan.mark(file).unlink(missing_ok=True)
    advance(file.size - counted)


def _is_as_listed(path: Path, file: HubFile) -> bool:
    """The hub lists the SHA-256 of each large file. A mirror's other ids need be no hashes."""
    if not re.fullmatch("[0-9a-f]{64}", file.blob):
        return True
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == file.blob


@contextmanager
def _trusting(hub: HubSettings) -> Iterator[None]:
    """Give huggingface_hub the authorities that our own requests trust."""
    if not hub.endpoint.startswith("https:"):
        yield
        return
    usual = get_session()
    make = functools.partial(
        type(usual), event_hooks=usual.event_hooks, follow_redirects=True, timeout=None
    )
    set_client_factory(functools.partial(make, verify=TrustingAdapter().context()))
    try:
        yield
    finally:
        set_client_factory(make)


@contextmanager
def _quiet() -> Iterator[None]:
    """Its warnings go straight to stderr, and quote signed addresses."""
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR if level == logging.WARNING else level)
    try:
        yield
    finally:
        logger.setLevel(level)


def _failure(hub: HubSettings, plan: DownloadPlan, file: HubFile, error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    cache, number = shown(plan.cache), getattr(error, "errno", None)
    if number in (errno.EACCES, errno.EPERM, errno.EROFS):
        return Failure(
            f"{cache} cannot be written ({os.strerror(number)}); a container may have left files "
            "there as root. Change their owner, or name another folder with --model-cache"
        )
    if number in (errno.ENOSPC, errno.EDQUOT):
        return Failure(f"{cache} is full ({os.strerror(number)}); make room, and {_AGAIN}")
    status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
    # Only the kind, as its text may quote a signed address.
    cause = f"HTTP {status}" if status else type(error).__name__
    name = plan.checkpoint.key.name
    return Unreachable(f"{file.path} of {name} did not arrive from {hub.host} ({cause}); {_AGAIN}")
