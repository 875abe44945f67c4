"""Get a target or an image ready to start here, or write out how to run it elsewhere."""

import dataclasses
import re
from typing import NamedTuple, Unpack

from vllm_images.containers.image import LocalImage
from vllm_images.deploy import cluster, docker_run
from vllm_images.deploy.formats import FORMATS, FormatName, written
from vllm_images.deploy.service import RunOptions, Service
from vllm_images.deploy.trust import CacheUse, listed, withheld
from vllm_images.errors import BadInput
from vllm_images.oci.reference import LAYOUT_PREFIX, as_layout
from vllm_images.progress import Remark
from vllm_images.running.download_notice import announce_download
from vllm_images.running.host import start_command
from vllm_images.running.matching import warn_of_another_target
from vllm_images.running.runnable import Runnable
from vllm_images.workspace import Workspace

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,47}[A-Za-z0-9]"  # which every format can take


def run_command(
    workspace: Workspace,
    target: str,
    *,
    rank: int | None = None,
    terminal: bool = False,
    name: str | None = None,
    detach: bool = False,
    **options: Unpack[RunOptions],
) -> list[str]:
    """Return the command that starts the target, once its image and devices are here."""
    return prepare(workspace, target, rank, terminal, name, detach, options).command


class Prepared(NamedTuple):
    command: list[str]
    service: Service
    image: LocalImage
    rank: int


def prepare(
    workspace: Workspace,
    target: str,
    rank: int | None,
    terminal: bool,
    name: str | None,
    detach: bool,
    options: RunOptions,
) -> Prepared:
    runnable = Runnable.open(workspace, target)
    service = _called(runnable.service(options), name, detach)
    (own_rank, *_), engine = service.ranks(rank), workspace.require_engine()
    runnable.require_start(service, rank, options)
    reference, image = runnable.image(options)
    announce_download(service, engine, workspace.reporter)
    if detach and not name:
        parts = [service.name, service.profile, service.nodes > 1 and f"rank{own_rank}"]
        usual = "-".join(["vllm", *(each for each in parts if isinstance(each, str))])
        service = dataclasses.replace(service, own_name=engine.free_name(usual))
    workspace.reporter.say(f"starting {reference}")
    attached = ["--interactive", "--tty"] if terminal and not detach else []
    command = start_command(service, image, own_rank, [*docker_run.removal(service), *attached])
    return Prepared(command, service, image, own_rank)


def deployment(
    workspace: Workspace,
    target: str,
    form: FormatName,
    *,
    rank: int | None = None,
    name: str | None = None,
    detach: bool = False,
    **options: Unpack[RunOptions],
) -> str:
    """Return a command, a Compose file, manifests or a batch script, with secrets by name."""
    if form not in FORMATS:
        raise BadInput(f"there is no format {form!r}; choose one of {', '.join(FORMATS)}")
    if form == "slurm" and rank is not None:
        raise BadInput("Slurm gives each node its rank; leave out --rank")
    if as_layout(target).startswith(LAYOUT_PREFIX):
        raise BadInput(
            "--print needs an image name, not a layout or an archive; `vllm-images pull "
            f"{target}` loads it"
        )
    cache: CacheUse = "node" if form == "k8s" else "here"
    runnable = Runnable.open(workspace, target, cache, pulls=form not in ("docker", "compose"))
    service = _called(runnable.service(options), name, detach)
    if not (runnable.named or (FORMATS[form].takes_a_file and cluster.is_file(service.image))):
        service = dataclasses.replace(service, never_pull=workspace.is_local_name(service.image))
        if options.get("image"):
            warn_of_another_target(workspace, runnable.launch, service.image)
    ranks = service.ranks(rank)
    if service.holds_secret():
        raise BadInput(
            "the output would contain a secret's value; export the variable, and pass only its "
            "name, as in --env VLLM_API_KEY"
        )
    text, notes = written(form, service, ranks), FORMATS[form].notes(service)
    if service.asks and options.get("trust") is not True:  # the text may go straight into a pipe
        notes.append(Remark.warning("\n".join(listed(service))))
    if detach and form != "docker":
        notes.append(Remark.note(f"--detach has no effect on the {form} format; leave it out"))
    workspace.reporter.tell([*service.doubts(), *withheld(service), *notes])
    return text


def _called(service: Service, name: str | None, detach: bool) -> Service:
    if name is not None and not re.fullmatch(_NAME, name):
        raise BadInput(
            f"{name!r} is not a valid --name; use 2 to 49 letters and digits, joined by - _ or ."
        )
    return dataclasses.replace(service, own_name=name, detaches=detach)
