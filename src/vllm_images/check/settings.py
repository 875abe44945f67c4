"""Check a server's flags, variables and model against one vLLM."""

import dataclasses
import functools
from collections.abc import Sequence

from vllm_images.check.flags.checker import Checker
from vllm_images.check.flags.serve_flags import ServeFlags
from vllm_images.check.model.checker import ModelChecker
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.plugins.extensions import Extensions
from vllm_images.check.problems import ERROR, SETTINGS, UNCHECKED, Problem, softened
from vllm_images.check.python.symbols import Symbols
from vllm_images.runtime.patching.tree import Changes

_UNKNOWN_QUANTISATION = ("--quantization", "unknown-name")


class SettingsChecker:
    """One checker serves any number of set-ups, and reads the source once for all of them."""

    def __init__(
        self,
        symbols: Symbols,
        extensions: Extensions | None = None,
        unseen: str = "",
        patches: Sequence[tuple[str, Changes]] = (),
    ) -> None:
        extensions = extensions or Extensions()
        self.serve_flags = ServeFlags(symbols)
        self.model = ModelChecker(self.serve_flags, extensions, patches)
        self.flags = Checker(self.serve_flags, extensions, unseen)

    def problems(self, set_up: SetUp, variables: Sequence[str] = ()) -> list[Problem]:
        if not self.serve_flags.readable:
            has_vllm = self.serve_flags.symbols.tree.has_package("vllm")
            cause = (
                "vllm-images does not recognise its source layout"
                if has_vllm
                else "it does not contain vllm"
            )
            return [
                Problem(
                    UNCHECKED, SETTINGS, f"cannot be read from this source: {cause}", "not-followed"
                )
            ]
        forbids = functools.partial(self.model.forbids_other_keys, set_up=set_up)
        has_plugin = self.model.extensions.platform(set_up.accelerator)
        followed = ["--attention-backend", *["--quantization"] * bool(has_plugin)]
        checker = dataclasses.replace(self.flags, forbids_other_keys=forbids, followed=followed)
        problems = [*checker.flags(set_up.flags), *checker.variables(variables)]
        if set_up.config.get("quantization_config"):  # which may override the flag, as vLLM tells
            problems = [e for e in problems if (e.subject, e.code) != _UNKNOWN_QUANTISATION]
        problems += checker.connector(set_up.flags)
        if has_plugin:
            problems += self.model.extensions.unread_keys(set_up.flags.get("additional-config"))
        if "config" in set_up.flags:
            cause = (
                "vLLM's start-up checks were not applied, as `check` does not read the --config "
                "file; move its keys under serve.args"
            )
            return [*problems, Problem(UNCHECKED, SETTINGS, cause, "not-followed")]
        flags = {self._in_full(name): value for name, value in set_up.flags.items()}
        doubted = (each.subject for each in problems if each.severity in (ERROR, UNCHECKED))
        set_up = dataclasses.replace(set_up, flags=flags).doubting(*doubted)
        for found in self.model.problems(set_up):
            # What vLLM says of a flag with a wrong key would most likely be the same again.
            if not any(f"{each}.".startswith(f"{found.subject}.") for each in set_up.doubted):
                unseen = self.flags.unseen
                problems.append(softened(found, UNCHECKED, f"but {unseen}") if unseen else found)
        return problems

    def _in_full(self, name: str) -> str:
        longer = [each for each in self.serve_flags.options if each.startswith(name)]
        return longer[0] if len(longer) == 1 else name
