"""Get a target ready to start on this machine, or write out how to run it elsewhere."""

import dataclasses
from typing import Unpack

from vllm_images.deploy import cluster
from vllm_images.deploy.formats import FORMATS, FormatName
from vllm_images.deploy.service import RunOptions, make_service
from vllm_images.errors import BadInput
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


def deployment(
    workspace: Workspace,
    target: str,
    form: FormatName,
    *,
    rank: int | None = None,
    **options: Unpack[RunOptions],
) -> str:
    """Return a command, a Compose file, manifests or a batch script, with secrets by name."""
    if form not in FORMATS:
        raise BadInput(f"there is no form {form!r}; there are {', '.join(FORMATS)}")
    if form == "slurm" and rank is not None:
        raise BadInput("Slurm gives each node its rank; leave out --rank")
    service = make_service(workspace.plan(target), workspace.repository, options)
    if not (FORMATS[form].takes_a_file and cluster.is_file(service.image)):
        service = dataclasses.replace(service, never_pull=workspace.is_local_name(service.image))
    ranks = service.ranks(rank)
    if service.holds_secret():
        raise BadInput(
            "a secret's value would be printed; pass it by name, as in --env VLLM_API_KEY"
        )
    text, notes = FORMATS[form].write(service, ranks), FORMATS[form].notes(service)
    for note in (*service.doubts(), *notes):
        workspace.reporter.say(note)
    return text
