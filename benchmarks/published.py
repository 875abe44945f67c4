"""`list --published` behind a slow link, and the bytes that `diff` reads."""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import large_base
from benchmarks.measure import TOOL, Goals, metered, run
from benchmarks.slow_link import SlowLink
from tests.standins.bases import PLATFORM, StandIns
from vllm_images import Reporter, atomic
from vllm_images.oci.image import Blob, canonical_json, make_manifest
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository

_TAGS = 200
_ROUND_TRIP_S = 0.05


def _publish(folder: Path, host: str) -> list[str]:
    """Publish two images of MiniMax-M3's recipe that differ in a variable."""
    base = StandIns(folder / "base").day_zero()
    tags = []
    for value in (1, 2):
        recipe = f"extends: builtin:mi355x\nbase: {base}\nplatform: {PLATFORM}\nenv: {{A: {value}}}"
        atomic.write(folder / "recipes/t.yaml", recipe.encode())
        build = ["build", "t", "--builder", "embedded", "--push", "--registry", host]
        tags.append(run([*TOOL, "-C", folder, *build]).output.split()[0])
    return tags


def _multiply(name: str, count: int) -> None:
    """Give each further tag a config of its own, as real ones have."""
    reference = Reference.parse(name)
    repository = Repository(reference, Reporter(), push=True)
    image = repository.image(None)
    for number in range(count):
        config = canonical_json(image.config | {"comment": str(number)})
        repository.put_blob(Blob.of("", config), partial(_rest, config), None)
        repository.put_manifest(make_manifest(config, image.layers), f"t-{number:012x}")


def _rest(content: bytes, offset: int) -> Iterator[bytes]:
    yield content[offset:]


def main(folder: Path, host: str) -> bool:
    goals, (old, new) = Goals(), _publish(folder, host)
    cold = {"DOCKER_HOST": "unix:///nonexistent", "VLLM_IMAGES_CACHE": str(folder / "diff")}
    goals.at_most("diff: MB read", metered(["diff", old, new], (0,), **cold).received / 1e6, 1)
    _multiply(new, _TAGS - 3)
    far = Reference.parse(f"{SlowLink(host, 100e6, _ROUND_TRIP_S).address}/vllm-images")
    cold["VLLM_IMAGES_CACHE"] = str(folder / "list")
    ours = run([*TOOL, "list", "--published", "--json", far.name], (0,), **cold)
    start, tags = time.perf_counter(), Repository(far, Reporter()).tags()
    digests = {Repository(far._replace(tag=each), Reporter()).image(None).digest for each in tags}
    peer = time.perf_counter() - start
    if len(tags) != _TAGS or not all(each in ours.output for each in digests):
        sys.exit(f"the list lacks some of the {len(tags)} tags")
    detail = f"{ours.seconds:.1f} s against {peer:.1f} s"
    goals.at_most(f"list of {_TAGS} tags / asking one by one", ours.seconds / peer, 0.2, detail)
    return goals.missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, large_base.registry(Path(scratch)) as address:
        sys.exit(main(Path(scratch), address))
