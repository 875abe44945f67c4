"""Report the models whose config.json could not be had, or is not what the recipe states."""

from collections.abc import Iterator

from vllm_images.catalog.flag_view import Flags
from vllm_images.check.problems import DRAFT, ERROR, MODEL, UNCHECKED, WARNING, Problem
from vllm_images.models.facts import Served

ONLY_STATED = "; only serve.architecture and serve.model_type were used to check it"


def unanswered(served: Served, flags: Flags) -> Iterator[Problem]:
    subjects = ((MODEL, served.model), (DRAFT, served.draft))
    for subject, facts in subjects:
        if facts is None:
            continue
        if facts.lack:
            note = ONLY_STATED if facts.is_stated else ""
            is_definite = facts.lack != "no answer"
            yield Problem(
                WARNING if is_definite else UNCHECKED,
                subject,
                facts.cause + note,
                "model-config",
                about=facts.name,
            )
        if facts.damage and not flags.has_dummy_weights:
            yield Problem(ERROR, subject, facts.damage, "model-files", about=facts.name)
        is_plain = facts.is_quantised_apart is False and not facts.is_quantised_in_config
        if subject == MODEL and flags.get("quantization") == "ascend" and is_plain:
            cause = f"{facts.name} has no quant_model_description.json, which ModelSlim writes"
            yield Problem(ERROR, "--quantization", f"{cause}; remove the flag", "model-files")
        if facts.is_speculator and subject == MODEL:
            cause = (
                f"{facts.name} is a draft model that names its own target model, which `check` "
                "does not read"
            )
            yield Problem(UNCHECKED, subject, cause, "model-config", about=facts.name)
        for contradiction in facts.contradictions:
            yield Problem(WARNING, subject, contradiction, "model-config", about=facts.name)
