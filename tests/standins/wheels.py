"""Official wheels' source, downloaded once and cached. None of it is committed."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from vllm_images.cache import Cache
from vllm_images.progress import StderrReporter
from vllm_images.sources import index
from vllm_images.sources.releases import Releases
from vllm_images.sources.wheel import Listed

CACHE = Path(
    os.environ.get("VLLM_IMAGES_TEST_CACHE") or platformdirs.user_cache_dir("vllm-images-tests")
)
_LARGEST_KEPT = 2 << 20  # leaves out the compiled accelerator code
M3_MODEL = "vllm/models/minimax_m3/amd/model.py"


def made_once(folder: Path, make: Callable[[Path], object]) -> Path:
    """Safe in parallel runs: the folder appears whole."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=folder.parent, prefix=".making-"))
        try:
            make(scratch)
            scratch.chmod(0o755)
            scratch.rename(folder)
        except OSError:
            if not folder.exists():
                raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return folder


def exact(project: str, version: str) -> str:
    """`latest` is the newest release that the index has now."""
    return _listed(project, version)["version"] if version == "latest" else version


def _listed(project: str, version: str) -> Listed:
    (listed,) = Releases(Cache(CACHE / "index", 1 << 30)).select(project, f"=={version}")
    return listed


def source(project: str, version: str) -> Path:
    """The wheel unpacked as in site-packages."""

    def unpack(folder: Path) -> None:
        listed = _listed(project, version)
        StderrReporter().say(f"downloading {listed['file']}")
        index.download(listed, folder / "wheel.zip")
        with zipfile.ZipFile(folder / "wheel.zip") as wheel:
            small = (each for each in wheel.infolist() if each.file_size <= _LARGEST_KEPT)
            wheel.extractall(folder, [each for each in small if not each.filename.endswith(".so")])
        (folder / "wheel.zip").unlink()

    return made_once(CACHE / "source" / f"{project}-{exact(project, version)}", unpack)


def without_m3_fix(text: str, undo: range | list[int] = range(1, 7)) -> str:
    """0.24.0's model file as the day-zero image had it, before some or all of the six edits."""
    reversals = {
        1: (r"    EagleModelMixin,\n(.*\n)    SupportsEagle3,\n", r"\1"),
        2: (r"(MiniMaxM3Model\(nn.Module), EagleModelMixin", r"\1"),
        3: (r" \| tuple\[torch.Tensor, list\[torch.Tensor\]\](:\n +if inputs_embeds)", r"\1"),
        4: (
            r" +# EAGLE3 is not.*\n.*\n( +for) idx, (layer in) enumerate\((.*)\):\n(.*\n)"
            r"(?:.*\n){3}(\n.*self.norm.*\n)\n.*\n.*\n",
            r"\1 \2 \3:\n\4\5",
        ),
        5: (r"(ForCausalLM\(nn.Module), SupportsEagle3", r"\1"),
        6: (r"(ForConditionalGeneration\()\n +(.*), SupportsEagle3\n", r"\1\2"),
    }
    for number in undo:
        text, count = re.subn(*reversals[number], text)
        if count != 1:
            raise ValueError(f"edit {number} is in this file {count} times")
    return text
