"""Write out how to run a target elsewhere."""

import dataclasses
from typing import Unpack

from vllm_images.deploy import cluster
from vllm_images.deploy.formats import FORMATS, FormatName
from vllm_images.deploy.service import RunOptions, make_service
from vllm_images.errors import BadInput
from vllm_images.workspace import Workspace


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
