"""List the images that a registry holds, from their configs alone."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from vllm_images.check import markdown
from vllm_images.errors import BadInput, visible
from vllm_images.net.threads import in_parallel
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.plan.about import CHIP_LABEL
from vllm_images.plan.image_config import TARGET_LABEL, stamped
from vllm_images.plan.reading import model_of
from vllm_images.workspace import Workspace

_AT_ONCE = 32
_NO_IMAGES = ("_base-", "sha256-")  # our summaries; signatures and attestations
_EARLIER_SHOWN = 3


@dataclass(frozen=True)
class PublishedImage:
    tags: list[str]  # the moving one first
    digest: str
    model: str | None
    chip: str | None
    vllm: str | None
    commit: str | None
    date: str | None


@dataclass(frozen=True)
class Published:
    repository: str
    # The image under each target's moving tag comes first, and then the others by their commits'
    # dates. A registry does not tell the order in which they were published.
    targets: Mapping[str, list[PublishedImage]]

    def as_json(self) -> dict[str, Any]:
        targets = [
            {"target": name, "image": f"{self.repository}:{first.tags[0]}"}
            | asdict(first)
            | {"earlier": list(map(asdict, others))}
            for name, (first, *others) in self.targets.items()
        ]
        return {"repository": self.repository, "targets": targets}

    def rows(self) -> list[list[str]]:
        rows: list[list[str | None]] = [
            ["TARGET", "TAG", "MODEL", "CHIP", "VLLM", "DATE", "EARLIER IMAGES"]
        ]
        for name, (first, *others) in self.targets.items():
            earlier = [each.tags[0] for each in others[:_EARLIER_SHOWN]]
            earlier += [f"and {more} more"] if (more := len(others) - len(earlier)) else []
            cells = [first.model, first.chip, first.vllm, (first.date or "")[:10]]
            rows.append([name, first.tags[-1], *cells, ", ".join(earlier)])
        return [[visible(" ".join((cell or "-").split())) for cell in row] for row in rows]

    def as_markdown(self) -> str:
        header, *rows = ([*map(markdown.as_text, row)] for row in self.rows())
        header = ["vLLM" if each == "VLLM" else each.lower() for each in header]
        return markdown.table(header, rows) or "Nothing is published."


def list_published(workspace: Workspace, repository: str | None = None) -> Published:
    """List each target's images in a repository, or in the project's. No layer is read."""
    if not repository:
        workspace.require_registry("list")
    place = Reference.parse(repository or workspace.repository)
    workspace.require_published(place.name)
    listed = Repository(place, workspace.reporter).tags()
    tags = [tag for tag in dict.fromkeys(listed) if not str(tag).startswith(_NO_IMAGES)]

    def current(tag: str) -> Reference | None:
        with suppress(BadInput):  # it is no tag
            reference = Reference.parse(f"{place.name}:{tag}")
            digest = Repository(reference, workspace.reporter).current_digest()
            return reference._replace(tag=None, digest=digest) if digest else reference
        return None

    def read(reference: Reference) -> tuple[str, Mapping[str, str]]:
        with suppress(BadInput):  # it has gone since, or is some other kind of artifact
            image = Repository(reference, workspace.reporter, workspace.cache).image(None)
            return image.digest, image.labels
        return "", {}

    # By digest, a manifest is fetched once for all its tags, and then comes from the cache.
    references = list(in_parallel(current, tags, _AT_ONCE))
    distinct = list(dict.fromkeys(filter(None, references)))
    images = dict(zip(distinct, in_parallel(read, distinct, _AT_ONCE), strict=True))
    found: dict[str, dict[str, PublishedImage]] = {}
    for tag, reference in zip(tags, references, strict=True):
        digest, labels = images[reference] if reference else ("", {})
        if target := labels.get(TARGET_LABEL):
            chip = labels.get(CHIP_LABEL) or None
            new = PublishedImage([], digest, model_of(labels), chip, **stamped(labels))
            image = found.setdefault(target, {}).setdefault(digest, new)
            image.tags.insert(0 if tag == target else len(image.tags), tag)
    return Published(place.name, {name: _in_order(name, found[name]) for name in sorted(found)})


def _in_order(target: str, images: Mapping[str, PublishedImage]) -> list[PublishedImage]:
    return sorted(
        images.values(),
        key=lambda each: (target in each.tags, each.date or "", each.tags),
        reverse=True,
    )
