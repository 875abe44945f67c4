"""Choose the variables that belong in the recipe, out of all that the server was started with."""

import re

from vllm_images.capture.inside.protocol import HOSTNAME, RecordedServer
from vllm_images.capture.run import ScriptRun
from vllm_images.capture.wording import listed
from vllm_images.runtime.serving.secrecy import is_secret

_BASHS_OWN = re.compile(r"_|PWD|OLDPWD|SHLVL|SHELLOPTS|BASHOPTS|PS4|BASH_.*")
# The server or a library of its stack reads these, even where the script does too.
_FOR_THE_SERVER = re.compile(
    r"(VLLM|HF|TRANSFORMERS|TOKENIZERS|SAFETENSORS|(PY)?TORCH\w*|TRITON|CUDA|NCCL|RCCL|HCCL|GLOO|"
    r"UCX|HIP|HSA|ROCR|ROCM|AITER|ASCEND|FLASHINFER|RAY|OMP|LD)_\w+|PATH|PYTHON\w+|TZ|LANG"
)
_FOR_THE_HOST = re.compile(r"(?i)(https?|all|no)_proxy")


class Variables:
    def __init__(self, run: ScriptRun, server: RecordedServer) -> None:
        self.kept: dict[str, str] = {}
        self.secrets: list[str] = []
        self.of_host: list[str] = []
        self.notes: list[str] = []
        start, parameters = run.outcome["start_env"], []
        for name, value in sorted(server["env"].items()):
            is_unchanged = start.get(name) == value
            if _BASHS_OWN.fullmatch(name) or (is_unchanged and name not in run.given):
                continue
            if is_unchanged and _is_parameter(name, run.source):
                parameters.append(name)
            else:
                self._take(name, value, run)
        if parameters:
            self.notes.append(
                f"note: left out {listed(parameters)}, which --env gave and the script only reads"
            )
        if unset := [name for name in start if name not in {*server["env"], *run.given}]:
            self.notes.append(
                f"warning: the script unsets the base's {listed(unset)}; to do that in the image, "
                "use a serve.source script"
            )

    def _take(self, name: str, value: str, run: ScriptRun) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            self.notes.append(f"warning: left out {name!r}, which is not a variable's name")
        elif is_secret(name):
            self.kept[name] = value  # the recipe's values will hold only its name
        elif held := run.secrets.held_by(value):
            self.secrets.append(name)
            self.notes.append(f"note: {name} holds {held}: it is passed by name, not stored")
        elif HOSTNAME in value or _FOR_THE_HOST.fullmatch(name):
            self.of_host.append(name)
            self.notes.append(f"note: {name} depends on the host: it is passed by name")
        elif not value.isprintable() and not value.endswith("\r"):
            self.notes.append(f"warning: left out {name}, which is not one plain line")
        else:
            self.kept[name] = value


def _is_parameter(name: str, source: str) -> bool:
    """Tell whether a given variable was meant for the script, and not for the server behind it."""
    is_exported = re.search(rf"\bexport([ \t]+\w+(=\S*)?)*?[ \t]+{name}\b", source)
    is_for_server = _FOR_THE_SERVER.fullmatch(name) or is_secret(name)
    return bool(re.search(rf"\b{name}\b", source)) and not (is_exported or is_for_server)
