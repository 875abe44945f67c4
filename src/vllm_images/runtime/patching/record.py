"""Make an image's record of how it differs from its base, and put verdicts into words."""

import json
import textwrap
from collections.abc import Mapping, Sequence

from .. import GUARD_FILE, IMAGE_DIR
from ..locating.filesystem import Filesystem
from ..locating.survey import Site
from .installed import Installed
from .judge import content_hash, patch_digest
from .model import Addition, Patch, Record, RecordedPatch, State, Verdict
from .textdiff import file_diff
from .tree import package_of, to_bytes

FORMAT = 1
RECORD_PATH = f"{IMAGE_DIR}/record.json"
DESCRIPTION_PATH = f"{IMAGE_DIR}/image.json"
DIFF_PATH = f"{IMAGE_DIR}/changes.diff"


def read_record(filesystem: Filesystem) -> Record | None:
    content = filesystem.read(RECORD_PATH)
    return json.loads(content) if content else None


def base_record(record: Record | None, tree: Installed) -> tuple[Record | None, list[str]]:
    """Return as much of a base's own record as its files bear out, and a warning for the rest."""
    if record is None:
        return None, []
    hashes = {
        path: sha for path, sha in record["files"].items() if content_hash(tree.read(path)) == sha
    }
    lost = [each for each in record["patches"] if not hashes.keys() >= set(each["files"])]
    kept = [each for each in record["patches"] if each not in lost]
    files = {path: hashes[path] for each in kept for path in each["files"]}
    its_own = json.loads(tree.filesystem.read(DESCRIPTION_PATH) or "{}").get("source", [])
    source = list(dict.fromkeys([*record.get("source", []), *its_own]))
    warnings = [
        f"the files of the image's patch {each['name']} have been replaced" for each in lost
    ]
    gone = lost_additions(record, tree.filesystem)
    added = {path: each for path, each in record.get("added", {}).items() if path not in gone}
    return record | {"patches": kept, "files": files, "source": source, "added": added}, warnings


def lost_additions(record: Record, filesystem: Filesystem) -> list[str]:
    added = record.get("added", {})
    return [path for path in added if content_hash(filesystem.read(path)) != added[path]["sha256"]]


def packages_in(record: Record | None) -> set[str]:
    return set(map(package_of, record["files"])) if record else set()


def make_record(
    patches: Sequence[Patch],
    verdicts: Sequence[Verdict],
    site: Site,
    earlier: Record | None,
    additions: Mapping[str, Addition],
) -> Record:
    """Make the record, on top of the `earlier` one of a base that is itself a patched image."""
    entries = (
        {each["digest"]: each for each in earlier["patches"] if each["files"]} if earlier else {}
    )
    hashes = dict(earlier["files"]) if earlier else {}
    for patch, verdict in zip(patches, verdicts, strict=True):
        digest, changes = patch_digest(patch), sorted(verdict.changes.items())
        if changes or digest not in entries:
            entries[digest] = {
                "name": patch["name"],
                "digest": digest,
                "description": patch["description"],
                "upstream": patch.get("upstream"),
                "state": verdict.state,
                "retire": verdict.retire,
                "files": [path for path, _ in changes],
                "diff": "".join(
                    file_diff(path, verdict.before[path], new) for path, new in changes
                ),
            }
        hashes.update({path: content_hash(content) for path, content in changes})
    patched = {path.partition("/")[0] for path in hashes}
    added = {**(earlier.get("added", {}) if earlier else {}), **additions}
    record: Record = {
        "format": FORMAT,
        "command": site.command,
        "python": site.python,
        "roots": {name: root for name, root in site.roots.items() if root and name in patched},
        "patches": list(entries.values()),
        "files": hashes,
        "command_hash": site.command_hash,
        "source": earlier.get("source", []) if earlier else [],
    }
    return record | {"added": added} if added else record


def record_files(record: Record) -> dict[str, bytes]:
    return {
        RECORD_PATH: json.dumps(record, indent=1, sort_keys=True).encode() + b"\n",
        DIFF_PATH: to_bytes("".join(entry["diff"] for entry in record["patches"])),
    }


def module_places(record: Record) -> dict[str, str]:
    """Return the file of each patched module, by the module's name."""
    places = {}
    for path, sha in record["files"].items():
        package, _, rest = path.partition("/")
        if sha and path.endswith(".py") and package in record["roots"]:
            name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            places[name] = f"{record['roots'][package]}/{rest}"
    return places


def guard_file(record: Record, site: Site) -> dict[str, bytes]:
    """Return the .pth file that starts serving/guard.py."""
    guard = f"{IMAGE_DIR}/vllm_images_runtime/serving/guard.py"
    places = dict(sorted((module_places(record) | record["roots"]).items()))
    names = {"__name__": "vllm_images_guard", "PLACES": places}
    run = f"exec((file := open({guard!a}, 'rb')).read(), {names!a}), file.close()"
    line = f"import os; os.path.isfile({guard!a}) and ({run})\n" if places else "\n"
    return {f"{site.install_dir}/{GUARD_FILE}": line.encode()}


def retire_advice(upstream: str | None) -> str:
    link = f" ({upstream})" if upstream else ""
    return f"the base has this fix, so you can remove the patch from the recipe{link}"


def outcome(entry: RecordedPatch) -> str:
    """Say what the build did about one recorded patch."""
    if entry["files"]:
        return f"needed, and applied to {', '.join(entry['files'])}"
    return f"present; {retire_advice(entry['upstream'])}" if entry["retire"] else "present"


def explain(verdict: Verdict, patch: Patch) -> str:
    return retire_advice(patch.get("upstream")) if verdict.retire else verdict.detail


def refusal(verdicts: Sequence[Verdict], allowed: Sequence[State] = ()) -> str:
    """Say why these verdicts forbid a build. The text is empty if they allow it."""
    good = ("needed", "present", *allowed)
    causes = {
        "drifted": "has drifted and no longer applies; rebase it with `vllm-images patch rebase`",
        "blocked": "is blocked, as the base lacks what it requires; use another base",
        "error": "has an error, which you must fix",
        "unchecked": "cannot be checked on this base",
    }
    refused = (each for each in verdicts if each.state not in good)
    return "; and ".join(f"the patch {each.name} {causes[each.state]}" for each in refused)


def report(patches: Sequence[Patch], verdicts: Sequence[Verdict]) -> str:
    lines = []
    for patch, verdict in zip(patches, verdicts, strict=True):
        lines.append(f"patch {verdict.name}: {verdict.state}")
        if reason := explain(verdict, patch):
            lines.append(textwrap.indent(reason, "    "))
    return "\n".join(lines)
