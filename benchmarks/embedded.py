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
from benchmarks.slow_link import SlowLink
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
        build += ["--registry", f"{self.host}/{self.folder.name}"]
        return metered(["-C", self.folder, *build], VLLM_IMAGES_CACHE=str(self.folder / cache))

    def docker(self) -> Run:
        self.change_patch()
        run([*TOOL, "-C", self.folder, "render"])
        build = ["docker", "buildx", "build", "--network", "none", "--push"]
        return run(
            [
                *build,
                "--tag",
                f"{self.host}/docker:{self.folder.name}",
                self.folder / "images/bench",
            ]
        )

    def lock(self) -> Usage:
        return metered(["-C", self.folder, "lock"], VLLM_IMAGES_CACHE=str(self.folder / "locking"))

    def disk(self, cache: str) -> int:
        return sum(path.stat().st_size for path in (self.folder / cache).rglob("*"))


def main(folder: Path, host: str) -> bool:
    layered, tenth, single = bases = large_base.publish_bases(folder / "making", host)
    shutil.rmtree(folder / "making")
    os.sync()
    for each in bases:
        print(
            f"{each.name}: {each.packed / 1e9:.2f} GB packed, {each.unpacked / 1e9:.2f} GB unpacked"
        )
    goals = Goals()
    first_sight(goals, folder, host, layered, tenth)
    run(["docker", "builder", "prune", "--all", "--force"])
    locked(goals, folder, host, single)
    return goals.missed


def first_sight(goals: Goals, folder: Path, host: str, base: Base, tenth: Base) -> None:
    project = Project(folder / "layered", base, host)

    def unlocked(cache: str) -> Usage:
        large_base.preload(base)
        return project.embedded(cache)

    firsts = [unlocked("first0")]
    small = Project(folder / "tenth", tenth, host).embedded("first")
    large_base.preload(base)
    cold = project.docker().seconds
    os.sync()
    # On both sides of Docker's one cold run, as a machine's speed drifts.
    firsts += [unlocked(f"first{number}") for number in (1, 2)]
    first = statistics.median(each.seconds for each in firsts)
    peak, disk = max(each.megabytes for each in firsts), project.disk("first0")
    detail = f"{cold:.0f} s against {first:.1f} s"
    goals.at_least("first sight, layered: cold Docker / ours", cold / first, 7, detail)
    goals.at_most("first sight: MB of memory", peak, 200)
    detail = f"{peak:.0f} MB against {small.megabytes:.0f} MB"
    goals.at_most("that memory / the same on a tenth", peak / small.megabytes, 1.15, detail)
    detail = f"{disk / 1e6:.0f} MB"
    goals.at_most("disk, % of the unpacked base", 100 * disk / base.unpacked, 5, detail)


def locked(goals: Goals, folder: Path, host: str, base: Base) -> None:
    project = Project(folder / "single", base, host)
    large_base.preload(base)
    once = [project.lock(), project.embedded("locking")]
    large_base.preload(base)
    cold = project.docker().seconds
    os.sync()
    colds: list[Usage] = []

    def fresh() -> Usage:
        colds.append(project.embedded(f"fresh{len(colds)}"))
        return colds[-1]

    ours, warm, docker, floor = medians(
        7,
        fresh,
        lambda: project.embedded("fresh0"),
        project.docker,
        lambda: _crane(folder, base, host),
    )
    read = max(each.received for each in colds)
    detail = f"{cold:.0f} s against {ours:.2f} s"
    goals.at_least("locked, empty cache: cold Docker / ours", cold / ours, 100, detail)
    goals.at_most("the same / our warm run", ours / warm, 2, f"{ours:.2f} s against {warm:.2f} s")
    goals.at_most("% of the base read", 100 * read / base.packed, 0.5, f"{read / 1e6:.1f} MB")
    detail = f"{warm:.2f} s against {docker:.2f} s"
    goals.at_most("warm: ours / warm Docker", warm / docker, 1.5, detail)
    goals.at_most("locked: MB of memory", max(each.megabytes for each in colds), 200)
    detail = f"in {once[0].seconds:.1f} s and {once[1].seconds:.1f} s"
    peak = max(each.megabytes for each in once)
    goals.at_most("the lock and its first publish: MB of memory", peak, 200, detail)
    print(f"the floor, crane append of a ready layer: {floor:.2f} s")
    _over_a_slow_link(project)


def _over_a_slow_link(project: Project) -> None:
    link, times = SlowLink(project.host, 100e6, 0.05), []
    for path in (project.folder / "recipes/bench.yaml", project.folder / "vllm-images.lock"):
        path.write_text(path.read_text().replace(project.host, link.address))
    project.host = link.address
    for number in range(5):
        link.reset()
        times.append(project.embedded(f"far{number}").seconds)
    trips = f"{link.requests} requests, {link.in_a_row} of them in a row"
    print(
        f"locked, empty cache, at 100 Mbit/s and 50 ms: {statistics.median(times):.2f} s; {trips}"
    )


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
