"""Take a dry start through its stages, each of which passes, fails or is not tried."""

import os
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from . import hidden_states, meta
from .blame import NotTried, describe, lack
from .engine_config import engine_config, needs_remote_code
from .platform import stand_in
from .request import CONFIG, DRAFT, EAGLE3, MODEL, Request, named_models, stages

# Other drafts are made with settings that only their own speculator knows.
_PLAIN_DRAFTS = ("draft_model", "eagle", "eagle3", "mtp", "dflash")
_BY_ACCELERATOR = "{} has a class for each accelerator, and the recipe names none; set run.resource"


class Outcome(NamedTuple):
    name: str
    ok: bool | None  # None where it was not tried
    detail: str


def dry_start(
    image: dict[str, Any], request: Request, make_parser: Callable[[], Any]
) -> Iterator[Outcome]:
    os.environ.update(HF_HUB_OFFLINE="1", VLLM_USE_MODELSCOPE="false", VLLM_HOST_IP="127.0.0.1")
    expected = stages(image["flags"])
    with tempfile.TemporaryDirectory() as folder:
        start = _Start(image, request, make_parser, Path(folder))
        yield start.attempt(CONFIG, start.configure)
        if start.config is None:
            reason = "there is no engine config"
            yield from (Outcome(name, None, reason) for name in expected[1:])
            return
        yield start.attempt(MODEL, start.make_model)
        if DRAFT in expected:
            yield start.attempt(DRAFT, start.make_draft)
        if EAGLE3 in expected or start.uses_hidden_states:
            yield start.attempt(EAGLE3, start.set_up_hidden_states)


class _Start:
    def __init__(
        self, image: dict[str, Any], request: Request, make_parser: Callable[[], Any], folder: Path
    ) -> None:
        self.image, self.request, self.make_parser = image, request, make_parser
        self.folder = folder
        self.doubt = request["doubt"]
        self.guessed: list[str] = []
        self.config: Any = None
        self.model: Any = None
        self.runner = ""
        self.is_pipelined = self.uses_hidden_states = self.has_group = False

    def attempt(self, name: str, stage: Callable[[], str]) -> Outcome:
        try:
            return Outcome(name, True, stage())
        except NotTried as reason:
            return Outcome(name, None, str(reason))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            if excuse := self._excuse(name, error):
                return Outcome(name, None, f"{excuse} ({describe(error)})")
            return Outcome(name, False, describe(error))

    def _excuse(self, name: str, error: BaseException) -> str:
        if lacking := lack(error):
            return f"it needs {lacking}"
        if name == EAGLE3:  # the interface is the class's, whatever its config lacks
            return ""
        return self.doubt or (_BY_ACCELERATOR.format(self.guessed[-1]) if self.guessed else "")

    def configure(self) -> str:
        if named_models(self.image["model"], self.image["flags"]) != self.request["models"]:
            raise NotTried("the image names another model or draft than the recipe")
        self.guessed = stand_in(self.request["accelerator"])
        parsed = self.make_parser().parse_args(self.image["command"][1:])
        if needs_remote_code(parsed, self.request):
            self.doubt = "it may need the model's remote code"
        config = engine_config(parsed, self.request, self.folder)
        self.runner = hidden_states.runner_version(config)
        self.uses_hidden_states = hidden_states.are_used(config, self.runner)
        self.is_pipelined = config.parallel_config.pipeline_parallel_size > 1
        self.config = config
        self._require_draft()
        return "vLLM builds its engine config"

    def make_model(self) -> str:
        self._prepare()
        self.model = meta.make_model(self.config)
        return meta.summary(self.model)

    def make_draft(self) -> str:
        self._require_draft()
        self._prepare()
        try:
            return meta.summary(meta.make_draft(self.config))
        except Exception as error:
            if (method := self.config.speculative_config.method) in _PLAIN_DRAFTS:
                raise
            raise NotTried(f"it may need the speculator of {method} ({describe(error)})") from None

    def set_up_hidden_states(self) -> str:
        self._require_draft()
        if not self.uses_hidden_states:
            return "this draft asks for no auxiliary hidden states"
        try:
            kind = self._prepare()
        except Exception as error:
            reason = str(error) if isinstance(error, NotTried) else "the model's class did not load"
            raise NotTried(reason) from None
        model = self.model
        if model is None and self.config.quant_config:
            with suppress(Exception):
                model = meta.make_unquantised(self.config)
        if model is None:
            hidden_states.refuse_by_class(kind, self.config, self.runner)
            raise NotTried("the model was not made, and its class alone shows no fault")
        hidden_states.set_up(model, self.config, self.runner, self.is_pipelined)
        how = "" if model is self.model else ", made unquantised,"
        return f"{kind.__name__}{how} gives the {self.runner} runner its auxiliary hidden states"

    def _require_draft(self) -> None:
        if self.request["draft_lack"]:
            raise NotTried(self.request["draft_lack"])

    def _prepare(self) -> Any:
        """Return the model's class, once it is known to be the accelerator's own."""
        if not self.has_group:
            meta.join_group_of_one(self.config, self.folder)
            self.has_group = True
        kind = meta.model_class(self.config)
        for package in self.guessed:
            if any(each.__module__.startswith(f"{package}.") for each in kind.__mro__):
                raise NotTried(_BY_ACCELERATOR.format(package))
        return kind
