"""Open the sources that `--against` and `--with` name."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path

from vllm_images.catalog.lock import pin_of
from vllm_images.errors import BadInput, NotFound, WrongPlatform
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.plan.request import BaseRequest, pinned_source
from vllm_images.sources import Source
from vllm_images.sources.directory import open_directory
from vllm_images.sources.releases import Releases
from vllm_images.sources.wheel import Listed, open_wheel
from vllm_images.workspace import Workspace

Opener = Callable[
    [BaseRequest], Source
]  # an image depends on the request's platform and environment
_RELEASE = re.compile(r"([A-Za-z][\w.-]*)\s*([=<>!~].*)")


class Sources:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.releases = Releases(workspace.cache, workspace.reporter)

    def is_release(self, typed: str) -> bool:
        return not os.path.exists(Path(typed).expanduser()) and bool(
            _RELEASE.fullmatch(typed.strip())
        )

    def expanded(self, typed: str) -> list[str]:
        """Return each release of a range, or else just what was typed."""
        if not self.is_release(typed):
            self.opener(typed)  # which refuses what names nothing
            return [typed]
        project, listed = self._selected(typed)
        return [f"{project}=={each['version']}" for each in listed]

    def opener(self, typed: str) -> Opener:
        path = Path(typed).expanduser()
        if self.is_release(typed):
            project, (listed, *more) = self._selected(typed)
            exact = [each for each in (listed, *more) if typed.endswith(f"=={each['version']}")]
            if more and not exact:
                raise BadInput(
                    f"one release is needed here, and {typed} matches several; name one, as in "
                    "vllm==0.35.0"
                )
            return self._once(functools.partial(self.releases.open, project, [*exact, listed][0]))
        if os.path.exists(path) and not (path / "oci-layout").is_file():
            read, address = open_directory if path.is_dir() else open_wheel, str(path.resolve())
            return self._once(lambda: dataclasses.replace(read(typed, path), address=address))
        if os.path.isdir(path):
            typed = LAYOUT_PREFIX + str(path)
        elif typed.startswith((".", "/", "~")) or typed.endswith(".whl"):
            raise NotFound(f"{typed} does not exist")
        elif re.fullmatch(r"v?[0-9][\w.]*|vllm([-_]ascend)?", typed):
            raise BadInput(
                f"to name a release, write vllm==0.35.0, 'vllm>=0.30' or vllm==latest, not {typed}"
            )
        return lambda request: self.base(self._moved(request, typed), any_platform=True)

    def one(self, typed: str, request: BaseRequest) -> Source:
        return self.opener(typed)(request)

    def companion(self, typed: str, request: BaseRequest) -> Source:
        return self.one(typed, dataclasses.replace(request, install=None))

    def base(self, request: BaseRequest, any_platform: bool = False) -> Source:
        from vllm_images.bases.installs import installed_source
        from vllm_images.bases.resolving import resolve_base

        workspace = self.workspace
        try:
            base = resolve_base(workspace, request)
        except WrongPlatform as error:
            if not (any_platform and error.offered):
                raise
            other = error.offered[0]
            workspace.reporter.note(
                f"the base {request.name} has no image for {request.platform}, so its {other} "
                "image is read instead"
            )
            return self.base(dataclasses.replace(request, platform=other))
        source = installed_source(workspace, base)
        if request.is_layout:
            address = LAYOUT_PREFIX + str(workspace.files.root / request.name.partition(":")[2])
        elif base.remote and not request.pin:
            address = str(Reference.parse(request.name).pinned(base.digest))
        else:
            address = request.source
        return dataclasses.replace(source, address=address)

    def _selected(self, typed: str) -> tuple[str, list[Listed]]:
        release = _RELEASE.fullmatch(typed.strip())
        assert release
        project = release[1].lower().replace("_", "-")
        return project, self.releases.select(project, release[2])

    def _moved(self, request: BaseRequest, typed: str) -> BaseRequest:
        """Return the request for another base, with the lock's pin of it."""
        name = self.workspace.image_name(typed)
        pins = self.workspace.planner.pins
        if pin := pin_of(pins, name, request.platform, request.target):
            return dataclasses.replace(request, name=name, pin=pin)
        for (base, platform, _), pin in pins.items():
            if platform == request.platform and name == pinned_source(base, pin):
                return dataclasses.replace(request, name=base, pin=pin)
        return dataclasses.replace(request, name=name, pin=None)

    def _once(self, open_source: Callable[[], Source]) -> Opener:
        cached = functools.cache(open_source)

        def opener(request: BaseRequest) -> Source:
            if request.install is None:
                return cached()
            from vllm_images.bases.installs import source_with_wheels

            return source_with_wheels(self.workspace, request.install, cached())

        return opener
