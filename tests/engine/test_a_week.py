"""A new user's week, from the installed package in a clean environment outside the checkout."""

import json
import os
import re
import sys
import zipfile

import pytest

from tests.fixtures.engine import eventually
from tests.fixtures.registry import digest_of_tag, publish
from tests.standins import wheels
from tests.standins.bases import PLATFORM
from tests.support.hub import started
from tests.support.project import NO_ENGINE, REPO, ProjectFolder, after, run, write_files
from vllm_images.runtime.patching.textdiff import file_diff

pytestmark = pytest.mark.network
COMMAND = """\
export VLLM_ENGINE_READY_TIMEOUT_S=3600
vllm serve MiniMaxAI/MiniMax-M3-MXFP8 \\
  --block-size 128 --calculate-kv-scales \\
  --speculative-config '{"method": "eagle3", "model": "org/draft", "num_speculative_tokens": 3}'
"""
SEEN = "import glob; print(glob.glob('/cache/**', recursive=True))"


def install(folder, requirement):
    uv = [sys.executable, "-m", "uv", "--quiet", "--cache-dir", wheels.CACHE / "uv"]
    run(*uv, "venv", "--python", sys.executable, folder)
    run(
        *uv,
        "pip",
        "install",
        "--python",
        folder,
        "--constraint",
        REPO / "constraints.txt",
        requirement,
        cwd=folder,
    )
    return folder / "bin/vllm-images"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The working tree as a repository of its own."""
    copy = ProjectFolder(tmp_path_factory.mktemp("checkout"))
    (copy.root / "vllm-images.yaml").unlink()
    names = run("git", "ls-files", "--cached", "--others", "--exclude-standard").stdout.splitlines()
    run("cp", "--parents", *(name for name in names if (REPO / name).exists()), copy.root)
    copy.commit()
    return copy.root


@pytest.fixture(scope="module")
def wheel(checkout):
    run(
        os.path.dirname(sys.executable) + "/pyproject-build",
        "--installer",
        "uv",
        "--outdir",
        "dist",
        cwd=checkout,
        env={"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"},
    )
    return next(checkout.glob("dist/*.whl"))


def test_the_wheel_holds_the_catalogue_and_the_licence_and_no_more(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"vllm_images"}
    for ending in (
        "recipes/mi355x.yaml",
        "minimax_m2_npu.py",
        "Dockerfile.j2",
        "publish.yml",
        "LICENSE",
    ):
        assert any(name.endswith(ending) for name in names)
    assert "make dist" in run(sys.executable, "-m", "build", code=1).stderr
    assert run(sys.executable, "build.py", "--version").stdout.split() == [
        "vllm-images",
        wheel.name.split("-")[1],
    ]


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
def test_an_install_lists_and_builds_and_writes_nothing_into_itself(
    request, checkout, day_zero, tmp_path, origin
):
    tool = install(
        tmp_path / "env",
        request.getfixturevalue("wheel") if origin == "wheel" else f"git+file://{checkout}",
    )
    options = {"cwd": tmp_path, "env": {"PYTHONDONTWRITEBYTECODE": "1"}}
    before = sorted(tmp_path.glob("env/**/*"))
    assert "ascend-stable" in run(tool, "list", **options).stdout
    build = ["build", "mi355x", "--builder", "embedded", "--base", day_zero, "--platform", PLATFORM]
    assert "needed, and applied" in run(tool, *build, "--output", "image.tar", **options).stderr
    for command in ("render", "lock"):
        assert "vllm-images init" in run(tool, command, code=2, **options).stderr
    completing = {
        "_VLLM_IMAGES_COMPLETE": "complete_bash",
        "COMP_WORDS": "vllm-images show spark-",
        "COMP_CWORD": "2",
    }
    assert run(tool, cwd=tmp_path, env=options["env"] | completing).stdout.split() == [
        "spark-nemotron",
        "spark-stable",
        "spark-yue2",
    ]
    run(tool, "init", "new", **options)
    assert ("git+file" in (tmp_path / "new/ci/requirements.txt").read_text()) == (origin == "git")
    assert sorted(tmp_path.glob("env/**/*")) == before


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.one_in(2)
def test_the_tutorial(request, docker, registry, checkout, standins, project, tmp_path, origin):
    requirement = (
        request.getfixturevalue("wheel") if origin == "wheel" else f"git+file://{checkout}"
    )
    tool = install(tmp_path / "env", requirement)
    names, *steps = re.findall(r"(?s)```sh\n(.*?)```", (REPO / "docs/tutorial.md").read_text())
    env = {"REGISTRY": f"{registry}/{project.name}", "PATH": f"{tool.parent}:{os.environ['PATH']}"}
    for name, version in re.findall(r"(\w+)=.*:v([\d.]+)", names):
        env[name] = f"{registry}/{project.name}/base:{version}"
        publish(standins.release(version), env[name])
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"}
    printed = run("bash", "-ec", "".join(steps), cwd=tmp_path, env=env).stdout
    assert re.search(r"(?m)^qwen \(one-gpu\)", printed) and "| qwen | qwen | rebased" in printed
    image = run(tool, "pull", "qwen", cwd=tmp_path / "my-images").stdout.strip()
    argv = docker.started(image, "--profile", "one-gpu")["argv"]
    assert (after(argv, "--tensor-parallel-size"), after(argv, "--max-num-seqs")) == ("1", "64")
    envs = docker.python(image, f"print(open('{standins.system.site}/vllm/envs.py').read())")
    assert "VLLM_XGRAMMAR_CACHE_MB: int = 2048" in envs


def test_a_week(docker, registry, wheel, day_zero, standins, project, tmp_path):
    tool = install(tmp_path / "env", wheel)

    def do(*arguments, **options):
        return run(tool, *arguments, cwd=project.root, **options)

    def append(path, text):
        project.write(path, (project.root / path).read_bytes() + text.encode())

    def to_rebuild(since):
        return [
            each["target"]
            for each in json.loads(do("matrix", "--changed-since", since).stdout)["include"]
        ]

    base, next_base = (f"{registry}/{project.name}/base:{tag}" for tag in ("day-zero", "next"))
    publish(day_zero, base)
    publish(standins.release("0.30.0"), next_base)

    # Start a repository from a serve command, and add an unmerged upstream diff.
    do("init", "--from-command", COMMAND, "--name", "m3", "--base", base)
    append("vllm-images.yaml", f"registry: {registry}\n")
    fixed = (wheels.source("vllm", "0.24.0") / wheels.M3_MODEL).read_text()
    project.write(
        "pr.diff",
        file_diff(wheels.M3_MODEL, wheels.without_m3_fix(fixed).encode(), fixed.encode()).encode(),
    )
    do("patch", "new", "eagle3", "pr.diff", "--upstream", "https://x.example/pull/1")
    append("recipes/m3.yaml", f"patches: [eagle3]\nplatform: {PLATFORM}\n")

    # Share it across three accelerators, beside a target that has nothing to do with it.
    (project.root / "recipes/shared").mkdir()
    shared = (project.root / "recipes/m3.yaml").rename(project.root / "recipes/shared/m3.yaml")
    for number, name in enumerate(("mi300x", "mi325x", "mi355x"), 1):
        project.write(
            f"recipes/{name}.yaml",
            f"extends: shared/m3.yaml\nserve: {{args: {{max-num-seqs: {number}}}}}\n",
        )
    project.recipe("other", base=next_base)
    do("lock")
    do("render")
    monday = project.commit()

    # Publish, pull and run.
    tags = do(
        "build", "mi300x", "mi325x", "mi355x", "--builder", "embedded", "--push"
    ).stdout.split()
    assert len({digest_of_tag(tag) for tag in tags}) == 3
    do("pull", "mi325x")
    started = do("run", "mi325x", "--network", "none", "--model-cache", tmp_path)
    assert after(json.loads(started.stdout)["argv"], "--max-num-seqs") == "2"

    # The next releases: the patch has landed, and a flag has gone.
    report = do(
        "check", "mi355x", "--against", "vllm==0.24.0", "--against", "vllm==0.30.0", code=1
    ).stdout
    assert "remove the patch from the recipe (https://x.example/pull/1)" in report
    assert "error: --calculate-kv-scales (mi355x on 0.30.0)" in report

    # Retire both, and see CI rebuild only what changed.
    kept = [
        line
        for line in shared.read_text().splitlines(True)
        if "patches:" not in line and "kv-scales" not in line
    ]
    shared.write_text("".join(kept).replace(base, next_base))
    run("rm", "-r", project.root / "recipes/patches/eagle3")
    do("lock")
    do("check")
    do("render")
    assert to_rebuild(monday) == ["mi300x", "mi325x", "mi355x"]
    friday = project.commit()
    append("recipes/shared/m3.yaml", "# all is well\n")
    assert to_rebuild(friday) == []


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("env"), wheel)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    yield from started(monkeypatch, tmp_path)


@pytest.mark.one_in(3)
def test_a_published_image_is_all_that_a_user_needs(
    engine, installed, project, registry, day_zero, hub, tmp_path
):
    publish(day_zero, base := f"{registry}/{project.name}/base:1")
    values = {"base": base, "run": {"network": "none"}, "evidence": "Our own runs"}
    values["profiles"] = {"short": {"args": {"max-model-len": 512}}}
    images = []
    for value in ("1", "2"):
        project.recipe(env={"OURS": value}, **values)
        commit = project.commit()
        images.append(project.build("--push", "--registry", registry, env=NO_ENGINE)["tags"])
    (old, _), (_, image) = images
    (empty := tmp_path / "empty").mkdir()
    cache = write_files(tmp_path / "models", {"token": "hf_saved"})

    def tool(*words, **more):
        return run(installed, *words, cwd=empty, env={"HF_TOKEN": "hf_exported"}, **more)

    (listed,) = json.loads(tool("list", "--published", "--json", image).stdout)["targets"]
    assert (listed["image"], listed["vllm"], listed["commit"]) == (image, "0.24.0", commit)
    assert "Our own runs" in tool("show", image).stdout
    assert re.search(r"variables +OURS +1 +2\n$", tool("diff", old, image).stdout)
    assert "fetched" in tool("download", image, "--model-cache", cache).stdout
    assert image in tool("run", image, "--print", "k8s").stdout
    assert engine.engine.find(image) is None
    done = tool("run", image, "--profile", "short", "--model-cache", cache)
    served = json.loads(done.stdout)
    assert served["argv"][2:] == ["org/model", "--max-model-len", "512"]
    assert "HF_TOKEN" not in served["env"] and "-e HF_TOKEN" in done.stderr
    seen = tool("run", image, "--model-cache", cache, "--", "python3", "-c", SEEN).stdout
    assert "models--org--model" in seen and "token'" not in seen
    name = ["--detach", "--name", project.name, "-e", "STANDIN_LISTEN=1"]
    tool("run", image, "--model-cache", cache, *name)
    try:
        eventually(lambda: "org/model" in engine("logs", project.name).stdout)
    finally:
        engine("rm", "--force", project.name)
    assert tool("pull", old).stdout.strip() == old and engine.health_check(old)
    checks = json.loads(tool("verify", old, "--json", code=1).stdout)["checks"]
    assert [each["ok"] for each in checks] == [True, True, False]  # a stand-in has no parser
    assert not any(empty.iterdir())
