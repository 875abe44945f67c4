"""Read and write vllm-images.lock, which holds each base's digest and an index of its layers."""

import json
from typing import Annotated, Any

import yaml
from pydantic import Json

from vllm_images import atomic
from vllm_images.catalog import document
from vllm_images.catalog.project import ProjectFiles
from vllm_images.catalog.validation import Strict, matching, parsed_by, validate
from vllm_images.oci.reference import DIGEST, Reference

FILE_NAME = "vllm-images.lock"
FORMAT = 1
_HEADER = "# Written by `vllm-images lock`. Commit it.\n"


class Pin(Strict):
    digest: Annotated[str, matching(DIGEST, "a sha256: digest")]
    mirror: Annotated[str, parsed_by(lambda text: str(Reference.parse(text)))] | None = None
    index: Json[dict[str, Any]] | None = None  # see sources/base_index.py


Pins = dict[tuple[str, str], Pin]  # by base and platform


class _LockFile(Strict):
    format: int
    bases: dict[str, dict[str, Pin]] = {}


def load_pins(project: ProjectFiles) -> Pins:
    path = project.root / FILE_NAME
    if not path.exists():
        return {}
    node = document.load(path)
    written = node.mapping.get("format")
    if written and written.value != str(FORMAT):
        cause = f"this is format {written.plain()}, and this version reads {FORMAT}"
        raise written.where.error(f"{cause}; upgrade vllm-images")
    bases = validate(_LockFile, node).bases
    return {(base, platform): pin for base in bases for platform, pin in bases[base].items()}


def save_pins(project: ProjectFiles, pins: Pins) -> None:
    bases: dict[str, dict[str, Any]] = {}
    for (base, platform), pin in pins.items():
        entry = pin.model_dump(exclude_none=True)
        if pin.index:
            entry["index"] = json.dumps(pin.index, sort_keys=True, separators=(",", ":"))
        bases.setdefault(base, {})[platform] = entry
    body = yaml.safe_dump({"bases": bases}, sort_keys=True, width=1 << 20)
    atomic.write(project.own(FILE_NAME), f"{_HEADER}format: {FORMAT}\n{body}".encode())
