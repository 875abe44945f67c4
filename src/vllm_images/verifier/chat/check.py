"""Render known turns, parse them back, and decide what a difference proves.

A template may write something that its model never generates. So the recipe's parser is blamed
only where another parser reads the very same text.
"""

import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .request import NAME, TOOL
from .server import NotTried, Parsers, Reading, Server, Turn, describe

_ANSWER = "It will be sunny and warm."
_THOUGHT = "The user asks about the weather, so I should think it over."
_FUNCTION = TOOL["function"]["name"]
_ARGUMENTS = ({"city": "Lisbon", "days": 3}, {"city": "Porto", "days": 5})
_IDS = ("call0000{}", f"functions.{_FUNCTION}:{{}}")  # some templates insist on one form
_MOST_ADVICE = 3


class Sample(NamedTuple):
    turn: Turn
    has_reasoning: bool
    calls: int

    def is_read(self, reading: Reading, with_reasoning: bool = True) -> bool:
        if reading.error or list(map(_call, reading.calls)) != list(_calls(self.calls)):
            return False
        if not self.calls and _ANSWER not in reading.content:
            return False
        is_apart = _THOUGHT in reading.reasoning and _THOUGHT not in reading.content
        return is_apart or not (self.has_reasoning and with_reasoning)


@dataclass
class Check:
    server: Server
    own: Parsers
    passed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def run(self) -> dict[str, Any]:
        self._plain()
        asked = [self._reasoning(), self._one_call() if self.own.tool else False]
        result: dict[str, Any] = {"name": NAME, "warnings": self.warnings or None}
        if self.failures:
            return result | {"ok": False, "detail": "; ".join(self.failures)}
        skipped = "; ".join(self.skipped)
        # A plain answer alone proves nothing about a parser.
        if not self.passed or (any(self.own) and not any(asked)):
            return {"name": NAME, "ok": None, "detail": "; ".join([*self.skipped, *self.warnings])}
        detail = f"the template's {', '.join(self.passed)} came back as written"
        return result | {"ok": True, "detail": detail + (skipped and f" (not tried: {skipped})")}

    def _plain(self) -> None:
        for sample in self._samples(0, False, "a plain answer"):
            parsers = (self.own, self.own._replace(reasoning=None))
            if works := self._readers(sample, parsers):
                self._streamed(sample, works[0], "plain answer")
            elif not self.own.reasoning:  # which may rightly expect reasoning first
                self.warnings.append(self._account(sample, self.own, "a plain answer"))

    def _reasoning(self) -> bool:
        """Tell whether the recipe's reasoning parser was tried."""
        for sample in self._samples(0, True, self.own.reasoning and "reasoning"):
            reading = self.server.read(sample.turn, self.own)
            if sample.is_read(reading):
                self._streamed(sample, self.own, "reasoning")
                return True
            names = self.server.reasoning_parsers.list_registered()
            others = self._others(sample, (Parsers(None, each) for each in names), True)
            advice = _advice("--reasoning-parser", [each.reasoning for each in others])
            if sample.is_read(reading, with_reasoning=False):
                cause = "stays in the content" if _THOUGHT in reading.content else "is dropped"
                setting = f"with {self.own.reasoning or 'no reasoning parser'}"
                self.warnings.append(f"{setting}, reasoning {cause}{advice}")
                return bool(self.own.reasoning)
            account = self._account(sample, self.own, "an answer after reasoning") + advice
            (self.failures if others and self.own.reasoning else self.warnings).append(account)
        return False

    def _one_call(self) -> bool:
        samples = [*self._samples(1, False, None), *self._samples(1, True, None)]
        samples = [each for each in samples if each.turn.is_exact] or samples
        readers = [(each, self._tool_readers(each)) for each in samples]
        if read := next(((each, works[0]) for each, works in readers if works), None):
            self._streamed(*read, "tool call")
            self._two_calls(read[0].has_reasoning)
        unread = [each for each, works in readers if not works]
        for sample in unread if self.own.reasoning else ():
            names = self.server.reasoning_parsers.list_registered() if sample.has_reasoning else ()
            if others := self._others(
                sample, (Parsers(self.own.tool, each) for each in names), True
            ):
                advice = _advice("--reasoning-parser", [each.reasoning for each in others])
                self.failures.append(self._account(sample, self.own, "a tool call") + advice)
                return True
        for sample in () if read else unread:
            names = self.server.tool_parsers.list_registered()
            pairs = itertools.product(dict.fromkeys([self.own.reasoning, None]), names)
            if others := self._others(sample, (Parsers(b, a) for a, b in pairs), False):
                advice = _advice("--tool-call-parser", [each.tool for each in others])
                self.failures.append(self._account(sample, self.own, "a tool call") + advice)
                return True
        if not read:
            written = (
                f"no parser reads its tool call, {_short(unread[0].turn.text)}" if unread else ""
            )
            self.skipped.append(
                written or "the template does not write a tool call after its prompt"
            )
        return bool(read)

    def _two_calls(self, has_reasoning: bool) -> None:
        for sample in self._samples(2, has_reasoning, "two tool calls"):
            if works := self._tool_readers(sample):
                self._streamed(sample, works[0], "two tool calls")
            else:
                self.warnings.append(self._account(sample, self.own, "two tool calls"))

    def _streamed(self, sample: Sample, parsers: Parsers, what: str) -> None:
        self.passed.append(what)
        reading = self.server.read(sample.turn, parsers, is_streamed=True)
        if not sample.is_read(reading, with_reasoning=what == "reasoning"):
            self.warnings.append(f"when streamed, the {what} came back as {_shown(reading)}")

    def _tool_readers(self, sample: Sample) -> list[Parsers]:
        """A reasoning parser may expect reasoning, so it is not blamed where there is none."""
        alone = [] if sample.has_reasoning else [self.own._replace(reasoning=None)]
        return self._readers(sample, [self.own, *alone])

    def _readers(self, sample: Sample, candidates: Iterable[Parsers]) -> list[Parsers]:
        unique = dict.fromkeys(candidates)
        return [e for e in unique if sample.is_read(self.server.read(sample.turn, e), False)]

    def _others(
        self, sample: Sample, candidates: Iterable[Parsers], with_reasoning: bool
    ) -> list[Parsers]:
        """Return those that read it, first the ones that stream it too and leave least over."""
        ranks = {}
        for parsers in candidates:
            with suppress(NotTried):
                if sample.is_read(whole := self.server.read(sample.turn, parsers), with_reasoning):
                    streams = sample.is_read(self.server.read(sample.turn, parsers, True), False)
                    ranks[parsers] = (not streams, len(whole.content.strip()))
        return sorted(ranks, key=ranks.__getitem__)

    def _samples(self, calls: int, has_reasoning: bool, name: str | None) -> list[Sample]:
        """Return the first form of the turn that the template writes whole, or none."""
        cause = "the template does not write it after its prompt"
        wanted = [*(each["city"] for each in _ARGUMENTS[:calls]), _FUNCTION if calls else _ANSWER]
        near: list[Sample] = []
        for messages in _forms(calls, has_reasoning):
            try:
                turn = self.server.turn(messages, has_tools=bool(calls))
            except Exception as error:
                cause = describe(error)
                continue
            is_whole = turn and all(str(each) in turn.text for each in wanted)
            if turn and is_whole and has_reasoning == (_THOUGHT in turn.text):
                if turn.is_exact:
                    return [Sample(turn, has_reasoning, calls)]
                # Where reasoning starts depends on the prompt's end, but a call's form does not.
                near = near or ([Sample(turn, False, calls)] if calls and not has_reasoning else [])
        if near:
            return near
        self.skipped += [f"{name}, as {cause}"] if name else []
        return []

    def _account(self, sample: Sample, parsers: Parsers, what: str) -> str:
        names = " and ".join(dict.fromkeys(filter(None, parsers))) or "no parser"
        reading = _shown(self.server.read(sample.turn, parsers))
        return (
            f"the template writes {what} as {_short(sample.turn.text)}, and {names} gave {reading}"
        )


