"""Hold the hub's list of a checkpoint's files against a cache, to learn what must be fetched."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from vllm_images.errors import Failure, NotFound, shown
from vllm_images.models.checkpoints import RequiredCheckpoint
from vllm_images.models.hub_client import HubFile, list_files, require_access
from vllm_images.models.hub_settings import HubSettings, repository_in
from vllm_images.models.selection import WEIGHTS, select


@dataclass(frozen=True)
class DownloadPlan:
    checkpoint: RequiredCheckpoint
    cache: Path
    commit: str
    files: list[HubFile] = field(repr=False)

    @property
    def repository(self) -> Path:
        return repository_in(self.cache, self.checkpoint.key.name)

    @property
    def snapshot(self) -> Path:
        return self.repository / "snapshots" / self.commit

    def blob(self, file: HubFile) -> Path:
        return self.repository / "blobs" / file.blob

    def unlinked(self) -> list[HubFile]:
        """Return the files that the snapshot lacks, has at the wrong size, or has unverified."""
        return [
            each
            for each in self.files
            if _size(self.snapshot / each.path) != each.size or os.path.exists(self.mark(each))
        ]

    def mark(self, file: HubFile) -> Path:
        """Return the file that is there from before a fetch until its hash is known to be right."""
        return self.repository / ".unverified" / quote(file.blob, safe="")

    def missing(self) -> dict[Path, int]:
        """Return the size of each blob to fetch. Another revision may have brought it already."""
        sizes = {self.blob(each): each.size for each in self.unlinked()}
        return {blob: size for blob, size in sizes.items() if _size(blob) != size}


def plan_download(
    hub: HubSettings, checkpoint: RequiredCheckpoint, cache: Path, timeout: float
) -> DownloadPlan:
    commit, files = list_files(hub, checkpoint.key, timeout)
    paths = select(files, checkpoint)
    plan = DownloadPlan(checkpoint, cache, commit, [files[path] for path in paths])
    has_weights = any(path.endswith(WEIGHTS) for path in paths)
    if checkpoint.load_format and not has_weights and not checkpoint.is_optional:
        raise NotFound(f"{checkpoint.name} has no safetensors or PyTorch weights on {hub.host}")
    if unlinked := plan.unlinked():
        largest = max(unlinked, key=lambda file: (file.path.endswith(WEIGHTS), file.size))
        require_access(hub, checkpoint.key, commit, largest.path, timeout)
    return plan


def require_free_space(plans: Iterable[DownloadPlan]) -> None:
    """Fail unless each disk has room for what is still missing from it."""
    blobs: dict[int, dict[Path, int]] = defaultdict(dict)
    folders = {}
    for plan in plans:
        places = (plan.repository, *plan.repository.parents)
        nearest = next(each for each in places if os.path.exists(each))
        disk = nearest.stat().st_dev
        blobs[disk] |= plan.missing()
        folders[disk] = (plan.cache, nearest)
    for disk, (cache, nearest) in folders.items():
        wanted, free = sum(blobs[disk].values()), shutil.disk_usage(nearest).free
        if wanted > free:
            raise Failure(
                f"the download needs {amount(wanted)} more, but {shown(cache)} has only "
                f"{amount(free)} free; make room, or name another folder with --model-cache"
            )


def amount(size: int) -> str:
    units = ((10**12, "TB"), (10**9, "GB"), (10**6, "MB"))
    scale, unit = next((each for each in units if size >= each[0]), (10**3, "kB"))
    return f"{size / scale:.1f} {unit}"


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None
