"""Make an image's record of how it differs from its base, and put verdicts into words."""

import json
import textwrap
from collections.abc import Sequence

from .. import IMAGE_DIR
from ..locating.filesystem import Filesystem
from ..locating.survey import Site
from .judge import content_hash, patch_digest
from .model import Patch, Record, RecordedPatch, State, Verdict
from .textdiff import file_diff
from .tree import to_bytes

FORMAT = 1
RECORD_PATH = f"{IMAGE_DIR}/record.json"
DIFF_PATH = f"{IMAGE_DIR}/changes.diff"


def read_record(filesystem: Filesystem) -> Record | None:
    content = filesystem.read(RECORD_PATH)
    return json.loads(content) if content else None


def make_record(
    patches: Sequence[Patch], verdicts: Sequence[Verdict], site: Site, earlier: Record | None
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
    return {
        "format": FORMAT,
        "command": site.command,
        "python": site.python,
        "roots": {name: root for name, root in site.roots.items() if root and name in patched}
        | (earlier["roots"] if earlier else {}),
        "patches": list(entries.values()),
        "files": hashes,
    }


def record_files(record: Record) -> dict[str, bytes]:
    return {
        RECORD_PATH: json.dumps(record, indent=1, sort_keys=True).encode() + b"\n",
        DIFF_PATH: to_bytes("".join(entry["diff"] for entry in record["patches"])),
    }


def retire_advice(upstream: str | None) -> str:
    link = f" ({upstream})" if upstream else ""
    return f"the base has this fix, so the patch can be retired{link}"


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
    return ", ".join(f"{each.name} is {each.state}" for each in verdicts if each.state not in good)


def report(patches: Sequence[Patch], verdicts: Sequence[Verdict]) -> str:
    lines = []
    for patch, verdict in zip(patches, verdicts, strict=True):
        lines.append(f"patch {verdict.name}: {verdict.state}")
        if reason := explain(verdict, patch):
            lines.append(textwrap.indent(reason, "    "))
    return "\n".join(lines)
