"""Get the hub's answers within one allowance of time, and remember them between runs."""

import functools
import json
import operator
import time
from collections.abc import Collection
from contextlib import suppress

from vllm_images.cache import Cache
from vllm_images.catalog.lock import CheckpointFiles, ModelKey
from vllm_images.errors import Failure
from vllm_images.models.config_file import (
    Answer,
    no_answer,
)
from vllm_images.models.hub_settings import COMMIT, HubSettings
from vllm_images.progress import Reporter

ALLOWED_S = 3.5  # for all models together, so that a whole command takes under 5 s
_PATIENT_S, _TIMEOUT_S = 300, 15  # for all models and for one request, where it waits
ANSWER_KEPT_S = 300
SILENCE_KEPT_S = 60
_AT_ONCE = 32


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
            offline = "has no cached config.json, and HF_HUB_OFFLINE is set"
            return {key: no_answer(f"{key.name} {offline}") for key in keys}
        recalled = (self._recall(key)[0] for key in keys)
        final = {
            key: each for key, each in zip(keys, recalled, strict=True) if _is_final(key, each)
        }
        answers = {key: no_answer(self._late(key.name)) for key in keys if key not in final}
        if answers and (reporter or self._left_s > 0):
            answers = self._download(answers, reporter)
            for key, answer in answers.items():
                self._remember(key, answer)
        return answers | final

    def commits(self, names: Collection[str], reporter: Reporter) -> dict[str, str]:
        """Return the commit at the head of each repository, and warn of those that have none."""
        from vllm_images.models.hub_client import fetch_commit
        from vllm_images.net.retries import RetryPolicy
        from vllm_images.net.threads import in_background

        def fetch(name: str) -> str | Failure:
            once = functools.partial(fetch_commit, self.settings, ModelKey(name), _TIMEOUT_S)
            try:
                return RetryPolicy(reporter).retrying(once)
            except Failure as error:
                return error

        is_offline = self.settings.is_offline
        found = {} if is_offline else in_background(fetch, names, _AT_ONCE, _PATIENT_S)
        commits = {name: each for name in names if isinstance(each := found.get(name), str)}
        for name in (name for name in names if name not in commits):
            cause = "HF_HUB_OFFLINE is set" if is_offline else found.get(name, self._late(name))
            reporter.warn(
                f"cannot look up the commit of {name}: {cause}. Its pin was not added or "
                "updated; run `lock` again with access to it on the Hub"
            )
        return commits

    def _download(
        self, keys: Collection[ModelKey], reporter: Reporter | None
    ) -> dict[ModelKey, Answer]:
        deadline = time.monotonic() + (_PATIENT_S if reporter else self._left_s)
        from vllm_images.models import hub_client  # a locked check needs no network
        from vllm_images.net.retries import RetryPolicy
        from vllm_images.net.threads import in_background

        latest: dict[ModelKey, Answer] = {}

        def fetch(key: ModelKey) -> str:
            """Return why the answer is not complete, or nothing."""
            timeout = _TIMEOUT_S if reporter else ALLOWED_S + 1
            attempt = RetryPolicy(reporter).retrying if reporter else operator.call
            try:
                for answer in hub_client.fetch_model(self.settings, key, timeout, attempt):
                    latest[key] = answer
            except Failure as error:
                return str(error)
            return ""

        causes = in_background(fetch, keys, _AT_ONCE, deadline - time.monotonic())
        self._left_s = min(self._left_s, deadline - time.monotonic())
        answers = {}
        for key in keys:
            cause = causes.get(key, self._late(key.name))
            answer = latest.get(key, no_answer(cause))
            answers[key] = answer._replace(cause=answer.cause or cause)
        return answers

    def _late(self, name: str) -> str:
        return f"{self.settings.host} timed out for {name}"

    def _recall(self, key: ModelKey) -> tuple[Answer, bool]:
        """Return the last answer, and whether it still holds."""
        content = self.cache.get(self._entry(key))
        if content is None:
            return Answer(), False
        asked_at, kept_s, config, lack, cause, files = json.loads(content)
        answer = Answer(config, lack, cause, files=CheckpointFiles(**files))
        return answer, _is_final(key, answer) or 0 <= time.time() - asked_at < kept_s

    def _remember(self, key: ModelKey, answer: Answer) -> None:
        kept_s = SILENCE_KEPT_S if answer.lack == "no answer" else ANSWER_KEPT_S
        best = _better(answer, self._recall(key)[0])
        entry = [time.time(), kept_s, best.config, best.lack, best.cause, dict(best.files)]
        with suppress(OSError):  # a cache that cannot be written only costs time
            self.cache.put(self._entry(key), json.dumps(entry).encode())

    def _entry(self, key: ModelKey) -> str:
        """The cache keeps only a hash of this, so the token is not stored."""
        return json.dumps(["model config 4", self.settings.endpoint, self.settings.token, *key])


def _is_final(key: ModelKey, answer: Answer) -> bool:
    is_whole = answer.config is not None and not answer.cause
    return is_whole and bool(COMMIT.fullmatch(key.revision or ""))


def _better(new: Answer, old: Answer) -> Answer:
    return old if new.lack == "no answer" and old.config is not None else new
