"""Start one set-up in a process of its own, and tell how far it came."""

import json
import os
import signal
import tempfile
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ...runtime.serving.argv import serve_argv
from . import blame, memory
from .engine import start_engine
from .engine_config import engine_config, reads_remote_config
from .request import CACHE, CONFIG, DRAFT, EAGLE3, MODEL, Request, stages

REMOTE_CONFIG = "it may need the model's remote code"
_MOST_SECONDS = 600
_AMPLE = 1 << 39  # bytes of cache, for any length


class SetUp(NamedTuple):
    model: str
    flags: dict[str, Any]
    request: Request
    unset: Sequence[str] = ()  # variables


@dataclass
class Attempt:
    passed: dict[str, str] = field(default_factory=dict)  # what each stage has shown
    stage: str = CONFIG  # at which it ended
    error: str = ""
    excuse: str = ""  # why the error proves nothing
    doubt: str = ""  # why no error would
    memory: dict[str, int | None] = field(default_factory=dict)
    is_multimodal: bool = False
    is_in_a_patch: bool = False  # the error is a slip in a patched file
    is_judged: bool = False  # it has been compared with a control

    @property
    def is_refused(self) -> bool:
        return bool(self.error) and not self.excuse

    @property
    def reason(self) -> str:
        return self.excuse if self.error in self.excuse else f"{self.excuse} ({self.error})"


class _Enough(BaseException):
    """The start has passed the stage that was asked about."""


def in_child(action: Callable[[Attempt], None], request: Request) -> Attempt:
    """A start leaves much state behind, and native code may end it where it finds no device."""
    with tempfile.TemporaryFile("w+") as file:
        if (child := os.fork()) == 0:
            try:
                signal.alarm(_MOST_SECONDS)
                json.dump(vars(_outcome(action, request)), file)
                file.flush()
            finally:
                os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        file.seek(0)
        written = file.read()
    crash = f"it crashed or ran out of time, with the exit code {code}"
    return Attempt(**json.loads(written)) if written else Attempt(error=crash, excuse=crash)


def _outcome(action: Callable[[Attempt], None], request: Request) -> Attempt:
    attempt = Attempt(doubt=request["doubt"])
    try:
        action(attempt)
    except _Enough:
        pass
    except blame.NotTried as reason:
        attempt.error = attempt.excuse = str(reason)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        attempt.stage = _stage_of(error, attempt.stage)
        attempt.error = blame.describe(error)
        attempt.is_in_a_patch = blame.is_slip_in(error, request["patched"])
        # The interface is the class's, whatever its config lacks.
        doubt = "" if attempt.stage == EAGLE3 or attempt.is_in_a_patch else attempt.doubt
        attempt.excuse = blame.excuse(error, request, attempt.stage == CONFIG) or doubt
    return attempt


def _stage_of(error: BaseException, stage: str) -> str:
    """A runner sets up hidden states between its other steps, in an order of its own."""
    frames = traceback.extract_tb(error.__traceback__)
    return EAGLE3 if any("aux_hidden_state" in each.name for each in frames) else stage


def unset(variables: Iterable[str]) -> None:
    for name in variables:
        os.environ.pop(name, None)


def start(set_up: SetUp, parser: Any, until: str, attempt: Attempt) -> None:
    unset(set_up.unset)
    request = set_up.request
    parsed = parser.parse_args(serve_argv(set_up.model, set_up.flags)[1:])
    if reads_remote_config(parsed, request):
        attempt.doubt = attempt.doubt or REMOTE_CONFIG
    config = engine_config(parsed, request, Path(tempfile.mkdtemp()))
    attempt.is_multimodal = config.model_config.is_multimodal_model
    expected = [] if request["draft_lack"] else stages(set_up.flags)
    progress = _Progress(
        attempt, config, expected, until, request["bounds_cache"], request["movable"]
    )
    where = f" for {request['chip']}" if request["chip"] else ""
    progress.passes(CONFIG, f"vLLM builds its engine config{where}", MODEL)
    attempt.memory["budget"] = memory.budget(config.cache_config, request["memory"])
    start_engine(config, progress)


@dataclass
class _Progress:
    attempt: Attempt
    config: Any
    expected: list[str]
    until: str
    bounds_cache: bool
    movable: int
    models: list[Any] = field(default_factory=list)

    def passes(self, stage: str, detail: str, following: str = CACHE) -> None:
        self.attempt.passed[stage], self.attempt.stage = detail, following
        if stage == self.until != CACHE:
            raise _Enough

    def made(self, model: Any) -> None:
        self.models.append(model)
        count, kind = sum(each.numel() for each in model.parameters()), type(model)
        detail = f"made {kind.__module__}.{kind.__name__}, with {count / 1e6:,.0f}M parameters"
        stage = DRAFT if MODEL in self.attempt.passed else MODEL
        self.passes(stage, f"{detail} on this rank", DRAFT if DRAFT in self.expected else CACHE)

    def loaded(self, runner: Any) -> None:
        if DRAFT in self.expected and DRAFT not in self.attempt.passed:
            self.passes(DRAFT, "this method loads no model of its own")
        if getattr(runner, "use_aux_hidden_state_outputs", False):
            self.passes(EAGLE3, "the model gives the runner its auxiliary hidden states")
        elif EAGLE3 in self.expected:
            self.passes(EAGLE3, "this draft asks for no auxiliary hidden states")
        self.attempt.stage, self.attempt.memory["weights"] = CACHE, memory.weights(self.models)

    def room_for(self, layers: Any) -> int:
        """Leave nothing for activations, so that vLLM refuses only what can never fit."""
        figures, fixed = self.attempt.memory, self.config.cache_config.kv_cache_memory_bytes
        figures["kv_per_token"] = memory.per_token(layers)
        if not (self.bounds_cache and figures["budget"]):
            self.bounds_cache = bool(fixed)
            return int(fixed or _AMPLE)
        left = figures["budget"] - max((figures["weights"] or 0) - self.movable, 0)
        return min(left, fixed or left)

    def planned(self) -> None:
        figures, cache = self.attempt.memory, self.config.cache_config
        tokens = getattr(cache, "kv_cache_size_tokens", None)
        figures["kv_tokens"] = tokens if self.bounds_cache else None
        figures["length"] = self.config.model_config.max_model_len
        layers = self.config.compilation_config.static_forward_context.values()
        kinds = {e.get_attn_backend().__name__ for e in layers if hasattr(e, "get_attn_backend")}
        blocks = f"blocks of {cache.block_size} tokens"
        self.passes(CACHE, f"planned in {blocks}, for {', '.join(sorted(kinds)) or 'no attention'}")
