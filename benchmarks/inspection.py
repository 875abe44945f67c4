"""`inspect --base` of a small overlay on the large base, against `docker pull`."""

from __future__ import annotations

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import large_base
from benchmarks.measure import TOOL, Goals, metered, run
from tests.standins import wheels
from tests.standins.bases import StandIns
from vllm_images import atomic
from vllm_images.oci.append import append, write_layer
from vllm_images.oci.push import push
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.oci.table import Entry
from vllm_images.progress import SILENT

_EDITED = "vllm/model_executor/models/llama.py"


def _overlay(folder: Path, base: str, name: str) -> None:
    """Publish what a usual Dockerfile adds: an edit, a package, a template and a command."""
    site, source = StandIns(folder).system.site, wheels.source("vllm", large_base.VERSION)
    package = wheels.source("vllm-ascend", "0.18.0")
    files = {f"{site}/{e.relative_to(package)}": e for e in package.rglob("*") if e.is_file()}
    contents = {k: v.read_bytes() for k, v in files.items() if k.endswith(".py") or "-info/" in k}
    contents[f"{site}/{_EDITED}"] = (source / _EDITED).read_bytes() + b"FIXED = True\n"
    contents["/opt/chat.jinja"] = b"{{ messages }}\n"
    members = {k: (Entry("file", 0o644), len(v), [v]) for k, v in contents.items()}
    image = Repository(Reference.parse(base), SILENT).image(None)
    settings = image.settings | {"Cmd": ["org/model"]}
    push(append(image, write_layer(members, 6), settings, "overlay"), Reference.parse(name))


def main(folder: Path, host: str) -> bool:
    base, *_ = large_base.publish_bases(folder / "making", host, ["layered"])
    _overlay(folder / "making", base.name, image := f"{host}/theirs:1")
    shutil.rmtree(folder / "making")
    atomic.write(folder / "recipes/t.yaml", f"base: {base.name}\n".encode())
    atomic.write(folder / "vllm-images.yaml", f"registry: {host}\n".encode())
    for step in (["lock"], ["build", "t", "--builder", "embedded", "--push"]):
        run([*TOOL, "-C", folder, *step], VLLM_IMAGES_CACHE=str(folder / "locking"))
    inspect: list[str | Path] = ["-C", folder, "inspect", image, "--base", base.name]
    # Each has an empty cache, so it also fetches the summary that the build published.
    ours = [metered(inspect, VLLM_IMAGES_CACHE=str(folder / f"cold{n}")) for n in range(3)]
    if (
        "+FIXED = True"
        not in run([*TOOL, *inspect], VLLM_IMAGES_CACHE=str(folder / "cold0")).output
    ):
        sys.exit("`inspect` does not show the edit")
    large_base.preload(base)
    goals, peer = Goals(), run(["docker", "pull", image]).seconds
    seconds, read = statistics.median(e.seconds for e in ours), max(e.received for e in ours)
    goals.at_most("% of the image read", 100 * read / base.packed, 1, f"{read / 1e6:.1f} MB")
    goals.at_least(
        "docker pull / ours", peer / seconds, 20, f"{peer:.0f} s against {seconds:.2f} s"
    )
    return goals.missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, large_base.registry(Path(scratch)) as address:
        sys.exit(main(Path(scratch), address))
