"""Turn the errors that a recipe accepts into warnings."""

from vllm_images.catalog.recipes import Recipe
from vllm_images.check.problems import ACCEPT, ERROR, WARNING, Problem
from vllm_images.errors import suggestion


def with_accepted(problems: list[Problem], recipe: Recipe) -> list[Problem]:
    reasons = {_plain(subject): reason for subject, reason in recipe.values.accept.items()}
    found = [
        Problem(WARNING, each.subject, f"{each.message} (accepted: {' '.join(reason.split())})")
        if each.severity == ERROR and (reason := reasons.get(_plain(each.subject)))
        else each
        for each in problems
    ]
    subjects = [each.subject for each in problems]
    for subject in recipe.values.accept:
        if _plain(subject) not in map(_plain, subjects) and subject not in recipe.inherited_accepts:
            hint = suggestion(subject, subjects)
            found.append(Problem(WARNING, f"{ACCEPT} {subject}", f"it meets no finding here{hint}"))
    return found


def _plain(subject: str) -> str:
    """A flag may be written as under `args`."""
    return subject.lstrip("-").replace("_", "-")
