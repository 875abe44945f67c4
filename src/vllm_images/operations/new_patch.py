"""Make a patch's folder from a diff file, a pull request or two directories."""

import filecmp
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import requests

from vllm_images import atomic
from vllm_images.authoring import json_schema, yaml_file
from vllm_images.catalog import text
from vllm_images.catalog.diff_paths import require_rooted, select
from vllm_images.catalog.diffs import parse_diff
from vllm_images.catalog.patch_schema import ROOT
from vllm_images.catalog.patches import load_patch
from vllm_images.catalog.validation import NAME, NAME_RULE
from vllm_images.errors import BadInput, NotFound, Unreachable, shown
from vllm_images.oci.transport import root_cause
from vllm_images.runtime.patching.textdiff import file_diff
from vllm_images.runtime.patching.tree import to_bytes
from vllm_images.workspace import Workspace

_PULL_REQUEST = re.compile(
    r"(.+/(?:pulls?|merge_requests)/\d+)(\.diff|\.patch|/(files|commits|diffs|changes))?/?"
)
_SKIPPED = re.compile(r"\..*|__pycache__|.*\.(pyc|orig|rej|dist-info|egg-info)|.*~")


def new_patch(
    workspace: Workspace,
    name: str,
    source: str,
    edited: Path | None = None,
    description: str | None = None,
    upstream: str | None = None,
    root: str | None = None,
) -> Path:
    """Store a diff as a patch of the project, less its tests and docs, and return its folder."""
    project = workspace.files
    if not re.fullmatch(NAME, name):
        raise BadInput(f"{name!r} is not a patch's name: {NAME_RULE}")
    folder = project.own(f"recipes/patches/{name}")
    if folder.exists():
        raise BadInput(f"{shown(folder)} exists; remove it first, or choose another name")
    content, link = _read(source, edited)
    diff = text.decode(content, Path(source))
    diffs = parse_diff(diff, Path(source))
    if root is None:
        require_rooted(diffs)
    elif not re.fullmatch(ROOT, root := root.rstrip("/")):
        raise BadInput(f"--root takes a folder such as vllm or vllm/v1, or a dot, not {root!r}")
    selection = select(diffs, root)
    subject = re.search(r"(?m)^Subject: (?:\[PATCH[^]]*\] *)?(.+?)\s*$", diff)
    changed = ", ".join(part["file"] for part in selection.parts[:3])
    values = {
        "description": description or (subject[1] if subject else f"Changes {changed}."),
        "upstream": upstream or link,
        "diff": "fix.diff",
        "root": root != "." and root,
    }
    pointer = json_schema.pointer("patch", 3) if (project.root / "schemas").is_dir() else ""
    manifest = pointer + yaml_file.dump({key: value for key, value in values.items() if value})
    with tempfile.TemporaryDirectory(dir=project.root, prefix=".patch-") as scratch:
        staged = Path(scratch, name)
        staged.mkdir()
        atomic.write(staged / "fix.diff", selection.text.encode())
        atomic.write(staged / "patch.yaml", manifest.encode())
        load_patch(staged / "patch.yaml", project.root)
        folder.parent.mkdir(exist_ok=True)
        shutil.move(staged, folder)
    for note in selection.notes:
        workspace.reporter.say(f"note: {note}")
    return folder


def _read(source: str, edited: Path | None) -> tuple[bytes, str | None]:
    """Return the diff, and its link upstream if it has one."""
    if edited is not None:
        return _compare(Path(source), edited), None
    if source == "-":
        return sys.stdin.buffer.read(text.MAX_PATCH_BYTES), None
    if not source.startswith(("http://", "https://")):
        if os.path.isdir(source):
            raise BadInput(f"{source} is a directory; name the edited one after it")
        return text.read_bytes(Path(source), text.MAX_PATCH_BYTES), None
    parts = urlsplit(source)
    link = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
    if pull_request := _PULL_REQUEST.fullmatch(link):
        link = pull_request[1]
        source = parts._replace(path=f"{urlsplit(link).path}.diff", fragment="").geturl()
    return _download(source, link), link


def _download(url: str, link: str) -> bytes:
    try:
        with requests.get(url, stream=True, timeout=60) as response:
            if not response.ok:
                kind = NotFound if response.status_code == 404 else Unreachable
                raise kind(
                    f"{link} answered {response.status_code}; if it is private, save its diff "
                    "to a file"
                )
            content = b""
            for chunk in response.iter_content(1 << 20):
                content += chunk
                if len(content) > text.MAX_PATCH_BYTES:
                    raise BadInput(
                        f"{link} is larger than the limit of {text.MAX_PATCH_BYTES >> 20} MB"
                    )
    except requests.RequestException as error:
        raise Unreachable(f"cannot reach {link}: {root_cause(error)}") from None
    return content


def _compare(original: Path, edited: Path) -> bytes:
    """Return the diff of two checkouts, site-packages folders or copies of one package."""
    before, after = _files(original), _files(edited)
    prefix = f"{_package_name(original, edited)}/" if "__init__.py" in after else ""
    diffs = []
    for name in sorted(before.keys() | after.keys()):
        if (
            name in before
            and name in after
            and filecmp.cmp(before[name], after[name], shallow=False)
        ):
            continue
        old, new = (
            text.read_bytes(side[name], text.MAX_PATCH_BYTES) if name in side else None
            for side in (before, after)
        )
        if old and new and b"\r\n" not in old:
            new = new.replace(b"\r\n", b"\n")  # an editor's doing, not a change
        if old != new:
            diffs.append(file_diff(prefix + name, old, new, sections=True))
    if not diffs:
        raise BadInput(f"{original} and {edited} hold the same files")
    return to_bytes("".join(diffs))


def _package_name(original: Path, edited: Path) -> str:
    if (edited / "envs.py").is_file() and (edited / "sampling_params.py").is_file():
        return "vllm"
    shorter, longer = sorted((original.resolve().name, edited.resolve().name), key=len)
    if shorter.isidentifier() and longer.startswith(shorter):  # as with yue2 and yue2.orig
        return shorter
    raise BadInput(
        f"cannot tell which package {edited} is; give each copy the package's name, as in "
        "a/NAME and b/NAME"
    )


def _files(root: Path) -> dict[str, Path]:
    if not root.is_dir():
        raise BadInput(f"{root} is not a directory")
    files: dict[str, Path] = {}
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not _SKIPPED.fullmatch(name)]
        paths = (Path(folder, name) for name in names if not _SKIPPED.fullmatch(name))
        files |= {path.relative_to(root).as_posix(): path for path in paths if path.is_file()}
    return files
