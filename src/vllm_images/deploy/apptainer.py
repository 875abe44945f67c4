"""Write the `apptainer exec` command."""

from collections.abc import Sequence

from vllm_images.deploy import cluster
from vllm_images.deploy.quoting import MASTER, command
from vllm_images.deploy.service import Service
from vllm_images.oci.reference import Reference
from vllm_images.progress import Remark

_UNSAFE = r'[,:"\\\n]'


def script(service: Service, ranks: Sequence[int]) -> str:
    parts = []
    for rank in ranks:
        heading = [f"# On the node of rank {rank}:"] if service.nodes > 1 else []
        # A subshell leaves nothing behind in the shell that this is pasted into.
        parts.append("\n".join([*heading, "(", *_lines(service, rank), ")"]))
    return "\n\n".join(parts) + "\n"


def notes(service: Service) -> list[Remark]:
    found = cluster.notes(service)
    if service.never_pull:
        file = cluster.image_file(service, ".sif")
        found.append(
            Remark.note(
                f"no registry is set, so the command starts the file {file}; create it with "
                f"`apptainer build {file} docker-daemon:{service.image}`"
            )
        )
    return found


def _lines(service: Service, rank: int) -> list[str]:
    binds, accelerator = cluster.binds(service, "Apptainer", _UNSAFE), service.accelerator
    names = dict.fromkeys([*cluster.passed_names(service), *accelerator.visible])
    driver = [accelerator.apptainer] if accelerator.apptainer and service.run.accelerators else []
    words = [
        # Without these, the host's variables and Python packages would beat the image's.
        ["apptainer", "exec", "--cleanenv", "--no-eval", "--no-mount", "home,cwd", "--pwd", "/"],
        *([driver] if driver else []),
        *(["--bind", each] for each in binds.words),
        [cluster.image_file(service, ".sif") or _uri(Reference.parse(service.image))],
        *cluster.launcher(service, service.rank_arguments(rank, service.master or MASTER)),
    ]
    return [
        *cluster.preparation(service),
        *([command([["mkdir", "-p", *binds.folders]])] if binds.folders else []),
        # --env would show a secret's value in the list of processes.
        *(f'[ -z "${{{name}+set}}" ] || export APPTAINERENV_{name}="${name}"' for name in names),
        command(words),
    ]


def _uri(image: Reference) -> str:
    """Leave out a tag that stands beside a digest, as Apptainer refuses the two together."""
    return f"docker://{image._replace(tag=None) if image.digest else image}"
