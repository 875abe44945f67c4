"""This table has each format of `run --print`."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from vllm_images.deploy import apptainer, compose, docker_run, kubernetes, slurm
from vllm_images.deploy.service import Service
from vllm_images.deploy.trust import listed
from vllm_images.progress import Remark

FormatName = Literal["docker", "compose", "k8s", "slurm", "apptainer"]
FOR_THE_JUDGES = ("chip", "memory")  # no format has a use for these
_ONLY_KUBERNETES = ("resource", "rdma_resource", "pull_secrets")
_ONLY_ENGINES = ("groups", "security_opt", "cap_add", "ipc", "shm_size")  # a job has its user's


class Format(NamedTuple):
    write: Callable[[Service, Sequence[int]], str]  # for these ranks
    declines: tuple[str, ...]  # the keys of `run` that it has no use for; a test holds it to this
    notes: Callable[[Service], list[Remark]]
    takes_a_file: bool = False  # as its image


FORMATS: dict[FormatName, Format] = {
    "docker": Format(docker_run.script, _ONLY_KUBERNETES, docker_run.notes),
    "compose": Format(compose.compose, _ONLY_KUBERNETES, docker_run.notes),
    "k8s": Format(
        lambda service, _: kubernetes.manifests(service),
        ("gpus", "devices", "groups", "ulimits", "ipc"),
        kubernetes.notes,
    ),
    "slurm": Format(
        lambda service, _: slurm.script(service),
        (*_ONLY_KUBERNETES, *_ONLY_ENGINES, "gpus", "network"),
        slurm.notes,
        takes_a_file=True,
    ),
    "apptainer": Format(
        apptainer.script,
        (*_ONLY_KUBERNETES, *_ONLY_ENGINES, "gpus", "network"),
        apptainer.notes,
        takes_a_file=True,
    ),
}


def written(form: FormatName, service: Service, ranks: Sequence[int]) -> str:
    """Return the text, with what an image asks of the host at its top."""
    lines = FORMATS[form].write(service, ranks).splitlines(keepends=True)
    lines.insert(lines[0].startswith("#!"), "".join(f"# {each}\n" for each in listed(service)))
    return "".join(lines)
