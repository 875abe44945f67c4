"""Hold what is known of the hosted registries, beyond the OCI distribution specification."""

import re

from vllm_images.oci.reference import Reference
from vllm_images.progress import Remark

GHCR = "ghcr.io"
_GHCR_LAYER_BYTES = 10**10
_GHCR_UPLOAD_S = 600
_LONG_COPY_BYTES = 500 * 10**6
# ECR drops every part after the first, and Google's registries take an upload only whole.
_NO_PARTS = (
    r".+\.dkr[.-]ecr[.-].+\.(amazonaws\.com(\.cn)?|on\.aws)|public\.ecr\.aws"
    r"|.+\.pkg\.dev|(.+\.)?gcr\.io"
)


def largest_part(registry: str) -> int | None:
    """Return the most that one part of an upload may hold, or None if no limit is known."""
    if re.fullmatch(_NO_PARTS, registry):
        return 0
    return 4 << 20 if registry == GHCR else None


def upload_limits(registry: str, size: int | None = None) -> list[Remark]:
    """Return what to say, if anything, before a layer of this or an unknown size is uploaded."""
    limits = f"{GHCR} allows 10 GB a layer and 10 minutes an upload"
    if registry != GHCR or (size is not None and size < _LONG_COPY_BYTES):
        return []
    if size is None:
        return [Remark.note(limits)]
    limits += f"; a layer of {size / 1e9:.1f} GB"
    if size > _GHCR_LAYER_BYTES:
        return [
            Remark.warning(f"{limits} will probably be refused, so publish to another registry")
        ]
    return [Remark.note(f"{limits} needs {size * 8 / _GHCR_UPLOAD_S / 1e6:.0f} Mbit/s to itself")]


def unconnected(package: Reference, source_url: str) -> list[Remark]:
    """Return a warning if an image with this source would make a package that no workflow owns."""
    owner = package.repository.partition("/")[0]
    if package.registry != GHCR or source_url.lower().startswith(f"https://github.com/{owner}/"):
        return []
    cause = f"the image's source is {source_url}" if source_url else "the image names no source"
    return [
        Remark.warning(
            f"{cause}, so if {package.name} is new, {GHCR} connects it to no repository of "
            f"{owner}'s, and a workflow cannot push there. To connect it, set `source: "
            f"https://github.com/{owner}/REPOSITORY` in vllm-images.yaml before the first push"
        )
    ]


def why_denied(repository: Reference, has_login: bool, pushes: bool) -> str:
    """Name each cause of a 401 or a 403, as registries do not tell them apart."""
    login = "the stored login is wrong or lacks access" if has_login else "no login is stored"
    advice = f"{login}: run `docker login {repository.registry}`"
    if repository.registry != GHCR:
        return f"either {repository.name} does not exist, or {advice}"
    if pushes:
        return (
            f"either {advice} with a classic token that has write:packages; or, in a workflow, "
            f"{repository.name} is not connected to this repository: give the repository the "
            "Write role under the package's settings, in Manage Actions access"
        )
    return (
        f"either {repository.name} does not exist, or it is private, as every new package is, and "
        f"{advice} with a classic token that has read:packages, or make the package public"
    )
