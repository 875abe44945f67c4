"""The embedded builder against `docker buildx build --push`. Wants a new, empty engine."""

from __future__ import annotations

import itertools
import os
import shutil
import statistics
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks import large_base
from benchmarks.large_base import Base
from benchmarks.measure import TOOL, Goals, Run, Usage, medians, metered, run
from vllm_images import atomic

_PATCH = "recipes/patches/eagle3-inner-model/patch.yaml"
_numbers = itertools.count()


class Project:
    """The `spark` recipe on a base. Each build changes a line of its patch, so none is skipped."""

    def __init__(self, folder: Path, base: Base, host: str) -> None:
        self.folder = folder
        self.host = host
        recipe = f"extends: builtin:spark\nbase: {base.name}\nplatform: linux/amd64\n"
        atomic.write(folder / "recipes/bench.yaml", recipe.encode())

    def change_patch(self) -> None:
        text = (
            Path(_PATCH).read_text().replace("model = inner", f"model = inner  # {next(_numbers)}")
        )
        atomic.write(self.folder / _PATCH, text.encode())

    def embedded(self, cache: str) -> Usage:
        self.change_patch()
        build = ["build", "bench", "--builder", "embedded", "--push"]
        build += ["--registry", f"{self.host}/{self.folder.name}-{cache}"]
        return metered(["-C", self.folder, *build], VLLM_IMAGES_CACHE=str(self.folder / cache))

    def docker(self) -> Run:
        self.change_patch()
        run([*TOOL, "-C", self.folder, "render"])
        build = ["docker", "buildx", "build", "--network", "none", "--push"]
        return run([*build, "--tag", f"{self.host}/docker:bench", self.folder / "images/bench"])

    def lock(self) -> None:
        run([*TOOL, "-C", self.folder, "lock"], VLLM_IMAGES_CACHE=str(self.folder / "first"))

    def disk(self, cache: str) -> int:
        return sum(path.stat().st_size for path in (self.folder / cache).rglob("*"))


def main(folder: Path, host: str) -> bool:
    base, tenth = large_base.publish_bases(folder / "making", host)
    shutil.rmtree(folder / "making")
    os.sync()
    for each in (base, tenth):
        print(
            f"{each.name}: {each.packed / 1e9:.2f} GB packed, {each.unpacked / 1e9:.2f} GB unpacked"
        )
    goals, project = Goals(), Project(folder / "large", base, host)
    first = project.embedded("first")
    project.lock()
    colds = [project.embedded(f"locked{number}") for number in range(3)]
    read = max(each.received for each in colds)
    small = Project(folder / "tenth", tenth, host).embedded("first")
    cold = project.docker().seconds
    os.sync()
    # On both sides of Docker's one cold run, as a machine's speed drifts.
    colds += [project.embedded(f"locked{number}") for number in range(3, 7)]
    locked = statistics.median(each.seconds for each in colds)
    docker, warm, floor = medians(
        7, project.docker, lambda: project.embedded("locked0"), lambda: _crane(folder, base, host)
    )

    goals.at_least(
        "locked, empty cache: cold Docker / ours",
        cold / locked,
        50,
        f"{cold:.0f} s against {locked:.2f} s",
    )
    goals.at_most(
        "locked, empty cache: % of the base read",
        100 * read / base.packed,
        10,
        f"{read / 1e6:.0f} MB",
    )
    goals.at_least(
        "first sight: cold Docker / ours",
        cold / first.seconds,
        4,
        f"{cold:.0f} s against {first.seconds:.1f} s",
    )
    goals.at_most(
        "warm: ours / warm Docker", warm / docker, 1.5, f"{warm:.2f} s against {docker:.2f} s"
    )
    peak = max(each.megabytes for each in (first, *colds))
    goals.at_most("MB of memory", peak, 200)
    detail = f"{first.megabytes:.0f} MB against {small.megabytes:.0f} MB"
    goals.at_most(
        "memory, first sight: this base / a tenth", first.megabytes / small.megabytes, 1.15, detail
    )
    disk = project.disk("first")
    goals.at_most(
        "disk, % of the unpacked base", 100 * disk / base.unpacked, 5, f"{disk / 1e6:.0f} MB"
    )
    print(f"the floor, crane append of a ready layer: {floor:.2f} s")
    return goals.missed


def _crane(folder: Path, base: Base, host: str) -> Run:
    with tarfile.open(folder / "layer.tar", "w") as tar:
        tar.add(_PATCH, f"patch-{next(_numbers)}")
    return run(
        [
            "crane",
            "append",
            "--base",
            base.name,
            "--new_layer",
            folder / "layer.tar",
            "--new_tag",
            f"{host}/crane:bench",
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, large_base.registry(Path(scratch)) as address:
        sys.exit(main(Path(scratch), address))
