"""`check` against downloading the releases, and against starting vLLM's own parser."""

from __future__ import annotations

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import TOOL, Goals, medians, metered, run
from ci import environments

_RELEASES = ["0.27.0", "0.27.1", *(f"0.{minor}.0" for minor in range(28, 36))]
_PARSER = "from vllm_images.runtime.serving.probe import serve_parser; serve_parser()"
_EITHER = (0, 1)  # some recipes rightly fail on some releases


def main(folder: Path) -> bool:
    goals, python = Goals(), environments.official(_RELEASES[-1])
    everything = ["check", "--against", f"vllm>={_RELEASES[0]},<={_RELEASES[-1]}"]
    peer = size = 0.0
    for version in _RELEASES:
        with tempfile.TemporaryDirectory(dir=folder) as into:
            pip = [
                sys.executable,
                "-m",
                "pip",
                "download",
                "--no-deps",
                "--no-cache-dir",
                "--dest",
                into,
            ]
            peer += run([*pip, "--only-binary", ":all:", f"vllm=={version}"]).seconds
            (wheel,) = Path(into).glob("*.whl")
            size += wheel.stat().st_size
            peer += run(["unzip", "-q", wheel, "-d", into]).seconds
    colds = [metered(everything, _EITHER, VLLM_IMAGES_CACHE=f"{folder}/cold{n}") for n in range(3)]
    cold = statistics.median(each.seconds for each in colds)
    read = max(each.received for each in colds)
    goals.at_least(
        "cold: pip download and unzip / check",
        peer / cold,
        10,
        f"{peer:.1f} s against {cold:.2f} s",
    )
    goals.at_most(
        "cold: % of the wheels' bytes read",
        100 * read / size,
        1,
        f"{read / 1e6:.1f} of {size / 1e6:.0f} MB",
    )
    goals.at_most("cold: MB of memory", max(each.megabytes for each in colds), 300)
    one = [*TOOL, "check", "mi355x", "--against", f"vllm=={_RELEASES[-1]}"]
    parser, warm = medians(
        5,
        lambda: run([python, "-c", _PARSER], PYTHONPATH="src"),
        lambda: run(one, VLLM_IMAGES_CACHE=f"{folder}/cold0"),
    )
    goals.at_least(
        "warm: vLLM's parser / check", parser / warm, 30, f"{parser:.1f} s against {warm:.3f} s"
    )
    return goals.missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
