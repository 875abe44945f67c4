"""Check one plan against one source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from vllm_images.catalog.recipes import Recipe
from vllm_images.check.added import placement_problems, with_loaded_files
from vllm_images.check.flags.rules import host_doubts, unexpanded
from vllm_images.check.image import misspelt_variables, wrong_build
from vllm_images.check.memory import memory_problems
from vllm_images.check.mounts import mount_problems
from vllm_images.check.patches.prebuilt import prebuilt_problems
from vllm_images.check.patches.reader import CachedReader
from vllm_images.check.patches.stack import judge_patches, steps_left
from vllm_images.check.paths import path_problems
from vllm_images.check.plugins.imports import plugin_problems
from vllm_images.check.problems import (
    ERROR,
    UNCHECKED,
    WARNING,
    Problem,
    of_entry,
)
from vllm_images.check.server import CheckContext, server_problems
from vllm_images.errors import Unreachable, Where, suggestion
from vllm_images.installing import NeedsDocker
from vllm_images.memory.estimate import Estimate, estimate
from vllm_images.plan.model import Plan
from vllm_images.runtime.patching.model import Verdict
from vllm_images.sources import Source
from vllm_images.sources.wheel import Wheel
from vllm_images.verifier.chat.request import NAME as CHAT

NO_FILES = Wheel([], lambda name: b"")


@dataclass(frozen=True)
class Result:
    plan: Plan
    source: Source
    verdicts: list[Verdict]
    problems: list[Problem]
    is_final: bool = False  # a patch fails in a way that the build's own steps would not see
    estimate: Estimate | None = None  # of one rank's memory
    left_to_verify: Sequence[str] = ()  # the settings that only the dry start can check

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == ERROR]

    @property
    def ok(self) -> bool:
        return not self.errors and not any(verdict.failed for verdict in self.verdicts)

    @property
    def verdict(self) -> Literal["ok", "warning", "unchecked", "fails"]:
        """Return one word for the worst finding. Only a result with none is `ok`."""
        found = {each.state for each in self.verdicts} | {each.severity for each in self.problems}
        if not self.ok:
            return "fails"
        return WARNING if WARNING in found else UNCHECKED if UNCHECKED in found else "ok"

    @property
    def summary(self) -> str:
        count = len(self.left_to_verify)
        left = f", {count} {'setting' if count == 1 else 'settings'} left to verify"
        if not self.ok:
            return "FAILS"
        return self.verdict + (left if count and self.verdict != UNCHECKED else "")

    def without_files(self) -> "Result":
        """Return just what a report needs, so that hundreds of results take little memory."""
        own = self.source
        source = Source(own.label, NO_FILES, own.plugins, own.is_release, own.notes)
        verdicts = [replace(each, changes={}, before={}) for each in self.verdicts]
        return replace(self, source=source, verdicts=verdicts)

    def origin(self, problem: Problem) -> Where:
        """Return the file and line that set what a problem is about."""
        match problem.path:
            case ["files", path]:  # which may have come with a folder
                return self.plan.added[path].where
        return self.plan.recipe.origin.find(*problem.path).where


def judge_plan(plan: Plan, source: Source, context: CheckContext, built: bool = False) -> Result:
    """Check the plan. With `built`, the source is its own image, with every step done."""
    steps = steps_left(plan.needs_docker, plan.request, source, built)
    reader = CachedReader(context.outliner, context.cache)
    applied, verdicts, patched = judge_patches(plan.patches, steps, source, reader)
    later = "" if built else " or ".join(each.text for each in steps)
    unseen = (
        "the server may import another copy of vLLM"
        if source.image.doubt
        else later and f"{later} may add it"
    )
    problems = [
        *unexpanded(plan.env),
        *placement_problems(plan, source),
        *_install_problems(plan, source),
        *wrong_build(plan, source, unseen),
        *host_doubts(plan.recipe, plan.base, plan.platform),
        *misspelt_variables(plan, source, patched),
    ]
    if server := plan.recipe.server:
        settings = server_problems(plan, server, source, applied, patched, context, unseen)
        problems += with_loaded_files(settings, plan, patched, reader, unseen)
        own_worker = "worker-cls" in server.flags
        problems += plugin_problems(source.plugins, patched, reader, unseen, own_worker)
    served = context.served.get(plan.recipe.title)
    memory = estimate(plan.recipe, served, patched) if served else None
    problems += memory_problems(plan.recipe, memory, context.served, patched)
    record = source.image.record or {}
    recorded = {each["name"]: each["files"] for each in record.get("patches", [])}
    files = {each.name: [*each.changes, *recorded.get(each.name, ())] for each in applied}
    problems += prebuilt_problems(files, source.image.env | plan.env, source, later)
    problems += mount_problems(plan, source, {*patched.changes, *record.get("files", ())})
    problems += path_problems(plan, source, patched, unseen if later else "")
    is_final = any(
        new.failed and not old.failed for old, new in zip(applied, verdicts, strict=True)
    )
    left = [each.subject for each in problems if each.code == "left-to-verify"]
    problems = with_accepted([e for e in problems if e.code != "left-to-verify"], plan.recipe)
    return Result(plan, source, verdicts, problems, is_final, memory, left)


def _install_problems(plan: Plan, source: Source) -> list[Problem]:
    if not (plan.install and (failure := source.install_failure)):
        return []
    cause = str(failure).removeprefix(f"{plan.install.where}: ")
    if isinstance(failure, NeedsDocker | Unreachable):
        return [
            Problem(
                UNCHECKED,
                "install",
                f"the packages under `install` cannot be checked before a build: {cause}",
                "install",
            )
        ]
    return [Problem(ERROR, "install", cause, "install")]


def with_accepted(problems: list[Problem], recipe: Recipe) -> list[Problem]:
    reasons = {_plain(subject): reason for subject, reason in recipe.values.accept.items()}
    found = [
        each._replace(
            severity=WARNING,
            message=f"{each.message} (the recipe accepts this: {' '.join(reason.split())})",
        )
        if each.severity == ERROR and (reason := reasons.get(_plain(each.subject)))
        else each
        for each in problems
    ]
    subjects = [each.subject for each in problems]
    for subject in recipe.values.accept:
        is_elsewhere = subject in recipe.inherited_accepts or _is_for_a_profile(subject, recipe)
        is_elsewhere |= subject == CHAT  # which is a check of `verify`
        if _plain(subject) not in map(_plain, subjects) and not is_elsewhere:
            hint = suggestion(subject, subjects)
            found.append(
                of_entry(
                    WARNING,
                    ("accept", subject),
                    f"this `accept` entry matches no error{hint or '; remove it'}",
                    "unused-accept",
                )
            )
    return found


def _is_for_a_profile(subject: str, recipe: Recipe) -> bool:
    """Tell whether a profile changes that setting, so that the finding may be the profile's."""
    name = _plain(subject).partition(".")[0]

    def value(variant: Recipe) -> object:
        flags = variant.flags
        return flags.get(name), variant.values.env.get(subject)

    return any(value(each) != value(recipe) for each in recipe.profiles.values())


def _plain(subject: str) -> str:
    """A flag may be written as under `args`."""
    return subject.lstrip("-").replace("_", "-")
