"""Pin each base by digest, each `install` by hash and each model by commit."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from vllm_images import atomic
from vllm_images.bases.installs import relocked_installs
from vllm_images.bases.resolving import base_failure
from vllm_images.catalog.lock import (
    FILE_NAME,
    Commits,
    Lock,
    LockedWheel,
    Pin,
    PinKey,
    Pins,
    dump_lock,
    pin_of,
    shared_pins,
)
from vllm_images.catalog.settings import normal_registry
from vllm_images.check.report import Report
from vllm_images.errors import BadInput, NotFound, Unreachable
from vllm_images.models.commits import relocked_commits
from vllm_images.oci.image import Image
from vllm_images.oci.push import push
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.operations.check import check
from vllm_images.operations.render import render
from vllm_images.plan.model import Plan
from vllm_images.sources import base_index
from vllm_images.sources.image import open_files
from vllm_images.sources.inputs import Search
from vllm_images.workspace import Workspace

_FLEETING_TAG = re.compile(r"nightly|latest|(^|[-_.])(dev|main)([-_.0-9]|$)")
State = Literal["locked", "unchanged", "moved"]


class LockedBase(NamedTuple):
    base: str
    platform: str
    state: State
    digest: str
    previous: str | None
    mirror: str | None


class LockedCommit(NamedTuple):
    target: str
    model: str  # or its remote code
    state: State
    commit: str
    previous: str | None


@dataclass(frozen=True)
class Locked:
    bases: list[LockedBase]
    report: Report  # of the targets whose base, packages or models have moved
    installs: dict[str, list[LockedWheel]] = field(default_factory=dict)  # by target
    models: list[LockedCommit] = field(default_factory=list)


def lock(
    workspace: Workspace,
    *targets: str,
    update: bool = False,
    mirror: str | None = None,
    index: bool = True,
) -> Locked:
    """Pin the named targets, or all, render them, and check those that have moved."""
    path, named = workspace.files.own(FILE_NAME), workspace.plans(targets)
    planner, before = workspace.planner, workspace.plans()
    had, old_commits = planner.installs, planner.commits
    workspace.resolved.clear()  # an earlier operation's may be older than the index
    recipes = [plan.recipe for plan in named]
    commits = relocked_commits(workspace.models, recipes, old_commits, update, workspace.reporter)
    locked = relocked(workspace, named, update, mirror, index, commits)
    atomic.write(path, dump_lock(locked))
    planner.pins, _, planner.installs, planner.commits = locked
    _render(workspace, before, [plan.name for plan in named] if targets else [])
    changes = {plan.name: _change(plan, locked.pins) for plan in named}
    bases = sorted(set(changes.values()), key=lambda each: (*each[:4], each.previous or ""))
    models = list(_commit_changes(old_commits, commits))
    moved = [name for name, each in changes.items() if each.state == "moved"]
    moved += [e for e in had if update and locked.installs.get(e, had[e]) != had[e]]
    moved += [each.target for each in models if each.state == "moved"]
    # A target that was not named may still lack its entry, and could not be checked.
    moved = [name for name in moved if not _lacks_entry(workspace.plan(name))]
    wheels = {e.name: locked.installs[e.name].packages for e in named if e.name in locked.installs}
    return Locked(bases, check(workspace, *moved) if moved else Report([]), wheels, models)


def _render(workspace: Workspace, before: Sequence[Plan], named: Sequence[str]) -> None:
    """Render the named targets or all, and any other that shares a pin which has changed."""
    pairs = zip(before, workspace.plans(), strict=True)
    plans = [new for old, new in pairs if new.name in named or new.files != old.files]
    try:
        written = render(workspace, *(e.name for e in plans if named and not _lacks_entry(e)))
    except BadInput as error:
        workspace.reporter.warn(f"the lock was written, but images/ could not be updated: {error}")
        return
    if written:
        workspace.reporter.say(f"updated images/; commit it together with {FILE_NAME}")


def _commit_changes(
    old: Mapping[str, Commits], new: Mapping[str, Commits]
) -> Iterator[LockedCommit]:
    for target, commits in new.items():
        for name, pins in commits.items():
            for key, commit in pins.items():
                previous = old.get(target, {}).get(name, {}).get(key)
                model = name if key == "revision" else f"the remote code of {name}"
                yield LockedCommit(target, model, _state(previous, commit), commit, previous)


def _state(old: str | None, new: str) -> State:
    return "locked" if old is None else "unchanged" if old == new else "moved"


def _lacks_entry(plan: Plan) -> bool:
    return bool(plan.install and plan.install.lack)


def relocked(
    workspace: Workspace,
    named: Sequence[Plan],
    update: bool = False,
    mirror: str | None = None,
    index: bool = True,
    commits: dict[str, Commits] | None = None,
) -> Lock:
    """Return the lock with these plans' bases, packages and models, and nothing unused.

    Each target keeps its models' commits, unless others are given.
    """
    plans, mirror = workspace.plans(), mirror and normal_registry(mirror)
    own = {_key(plan): plan.pin for plan in plans}

    def pin(users: Sequence[Plan], image: Image, mirror: str | None, indexed: bool) -> Pins:
        """Pin these plans to the image, and return the pins of all."""
        own.update(dict.fromkeys(map(_key, users), _pin(workspace, users, image, mirror, indexed)))
        return shared_pins(own, workspace.planner.pins)

    pins = workspace.planner.pins
    for group in _by_image(named, ignore_pin=update):
        first, image = group[0], _opened(workspace, group[0], update)
        # Others that are on this image already share its entry, as do all at its first lock.
        digests = (image.digest, None) if first.pin is None else (image.digest,)
        alike = (each for each in plans if _key(each)[:2] == _key(first)[:2])
        pins = pin([*group, *(e for e in alike if e.base_digest in digests)], image, mirror, index)
    commits = {e.name: workspace.planner.commits.get(e.name, {}) for e in plans} | (commits or {})
    recipes, chosen = (
        [plan.recipe.with_commits(commits[plan.name]) for plan in each] for each in (plans, named)
    )
    models = workspace.models.relock(recipes, chosen, update, workspace.reporter)
    installs = relocked_installs(workspace, named, pins, update)
    # Only now is it known which files installing reads, and the base's summary must hold them.
    had = workspace.planner.installs
    replan, is_same = workspace.planner.plan_as_locked, installs == had
    relocked_plans = [
        replan(e.recipe, own[_key(e)], installs.get(e.name)) for e in plans if not is_same
    ]
    for users in _by_image(relocked_plans):
        has_changed = any(installs.get(each.name) != had.get(each.name) for each in users)
        if has_changed and index and users[0].pin and users[0].pin.index:
            pin(users, _opened(workspace, users[0], update=False), mirror=None, indexed=True)
    used = {target: each for target, each in commits.items() if each}
    return Lock(shared_pins(own, workspace.planner.pins), models, installs, used)


def _key(plan: Plan) -> PinKey:
    return PinKey(plan.base, plan.platform, plan.name)


def _by_image(plans: Sequence[Plan], ignore_pin: bool = False) -> list[list[Plan]]:
    users: dict[tuple[str, str, str], list[Plan]] = {}
    for plan in plans:
        digest = "" if ignore_pin else plan.base_digest or ""
        users.setdefault((plan.base, plan.platform, digest), []).append(plan)
    return [users[key] for key in sorted(users)]


def _opened(workspace: Workspace, plan: Plan, update: bool) -> Image:
    stays = plan.pin is not None and not update
    name, digest = (plan.request.source, plan.base_digest) if stays else (plan.base, None)
    try:
        return workspace.open_image(name, plan.platform, digest)
    except (NotFound, Unreachable) as error:
        cannot_lock = type(error)(f"cannot lock {plan.base}: {error}")
        raise base_failure(plan.request, error) if stays else cannot_lock from None


def _pin(
    workspace: Workspace, users: Sequence[Plan], image: Image, mirror: str | None, indexed: bool
) -> Pin:
    plan, reporter = users[0], workspace.reporter
    kept = next((each.pin for each in users if each.base_digest == image.digest), None)
    copy = _mirrored(workspace, plan, image, mirror, kept)
    if not copy and _FLEETING_TAG.search(plan.base.rpartition(":")[2]):
        reporter.warn(
            f"{plan.base} looks like a nightly or moving tag, whose image may be "
            "deleted; keep a copy with `lock --mirror HOST/PREFIX`"
        )
    index = _index(workspace, users, image) if indexed else kept.index if kept else None
    return Pin.model_construct(digest=image.digest, mirror=copy, index=index)


def _index(workspace: Workspace, users: Sequence[Plan], image: Image) -> base_index.Index:
    """Return an index with an entry for each way in which these plans search their base."""
    searches: dict[str, Search] = {}
    for search in (plan.request.search for plan in users):
        alike = searches.get(base_index.key(search), search)
        searches[base_index.key(search)] = alike.joined(search)
    plan, entries = users[0], []
    for _, search in sorted(searches.items()):
        entry = base_index.find(plan.pin.index if plan.pin else None, image.digest, search)
        if entry is None or not base_index.is_complete(entry, search):
            files = open_files(plan.base, image, search, workspace.cache, workspace.reporter)
            entry = files.index_entry(workspace.cache)
        entries.append(entry | {"fingerprint": image.fingerprint})
    return base_index.sealed(image.digest, entries)


def _mirrored(
    workspace: Workspace, plan: Plan, image: Image, mirror: str | None, kept: Pin | None
) -> str | None:
    if plan.base.startswith(LAYOUT_PREFIX):
        return None
    base = Reference.parse(plan.base)
    if mirror:
        name = f"{mirror}/{base.repository.replace('/', '-')}"
    elif plan.pin and plan.pin.mirror and not kept:  # a mirrored base stays mirrored
        name = Reference.parse(plan.pin.mirror).name
    else:
        return kept.mirror if kept else None
    # A tag of its own keeps each copy from the registry's garbage collection.
    copy = Reference.parse(f"{name}:{(base.tag or 'base')[:100]}-{image.digest[7:19]}")
    push(image, copy, workspace.reporter)
    workspace.reporter.say(f"mirrored {plan.base} as {copy}")
    return str(copy)


def _change(plan: Plan, pins: Pins) -> LockedBase:
    old, new = plan.base_digest, pin_of(pins, *_key(plan))
    assert new
    return LockedBase(
        plan.base, plan.platform, _state(old, new.digest), new.digest, old, new.mirror
    )
