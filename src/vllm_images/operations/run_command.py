"""Get a target ready to start on this machine."""

from typing import Unpack

from vllm_images.deploy.service import RunOptions, make_service
from vllm_images.running.download_notice import announce_download
from vllm_images.running.host import require_host, start_command
from vllm_images.running.matching import image_to_run
from vllm_images.workspace import Workspace


def run_command(
    workspace: Workspace,
    target: str,
    *,
    rank: int | None = None,
    terminal: bool = False,
    **options: Unpack[RunOptions],
) -> list[str]:
    """Return the command that starts the target, once its image and devices are here."""
    plan = workspace.plan(target)
    service = make_service(plan, workspace.repository, options)
    (own_rank, *_), engine = service.ranks(rank), workspace.require_engine()
    require_host(service, rank, engine)
    name, image = image_to_run(workspace, plan, options.get("image"))
    announce_download(service, engine, workspace.reporter)
    workspace.reporter.say(f"starting {name}")
    own = ["--rm", "--interactive", "--tty"] if terminal else ["--rm"]
    return start_command(service, image, own_rank, own)
