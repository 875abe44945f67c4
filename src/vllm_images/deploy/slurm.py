"""Write a batch script for Slurm with pyxis and enroot."""

import textwrap

from vllm_images.deploy import cluster
from vllm_images.deploy.quoting import command
from vllm_images.deploy.service import Expansion, Service
from vllm_images.errors import BadInput
from vllm_images.oci.reference import DOCKER_HUB, Reference
from vllm_images.progress import Remark
from vllm_images.runtime.serving import caches

_CPUS_EACH = 8  # for each accelerator; Slurm's default is one for the whole server
_HOST_IP = "VLLM_HOST_IP"
# pyxis splits mounts at commas, and writes each into a shell script that prints an fstab.
_UNSAFE = r"""[\s,:"$`\\]"""
_GUARD = """\
if [[ {} == *[[:space:],:\\"\\$\\`\\\\]* ]]; then
  echo 'pyxis cannot mount a home or cache folder with a space or punctuation in its path' >&2
  exit 2
fi"""
_HOST_PATHS = ("PYTHONPATH", "PYTHONHOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", *caches.FOLDERS)
_EACH_RANK = """\
# Each task runs this, as only then is its rank known.
# shellcheck disable=SC2016
with_rank='
if [ "$SLURM_PROCID" = 0 ]; then exec "$@" --node-rank 0; fi
exec "$@" --node-rank "$SLURM_PROCID" --headless
'\
"""


def script(service: Service) -> str:
    if service.nodes > 1 and _HOST_IP in service.env:
        raise BadInput(
            f"each node needs its own {_HOST_IP}, but this script would give them all the same; "
            "leave that variable out"
        )
    binds = cluster.binds(service, "pyxis", _UNSAFE)
    # The submitting shell has one address at most, and vLLM finds each node's own.
    own = [_HOST_IP] if service.nodes > 1 else []
    passed = [name for name in cluster.passed_names(service) if name not in own]
    dropped = [*own, *(name for name in _HOST_PATHS if name not in passed)]
    tasks = [f"--nodes={service.nodes}", "--ntasks-per-node=1"]
    make = ["srun", *tasks] if service.nodes > 1 else []  # a folder may be on each node's own disk
    lines = [
        "#!/bin/bash",
        *(
            f"#SBATCH {each}"
            for each in (f"--job-name={service.workload}", *tasks, *_asked(service))
        ),
        "# Give sbatch your site's own options, such as --partition, --time and --mem.",
        "set -euo pipefail",
        "",
        *cluster.preparation(service),
        *_guard(binds),
        *([command([[*make, "mkdir", "-p", *binds.folders]])] if binds.folders else []),
        "# The container gets this shell's variables, and these would be wrong in it.",
        *(f"unset {each}" for each in textwrap.wrap(" ".join(dropped), 90)),
        "",
        *_head(service),
        command([["exec", "srun", *tasks], *_options(service, binds, passed), *_task(service)]),
    ]
    return "\n".join(lines) + "\n"


def notes(service: Service) -> list[Remark]:
    found = cluster.notes(service)
    if service.never_pull:
        file = cluster.image_file(service, ".sqsh")
        found.append(
            Remark.note(
                f"no registry is set, so the job starts the file {file}; create it with `enroot "
                f"import -o {file} dockerd://{service.image}`"
            )
        )
    if service.run.accelerators and not service.accelerator.is_cuda_alike:
        found.append(
            Remark.note(
                f"the script asks Slurm for {_asked(service)[-1]}, but each cluster has its own "
                "names for GPUs; compare that with `sinfo -o %G`"
            )
        )
    return found


def _asked(service: Service) -> list[str]:
    count = service.run.accelerators
    cpus = f"--cpus-per-task={_CPUS_EACH * (count or 1)}"
    if not count:
        return [cpus]
    gres = service.accelerator.gres
    return [cpus, f"--gres={gres}:{count}" if gres else f"--gpus-per-node={count}"]


def _guard(binds: cluster.Binds) -> list[str]:
    """Check the part of each mount that is known only when the job runs."""
    late = [
        name
        for name in ("$HOME", "$model_cache")
        if any(word.startswith(f'"{name}"') for word in binds.words)
    ]
    return [_GUARD.format("".join(late))] if late else []


def _head(service: Service) -> list[str]:
    if service.nodes == 1:
        return []
    first = 'head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)'
    return [_EACH_RANK] if service.master else [first, _EACH_RANK]


def _options(service: Service, binds: cluster.Binds, passed: list[str]) -> list[list[str]]:
    image = cluster.image_file(service, ".sqsh") or _enroot_name(Reference.parse(service.image))
    exported = ",".join(["HOME", "PATH", *passed]) if service.is_confined else "ALL"
    return [
        # In Slurm 22.05, srun does not take the job's --cpus-per-task by itself.
        [Expansion('--cpus-per-task="${SLURM_CPUS_PER_TASK:-1}"')],
        [f"--export={exported}", "--kill-on-bad-exit=1", "--mpi=none"],
        [Expansion(f"--container-image={command([[image]])}")],
        [Expansion(f"--container-mounts={','.join(binds.words)}")],
        *([[f"--container-env={','.join(passed)}"]] if passed else []),
        # Packages in the home folder could take the place of the patched ones.
        ["--no-container-mount-home", "--no-container-entrypoint"],
        ["--container-remap-root", "--container-writable"],
    ]


def _task(service: Service) -> list[list[str]]:
    arguments = service.shared_arguments
    if service.nodes == 1:
        return cluster.launcher(service, arguments)
    # A recipe's own address cannot be that of the node which Slurm chooses.
    arguments += ["--master-addr", service.master or Expansion('"$head"')]
    return [
        ["/bin/sh", "-c", Expansion('"$with_rank"'), "sh"],
        *cluster.launcher(service, arguments),
    ]


def _enroot_name(image: Reference) -> str:
    """Use the form that every enroot reads, in which a digest stands where a tag would."""
    registry = "registry-1.docker.io" if image.registry == DOCKER_HUB else image.registry
    return f"{registry}#{image.repository}:{image.version}"
