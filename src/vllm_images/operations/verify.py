"""Ask a built image itself whether it is sound."""

import dataclasses
import os
import socket
from typing import Unpack

from vllm_images.containers.probe import Finding, probe_image, probe_server
from vllm_images.deploy.service import RunOptions, make_service
from vllm_images.errors import BadInput
from vllm_images.pipeline.hosting import require_host, start_command
from vllm_images.pipeline.matching import image_to_run
from vllm_images.plan.image_config import HEALTH_SECONDS
from vllm_images.runtime.patching.judge import patch_digest
from vllm_images.sources.image import image_record
from vllm_images.workspace import Workspace


@dataclasses.dataclass(frozen=True)
class Verified:
    target: str
    image: str
    checks: list[Finding]

    @property
    def ok(self) -> bool:
        return all(each.ok for each in self.checks)


def verify(
    workspace: Workspace,
    target: str,
    *,
    serve: bool = False,
    timeout: int = HEALTH_SECONDS["start"],
    **options: Unpack[RunOptions],
) -> Verified:
    """Test the image's patches, plugins and command. With `serve`, start it and generate."""
    plan, reporter = workspace.plan(target), workspace.reporter
    arguments = options.get("arguments") or []
    if serve and not plan.recipe.server:
        raise BadInput(f"{plan.name} runs a command, not a server; leave out --serve")
    if arguments and not serve:
        raise BadInput("flags after -- are for the server; add --serve")
    shares_ports = serve and (options.get("network") or plan.recipe.values.run.network) == "host"
    if shares_ports and not any(each.startswith("--port") for each in arguments):
        # Or another server on the usual port could answer for this one.
        options["arguments"] = [*arguments, "--port", _free_port()]
    service, engine = make_service(plan, workspace.repository, options), workspace.require_engine()
    if serve:
        require_host(service, 0, engine)
    name, image = image_to_run(workspace, plan, options.get("image"))
    reporter.say(f"verifying {name}")
    # An image knows only the patches that it was built with, which may not be the recipe's.
    record = image_record(name, image, workspace.cache, reporter)
    held = {entry["digest"] for entry in record["patches"]} if record else set()
    if missing := ", ".join(
        each["name"] for each in plan.patches if patch_digest(each) not in held
    ):
        checks = [Finding("recipe", False, f"the image was not built with today's {missing}")]
    elif serve:
        container = f"vllm-images-verify-{os.urandom(4).hex()}"
        command = start_command(service, image, 0, ["--detach", "--name", container], publish=False)
        checks = probe_server(engine, container, command, timeout, reporter)
    else:
        checks = probe_image(image)
    return Verified(plan.name, name, checks)


def _free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])
