"""What the GitHub workflows run: python ci/github.py STEP, where each step is a function here.

Inputs come from the environment: SINCE (a commit), ENTRY (a matrix entry) and REGISTRY.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from typing import Any

from vllm_images import Failure, Project, StderrReporter, open_project

BOT = ("-c", "user.name=vllm-images", "-c", "user.email=vllm-images@localhost")
LONGEST_BODY = 65_000  # GitHub refuses a longer one


def matrix(project: Project) -> bool:
    entries = changed_entries(project)
    # GitHub fails a run whose matrix is empty, so the next job is skipped on `any`.
    lines = f"matrix={json.dumps({'include': entries})}\nany={json.dumps(bool(entries))}"
    append("GITHUB_OUTPUT", lines)
    return True


def check(project: Project) -> bool:
    targets = [entry["target"] for entry in changed_entries(project)]
    if not targets:
        summarise("No image changes.")
        return True
    report = project.check(*targets)
    summarise(f"## Changed targets against their bases\n\n{report.as_markdown()}")
    return report.ok


def drift(project: Project) -> bool:
    report = project.check(against=["vllm==latest"])
    summarise(f"## Every target against the newest vLLM\n\n{report.as_markdown()}")
    if not report.ok:  # news about a base that nobody uses yet, not a broken build
        print("::warning::Some recipes would not survive the newest vLLM; see the summary.")
    return True


def follow(project: Project) -> bool:
    """Open a pull request for each move that a followed tag asks for."""
    start, passed, seen = run("git", "rev-parse", "HEAD"), True, set[str]()
    if run("git", "status", "--porcelain", "--untracked-files=no"):
        raise Failure("the checkout has changes, which `follow` would discard")
    for target in [plan.name for plan in project.plans() if plan.follows]:
        if target in seen:  # it shares its base with an earlier one
            continue
        try:
            bumped = open_project(reporter=project.reporter).bump(target)
        except Failure as error:
            print(f"error: {target}: {error}", file=sys.stderr)
            passed = False
            continue
        seen.update(bumped.targets)
        summarise(report := bumped.as_markdown())
        if bumped.written:
            # A branch for each image, so that nobody's commits on an open one are overwritten.
            branch = f"bump/{target}-{(bumped.bases[0].new_digest or '')[7:19]}"
            run("git", "add", "--all", "--", "images", *bumped.files)
            run("git", *BOT, "commit", "--message", bumped.title)
            propose(branch, bumped.title, report)
            run("git", "reset", "--hard", start)
        if not bumped.ok:
            print(f"::warning::{target} needs mending for its new base; see the summary.")
    return passed


def propose(branch: str, title: str, body: str) -> None:
    if not run("git", "ls-remote", "origin", f"refs/heads/{branch}"):
        run("git", "push", "origin", f"HEAD:refs/heads/{branch}")
    if not json.loads(run("gh", "pr", "list", "--head", branch, "--state=all", "--json=number")):
        options = ["--head", branch, "--title", title, "--body-file=-"]
        summarise(run("gh", "pr", "create", *options, stdin=body[:LONGEST_BODY]))


def run(*command: str, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"{' '.join(command[:2])} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def publish(project: Project) -> bool:
    entry = json.loads(os.environ["ENTRY"])
    target = entry["target"]
    built = project.build(target, builder=entry["builder"], push=True, move=False)
    (image,) = built.tags
    if built.built:  # this run cannot vouch for an image that was there already
        append("GITHUB_OUTPUT", f"name={image.rpartition(':')[0]}\ndigest={built.digest}")
    is_dry = entry["verify"] == "dry"
    profiles = [None, *project.plan(target).recipe.profiles] if is_dry else [None]
    for profile in profiles if entry["verify"] else ():
        verified = project.verify(target, serve=not is_dry, image=image, profile=profile)
        print(*verified.lines(), sep="\n")
        # What was not tried has not passed, but many models have no turn that `chat` can try.
        if not verified.ok or (is_dry and any(name != "chat" for name, _ in verified.not_tried)):
            return False
    summarise(f"Published `{image}` as `{project.promote(target, image=image)}`.")
    return True


def published(project: Project) -> bool:
    found = project.list_published()
    summarise(f"## Images in `{found.repository}`\n\n{found.as_markdown()}")
    return True


def changed_entries(project: Project) -> list[dict[str, Any]]:
    """Return every entry if SINCE is not in this clone, or if CI installs another vllm-images."""
    since = os.environ.get("SINCE", "")
    same_tool = ["git", "diff", "--quiet", f"{since}^{{commit}}", "--", "ci/requirements.txt"]
    comparable = since and not subprocess.run(same_tool, capture_output=True).returncode
    return list(project.matrix(changed_since=since if comparable else None)["include"])


def summarise(text: str) -> None:
    append("GITHUB_STEP_SUMMARY", text)


def append(variable: str, text: str) -> None:
    print(text)
    if os.environ.get(variable):
        with open(os.environ[variable], "a", encoding="utf-8") as file:
            print(text, file=file)


if __name__ == "__main__":
    # As an exception, so that a cancelled job stops the container that it verifies.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    steps = (matrix, check, publish, published, drift, follow)
    step = {each.__name__: each for each in steps}[sys.argv[1]]
    try:
        opened = open_project(registry=os.environ.get("REGISTRY"), reporter=StderrReporter())
        sys.exit(0 if step(opened) else 1)
    except Failure as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
