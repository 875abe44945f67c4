"""Render turns and parse them as this vLLM's server would, with no model loaded."""

import dataclasses
import functools
import inspect
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from .request import QUESTION, TOOL

_CHAT_UTILS = ("vllm.renderers.chat_utils", "vllm.entrypoints.chat_utils")  # it has moved


class NotTried(Exception):
    pass


class Parsers(NamedTuple):
    tool: str | None
    reasoning: str | None


class Turn(NamedTuple):
    """These are the tokens that a model would have to generate for an assistant's message."""

    text: str
    ids: list[int]
    stop: list[int]  # the token that ends it, if the template writes one
    prompt: list[int]
    has_tools: bool
    is_exact: bool  # if not, the real prompt ends otherwise, as with an empty thought


class Reading(NamedTuple):
    reasoning: str = ""
    content: str = ""
    calls: tuple[tuple[str, str], ...] = ()  # each name, and its arguments as JSON
    error: str = ""


class _TextModel:
    """vLLM inspects this in place of the real class, which is slow to import and needs a device."""

    def __init__(self, vllm_config: Any, prefix: str = "") -> None: ...
    def embed_input_ids(self, input_ids: Any) -> Any: ...
    def forward(self, input_ids: Any, positions: Any) -> Any: ...
    def compute_logits(self, hidden_states: Any) -> Any: ...


class _DefaultConfig:
    """This stands in for a VllmConfig, whose own checks are about the device."""

    def __init__(self, model_config: Any) -> None:
        self.model_config = model_config

    def __getattr__(self, name: str) -> Any:
        for field in dataclasses.fields(import_module("vllm.config").VllmConfig):
            if field.name == name:
                factory = getattr(field.default, "default_factory", field.default_factory)
                value = factory() if callable(factory) else field.default
                return vars(self).setdefault(name, value)
        raise AttributeError(name)


