"""`--builder auto` beside both builders, wherever the base is and the image goes.

It wants an engine of its own, as it removes every image. `large` adds a base of 4 GB.
"""

from __future__ import annotations

import itertools
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import large_base
from benchmarks.embedded import Project
from benchmarks.large_base import Base
from benchmarks.measure import TOOL, Goals, run
from tests.standins.bases import StandIns
from tests.standins.official import Official
from vllm_images.oci.layout import open_layout
from vllm_images.oci.push import push
from vllm_images.oci.reference import Reference

_BUILDERS = ("docker", "embedded", "auto")


def main(folder: Path, host: str, sizes: list[str]) -> bool:
    goals = Goals()
    for size in ("small", *sizes):
        if size == "small":
            layout = Official(folder / size, "cuda", large_base.VERSION).base()
        else:
            standins = StandIns(folder / size)
            layout = standins.base(large_base.all_packages(standins.system.site))
        push(open_layout(layout, folder, None), Reference.parse(name := f"{host}/bases/{size}:1"))
        project = Project(folder / f"on-{size}", Base(name, 0, 0), host)
        project.lock()
        for is_pulled, pushes in itertools.product((False, True), repeat=2):
            times = _times(project, name, is_pulled, pushes, 3 if size == "small" else 1)
            case = f"base in the {'engine' if is_pulled else 'registry'}"
            case += f", image to the {'registry' if pushes else 'engine'}"
            detail = ", ".join(f"{builder} {seconds:.1f} s" for builder, seconds in times.items())
            ratio = times["auto"] / min(times["docker"], times["embedded"])
            goals.at_most(f"{size} {case}: auto / the faster", ratio, 1.25, detail)
    return goals.missed


def _times(
    project: Project, base: str, is_pulled: bool, pushes: bool, rounds: int
) -> dict[str, float]:
    def seconds(builder: str) -> float:
        if not is_pulled:
            run(["docker", "image", "prune", "--all", "--force"])
        project.change_patch()
        build = ["build", "bench", "--builder", builder, "--registry", f"{project.host}/built"]
        command = [*TOOL, "-C", str(project.folder), *build, *(["--push"] if pushes else [])]
        return run(command, VLLM_IMAGES_CACHE=str(project.folder / "locking")).seconds

    if is_pulled:
        run(["docker", "pull", base])
        seconds("docker")  # so that it has its steps cached, and has read the engine's copy
    found = [{each: seconds(each) for each in _BUILDERS} for _ in range(rounds)]
    return {each: statistics.median(times[each] for times in found) for each in _BUILDERS}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, large_base.registry(Path(scratch)) as address:
        sys.exit(main(Path(scratch), address, sys.argv[1:]))
