"""Turn what a script did to the installed packages into a patch's changes and `install` pins."""

import json
import posixpath
import re
import urllib.parse
from dataclasses import dataclass, field
from typing import Any

from vllm_images.capture.inside.protocol import AS_INSTALLED, LARGEST_FILE, InstalledPackage
from vllm_images.capture.run import ScriptRun
from vllm_images.capture.wording import listed
from vllm_images.catalog.diff_paths import why_dropped
from vllm_images.errors import Failure
from vllm_images.patchwork.edited_files import is_litter
from vllm_images.progress import Remark
from vllm_images.runtime.locating.distributions import import_name
from vllm_images.runtime.patching.install import PROTECTED
from vllm_images.runtime.patching.tree import Changes, package_of, to_text

_BACKUP = re.compile(r".*\.py[._-](?!in$|j2$|jinja$)[\w.-]+|.*\.(log|tmp|old|backup)")


@dataclass
class Edits:
    """These are changes to packages, and also the tree that they were made to."""

    before: Changes = field(default_factory=dict)
    changes: Changes = field(default_factory=dict)
    notes: list[Remark] = field(default_factory=list)
    places: dict[str, str] = field(default_factory=dict)  # of each change, in the container

    def read(self, path: str) -> bytes | None:
        return self.before.get(path)

    def has_package(self, name: str) -> bool | None:
        return name in map(package_of, self.changes)

    def version(self, distribution: str) -> str | None:
        return None


@dataclass
class Pins:
    values: dict[str, Any] = field(default_factory=dict)  # the recipe's `install`
    wheels: dict[str, bytes] = field(default_factory=dict)  # by path from the recipe
    notes: list[Remark] = field(default_factory=list)


def package_edits(run: ScriptRun) -> Edits:
    outcome, edits, left_out, unheld, same = run.outcome, Edits(), [], [], []
    for place in sorted({*outcome["changed"], *outcome["deleted"], *outcome["edited"]}):
        path, is_installed = run.package_path(place), place in outcome["edited"]
        if path is None:
            unheld += [place] * is_installed
        elif is_litter(path) or _BACKUP.fullmatch(path) or why_dropped(path):
            left_out.append(path)
        else:
            old = run.after.read(AS_INSTALLED + place) if is_installed else run.before.read(place)
            if is_installed and old is None:
                raise Failure(
                    f"{run.subject} installed {path} and then changed it, and that change cannot "
                    "be recovered. It can be for a file of up to 16 MB that pip or `uv pip` "
                    "installed"
                )
            if (new := run.content(place)) != old:
                _require_storable(run, path, old, new)
                edits.before[path], edits.changes[path] = old, new
                edits.places[path] = place
            elif new is not None:
                same.append(path)
    if left_out:
        edits.notes.append(
            Remark.note(
                "left these changed files out of the patch, as the server never runs them: "
                f"{listed(left_out)}"
            )
        )
    if same:  # `sed -i` and str.replace succeed when they match nothing
        edits.notes.append(
            Remark.warning(
                f"{run.subject} rewrote {listed(same)} with no change, so one of its edits may "
                "have matched nothing on this base; check whether that edit is still needed"
            )
        )
    if unheld:
        edits.notes.append(
            Remark.warning(
                f"left out {run.subject}'s edits to {listed(unheld)}, which it had installed "
                "outside any package"
            )
        )
    return edits


def _require_storable(run: ScriptRun, path: str, old: bytes | None, new: bytes | None) -> None:
    if len(new or b"") > LARGEST_FILE:
        raise Failure(f"{run.subject} wrote {path}, which is over a patch's limit of 16 MB a file")
    if held := run.secrets.added_to(to_text(old or b""), to_text(new or b"")):
        raise Failure(
            f"{run.subject} wrote {held} into {path}, and a secret must not be in an image; run "
            "it without that secret"
        )


def install_pins(run: ScriptRun, folder: str) -> Pins:
    """Pin each package that was added or changed. A local wheel is kept in `folder`."""
    pins, packages = Pins(), []
    for each in run.outcome["installed"]:
        if pin := _pin(run, each, folder, pins):
            packages.append(pin)
    names = [import_name(each["name"]) for each in run.outcome["installed"]]
    removed = run.outcome["removed"]
    guarded = {*run.outcome.get("guarded", ()), *(n for n in names + removed if n in PROTECTED)}
    # The dependencies that the installer chose are among the pins.
    pins.values = {"packages": packages, "deps": False} if packages else {}
    pins.values |= {"remove": removed} if removed else {}
    if pins.values:
        pins.values |= {"replace": sorted(guarded)} if guarded else {}
        if any("==" in each for each in packages):
            _take_index(run, pins)
    return pins


def _pin(run: ScriptRun, installed: InstalledPackage, folder: str, pins: Pins) -> str | None:
    name, version = installed["name"], installed["version"]
    origin = json.loads(installed["origin"] or "{}")
    url: str = origin.get("url", "")
    local = urllib.parse.unquote(url.removeprefix("file://")) if url.startswith("file:") else None
    wheel = local if url else _wheel_named(run, name, version)
    if wheel and wheel.endswith(".whl") and (content := run.content(wheel)):
        pins.wheels[kept := f"{folder}/{posixpath.basename(wheel)}"] = content
        return kept
    if not url:
        return f"{name}=={version}"
    if not (local or run.secrets.held_by(url)):
        if origin.get("vcs_info", {}).get("vcs") == "git":
            within = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
            return f"{name} @ git+{url}@{origin['vcs_info']['commit_id']}{within}"
        if url.endswith(".whl"):
            return f"{name} @ {url}"
    pins.notes.append(
        Remark.warning(
            f"left out {name} {version}, which {run.subject} installs from {local or url}; "
            "build a wheel of it, and list that under `install`"
        )
    )
    return None


def _wheel_named(run: ScriptRun, name: str, version: str) -> str | None:
    """Find a wheel that --find-links may have led to, as an installer does not record that."""
    start = import_name(f"{name}-{version}-")
    wheels = (path for path in run.own_files if path.endswith(".whl"))
    found = [path for path in wheels if import_name(posixpath.basename(path)).startswith(start)]
    return found[0] if len(found) == 1 else None


def _take_index(run: ScriptRun, pins: Pins) -> None:
    calls = (each for each in run.outcome["calls"] if each["role"] == "installer")
    commands = [" ".join(each["argv"]) for each in calls if not each["code"]]
    main = [re.findall(r" (?:-i|--index-url|--default-index)[ =](\S+)", each) for each in commands]
    extra = re.findall(
        r" (?:-f|--find-links|--extra-index-url|--index)[ =](\S+)", "".join(commands)
    )
    indexes = {url for each in main for url in each}
    if len(indexes) == 1 and all(main) and not run.secrets.held_by(*indexes):
        pins.values["index"] = indexes.pop()
    if others := sorted({*indexes, *extra}):
        pins.notes.append(
            Remark.warning(
                f"{run.subject} also installs from {listed(others)}; if a pin is only there, "
                "give its wheel's URL under `install`"
            )
        )
