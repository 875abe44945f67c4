"""Find the steps that failed in a script which went on regardless."""

import re
from collections import defaultdict
from posixpath import basename

from vllm_images.capture.inside.protocol import Call
from vllm_images.capture.run import ScriptRun
from vllm_images.capture.wording import quoted

_TROUBLE = re.compile(
    r"(?m)^(?!\+).*(?:command not found|No such file or directory|Permission denied|Read-only file"
    r"|hunks? (?:FAILED|ignored)|does not apply|^\w*(?:Error|Exception): |^ERROR\b"
    r"|^(?:fatal|error|sed|patch): ).*"
)
_OF_A_PATCHER = re.compile(r"hunks? (FAILED|ignored)|does not apply|^(error|patch): ")
_OF_AN_EDIT = re.compile(rf"{_OF_A_PATCHER.pattern}|^sed: |\b(patch|git|sed): command not found")
_REVERSES = re.compile(r"--reverse|-[a-zA-Z]*R\w*")
_ONLY_ASKS = {"--dry-run", "--check", "--version", "--abort", "--help"}


def troubles(run: ScriptRun) -> list[str]:
    """Return the lines of its output that tell of an error."""
    lines = dict.fromkeys(_TROUBLE.findall(run.secrets.masked(run.outcome["log"])))
    # A script may try a diff in several ways, and the calls show whether one of them worked.
    is_known = any(each["role"] == "patcher" for each in run.outcome["calls"])
    return [each for each in lines if not (is_known and _OF_A_PATCHER.search(each))]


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
    return failed + [each for each in troubles(run) if _OF_AN_EDIT.search(each)]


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
