"""Find each recipe's configs: in a folder, the lock, the Hugging Face cache, or on the hub."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from vllm_images.cache import Cache
from vllm_images.catalog.lock import CheckpointFiles, LockedModel, ModelKey, Models
from vllm_images.catalog.recipes import Recipe
from vllm_images.errors import shown
from vllm_images.models import config_file
from vllm_images.models.config_file import NAME, Answer, no_answer
from vllm_images.models.facts import ModelFacts, Served
from vllm_images.models.hub import Hub
from vllm_images.models.hub_settings import HubSettings
from vllm_images.models.places import ConfigPlace, draft_place, model_place
from vllm_images.progress import Reporter


class ModelConfigs:
    def __init__(self, root: Path, locked: Models, cache: Cache) -> None:
        self.root = root
        self.locked = locked
        self.hub = Hub(HubSettings.from_environment(), cache)
        self._answers: dict[ConfigPlace, Answer] = {}

    def served(self, recipes: Sequence[Recipe]) -> dict[str, Served]:
        new = [place for place in self._all_places(recipes) if place not in self._answers]
        near = {place: self._near(place) for place in new}
        asked = [place for place, answer in near.items() if self._needs_hub(place, answer)]
        far = self.hub.answers({place.key for place in asked})
        self._answers |= {
            place: _with_sizes(answer, far.get(place.key)) if answer else far[place.key]
            for place, answer in near.items()
        }
        return {
            variant.title: self._served(variant, self._answers)
            for each in recipes
            for variant in each.variants
            if variant.server
        }

    def as_locked(self, recipe: Recipe) -> Served | None:
        """Return what the lock alone says, if it has the model."""
        if not (self.locked and recipe.server):
            return None
        answers = {each: self._in_lock(each) or Answer() for each in self._places(recipe)}
        found = self._served(recipe, answers)
        return None if found.model.config is None else found

    def relock(
        self, recipes: Sequence[Recipe], chosen: Sequence[Recipe], update: bool, reporter: Reporter
    ) -> Models:
        """Record the chosen recipes' configs, and forget those that no recipe uses."""
        used = {place.key for place in self._all_places(recipes) if not place.unreadable}
        models = {key: each for key, each in self.locked.items() if key in used}
        wanted = [each for each in self._all_places(chosen) if update or not self._is_locked(each)]
        # An entry gains what it lacks, unless the model has changed since.
        partial = {
            each: entry
            for each in self._all_places(chosen)
            if each not in wanted and (entry := models.get(each.key))
            if not entry.files.weight_bytes or entry.files.json_files is None or _lacking(entry)
        }
        for place, answer in self._afresh([*wanted, *partial], reporter).items():
            config, left_out = config_file.trimmed(answer.config or {})
            if entry := partial.get(place):
                if config_file.trimmed(config, _lacking(entry))[0] != entry.config:
                    continue
                if not answer.files.weight_bytes:
                    answer = _with_sizes(answer, self._in_lock(place))
            if answer.config is not None:
                models[place.key] = LockedModel.model_construct(
                    **place.key._asdict(), files=answer.files, config=config, left_out=left_out
                )
                if cause := answer.damage or answer.cause:
                    lack = "list of tensors" if answer.files.weight_bytes else "size"
                    reporter.warn(
                        f"{cause}. The lock has no {lack} for that model; run `lock` again when "
                        "it can be read"
                    )
            elif place.key in models:
                reporter.warn(
                    f"{answer.cause}; the lock keeps the config.json that it already has for "
                    "that model"
                )
            elif not place.is_optional:
                severity = "unchecked" if answer.lack == "no answer" else "warning"
                reporter.say(
                    f"{severity}: {answer.cause}. The lock has no config.json for that model; "
                    "run `lock` again when it can be read"
                )
        self.locked, self._answers = models, {}
        return models

    def _places(self, recipe: Recipe) -> list[ConfigPlace]:
        """Return the model's place, and then the draft's if it has one."""
        server = recipe.server
        found = [find(recipe, server, self.root) for find in (model_place, draft_place) if server]
        return [place for place in found if place]

    def _all_places(self, recipes: Sequence[Recipe]) -> list[ConfigPlace]:
        variants = (variant for recipe in recipes for variant in recipe.variants)
        return list(dict.fromkeys(place for variant in variants for place in self._places(variant)))

    def _served(self, recipe: Recipe, answers: Mapping[ConfigPlace, Answer]) -> Served:
        model, *drafts = (
            ModelFacts(
                place.name,
                answer.config,
                answer.left_out,
                False,
                answer.lack,
                answer.cause,
                damage=answer.damage,
                files=answer.files,
            )
            for place in self._places(recipe)
            if (answer := answers[place]).config is not None or not place.is_optional
        )
        return Served(with_statement(model, recipe), *drafts)

    def _needs_hub(self, place: ConfigPlace, near: Answer | None) -> bool:
        """The hub's cache may hold a model's config without its weights."""
        is_asked = place.is_on_hub and place.key not in self.locked and not self._why_not_ask(place)
        return near is None or bool(is_asked and near.config and not near.files.weight_bytes)

    def _near(self, place: ConfigPlace) -> Answer | None:
        """Return the answer that needs no request, if there is one."""
        if place.unreadable:
            return no_answer(place.unreadable)
        if place.folder and (answer := config_file.read(place.folder)):
            return answer
        if locked := self._in_lock(place):
            is_sized = locked.files.weight_bytes
            return _with_sizes(locked, None if is_sized else self._downloaded(place))
        if self._is_locked(place):
            return no_answer(f"the lock has no config.json for the draft in {place.key.name}")
        return self._downloaded(place) or self._why_not_ask(place)

    def _in_lock(self, place: ConfigPlace) -> Answer | None:
        if place.unreadable or not (entry := self.locked.get(place.key)):
            return None
        return Answer(entry.config, left_out=tuple(entry.left_out), files=entry.files)

    def _afresh(
        self, places: Collection[ConfigPlace], reporter: Reporter
    ) -> dict[ConfigPlace, Answer]:
        """Pass over the lock and both caches, which serve only where nothing is recorded."""
        near = {
            place: (place.folder and config_file.read(place.folder)) or self._why_not_ask(place)
            for place in places
        }
        far = self.hub.ask({place.key for place, answer in near.items() if not answer}, reporter)
        answers = {place: answer or far[place.key] for place, answer in near.items()}
        for place, answer in answers.items():
            if answer.config is None and place.key not in self.locked:
                answers[place] = self._downloaded(place) or answer
        return answers

    def _is_locked(self, place: ConfigPlace) -> bool:
        """A model that is locked without a bundled draft has none."""
        parent = ModelKey(place.key.name, place.key.revision)
        return place.key in self.locked or (place.is_optional and parent in self.locked)

    def _downloaded(self, place: ConfigPlace) -> Answer | None:
        folder = self.hub.settings.snapshot(place.key) if place.is_on_hub else None
        answer = config_file.read(folder) if folder else None
        if answer and not answer.files.weight_bytes:  # so its other files may be missing too
            answer = answer._replace(files=CheckpointFiles(), damage="")  # which vLLM fetches again
        return answer if answer and answer.config is not None else None

    def _why_not_ask(self, place: ConfigPlace) -> Answer | None:
        if place.unreadable:
            return no_answer(place.unreadable)
        if place.folder:
            is_here = os.path.exists(place.folder)
            state = f"has no {NAME}" if is_here else "is not on this machine"
            return no_answer(f"{shown(place.folder)} {state}")
        # The usual hub may lack the model, and this machine's token is not for the other one.
        if place.endpoint and place.endpoint.rstrip("/") != self.hub.settings.endpoint:
            cause = (
                "is on the hub that the recipe's HF_ENDPOINT names; export the same HF_ENDPOINT "
                "here to read it"
            )
            return no_answer(f"{place.key.name} {cause}")
        return None


