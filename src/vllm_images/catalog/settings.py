"""Read vllm-images.yaml, and work out the registry that images go to."""

import re
import subprocess
from typing import Annotated

from pydantic import Field

from vllm_images.catalog import document
from vllm_images.catalog.project import ProjectFiles, yaml_file
from vllm_images.catalog.validation import NAME, NAME_RULE, Strict, matching, parsed_by, validate
from vllm_images.errors import BadInput
from vllm_images.oci.reference import Reference


def normal_registry(text: str) -> str:
    prefix = text.strip().rstrip("/").lower()  # GitHub owners have capitals; registries allow none
    try:
        return Reference.parse(f"{prefix}/x/x").name.removesuffix("/x/x")
    except BadInput:
        raise BadInput(
            f"{text!r} is not a registry such as ghcr.io/team or localhost:5000"
        ) from None


class Settings(Strict):
    registry: Annotated[str, parsed_by(normal_registry)] | None = Field(
        None, description="HOST/PREFIX to publish under."
    )
    name: Annotated[str, matching(rf"{NAME}(/{NAME})*", f"an image name: {NAME_RULE}")] = Field(
        "vllm-images", description="The images' name."
    )


def load_settings(project: ProjectFiles) -> Settings:
    path = yaml_file(project.root / "vllm-images")
    return validate(Settings, document.load(path)) if path else Settings()


def github_registry(project: ProjectFiles) -> str | None:
    if not project.writable:
        return None
    command = ["git", "-C", str(project.root), "config", "--get-regexp", r"^remote\..*\.url$"]
    try:
        remotes = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except OSError:
        return None
    owners = dict(re.findall(r"(?m)^remote\.(\S+)\.url .*[/@]github\.com[:/]([\w-]+)/", remotes))
    owner = owners.get("origin") or next(iter(owners.values()), None)
    return f"ghcr.io/{owner.lower()}" if owner else None
