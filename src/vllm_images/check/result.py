"""Judge one plan against one source."""

import re
from dataclasses import dataclass, replace

from vllm_images.catalog.recipes import Recipe
from vllm_images.check.added import placement_problems, with_loaded_files
from vllm_images.check.flags.rules import host_doubts, unexpanded
from vllm_images.check.image import misspelt_variables, wrong_build
from vllm_images.check.memory import memory_problems
from vllm_images.check.mounts import mount_problems
from vllm_images.check.patches.prebuilt import prebuilt_problems
from vllm_images.check.patches.reader import CachedReader
from vllm_images.check.patches.stack import with_findings
from vllm_images.check.paths import path_problems
from vllm_images.check.plugins.imports import plugin_problems
from vllm_images.check.problems import (
    ACCEPT,
    BASE,
    ERROR,
    FILES,
    MEMORY,
    PATCHES,
    UNCHECKED,
    WARNING,
    Problem,
)
from vllm_images.check.server import CheckContext, server_problems
from vllm_images.errors import Unreachable, suggestion
from vllm_images.installing import NeedsDocker
from vllm_images.memory.estimate import Estimate, estimate
from vllm_images.plan.install import INSTALL
from vllm_images.plan.model import Plan
from vllm_images.runtime.patching.judge import judge_stack
from vllm_images.runtime.patching.model import Verdict
from vllm_images.runtime.patching.tree import Overlay
from vllm_images.runtime.serving.argv import SPECULATIVE
from vllm_images.sources import Source
from vllm_images.sources.wheel import Wheel

NO_FILES = Wheel([], lambda name: b"")


@dataclass(frozen=True)
class Result:
    plan: Plan
    source: Source
    verdicts: list[Verdict]
    problems: list[Problem]
    is_final: bool = False  # a patch fails in a way that the build's own steps would not see
    estimate: Estimate | None = None  # of one rank's memory

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == ERROR]

    @property
    def ok(self) -> bool:
        return not self.errors and not any(verdict.failed for verdict in self.verdicts)

    @property
    def summary(self) -> str:
        """Return one word for the worst finding. Only a result with none is `ok`."""
        found = {each.state for each in self.verdicts} | {each.severity for each in self.problems}
        return next((w for w in (UNCHECKED, WARNING) if w in found), "ok") if self.ok else "FAILS"

    def without_files(self) -> "Result":
        """Return just what a report needs, so that hundreds of results take little memory."""
        own = self.source
        source = Source(own.label, NO_FILES, own.plugins, own.is_release, own.notes)
        verdicts = [replace(each, changes={}, before={}) for each in self.verdicts]
        return replace(self, source=source, verdicts=verdicts)

    def origin(self, problem: Problem) -> str:
        """Return the file and line that set what a problem is about."""
        if problem.subject == MEMORY:
            return str(self.plan.recipe.origin.find("serve", "model").where)
        if problem.subject in self.source.plugins:
            return str(self.plan.recipe.origin.find("base").where)
        if problem.subject.startswith(f"{FILES} "):
            return str(self.plan.added[problem.subject.partition(" ")[2]].where)
        if problem.subject.startswith((f"{ACCEPT} ", f"{PATCHES} ")):
            return str(self.plan.recipe.origin.find(*problem.subject.split(" ", 1)).where)
        if problem.subject.startswith(("serve", "install", "run.", BASE)):
            return str(self.plan.recipe.origin.find(*re.split("[. ]", problem.subject)).where)
        name, *keys = problem.subject.removeprefix("--").split(".")
        path = ["serve", "speculative"] if name == SPECULATIVE else ["serve", "args", name]
        path = [*path, *keys] if problem.subject.startswith("--") else ["env", name]
        return str(self.plan.recipe.origin.find(*path).where)


class _BeforeInstall(Overlay):
    """A package that the base lacks may yet come from the recipe's `install`."""

    def has_package(self, name: str) -> bool | None:
        return self.base.has_package(name) or None


def judge_plan(plan: Plan, source: Source, context: CheckContext, built: bool = False) -> Result:
    """Judge the plan. With `built`, the source is its own image, with every step done."""
    installs = plan.install and not (built or source.has_install)
    steps = [each for each in plan.needs_docker if not each.startswith(INSTALL)]
    plan = replace(plan, needs_docker=[*steps, INSTALL] if installs else steps)
    tree = _BeforeInstall(source.tree) if installs else source.tree
    applied, patched = judge_stack(plan.patches, tree, source.image.record)
    reader = CachedReader(context.outliner, context.cache)
    verdicts = with_findings(plan, applied, tree, reader)
    if source.image.doubt:
        reason = f"only running the image can show which files serve, as {source.image.doubt}"
        verdicts = [
            each
            if each.failed and source.image.is_only_copy
            else Verdict(each.name, "unchecked", reason)
            for each in verdicts
        ]
    volumes = {each.name: _volume_under(each, source) for each in verdicts}
    verdicts = [volumes[each.name] or each for each in verdicts]
    unseen = (
        f"{' or '.join(plan.needs_docker)} may add it" if plan.needs_docker and not built else ""
    )
    unseen = "another copy may serve" if source.image.doubt else unseen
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
    later = "" if built else " or ".join(plan.needs_docker)
    record = source.image.record or {}
    recorded = {each["name"]: each["files"] for each in record.get("patches", [])}
    files = {each.name: [*each.changes, *recorded.get(each.name, ())] for each in applied}
    problems += prebuilt_problems(files, source.image.env | plan.env, source, later)
    problems += mount_problems(plan, source, {*patched.changes, *record.get("files", ())})
    problems += path_problems(plan, source, patched, unseen if later else "")
    is_final = any(
        new.failed and not old.failed for old, new in zip(applied, verdicts, strict=True)
    )
    problems = with_accepted(problems, plan.recipe)
    return Result(plan, source, verdicts, problems, is_final or any(volumes.values()), memory)


def _install_problems(plan: Plan, source: Source) -> list[Problem]:
    if not (plan.install and (failure := source.install_failure)):
        return []
    cause = str(failure).removeprefix(f"{plan.install.where}: ")
    if isinstance(failure, NeedsDocker | Unreachable):
        return [Problem(UNCHECKED, "install", f"its packages cannot be seen: {cause}")]
    return [Problem(ERROR, "install", cause)]


def _volume_under(verdict: Verdict, source: Source) -> Verdict | None:
    for path in verdict.changes:
        if volume := source.image.volume_over(path):
            cause = (
                f"{path} lies in the base's VOLUME {volume}, which would hide or drop the change"
            )
            return Verdict(verdict.name, "blocked", cause)
    return None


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
        is_elsewhere = subject in recipe.inherited_accepts or _is_for_a_profile(subject, recipe)
        if _plain(subject) not in map(_plain, subjects) and not is_elsewhere:
            hint = suggestion(subject, subjects)
            found.append(Problem(WARNING, f"{ACCEPT} {subject}", f"it meets no finding here{hint}"))
    return found


def _is_for_a_profile(subject: str, recipe: Recipe) -> bool:
    """Tell whether a profile changes that setting, so that the finding may be the profile's."""
    name = _plain(subject).partition(".")[0]

    def value(variant: Recipe) -> object:
        flags = variant.server.flags if variant.server else {}
        return flags.get(name), variant.values.env.get(subject)

    return any(value(each) != value(recipe) for each in recipe.profiles.values())


def _plain(subject: str) -> str:
    """A flag may be written as under `args`."""
    return subject.lstrip("-").replace("_", "-")
