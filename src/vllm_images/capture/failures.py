"""Find the steps that failed in a script which went on regardless."""

import re
import signal
from collections import defaultdict
from posixpath import basename

from vllm_images.capture.inside.protocol import Call, Exit
from vllm_images.capture.run import ScriptRun
from vllm_images.capture.wording import quoted

# A failed redirection or `cd` has no process, so the shell's own message is all there is.
_OF_THE_SHELL = re.compile(r"(?m)^[^\s+]\S*: line \d+: .*")
_LACKS_AN_EDITOR = re.compile(r"\b(patch|git|sed|perl|python[\d.]*): command not found")
_EDITORS = re.compile(r"sed|perl|g?awk|python[\d.]*|(ba)?sh|.*\.(sh|py)")
# The status of these is an answer, or what they leave undone is only tidying.
_QUESTIONS = re.compile(r"[ef]?grep|rg|test|\[|cmp|diff|which|ls|stat|find|rm|rmdir|p(grep|kill)")
_CHECKS = re.compile(r"_?(check|is|has|already)[_.-]")  # the name of a script that only asks
_QUERIES = {"show", "rev-parse", "diff", "config", "status"}  # of pip and git
_REVERSES = re.compile(r"--reverse|-[a-zA-Z]*R\w*")
_ONLY_ASKS = {"--dry-run", "--check", "--version", "--abort", "--help"}


def troubles(run: ScriptRun) -> list[str]:
    """Return each program that failed, and each error of the shell itself."""
    said = _OF_THE_SHELL.findall(run.outcome["log"])
    # The shell names a command that it could not start, unless the script silences that.
    failed = [_described(each) for each in _failed_programs(run) if each["name"] or not said]
    return list(dict.fromkeys(map(run.secrets.masked, [*failed, *said])))


def _failed_programs(run: ScriptRun) -> list[Exit]:
    """Leave out a program that has a stand-in, whose calls say more, or that later succeeded."""
    judged = {call["argv"][0] for call in run.outcome["calls"]} - {"git", "pip", "uv"}
    last = {tuple(each["argv"]): each for each in run.outcome["exits"] or ()}
    order = list(last.values())
    patched = (at for at, each in enumerate(order) if each["name"] == "patch" and not each["code"])
    # Asking whether a patch is there, and then applying it, is how a script may be run twice.
    asked = [each for each in order[: max(patched, default=0)] if _CHECKS.match(_script(each))]
    return [
        each
        for each in order
        if each["code"] not in (0, -signal.SIGPIPE, -signal.SIGTERM)
        and each["name"] not in judged
        and not (_is_question(each) or each in asked)
    ]


def _script(program: Exit) -> str:
    return next((basename(each) for each in program["argv"] if each.endswith((".py", ".sh"))), "")


def _is_question(program: Exit) -> bool:
    name, words = program["name"], program["argv"][1:]
    if name.startswith("python") and "-c" in words[:-1]:
        return not re.search(r"open\(|write|exec\(|shutil|os\.re", words[words.index("-c") + 1])
    if name.startswith(("git", "pip", "uv")) or words[:2] == ["-m", "pip"]:
        return not (_QUERIES | {"apply", "am", "install", "sync"}).isdisjoint(words)  # see `calls`
    return bool(_QUESTIONS.fullmatch(name)) or not _ONLY_ASKS.isdisjoint(words)


def _described(program: Exit) -> str:
    if not program["name"]:
        return "a command was not found"
    return f"{quoted(program['argv'])} exited with code {program['code']}"


def failed_edits(run: ScriptRun) -> list[str]:
    """Return the failures that leave its changes to files incomplete."""
    tries = defaultdict[str, list[Call]](list)
    for call in (each for each in run.outcome["calls"] if each["role"] == "patcher"):
        tries[_diff_of(call) or str(len(tries))].append(call)
    failed = [
        f"{quoted(calls[-1]['argv'])} did not apply {_diff_of(calls[-1]) or 'its diff'}"
        for calls in tries.values()
        if _is_unapplied(calls)
    ]
    rejects = (path for path in run.outcome["changed"] if path.endswith(".rej"))
    failed += [f"hunks were rejected in {run.package_path(path) or path}" for path in rejects]
    failed += [_described(e) for e in _failed_programs(run) if _EDITORS.fullmatch(e["name"])]
    return failed + list(filter(_LACKS_AN_EDITOR.search, troubles(run)))


def failed_steps(run: ScriptRun) -> list[str]:
    """Return every failure, as a mod has no other purpose than its changes."""
    calls = run.outcome["calls"]
    installs = [each for each in calls if each["role"] == "installer"]
    unmet = [each for each in calls if each["role"] == "download"]
    unmet += [each for each in installs[-1:] if each["code"]]  # an earlier one may have a fallback
    steps = [f"{quoted(each['argv'])} brought nothing" for each in unmet]
    return list(dict.fromkeys([*failed_edits(run), *steps, *troubles(run)]))


def _diff_of(call: Call) -> str:
    named = [each for each in call["argv"] if each.endswith((".diff", ".patch"))]
    return basename([*named, call["stdin"]][0].removeprefix("--input=").removesuffix(" (deleted)"))


def _is_unapplied(calls: list[Call]) -> bool:
    """One diff is in place if a call applied it, or if a reversal showed that it was there."""

    def reverses(call: Call) -> bool:
        return any(map(_REVERSES.fullmatch, call["argv"]))

    def asks(call: Call) -> bool:
        return not _ONLY_ASKS.isdisjoint(call["argv"])

    if not _diff_of(calls[0]):  # it came by a pipe, so no other call is known to have the same
        return bool(calls[0]["code"]) and not asks(calls[0])
    if any(not each["code"] and (reverses(each) or not asks(each)) for each in calls):
        return False
    return any(each["code"] and not (reverses(each) and asks(each)) for each in calls)
