"""Get the hub's answers within one allowance of time, and remember them between runs."""

import functools
import json
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, TypeVar

from vllm_images.cache import Cache
from vllm_images.catalog.lock import ModelKey
from vllm_images.errors import Failure
from vllm_images.models.config_file import (
    QUANTISATION_NAME,
    Answer,
    lacks_quantisation,
    no_answer,
    with_quantisation,
)
from vllm_images.models.hub_settings import COMMIT, HubSettings
from vllm_images.models.sizes import Contents
from vllm_images.progress import Reporter

ALLOWED_S = 3.5  # for all models together, so that a whole command takes under 5 s
_PATIENT_S, _TIMEOUT_S = 300, 15  # for all models and for one request, where it waits
ANSWER_KEPT_S = 300
SILENCE_KEPT_S = 60
_AT_ONCE = 32
T = TypeVar("T")


class Hub:
    def __init__(self, settings: HubSettings, cache: Cache) -> None:
        self.settings = settings
        self.cache = cache
        self._left_s = ALLOWED_S

    def answers(self, keys: Collection[ModelKey]) -> dict[ModelKey, Answer]:
        """Ask only what was not asked lately. An older config stands in for no answer."""
        known = {key: self._recall(key) for key in keys}
        asked = self.ask([key for key, (_, is_fresh) in known.items() if not is_fresh])
        found = {key: answer for key, (answer, _) in known.items()}
        return found | {key: _better(answer, found[key]) for key, answer in asked.items()}

    def ask(
        self, keys: Collection[ModelKey], reporter: Reporter | None = None
    ) -> dict[ModelKey, Answer]:
        """Return what the hub says now. With a reporter to tell, wait for it and try again."""
        if self.settings.is_offline:
            offline = "is in no cache, and HF_HUB_OFFLINE is set"
            return {key: no_answer(f"{key.name} {offline}") for key in keys}
        late = f"{self.settings.host} gave no answer in time for"
        answers = {key: no_answer(f"{late} {key.name}") for key in keys}
        if keys and (reporter or self._left_s > 0):
            answers |= self._download(keys, reporter)
            for key, answer in answers.items():
                self._remember(key, answer)
        return answers

    def _download(
        self, keys: Collection[ModelKey], reporter: Reporter | None
    ) -> dict[ModelKey, Answer]:
        deadline = time.monotonic() + (_PATIENT_S if reporter else self._left_s)
        from vllm_images.models import hub_client  # a locked check needs no network
        from vllm_images.net.retries import RetryPolicy
        from vllm_images.net.threads import in_background

        def fetched(fetch: Callable[..., T], keys: Collection[ModelKey]) -> dict[ModelKey, T | str]:
            def ask(key: ModelKey) -> T | str:
                timeout = _TIMEOUT_S if reporter else ALLOWED_S + 1
                once = functools.partial(fetch, self.settings, key, timeout)
                try:
                    return RetryPolicy(reporter).retrying(once) if reporter else once()
                except Failure as error:
                    return str(error)

            left = deadline - time.monotonic()
            return in_background(ask, keys, _AT_ONCE, left) if left > 0 else {}

        configs = fetched(hub_client.fetch_config, keys)
        answers = {key: no_answer(e) if isinstance(e, str) else e for key, e in configs.items()}
        there = [key for key, answer in answers.items() if answer.config is not None]
        sizes = fetched(hub_client.fetch_contents, there)
        for key in there:
            found = sizes.get(key, f"{self.settings.host} did not list {key.name} in time")
            change: dict[str, Any] = {"cause" if isinstance(found, str) else "contents": found}
            answers[key] = answers[key]._replace(**change)
        apart = [
            key
            for key, each in answers.items()
            if each.contents.has_quantisation_file and lacks_quantisation(each.config)
        ]
        fetch_other = functools.partial(hub_client.fetch_config, name=QUANTISATION_NAME)
        for key, other in fetched(fetch_other, apart).items():
            if isinstance(other, Answer):
                answers[key] = with_quantisation(answers[key], other)
        self._left_s = min(self._left_s, deadline - time.monotonic())
        return answers

    def _recall(self, key: ModelKey) -> tuple[Answer, bool]:
        """Return the last answer, and whether it still holds."""
        content = self.cache.get(self._entry(key))
        if content is None:
            return Answer(), False
        asked_at, kept_s, config, lack, cause, sizes = json.loads(content)
        is_pinned = (
            config is not None and sizes != [None, None] and COMMIT.fullmatch(key.revision or "")
        )
        answer = Answer(config, lack, cause, contents=Contents(*sizes))
        return answer, bool(is_pinned) or 0 <= time.time() - asked_at < kept_s

    def _remember(self, key: ModelKey, answer: Answer) -> None:
        kept_s = SILENCE_KEPT_S if answer.lack == "no answer" else ANSWER_KEPT_S
        best = _better(answer, self._recall(key)[0])
        entry = [time.time(), kept_s, best.config, best.lack, best.cause, best.contents]
        with suppress(OSError):  # a cache that cannot be written only costs time
            self.cache.put(self._entry(key), json.dumps(entry).encode())

    def _entry(self, key: ModelKey) -> str:
        """The cache keeps only a hash of this, so the token is not stored."""
        return json.dumps(["model config 3", self.settings.endpoint, self.settings.token, *key])


def _better(new: Answer, old: Answer) -> Answer:
    return old if new.lack == "no answer" and old.config is not None else new