def check_chat(parsed: Any, folder: Path) -> dict[str, Any]:
    """Return the result as the probe reports one, where `ok` is None if it was not tried."""
    tool = parsed.tool_call_parser if parsed.enable_auto_tool_choice else None
    try:
        return Check(Server(parsed, folder), Parsers(tool, parsed.reasoning_parser or None)).run()
    except NotTried as reason:
        return {"name": NAME, "ok": None, "detail": str(reason)}
    except (Exception, SystemExit) as error:
        cause = f"this vLLM's renderer and parsers could not be set up ({describe(error)})"
        return {"name": NAME, "ok": None, "detail": cause}


def _forms(calls: int, has_reasoning: bool) -> Iterator[list[dict[str, Any]]]:
    """Yield the turn alone, and then with the next, as some templates cannot end on it."""
    thought = {"reasoning": _THOUGHT, "reasoning_content": _THOUGHT} if has_reasoning else {}
    for is_last, form in itertools.product((True, False), _IDS if calls else _IDS[:1]):
        made = [
            {
                "id": form.format(number),
                "type": "function",
                "function": {"name": _FUNCTION, "arguments": json.dumps(arguments)},
            }
            for number, arguments in enumerate(_ARGUMENTS[:calls])
        ]
        said = {"content": "", "tool_calls": made} if calls else {"content": _ANSWER}
        after = [{"role": "tool", "tool_call_id": e["id"], "content": "Fine."} for e in made]
        after = after or [{"role": "user", "content": "Thanks."}]
        yield [{"role": "assistant", **said, **thought}, *([] if is_last else after)]


def _calls(count: int) -> Iterator[tuple[str, object]]:
    return (_call((_FUNCTION, json.dumps(each))) for each in _ARGUMENTS[:count])


def _call(call: tuple[str, str]) -> tuple[str, object]:
    """Some formats do not tell 3 from "3"."""
    with suppress(ValueError, AttributeError, TypeError):
        return call[0], {key: str(value).strip() for key, value in json.loads(call[1]).items()}
    return call


def _advice(flag: str, names: list[str | None]) -> str:
    unique = list(dict.fromkeys(map(str, names)))[:_MOST_ADVICE]
    return f"; {flag} {' or '.join(unique)} reads it" if unique else ""


def _shown(reading: Reading) -> str:
    calls = [f"the call {name}({arguments})" for name, arguments in reading.calls]
    texts = [f"the {k} {_short(v)}" for k in ("reasoning", "content") if (v := getattr(reading, k))]
    return reading.error or " and ".join([*texts, *calls]) or "nothing"


def _short(text: str) -> str:
    return repr(text if len(text) <= 300 else f"{text[:300]}...")