class Server:
    def __init__(self, parsed: Any, folder: Path) -> None:
        """`parsed` is the serve command, and `folder` has the model's config and tokenizer."""
        self.manager = getattr(import_module("vllm.parser"), "ParserManager", None)
        if not hasattr(import_module("vllm.parser.abstract_parser").Parser, "parse"):
            raise NotTried("it needs vLLM 0.24 or later")
        self.tool_parsers = import_module("vllm.tool_parsers").ToolParserManager
        self.reasoning_parsers = import_module("vllm.reasoning").ReasoningParserManager
        import_module("vllm.plugins").load_general_plugins()
        if plugin := parsed.tool_parser_plugin:
            self.tool_parsers.import_tool_parser(plugin)
        if plugin := parsed.reasoning_parser_plugin:
            self.reasoning_parsers.import_reasoning_parser(plugin)
        self.parsed, self.config = parsed, _model_config(parsed, folder)
        if self.config.hf_config.model_type == "gpt_oss":
            raise NotTried("vLLM uses Harmony for this model, and not its chat template")
        renderers = import_module("vllm.renderers")
        self.renderer = renderers.renderer_from_config(_DefaultConfig(self.config))
        self.tokenizer = self.renderer.tokenizer
        chat_utils = import_module(next(filter(find_spec, _CHAT_UTILS)))
        self.template = chat_utils.load_chat_template(parsed.chat_template)
        self.arguments = dict(parsed.default_chat_template_kwargs or {})
        stops = self.config.try_get_generation_config().get("eos_token_id") or []
        self.stops = {self.tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])}

    def turn(self, messages: list[dict[str, Any]], has_tools: bool) -> Turn | None:
        """Return what the template writes for the first of these messages, after the question."""
        prompt = self._render([QUESTION], has_tools, add_generation_prompt=True)
        whole = self._render([QUESTION, *messages], has_tools, add_generation_prompt=False)
        if not (is_exact := whole.startswith(prompt)):
            # Cut where both have finished a marker or a line, so that no marker is split.
            shared = re.match(r"(?s).*[>\n]", os.path.commonprefix([prompt, whole]))  # noqa: RUF071
            if not (shared and QUESTION["content"] in shared[0]):
                return None
            prompt = shared[0]
        ids = self._encode(whole[len(prompt) :])
        end = next((at for at, each in enumerate(ids) if each in self.stops), len(ids))
        text = self.tokenizer.decode(ids[:end], skip_special_tokens=False)
        return Turn(text, ids[:end], ids[end : end + 1], self._encode(prompt), has_tools, is_exact)

    def read(self, turn: Turn, parsers: Parsers, is_streamed: bool = False) -> Reading:
        """A parser that is not there, or lacks a package, raises NotTried."""
        for name, find in zip(
            parsers,
            (self.tool_parsers.get_tool_parser, self.reasoning_parsers.get_reasoning_parser),
            strict=True,
        ):
            try:
                _ = name and find(name)
            except Exception as error:
                raise NotTried(f"the parser {name} does not load: {describe(error)}") from None
        try:
            return self._read(turn, parsers, is_streamed)
        except ImportError as error:
            raise NotTried(f"a parser lacks a package: {describe(error)}") from None
        except Exception as error:
            return Reading(error=describe(error))

    def _read(self, turn: Turn, parsers: Parsers, is_streamed: bool) -> Reading:
        protocol = import_module("vllm.entrypoints.openai.chat_completion.protocol")
        tools = {"tools": [TOOL], "tool_choice": "auto"} if turn.has_tools else {}
        request = protocol.ChatCompletionRequest(
            model="model", messages=[QUESTION], stream=is_streamed, **json.loads(json.dumps(tools))
        )
        if not any(parsers):
            return Reading(content=self.tokenizer.decode(turn.ids, skip_special_tokens=True))
        request = self._parser(parsers, request, turn).adjust_request(request)
        parser = self._parser(parsers, request, turn)
        # A parser may have asked to see the special tokens, which are otherwise left out.
        decode = functools.partial(
            self.tokenizer.decode, skip_special_tokens=request.skip_special_tokens is not False
        )
        if is_streamed:
            return _joined(_deltas(parser, request, turn, decode))
        reasoning, content, calls = parser.parse(
            decode(turn.ids), request, bool(parsers.tool), turn.ids + turn.stop
        )
        found = tuple((each.name, each.arguments) for each in calls or ())
        return Reading(reasoning or "", content or "", found)

    def _parser(self, parsers: Parsers, request: Any, turn: Turn) -> Any:
        assert self.manager
        kind = self.manager.get_parser(*parsers, enable_auto_tools=bool(parsers.tool))
        more = {"model_config": self.config}
        if "model_config" not in inspect.signature(kind.__init__).parameters:
            more = {}
        parser = kind(self.tokenizer, request.tools, chat_template_kwargs=self.arguments, **more)
        if hasattr(parser, "set_prompt_token_ids"):
            parser.set_prompt_token_ids(turn.prompt)
        return parser

    def _render(self, messages: list[dict[str, Any]], has_tools: bool, **more: bool) -> str:
        params = import_module("vllm.renderers").ChatParams(
            chat_template=self.template,
            chat_template_content_format=self.parsed.chat_template_content_format,
            chat_template_kwargs=self.arguments
            | {"tools": [TOOL] if has_tools else None, "tokenize": False, **more},
        )
        _, prompt = self.renderer.render_messages(json.loads(json.dumps(messages)), params)
        ids = prompt.get("prompt_token_ids")
        return str(prompt.get("prompt") or self.tokenizer.decode(ids, skip_special_tokens=False))

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _model_config(parsed: Any, folder: Path) -> Any:
    # Quantisation has no bearing on the chat, and vLLM would check it against this machine.
    copy = Path(tempfile.mkdtemp())
    for path in folder.iterdir():
        if path.name != "config.json":
            (copy / path.name).symlink_to(path)
    config = json.loads((folder / "config.json").read_bytes())
    for part in (config, config.get("text_config") or {}):
        part.pop("quantization_config", None)
    (copy / "config.json").write_text(json.dumps(config))
    registry = import_module("vllm.model_executor.models.registry")
    facts = registry._ModelInfo.from_model_cls(_TextModel)
    type(registry.ModelRegistry).inspect_model_cls = lambda _, names, *a, **k: (facts, names[0])
    return import_module("vllm.config").ModelConfig(
        model=str(copy),
        tokenizer_mode=parsed.tokenizer_mode,
        trust_remote_code=parsed.trust_remote_code,
        hf_overrides=parsed.hf_overrides,
        runner="generate",
    )


def _deltas(parser: Any, request: Any, turn: Turn, decode: Callable[..., str]) -> Iterator[Any]:
    sent = ""
    for at, token in enumerate(turn.ids, 1):
        text = decode(turn.ids[:at])
        new = "" if text.endswith("\N{REPLACEMENT CHARACTER}") else text[len(sent) :]
        sent += new
        yield parser.parse_delta(new, [token], request, turn.prompt, finished=False)
    yield parser.parse_delta("", turn.stop, request, turn.prompt, finished=True)


def _joined(deltas: Iterator[Any]) -> Reading:
    reasoning, content, calls = "", "", dict[int, tuple[str, str]]()
    for delta in filter(None, deltas):
        reasoning, content = reasoning + (delta.reasoning or ""), content + (delta.content or "")
        for call in (each for each in delta.tool_calls or () if each.function):
            name, arguments = calls.get(call.index, ("", ""))
            more = call.function.arguments or ""
            calls[call.index] = name or call.function.name or "", arguments + more
    return Reading(reasoning, content, tuple(calls.values()))
