"""Run the Dockerfile's steps: `patch` user | apt | install | check | apply | confirm."""

import json
import os
import shutil
import sys
from typing import cast

from .. import IMAGE_DIR
from ..locating.filesystem import Disk
from ..locating.interpreter import import_paths
from ..locating.live import origins, serving_environment, survey_container
from ..locating.survey import LocateError, serving_python
from ..programs import program_files
from .adding import LIST, STAGED, misplaced
from .install import install, install_system_packages
from .installed import Installed
from .judge import content_hash, judge, judge_conditions, judge_stack, packages_needed
from .model import Addition, Patch, Record, Verdict
from .record import (
    base_record,
    guard_file,
    lost_additions,
    make_record,
    module_places,
    packages_in,
    read_record,
    record_files,
    refusal,
    report,
)
from .scripts import run_script
from .writing import move_in, write_all


class StepFailed(Exception):
    pass


def main(arguments: list[str]) -> int:
    step, *names = arguments
    try:
        if step == "user":
            _require_known_user()
            return 0
        if step == "apt":
            if problem := install_system_packages(names):
                raise StepFailed(problem)
            return 0
        env = serving_environment()
        python = serving_python(Disk(), env)[1]
        if os.path.realpath(python) != os.path.realpath(sys.executable):
            # Only the serving Python can say what compiles.
            os.execv(python, [python, "-ISB", sys.argv[0], *arguments])
        if step == "install":
            if problem := install(f"{IMAGE_DIR}/install", python, env):
                raise StepFailed(problem)
        else:
            {"check": check, "apply": apply, "confirm": confirm}[step]([_load(n) for n in names])
    except (StepFailed, LocateError, OSError) as error:
        print(f"vllm-images: {error}", file=sys.stderr)
        return 1
    return 0


def check(patches: list[Patch]) -> None:
    """Check without writing. `apply` does the same first, so the built-in template omits this."""
    tree, earlier = _locate(patches)
    verdicts, _ = judge_stack(patches, tree, earlier)
    if _has_script(patches) and any(verdict.failed for verdict in verdicts):
        verdicts = _apply_in_turn(patches, tree, earlier)  # no image comes of this failure anyway
    _report(patches, verdicts, allow_unchecked=_has_script(patches))


def apply(patches: list[Patch]) -> None:
    tree, earlier = _locate(patches)
    additions = _add_files(tree, earlier)
    if _has_script(patches):
        verdicts = _apply_in_turn(patches, tree, earlier)
        _report(patches, verdicts)
    else:
        verdicts, patched = judge_stack(patches, tree, earlier)
        _report(patches, verdicts)
        write_all(tree.writes(patched.changes, os.environ))
    record, programs = (
        make_record(patches, verdicts, tree.site, earlier, additions),
        program_files(tree.site.python),
    )
    write_all({**record_files(record), **guard_file(record, tree.site), **programs})
    for path in programs:
        os.chmod(path, 0o755)
    print(f"applied {sum(bool(verdict.changes) for verdict in verdicts)} of {len(patches)} patches")


def confirm(patches: list[Patch]) -> None:
    """Look again in a later container, as a VOLUME or a step may have undone what apply wrote."""
    record = read_record(Disk())
    if record is None:
        raise StepFailed("the image has no record of its patches")
    tree = Installed(Disk(), survey_container(packages_needed(patches) | packages_in(record)))
    lost = [path for path, sha in record["files"].items() if content_hash(tree.read(path)) != sha]
    if lost:
        raise StepFailed(f"these patched files were changed by a later step: {', '.join(lost)}")
    if lost := lost_additions(record, Disk()):
        raise StepFailed(f"these files were changed after `files` added them: {', '.join(lost)}")
    places = {name: place for name, place in module_places(record).items() if "." in name}
    for name, origin in origins(places).items() if places else ():
        if origin and os.path.realpath(origin) != os.path.realpath(places[name]):
            raise StepFailed(f"Python imports {name} from {origin}, not the patched {places[name]}")
    verdicts = [
        Verdict(patch["name"], "present") if "script" in patch else judge(patch, tree, record)
        for patch in patches
    ]
    if any(verdict.state != "present" for verdict in verdicts):
        raise StepFailed(f"not every patch is present:\n{report(patches, verdicts)}")
    print(f"confirmed: {len(patches)} of {len(patches)} patches are present")


def _add_files(tree: Installed, earlier: Record | None) -> dict[str, Addition]:
    additions: dict[str, Addition] = json.loads(Disk().read(f"{STAGED}/{LIST}") or "{}")
    if reasons := misplaced(additions, Disk(), tree.site, os.environ, earlier):
        raise StepFailed("\n".join(f"files: {path} {reasons[path]}" for path in reasons))
    for path, addition in additions.items():
        move_in(f"{STAGED}/root{path}", os.path.realpath(path), addition["mode"])
    if additions:
        shutil.rmtree(STAGED)
    return additions


def _apply_in_turn(patches: list[Patch], tree: Installed, record: Record | None) -> list[Verdict]:
    """A script sees only the disk, so each patch is written before the next is checked."""
    verdicts = []
    for patch in patches:
        if "script" in patch:
            settled = judge_conditions(patch, tree, record)
            verdict = settled or run_script(patch, f"{IMAGE_DIR}/patches/{patch['name']}", tree)
        else:
            verdict = judge(patch, tree, record)
        write_all(tree.writes(verdict.changes, os.environ))
        verdicts.append(verdict)
    return verdicts


def _locate(patches: list[Patch]) -> tuple[Installed, Record | None]:
    """Return the serving packages, and what still holds of the base's own record."""
    record = read_record(Disk())
    names = packages_needed(patches) | packages_in(record)
    if _has_script(patches):  # it may change any package
        _, python, start = serving_python(Disk(), serving_environment())
        paths = import_paths(Disk(), start.env, python)
        found = (name for folder in paths.directories for name in Disk().listdir(folder))
        names |= {name for name in (*found, *paths.hooked) if name.isidentifier()} - {"__pycache__"}
    tree = Installed(Disk(), survey_container(names))
    earlier, lost = base_record(record, tree)
    warnings = [f"warning: {each}" for each in tree.site.warnings + lost]
    print(*tree.site.serving(packages_needed(patches)), *warnings, sep="\n")
    return tree, earlier


def _report(patches: list[Patch], verdicts: list[Verdict], allow_unchecked: bool = False) -> None:
    print(report(patches, verdicts) or "no patches", flush=True)
    if refused := refusal(verdicts, ["unchecked"] if allow_unchecked else []):
        raise StepFailed(refused)


def _require_known_user() -> None:
    if not os.environ.get("BASE_USER") and (os.getuid(), os.getgid()) != (0, 0):
        raise StepFailed(
            f"the base runs as {os.getuid()}:{os.getgid()}, and a Dockerfile cannot read its USER. "
            "Pass it as --build-arg BASE_USER=..., or build with `vllm-images build`"
        )


def _has_script(patches: list[Patch]) -> bool:
    return any("script" in patch for patch in patches)


def _load(name: str) -> Patch:
    with open(f"{IMAGE_DIR}/patches/{name}.json", encoding="utf-8") as file:
        return cast(Patch, json.load(file))
