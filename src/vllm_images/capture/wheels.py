"""Find where each package that an image added can be had again.

An image does not record which index a package came from. So one is pinned only if the index's
wheel has the same source. Any other is packed again from its installed files.
"""

import base64
import csv
import hashlib
import io
import json
import re
import zipfile
from dataclasses import dataclass, field
from posixpath import basename, dirname, relpath

from vllm_images.capture.inside.protocol import AS_INSTALLED, InstalledPackage
from vllm_images.capture.layers import Compared, is_hash_of
from vllm_images.capture.wording import listed
from vllm_images.catalog.files import MAX_BYTES
from vllm_images.errors import NotFound, Unreachable
from vllm_images.net.threads import in_parallel
from vllm_images.progress import Remark
from vllm_images.runtime.locating.filesystem import read_text
from vllm_images.runtime.patching.install import PROTECTED
from vllm_images.sources.releases import Releases

_AT_ONCE = 8
_PACKED = "/.vllm-images-wheels"  # a place that no image has
_OF_THE_INSTALLER = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json")


@dataclass
class Origins:
    installed: list[InstalledPackage] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    laid: dict[str, bytes] = field(default_factory=dict)  # wheels, and files as they were installed
    notes: list[Remark] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)


def origins(image: Compared, releases: Releases) -> Origins:
    found, packed = Origins(), []
    names = sorted(image.added)
    image.stack.prefetch(each.metadata_path for each in image.added.values())
    packages = {name: _described(image, name) for name in names}
    from_index = [name for name in names if not packages[name]["origin"]]
    answers = in_parallel(
        lambda k: _published(image, packages[k], k, releases), from_index, _AT_ONCE
    )
    published = dict(zip(from_index, answers, strict=True))
    for name, package in packages.items():
        originals = _originals(image, name, package["origin"], published.get(name))
        if originals is not None:
            found.edited += originals
            found.laid |= {AS_INSTALLED + path: content for path, content in originals.items()}
        elif wheel := name not in PROTECTED and _packed(image, name):
            found.laid[path := f"{_PACKED}/{wheel[0]}"] = wheel[1]
            package["origin"] = json.dumps({"url": f"file://{path}"})
            packed.append(package["name"])
        else:
            found.lost.append(f"its own build of {package['name']} {package['version']}")
            continue
        found.installed.append(package)
    if packed:
        cause = "the package index has no wheel with the same files"
        found.notes.append(
            Remark.note(f"repacked {listed(packed)} from the image into recipes/files/, as {cause}")
        )
    return found


def earlier_version(image: Compared, path: str) -> bytes | None:
    """Return an edited file as it was installed, if one of the image's layers has that."""
    recorded, (*earlier, _) = (
        image.records[image.edited[path]][path],
        [*image.stack.versions(path), b""],
    )
    fitting = (
        e for e in earlier if not recorded or is_hash_of(hashlib.sha256(e).digest(), recorded)
    )
    return next((each for each in fitting if each != image.stack.read(path)), None)


def _described(image: Compared, name: str) -> InstalledPackage:
    each = image.added[name]
    fields, origin = (
        each.metadata(image.stack),
        read_text(image.stack, f"{each.info}/direct_url.json"),
    )
    return InstalledPackage(
        name=fields.get("Name", name), version=fields.get("Version", each.version), origin=origin
    )


def _published(
    image: Compared, package: InstalledPackage, name: str, releases: Releases
) -> dict[str, bytes] | None:
    """Return the Python files of the index's wheel, by their paths in the image."""
    try:
        project = name.replace("_", "-")
        tree = releases.open(project, releases.select(project, f"=={package['version']}")[0]).tree
    except NotFound:
        return None
    except Unreachable as error:
        raise Unreachable(
            f"cannot tell whether the image's {package['name']} is the one on the package index: "
            f"{error}"
        ) from None
    site = dirname(image.added[name].info)
    paths = (p for p in image.records[name] if p.endswith(".py") or p in image.edited)
    read = {path: tree.read(relpath(path, site)) for path in paths if path.startswith(f"{site}/")}
    return None if None in read.values() else {k: v or b"" for k, v in read.items()}


def _originals(
    image: Compared, name: str, origin: str, published: dict[str, bytes] | None
) -> dict[str, bytes] | None:
    """Return the files to patch as they are once it is installed again, or nothing if it cannot."""
    edited = [path for path, owner in image.edited.items() if owner == name]
    if origin:
        source = json.loads(origin)
        is_remote = re.match(r"(?!file:)(?!.*://[^/]*:[^/]*@)", source.get("url", "file:"))
        is_pinned = "vcs_info" in source or source.get("url", "").endswith(".whl")
        found = {path: earlier_version(image, path) for path in edited}
        is_known = is_remote and is_pinned and None not in found.values()
        return {k: v or b"" for k, v in found.items()} if is_known else None
    if published is None or not published.keys() >= set(edited):
        return None
    recorded = image.records[name]
    digests = {path: hashlib.sha256(content).digest() for path, content in published.items()}
    if not all(is_hash_of(digests[k], recorded[k]) for k in published if recorded[k]):
        return None
    unhashed = [k for k in published if not recorded[k] and image.stack.read(k) != published[k]]
    return {path: published[path] for path in (*edited, *unhashed)}


def _packed(image: Compared, name: str) -> tuple[str, bytes] | None:
    """Return a wheel's name and content, unless it would be too large to keep in a project."""
    stack, info = image.stack, image.added[name].info
    site, stem = dirname(info), basename(info).removesuffix(".dist-info")
    commands = re.findall(r"(?m)^\s*([^\s=]+)\s*=", read_text(stack, f"{info}/entry_points.txt"))
    prefix, members = dirname(dirname(dirname(site))), {}
    for path in sorted(image.records[name]):
        node, is_script = stack.node(path), basename(dirname(path)) == "bin"
        if not node or path in (f"{info}/{each}" for each in _OF_THE_INSTALLER):
            continue
        if node.entry.kind != "file" or not image.is_small(node):
            return None
        if path.startswith(f"{site}/"):
            members[relpath(path, site)] = path, node
        elif not is_script:
            members[f"{stem}.data/data/{relpath(path, prefix)}"] = path, node
        elif basename(path) not in commands:  # an installer writes those itself
            members[f"{stem}.data/scripts/{basename(path)}"] = path, node
    if sum(stack.measure(node).size for _, node in members.values()) > MAX_BYTES:
        return None
    stack.prefetch(path for path, _ in members.values())
    rows = csv.writer(record := io.StringIO(), lineterminator="\n")
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for member, (path, node) in members.items():
            size, digest = stack.measure(node)
            encoded = base64.urlsafe_b64encode(digest).decode().rstrip("=")
            rows.writerow([member, f"sha256={encoded}", size])
            entry = zipfile.ZipInfo(member)
            entry.external_attr = (0o100755 if node.entry.mode & 0o100 else 0o100644) << 16
            archive.writestr(entry, stack.read(path) or b"", zipfile.ZIP_DEFLATED)
        rows.writerow([own := f"{stem}.dist-info/RECORD", "", ""])
        archive.writestr(zipfile.ZipInfo(own), record.getvalue())
    tags = re.findall(r"(?m)^Tag: *(\w+)-(\w+)-(\w+)", read_text(stack, f"{info}/WHEEL"))
    parts = (".".join(dict.fromkeys(each)) for each in zip(*tags, strict=True))
    return f"{stem}-{'-'.join(parts) or 'py3-none-any'}.whl", buffer.getvalue()
