"""Load the templates and the runtime, which go into an image beside its recipe."""

from dataclasses import dataclass
from pathlib import Path

from vllm_images.catalog import text
from vllm_images.catalog.project import ProjectFiles
from vllm_images.errors import Where

BUILTIN_TEMPLATE = "builtin/Dockerfile.j2"


@dataclass(frozen=True)
class Toolchain:
    templates: dict[str, tuple[str, Path]]  # text and path, by name
    runtime: dict[str, bytes]  # modules, by path


def load_toolchain(project: ProjectFiles) -> Toolchain:
    templates = {}
    places = [("builtin/", project.builtin), ("", project.builtin), ("", project.root)]
    for prefix, root in places:
        for path in (root / "templates").rglob("*"):
            if path.suffix in (".j2", ".jinja") and path.is_file():
                name = prefix + path.relative_to(root / "templates").as_posix()
                templates[name] = (text.read_text(text.inside(root, path, Where(path, 1))), path)
    runtime = project.runtime
    modules = {
        path.relative_to(runtime).as_posix(): text.read_text(path).encode()
        for path in runtime.rglob("*.py")
    }
    return Toolchain(templates, modules)
