"""`lock`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from vllm_images import progress
from vllm_images.builders import bases
from vllm_images.catalog.lock import Pin, load_pins, save_pins
from vllm_images.catalog.settings import normal_registry
from vllm_images.check import report
from vllm_images.cli.check import check_plans, print_results
from vllm_images.cli.options import AsJson, Targets
from vllm_images.cli.output import print_json
from vllm_images.cli.workspace import Workspace
from vllm_images.errors import NotFound, Unreachable
from vllm_images.oci.image import Image, parse_env
from vllm_images.oci.push import push
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.plan.model import Plan
from vllm_images.progress import Report, say
from vllm_images.runtime.patching.judge import packages_needed
from vllm_images.sources.image import covers, layer_listings, open_files

_FLEETING_TAG = re.compile(r"nightly|latest|(^|[-_.])(dev|main)([-_.0-9]|$)")


def lock(
    context: typer.Context,
    targets: Targets = None,
    update: Annotated[
        bool, typer.Option("--update", help="Take what each tag is now, and check what moved.")
    ] = False,
    mirror: Annotated[
        str | None,
        typer.Option(metavar="HOST/PREFIX", help="Copy each base here, and build on the copy."),
    ] = None,
    no_index: Annotated[
        bool, typer.Option("--no-index", help="Read no layers; a first build then reads them all.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Pin each base by digest in vllm-images.lock."""
    workspace: Workspace = context.obj
    project = workspace.project
    project.own("vllm-images.lock")
    users: dict[tuple[str, str], list[Plan]] = {}
    for plan in workspace.plans(None):
        users.setdefault((plan.base, plan.platform), []).append(plan)
    chosen = {(plan.base, plan.platform) for plan in workspace.plans(targets)}
    old = load_pins(project)
    pins = {key: pin for key, pin in old.items() if key in users}
    with progress.transfers() as transfer:
        locker = _Locker(
            workspace, transfer, update, mirror and normal_registry(mirror), not no_index
        )
        pins |= {key: locker.pin(users[key]) for key in sorted(chosen)}
    save_pins(project, pins)
    changes = [_change(key, old.get(key), pins[key]) for key in sorted(chosen)]
    moved = [
        plan.name
        for key in sorted(chosen & old.keys())
        if old[key].digest != pins[key].digest
        for plan in users[key]
    ]
    if pins != old:
        say("the lock changed; run `vllm-images render`, and commit both")
    del workspace.planner  # it holds the old pins
    results = check_plans(workspace, workspace.plans(moved), [], []) if moved else []
    if as_json:
        print_json({"bases": changes} | report.as_json(results))
    else:
        for each in changes:
            was = f"{each['previous']} -> " if each["state"] == "moved" else ""
            print(f"{each['state']} {each['base']} ({each['platform']}) {was}{each['digest']}")
        if results:
            print()
            print_results(results)
    raise typer.Exit(0 if all(result.ok for result in results) else 1)


class _Locker:
    def __init__(
        self,
        workspace: Workspace,
        transfer: Report,
        update: bool,
        mirror: str | None,
        indexed: bool,
    ) -> None:
        self.workspace = workspace
        self.transfer = transfer
        self.update = update
        self.mirror = mirror
        self.indexed = indexed

    def pin(self, users: Sequence[Plan]) -> Pin:
        """For a base and the plans that build on it."""
        plan, old = users[0], users[0].pin
        root, cache = self.workspace.project.root, self.workspace.cache
        if old and not self.update:
            image = bases.open_base_image(plan, root, cache)
        else:
            try:
                image = bases.open_image(plan.base, plan.platform, root, cache)
            except (NotFound, Unreachable) as error:
                raise type(error)(f"cannot lock {plan.base}: {error}") from None
        kept = old if old and old.digest == image.digest else None
        mirror = self._mirrored(plan, image, kept)
        if not mirror and _FLEETING_TAG.search(plan.base.rpartition(":")[2]):
            say(
                f"warning: {plan.base} looks like a nightly or moving tag, whose image may be "
                "deleted; "
                "keep a copy with `lock --mirror HOST/PREFIX`"
            )
        index = kept.index if kept else None
        packages = packages_needed(patch for each in users for patch in each.patches)
        env = parse_env(image.settings) | plan.env
        if self.indexed and not (index and covers(index, packages, env)):
            listings = layer_listings(image, cache, self.transfer)
            index = open_files(plan.base, listings, image.settings, packages, plan.env).index()
        return Pin.model_construct(digest=image.digest, mirror=mirror, index=index)

    def _mirrored(self, plan: Plan, image: Image, kept: Pin | None) -> str | None:
        if plan.base.startswith(LAYOUT_PREFIX):
            return None
        if self.mirror:
            name = f"{self.mirror}/{Reference.parse(plan.base).repository.replace('/', '-')}"
        elif plan.pin and plan.pin.mirror and not kept:  # a mirrored base stays mirrored
            name = Reference.parse(plan.pin.mirror).name
        else:
            return kept.mirror if kept else None
        # A tag of its own keeps each copy from the registry's garbage collection.
        copy = Reference.parse(
            f"{name}:{(Reference.parse(plan.base).tag or 'base')[:100]}-{image.digest[7:19]}"
        )
        push(image, copy, self.transfer)
        say(f"mirrored {plan.base} as {copy}")
        return str(copy)


def _change(key: tuple[str, str], old: Pin | None, new: Pin) -> dict[str, Any]:
    state = "locked" if old is None else "unchanged" if old.digest == new.digest else "moved"
    previous = old.digest if old else None
    return {
        "base": key[0],
        "platform": key[1],
        "state": state,
        "digest": new.digest,
        "previous": previous,
        "mirror": new.mirror,
    }
