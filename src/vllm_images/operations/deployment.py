"""Write out how to run a target elsewhere."""

import dataclasses
from collections.abc import Sequence
from typing import Literal, Unpack, get_args

from vllm_images.deploy import apptainer, cluster, compose, docker_run, kubernetes, slurm
from vllm_images.deploy.service import RunOptions, Service, make_service
from vllm_images.errors import BadInput
from vllm_images.workspace import Workspace

Form = Literal["docker", "compose", "k8s", "slurm", "apptainer"]


def deployment(
    workspace: Workspace,
    target: str,
    form: Form,
    *,
    rank: int | None = None,
    **options: Unpack[RunOptions],
) -> str:
    """Return a command, a Compose file, manifests or a batch script, with secrets by name."""
    if form not in get_args(Form):
        raise BadInput(f"there is no form {form!r}; there are {', '.join(get_args(Form))}")
    if form == "slurm" and rank is not None:
        raise BadInput("Slurm gives each node its rank; leave out --rank")
    service = make_service(workspace.plan(target), workspace.repository, options)
    if not (form in ("slurm", "apptainer") and cluster.is_file(service.image)):
        service = dataclasses.replace(service, never_pull=workspace.is_local_name(service.image))
    ranks = service.ranks(rank)
    if service.holds_secret():
        raise BadInput(
            "a secret's value would be printed; pass it by name, as in --env VLLM_API_KEY"
        )
    text, notes = _written(service, form, ranks)
    for note in (*service.doubts(), *notes):
        workspace.reporter.say(note)
    return text


def _written(service: Service, form: Form, ranks: Sequence[int]) -> tuple[str, list[str]]:
    if form == "k8s":
        return kubernetes.manifests(service), kubernetes.notes(service)
    if form == "slurm":
        return slurm.script(service), slurm.notes(service)
    if form == "apptainer":
        return apptainer.script(service, ranks), apptainer.notes(service)
    return (compose.compose if form == "compose" else docker_run.script)(service, ranks), []
