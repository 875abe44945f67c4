"""A patch from its first edit to the third base, on real releases in a real registry."""

import json
import re
import sys

import pytest

from tests.fixtures.registry import digest_of_tag, publish
from tests.standins.bases import PLATFORM
from tests.support import sources
from tests.support.project import REPO, run, write_files
from tests.support.sources import NEARBY, OLD, REWRITTEN, write_fix

pytestmark = pytest.mark.network
RECIPE = """\
base: {base}  # the day-zero image
platform: {platform}
patches: [minimax-m3-amd-eagle3, grammar-cache]
serve:
  model: org/model
  args:
    calculate-kv-scales: true
"""
MARKED = r"(?s)<{7} .*?\n={7}\n(.*?)>{7} [^\n]*\n"


def test_a_patch_is_written_built_and_carried_over_two_bumps(
    docker, registry, day_zero, standins, project
):
    def served_default():
        image = project.build("--builder", "embedded")["tags"][-1]
        # The package's own __init__ needs torch, which a stand-in lacks.
        path = f"{standins.system.site}/vllm/envs.py"
        read = f"import runpy; print(runpy.run_path({path!r})['environment_variables']"
        return docker.python(image, f"{read}['VLLM_XGRAMMAR_CACHE_MB']())").strip()

    first, second, third = (f"{registry}/{project.name}/base:{n}" for n in (1, 2, 3))
    layouts = (day_zero, standins.release("0.30.0"), standins.release("0.35.0"))
    for layout, name in zip(layouts, (first, second, third), strict=True):
        publish(layout, name)
    recipe, envs = (
        project.root / "recipes/t.yaml",
        project.root / ".work/grammar-cache/vllm/envs.py",
    )

    # Write a fix by editing, and build it.
    project.cli("patch", "edit", "grammar-cache", "--against", first)
    raised = re.sub(r'(VLLM_XGRAMMAR_CACHE_MB(: int = |", "))\d+', r"\g<1>2048", envs.read_text())
    envs.write_text(raised)
    project.cli("patch", "save", "grammar-cache", "--description", "Grammars are compiled again.")
    recipe.write_text(RECIPE.format(base=first, platform=PLATFORM))
    project.cli("lock")
    assert served_default() == "2048"
    project.commit()
    assert ".work" not in project.git("ls-files")

    # The first bump merges it, retires the built-in patch, and finds that a flag has gone.
    report = project.cli("bump", "t", "--to", second, code=1).stdout
    for said in (
        "| grammar-cache | t | rebased",
        "| minimax-m3-amd-eagle3 | t | the new base has the fix",
        "new error: --calculate-kv-scales",
        "| vllm | 0.24.0 | 0.30.0 |",
    ):
        assert said in report
    expected = RECIPE.format(base=second, platform=PLATFORM).replace("minimax-m3-amd-eagle3, ", "")
    assert recipe.read_text() == expected
    recipe.write_text(expected.partition("  args:")[0])
    assert served_default() == "2048"
    project.commit()

    # The second meets a line that upstream changed too, which is mended by hand.
    stopped = project.json("bump", "t", "--to", third, code=1)
    assert stopped["patches"][0]["outcome"] == "conflict" and not project.git("status", "--short")
    assert "conflict marker" in project.cli("patch", "save", "grammar-cache", code=2).stderr
    mended, count = re.subn(MARKED, r"\1", envs.read_text())
    envs.write_text(mended)
    project.cli("patch", "save", "grammar-cache")
    assert count == 1 and project.json("bump", "t", "--to", third)["written"]
    assert served_default() == "2048"

    # It fits all three until it is pruned.
    def states():
        against = [f"--against=vllm==0.{minor}.0" for minor in (24, 30, 35)]
        found = project.json("check", "--patch", "grammar-cache", *against, code=None)["results"]
        return [each["patches"][0]["state"] for each in found]

    assert states() == ["needed"] * 3
    project.cli("patch", "prune", "grammar-cache")
    assert states() == ["drifted", "drifted", "needed"]


# GitHub cannot be had, so this stands in for its command, and lists what it was asked to create.
GH = """\
import json, pathlib, sys
log = pathlib.Path(__file__).with_name("created.json")
created, head = json.loads(log.read_text()), sys.argv[sys.argv.index("--head") + 1]
if sys.argv[2] == "list":
    print(json.dumps([each for each in created if each["head"] == head]))
else:
    log.write_text(json.dumps([*created, {"head": head, "body": sys.stdin.read()}]))
"""


def test_the_weekly_workflow_proposes_each_followed_move_once(
    registry, standins, project, tmp_path
):
    def follow():
        env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
        done = run(sys.executable, REPO / "ci/github.py", "follow", cwd=project.root, env=env)
        assert not project.git("status", "--short") and project.git("rev-parse", "HEAD") == start
        return done.stdout, json.loads((tmp_path / "bin/created.json").read_text())

    write_files(tmp_path / "bin", {"gh": f"#!{sys.executable}\n{GH}", "created.json": "[]"})
    (tmp_path / "bin/gh").chmod(0o755)
    nightly, pinned = (f"{registry}/{project.name}/base:{tag}" for tag in ("nightly", "1"))
    old = sources.image(standins, OLD)
    for name in (nightly, pinned):
        publish(old, name)
    write_fix(project, old)
    program = {"serve": None, "command": ["serve"], "patches": ["fix"]}
    project.recipe("follows", base=nightly, ci={"follow": "nightly"}, **program)
    project.recipe("stays", base=pinned, **program)
    project.cli("lock", "--mirror", f"{registry}/{project.name}/kept")
    project.cli("render")
    start = project.commit()
    run("git", "init", "--bare", tmp_path / "remote")
    project.git("remote", "add", "origin", tmp_path / "remote")
    assert follow()[1] == []

    digest = publish(sources.image(standins, NEARBY, "2.0"), nightly)
    (proposed,) = follow()[1]
    assert "| fix | follows | rebased" in proposed["body"] and follow()[1] == [proposed]
    publish(sources.image(standins, REWRITTEN, "3.0"), nightly)
    said, created = follow()
    assert "::warning::follows needs mending" in said and created == [proposed]

    project.git("fetch", "origin")
    project.git("checkout", f"origin/{proposed['head']}")
    project.cli("render")
    plan = project.plan("follows")
    assert not project.git("status", "--short") and project.json("check")["results"][0]["ok"]
    assert plan.base_digest == digest == digest_of_tag(plan.pin.mirror)
