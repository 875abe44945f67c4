from pathlib import Path

from vllm_images.catalog.diff_paths import select
from vllm_images.catalog.diffs import parse_diff


class MemoryTree:
    def __init__(self, files, versions=None, complete=True):
        self.files = {k: v.encode() if isinstance(v, str) else v for k, v in files.items()}
        self.versions = versions or {}
        self.absent = False if complete else None

    def read(self, path):
        return self.files.get(path)

    def has_package(self, name):
        return name == "vllm" or any(p.startswith(f"{name}/") for p in self.files) or self.absent

    def version(self, distribution):
        return self.versions.get(distribution)


def edits(*pairs, name="p", file="vllm/a.py", **more):
    parts = [{"file": file, "find": find, "replace": replace} for find, replace in pairs]
    return {"name": name, "description": "", "edits": parts, **more}


def diff(text, name="p"):
    return {
        "name": name,
        "description": "",
        "diff": select(parse_diff(text, Path("fix.diff"))).parts,
    }
