"""The launcher's start, up to and including its exec, against a bare Python's."""

from __future__ import annotations

import shutil
import sys
import tempfile
import venv
from pathlib import Path

from benchmarks.measure import Goals, medians, run
from vllm_images import atomic, open_project
from vllm_images.runtime.locating.survey import Site
from vllm_images.runtime.patching.judge import content_hash
from vllm_images.runtime.patching.record import make_record, record_files
from vllm_images.runtime.programs import program


def main(folder: Path) -> bool:
    venv.create(folder, symlinks=True)  # empty, so that no .pth file slows the peer
    (folder / "bin/vllm").symlink_to(str(shutil.which("true")))
    for name, file in open_project().plan("mi355x").files.items():
        atomic.write(folder / name.removeprefix("runtime/"), file.content, file.mode)
    # The launcher hashes what was patched, so it gets a file as large as vLLM's large modules.
    atomic.write(folder / "vllm/a.py", patched := b"pass\n" * 40_000)
    command, roots = folder / "bin/vllm", {"vllm": f"{folder}/vllm"}
    site = Site(
        "", str(command), "", dict(roots), {}, {}, [], [], content_hash(command.read_bytes())
    )
    record = make_record([], [], site, None, {})
    record |= {"roots": roots, "files": {"vllm/a.py": content_hash(patched)}}
    for path, content in record_files(record).items():
        atomic.write(folder / Path(path).name, content)
    atomic.write(folder / "serve", program("serve", f"{folder}/bin/python3"), 0o755)
    path = f"{folder}/bin:/usr/bin"
    bare, plain, overridden = medians(
        100,
        lambda: run([folder / "bin/python3", "-c", "pass"], PATH=path),
        lambda: run([folder / "serve"], PATH=path),
        lambda: run([folder / "serve", "-tp", "4", "--spec-tokens", "1"], PATH=path),
    )
    goals = Goals()
    for name, seconds in (("baked", plain), ("with overrides", overridden)):
        detail = f"{seconds * 1000:.1f} ms against {bare * 1000:.1f} ms"
        goals.at_most(
            f"launcher, {name}, less 10 ms / python3 -c pass", (seconds - 0.01) / bare, 3, detail
        )
    return goals.missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
