"""Say how a run ended, and where it may have differed from a run on the real machine."""

import re
from collections.abc import Sequence

from vllm_images.accelerators import ACCELERATORS
from vllm_images.capture.inside.placing import ACCELERATOR_TOOLS
from vllm_images.capture.inside.protocol import Call, Role
from vllm_images.capture.run import ScriptRun
from vllm_images.capture.wording import listed, quoted
from vllm_images.errors import Failure
from vllm_images.progress import Remark

_LAST_LINES = 25
_TOOLS = "|".join(ACCELERATOR_TOOLS)
_DEVICES = "|".join(each.device for each in ACCELERATORS.values() if each.device)
_LOOKS_AT_MACHINE = re.compile(
    rf"(?:command -v|which|type|hash)(?: -\w)? (?:{_TOOLS})|(?:/dev/dri|{_DEVICES})\w*"
    r"|/proc/(?:meminfo|cpuinfo)|/sys/class/\w+|torch\.(?:cuda|npu|xpu)\.\w+|vllm serve --help"
    r"|(?<=[(`])(?:nproc|free|hostname|lscpu|lspci|ip|ifconfig|ibv_dev\w+|date)\b|\$RANDOM"
)
_HINTS = {
    r"unbound variable|parameter (null or )?not set|(?i:not set|is required|must be set)": (
        "The script does not inherit this machine's environment variables; pass each one that "
        "it needs with --env NAME=VALUE."
    ),
    r"\b(docker|podman): command not found": (
        "This script starts a container. Import the script that runs inside that container, or "
        "pass its `docker run` command to --from-command."
    ),
    r"\b(?<!docker)(?<!podman): command not found": (
        "If a missing program does not matter, --answer PROGRAM= replaces it with a stub."
    ),
    r"\$'[^']*\\r'": "A file that the script read has Windows line ends; save it with Unix ones.",
    r"No such file or directory": "Only the --context folder is copied into the container.",
}
_OFFLINE = r"(?i)resolve host|name resolution|network is unreachable|no matching distribution"


def failure(run: ScriptRun, what: str, notes: Sequence[Remark | str] = ()) -> Failure:
    """Return the error for a script that gave nothing to write, with its last lines."""
    log = run.outcome["log"]
    lines = [f"    {line[:500]}" for line in run.secrets.masked(log).splitlines()[-_LAST_LINES:]]
    end = "\n".join(lines)
    hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, end)]
    if not run.has_network and re.search(_OFFLINE, log):
        hints.append(
            "It ran with no network; to allow one, pass --network host or --network bridge."
        )
    said = "Its last lines:" if lines else "It printed nothing."
    parts = [
        f"{what}, so nothing was written. {said}",
        *lines,
        *map(str, notes or stand_in_notes(run)),
        *hints,
    ]
    return Failure(run.secrets.masked("\n".join(parts)))


def ending(run: ScriptRun) -> str:
    if run.outcome["timed_out"]:
        return "the script ran past its time limit (--timeout)"
    return f"the script exited with code {run.outcome['code']}"


def doubts(run: ScriptRun) -> list[Remark]:
    """Return the notes for a script that did get to its end."""
    notes = stand_in_notes(run)
    if looks := _LOOKS_AT_MACHINE.findall(re.sub(r"(?m)^\s*#.*", "", run.source)):
        notes.append(
            Remark.warning(
                f"the script uses {listed(f'`{each}`' for each in looks)}, which may give "
                "another result on the real machine; it ran here with no GPU, so check the "
                "imported values"
            )
        )
    return notes


def stand_in_notes(run: ScriptRun) -> list[Remark]:
    def of(role: Role) -> list[Call]:
        return [each for each in run.outcome["calls"] if each["role"] == role]

    offline = "" if run.has_network else "; pass --network host to give it a network"
    said = {
        Remark.warning(
            "{} was replaced by a stub that prints nothing, and the script read its output. "
            "That may have changed a branch or a value; --answer PROGRAM=TEXT gives the real answer"
        ): [each for each in of("accelerator") if each["is_read"]],
        Remark.warning(
            "{} was replaced by a stub that always succeeds, which may have changed a branch"
        ): [each for each in of("accelerator") if not each["is_read"]],
        Remark.note("{} was replaced by a stub that downloads nothing"): [
            each for each in of("model") if not each["is_read"]
        ],
        Remark.warning(
            "{} was replaced by a stub that downloads nothing. In place of a path, the script "
            "read the model's name or its --local-dir"
        ): [c for c in of("model") if c["is_read"]],
        Remark.warning(
            f"{{}} was replaced by a stub that downloads nothing, so the recipe lacks what it "
            f"would fetch{offline}"
        ): of("download"),
        Remark.warning(
            "a stub told {} that nothing is listening, which may have changed a branch"
        ): [each for each in of("wait") if each["code"]],
        Remark.warning("a stub told {} that the service is up, which may have changed a branch"): [
            each for each in of("wait") if not each["code"]
        ],
        Remark.note("{} was replaced by a stub, as --answer asked"): of("answer"),
        Remark.warning(f"{{}} failed, so its packages are missing{offline}"): [
            each for each in of("installer") if each["code"]
        ],
    }
    return [
        Remark(level, text.format(listed(quoted(each["argv"]) for each in calls)))
        for (level, text), calls in said.items()
        if calls
    ]
