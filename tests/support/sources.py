"""Small made-up versions of vLLM, as folders and as images."""

from tests.support.project import open_workspace, write_files
from vllm_images import open_project
from vllm_images.patchwork.base import open_patch_base, stack_for
from vllm_images.runtime.patching.tree import Overlay

OLD = """\
import os


def limit(size):
    first = 1
    second = 2
    wait = 60
    third = 3
    fourth = 4
    return os.sep, size, wait
"""
NEARBY = OLD.replace("first = 1", "first = 100")  # in a diff's context, and apart from its change
REWRITTEN = OLD.replace("wait = 60", "wait = size * 2")


def fixed(text):
    return text.replace("wait = 60", "wait = 900")


def files(text, version="1.0", **others):
    """`others` are further modules by name, or None to leave one out."""
    modules = {"__init__": "", "a": text, "b": "B = 1\n"} | others
    found = {f"vllm/{name}.py": each for name, each in modules.items() if each is not None}
    return found | ({f"vllm-{version}.dist-info/METADATA": "Name: vllm\n"} if version else {})


def folder(parent, name, text, version="1.0", **others):
    return str(write_files(parent / name, files(text, version, **others)))


def image(standins, text, version="1.0", beside=(), **others):
    site = standins.system.site
    contents = files(text, version, **others) | {
        f"{each}.dist-info/METADATA": "" for each in beside
    }
    return standins.base({f"{site}/{path}": each for path, each in contents.items()})


def write_fix(project, source, change=fixed, name="fix", path="vllm/a.py", **options):
    """Write a patch as a user does."""
    file = open_project(project.root).edit_patch(name, against=source, **options) / path
    file.write_text(change(file.read_text()))
    return open_project(project.root).save_patch(name)


def result(project, source, name="fix", path="vllm/a.py", target=None):
    """Return a file as the patch leaves it, or else the patch's state."""
    workspace = open_workspace(project.root)
    ground = open_patch_base(workspace, stack_for(workspace, name, target), name, source, ())
    if ground.verdict.state != "needed":
        return ground.verdict.state
    content = Overlay(ground.tree, ground.verdict.changes).read(path)
    return content and content.decode()


def snapshot(root):
    kept = (each for each in root.rglob("*") if not {".work", ".git"} & set(each.parts))
    return {each: each.is_file() and each.read_bytes() for each in kept}
