"""Use what a recipe states of its model, where the model's own config cannot be had."""

import dataclasses
from typing import Any

from vllm_images.catalog.recipes import Recipe
from vllm_images.models.facts import ModelFacts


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
                f"config.json of {facts.name} says {', '.join(map(str, names))}, which is used"
            )
    return dataclasses.replace(facts, contradictions=tuple(contradictions))
