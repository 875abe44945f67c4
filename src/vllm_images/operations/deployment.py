"""Write out how to run a target elsewhere."""

import dataclasses
from typing import Literal, Unpack, get_args

from vllm_images.deploy import compose, docker_run, kubernetes
from vllm_images.deploy.service import RunOptions, make_service
from vllm_images.errors import BadInput
from vllm_images.workspace import Workspace

Form = Literal["docker", "compose", "k8s"]


def deployment(
    workspace: Workspace,
    target: str,
    form: Form,
    *,
    rank: int | None = None,
    **options: Unpack[RunOptions],
) -> str:
    """Return a shell command, a Compose file or Kubernetes manifests, with secrets by name."""
    if form not in get_args(Form):
        raise BadInput(f"there is no form {form!r}; there are {', '.join(get_args(Form))}")
    service = make_service(workspace.plan(target), workspace.repository, options)
    service = dataclasses.replace(service, never_pull=workspace.is_local_name(service.image))
    ranks = service.ranks(rank)
    if service.holds_secret():
        raise BadInput(
            "a secret's value would be printed; pass it by name, as in --env VLLM_API_KEY"
        )
    if form == "k8s":
        return kubernetes.manifests(
            service, service.cache_folder if options.get("model_cache") else None
        )
    return (compose.compose if form == "compose" else docker_run.script)(service, ranks)
