"""Many recipes against few, and `list` against its own imports."""

from __future__ import annotations

import functools
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import TOOL, Goals, medians, run
from vllm_images import atomic

_LIBRARIES = "import typer, yaml; from pydantic import BaseModel, Field"


def main(folder: Path) -> bool:
    goals, sizes = Goals(), (100, 1000)
    for size in sizes:
        for number in range(size):
            recipe = f"extends: builtin:mi355x\nserve: {{args: {{max-num-seqs: {number + 1}}}}}\n"
            atomic.write(folder / f"{size}/recipes/target-{number}.yaml", recipe.encode())
        run([*TOOL, "-C", folder / str(size), "render"])
    for command in (["render", "--check"], ["matrix"]):
        runs = (
            functools.partial(run, [*TOOL, "-C", folder / str(size), *command]) for size in sizes
        )
        few, many = medians(3, *runs)
        detail = f"{many:.2f} s against {few:.2f} s"
        goals.at_most(f"{' '.join(command)}, 1,000 recipes / 100", many / few, 12, detail)
    imports, listing = medians(
        30, lambda: run([sys.executable, "-c", _LIBRARIES]), lambda: run([*TOOL, "list"])
    )
    detail = f"{listing * 1000:.0f} ms against {imports * 1000:.0f} ms"
    goals.at_most("list / importing its libraries", listing / imports, 1.5, detail)
    return goals.missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
