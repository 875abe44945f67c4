"""Start an image's server, test it, measure it and remove it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from vllm_images.containers.image import LocalImage
from vllm_images.containers.probe import Finding, Untried, probe_running
from vllm_images.containers.server import LAST_LINES, ServerContainer
from vllm_images.deploy.service import RunOptions, Service
from vllm_images.errors import Failure
from vllm_images.measuring.answers import degeneracy, faults
from vllm_images.measuring.client import NO_COUNTERS, Client
from vllm_images.measuring.figures import Figures, NothingAsked, measure
from vllm_images.measuring.workload import Workload
from vllm_images.memory.estimate import Memory, logged
from vllm_images.progress import Reporter
from vllm_images.running.host import start_command
from vllm_images.runtime.serving.secrecy import is_secret_variable
from vllm_images.verifier.chat.request import QUESTION, TOOL

# Repetitive, so that even an n-gram drafter has something to get right.
_PROMPT = "Repeat the line.\n" + "one two three four five six seven eight nine ten\n" * 6
# vLLM reads each of these flags, however it is shortened, from a variable too.
_FLAGS = {"VLLM_API_KEY": r"--api[-_]k(ey?)?", "HF_TOKEN": r"--hf[-_]t(o(k(en?)?)?)?"}


class ServerFindings(NamedTuple):
    checks: list[Finding]
    not_tried: list[Untried]
    figures: Figures | None = None


def try_server(
    service: Service,
    image: LocalImage,
    secrets: Mapping[str, str],
    workload: Workload,
    timeout: int,
    reporter: Reporter,
) -> tuple[ServerFindings, Memory | None]:
    server = ServerContainer(image, secrets)
    command = start_command(service, image, 0, ["--detach", "--name", server.name], publish=False)
    with server:
        server.start(command)
        checks = [Finding("health", *server.wait_for_health(timeout, reporter))]
        found = ServerFindings([], [])
        if checks[0].ok:
            checks += probe_running(server, "patches")
            client = Client(server.relay, service.flags.get("config"))
            fakes = service.flags.fakes_acceptance, service.flags.has_dummy_weights
            found = exercise(client, workload, reporter, *fakes)
            checks += found.checks
            if service.flags.get("enable-auto-tool-choice") and not any(fakes):
                called = call_tool(client)
                checks += [called] if isinstance(called, Finding) else []
                found.not_tried.extend([called] if isinstance(called, Untried) else [])
        if checks[0].ok and not server.is_healthy():
            checks.append(
                Finding("load", False, "the server was no longer healthy after the prompts")
            )
        if not all(each.ok for each in checks):
            reporter.say(f"The server's last lines:\n{server.last_lines(LAST_LINES)}")
        return found._replace(checks=checks), logged(server.logs())


def exercise(
    client: Client,
    workload: Workload,
    reporter: Reporter,
    is_synthetic: bool = False,
    is_dummy: bool = False,
) -> ServerFindings:
    """Complete one prompt, see that the draft is used, measure, and read the answers."""
    is_noise = is_synthetic or is_dummy
    try:
        model = client.model()
        checks, not_tried, *_ = _complete(client, model, is_noise)
    except Failure as error:
        return ServerFindings([Finding("completion", False, str(error))], [])
    reporter.say(f"measuring with {len(workload.prompts)} prompt(s)")
    expects = any(each.expect for each in workload.prompts)
    try:
        figures, lacks, replies = measure(client, model, workload, is_synthetic)
        not_tried += [Untried(*each) for each in lacks.items()]
        if is_noise and not expects:
            cause = "synthetic rejection sampling" if is_synthetic else "--load-format dummy"
            return ServerFindings(
                checks, [*not_tried, Untried("answers", f"{cause} makes them meaningless")], figures
            )
        wrong = list(faults(workload, replies))
    except NothingAsked as error:
        checks += [Finding("answers", False, f"`expect` was not met, as {error}")] * expects
        return ServerFindings(checks, [*not_tried, Untried("figures", str(error))])
    except Failure as error:
        return ServerFindings([*checks, Finding("chat", False, str(error))], not_tried)
    sound = f"none of {figures.requests} is degenerate{', and each `expect` is met' * expects}"
    detail = f"{len(wrong)} of {len(replies)} are wrong; {wrong[0]}" if wrong else sound
    return ServerFindings([*checks, Finding("answers", not wrong, detail)], not_tried, figures)


def call_tool(client: Client) -> Finding | Untried:
    """Ask for one tool call. A model is free to answer without one, which proves nothing."""
    name, function = "tool call", TOOL["function"]["name"]
    body = {"messages": [QUESTION], "tools": [TOOL], "max_tokens": 1024, "temperature": 0}
    try:
        reply = client.send("/v1/chat/completions", [body | {"model": client.model()}]).replies[0]
        message = reply.pick("choices", 0, "message")
    except Failure as error:
        return Untried(name, str(error))
    if message.get("tool_calls"):
        return Finding(name, True, "the server returned one as a tool call")
    text = str(message.get("content") or "")
    if not re.search(rf"{function}.*\bcity\b.*Lisbon", text, re.DOTALL):
        return Untried(name, "the model answered without calling the tool")
    cause = f"it came back as text, so --tool-call-parser may not suit this model: {text[:300]!r}"
    return Finding(name, True, "the model wrote one", warnings=[cause])


def _complete(client: Client, model: str, is_noise: bool) -> ServerFindings:
    body = {"model": model, "prompt": _PROMPT, "max_tokens": 48, "temperature": 0}
    batch = client.send("/v1/completions", [body])
    text = batch.replies[0].pick("choices", 0, "text")
    fault = None if is_noise else degeneracy(text)
    completion = Finding(
        "completion", bool(text.strip()) and not fault, f"{text!r} {fault or ''}".strip()
    )
    if (counted := client.counters()) is None:
        if batch.speculates:
            return ServerFindings([completion], [Untried("speculation", NO_COUNTERS)])
        return ServerFindings([completion, Finding("speculation", True, "off")], [])
    drafted, accepted = counted.drafted, counted.accepted
    # A checkpoint may bring its own draft, with no flag.
    speculates = batch.speculates or drafted > 0
    detail = f"{'' if speculates else 'off; '}{drafted} tokens drafted, {accepted} accepted"
    is_sound = accepted > 0 or not speculates
    return ServerFindings(
        [completion, Finding("speculation", is_sound, detail, drafted, accepted)], []
    )


def secrets_by_name(options: RunOptions) -> tuple[RunOptions, dict[str, str]]:
    """Return options that only name each secret, and the variables that hold the values."""
    variables = [(each, *each.partition("=")) for each in options.get("env") or ()]
    secrets = {
        name: value
        for _, name, equals, value in variables
        if equals and is_secret_variable(name, value)
    }
    env = [each for each, name, _, _ in variables if name not in secrets]
    arguments, pending = [], list(options.get("arguments") or ())
    while pending:
        flag, equals, value = (word := pending.pop(0)).partition("=")
        name = next((name for name, form in _FLAGS.items() if re.fullmatch(form, flag)), None)
        values = [value] if equals else []
        while name and not equals and pending and not pending[0].startswith("-"):
            values.append(pending.pop(0))
            if name == "HF_TOKEN":  # it takes one value, and a model may follow
                break
        if name and values:
            secrets[name] = values[0]  # of several keys, one is enough to verify with
        else:
            arguments.append(word)
    return options | {"arguments": arguments, "env": [*env, *secrets]}, secrets