def _lacking(entry: LockedModel) -> list[str]:
    """Return the keys of a config that an earlier release did not record."""
    is_apart = entry.files.has_quantisation_file is not False
    lacks = is_apart and config_file.QUANTISATION_KEY not in entry.config
    return config_file.needed(entry.left_out) + [config_file.QUANTISATION_KEY] * lacks


def _with_sizes(answer: Answer, other: Answer | None) -> Answer:
    has_more = other and other.files.weight_bytes
    return answer._replace(files=other.files) if other and has_more else answer


def with_statement(facts: ModelFacts, recipe: Recipe) -> ModelFacts:
    serve = recipe.values.serve
    stated: dict[str, Any] = {"architectures": [serve.architecture]} if serve.architecture else {}
    stated |= {"model_type": serve.model_type} if serve.model_type else {}
    if facts.config is None:
        return dataclasses.replace(facts, config=stated, is_stated=True) if stated else facts
    contradictions = []
    for key, own_key in (("architecture", "architectures"), ("model_type", "model_type")):
        said, real = getattr(serve, key), facts.config.get(own_key)
        names = real if isinstance(real, list) else [real]
        if said and real and said not in names:
            contradictions.append(
                f"{recipe.origin.find('serve', key).where}: serve.{key} is {said}, but the "
                f"config.json of {facts.name} says {', '.join(map(str, names))}, which is used; "
                f"correct or remove serve.{key}"
            )
    return dataclasses.replace(facts, contradictions=tuple(contradictions))
