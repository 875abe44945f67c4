"""Make a recipe from what someone has today: a command, a script, an image or a Dockerfile."""

import functools
from collections.abc import Mapping
from pathlib import Path

from vllm_images.bases.job import Base
from vllm_images.capture.capturing import base_image, captured, stored_files
from vllm_images.capture.command import unusable
from vllm_images.capture.dockerfile import Dockerfile
from vllm_images.capture.image_parts import image_parts
from vllm_images.capture.layers import Compared, compare
from vllm_images.capture.mods import with_mods
from vllm_images.capture.parts import Parts, launch_parts
from vllm_images.capture.script import Script
from vllm_images.capture.service import mounted_files, service_parts
from vllm_images.catalog.project import ProjectFiles
from vllm_images.errors import BadInput
from vllm_images.importing.from_command import Given, plain_start, plain_values, read_container
from vllm_images.importing.spark_recipe import lacking_files
from vllm_images.importing.starting import other_base_note
from vllm_images.operations.changes import compared
from vllm_images.operations.init import Draft, RefusedRecipe, add_recipe, target_name
from vllm_images.plan.request import BaseRequest
from vllm_images.progress import Remark, Reporter
from vllm_images.sources.releases import Releases
from vllm_images.workspace import Workspace

Written = tuple[str, list[Path]]  # the new target, and the files


class MoveIn:
    def __init__(
        self, root: Path, name: str | None, base: str | None, how: Script, reporter: Reporter
    ) -> None:
        """`how` has the options for anything that must be run."""
        self.root, self.name, self.base, self.how, self.reporter = root, name, base, how, reporter
        self.workspace = Workspace(ProjectFiles(root), reporter=reporter)
        self.name_for = functools.partial(target_name, root, name)
        if name:
            self.name_for("")  # before anything has run for minutes

    def command(self, given: Given, service: str | None = None) -> Written:
        container, spark = read_container(given, service, self.how.env)
        base = self.base or container.base
        mounted = mounted_files(container, self.how.allow_partial)
        if container.lacks_base and not self.base:
            raise container.error(container.lacks_base)
        if base and container.base and self.base not in (None, container.base):
            container.notes.append(other_base_note(container.base))
        start = plain_start(container, {})
        if mounted or not start:
            if not base:
                raise container.error("the input names no image, so pass --base")
            base = self.workspace.image_name(base)
            parts = service_parts(self.workspace, container, mounted, base, self.how, self.name_for)
            return self._add(parts, base, f"What {container.name or 'the container'} changes.")
        values, notes = plain_values(container, start)
        draft = Draft(self.name_for(values["serve"]["model"]), values, notes, {})
        if spark:
            values, said = spark.completed(values, self.base)
            how = self.how if self.base else None
            values, stored, modes, remarks = with_mods(self.workspace, values, spark.mods(), how)
            notes += [*map(Remark.note, said), *remarks, *map(Remark.note, lacking_files(values))]
            draft = Draft(draft.target, values, notes, *self._relative(stored, modes))
        return add_recipe(self.root, draft, self.base or values.get("base"), self.reporter)

    def script(self) -> Written:
        base = self._required_base("--from-script needs --base, the image to run it on")
        with captured(self.workspace, self.how, base, is_mod=False) as (run, platform):
            parts = launch_parts(run, self.name_for, self.how.allow_partial)
        parts.values["platform"] = platform
        try:
            return self._add(parts, base, f"What {self.how.path.name} changes before it serves.")
        except RefusedRecipe as error:
            raise unusable(run, error) from None

    def image(self, image: str) -> Written:
        base = self._required_base("--from-image needs --base, the image that it was built on")
        usual = image.partition("@")[0].rstrip("/").rpartition("/")[2].partition(":")[0]
        return self._compared(compared(self.workspace, image, base), base, usual)

    def dockerfile(self, dockerfile: Dockerfile) -> Written:
        workspace = self.workspace
        base = workspace.image_name(self.base or dockerfile.base)
        under = base_image(workspace, base)
        found = Base(BaseRequest(base, under.platform), under.id, local=under)
        with dockerfile.built(under, self.how.network, self.reporter) as built:
            title = f"the image of {dockerfile.path.name}"
            return self._compared(compare(workspace, title, built, found), base, "patched")

    def _compared(self, image: Compared, base: str, usual: str) -> Written:
        releases = Releases(self.workspace.cache, self.reporter)
        parts = image_parts(
            image, releases, lambda model: self.name_for(model or usual), self.how.allow_partial
        )
        parts.values["platform"] = image.platform
        return self._add(parts, base, None)

    def _required_base(self, cause: str) -> str:
        if self.base is None:
            raise BadInput(cause)
        return self.workspace.image_name(self.base)

    def _add(self, parts: Parts, base: str, description: str | None) -> Written:
        head = {key: parts.values.get(key) for key in ("platform", "apt", "install")}
        head["patches"] = [parts.name] if parts.edits.changes else []
        stored = self._relative(*stored_files(self.workspace, parts, description))
        values = {key: value for key, value in (head | parts.values).items() if value}
        draft = Draft(parts.name, values, parts.notes, *stored)
        return add_recipe(self.root, draft, base, self.reporter)

    def _relative(
        self, stored: Mapping[Path, bytes | None], modes: Mapping[Path, int]
    ) -> tuple[dict[str, bytes], list[str]]:
        own = self.workspace.files.root
        files = {path.relative_to(own).as_posix(): new or b"" for path, new in stored.items()}
        return files, [path.relative_to(own).as_posix() for path in modes]
