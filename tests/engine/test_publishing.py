"""A real engine and real registries."""

import json
import os
import re
import sys

import pytest
import requests

from tests.fixtures.bases import package
from tests.fixtures.registry import PASSWORD, digest_of_tag, login, publish
from tests.standins.bases import PLATFORM
from tests.support.project import NO_ENGINE, REPO, need, run
from tests.support.servers import serving
from vllm_images import atomic


@pytest.mark.parametrize("which", ["registry", "private_registry"])
def test_lock_build_push_remove_pull_run(
    docker, builder, project, published_base, request, tmp_path, which
):
    registry = request.getfixturevalue(which)
    env = login(tmp_path / "docker", registry, PASSWORD) | {"HF_TOKEN": "hf-s3cret"}
    project.edit("fix", "'old'", "'new'", upstream="https://x.example/pull/1")
    project.recipe(base=published_base, patches="fix", run={"network": "none"})
    project.write("vllm-images.yaml", f"name: {project.name}\nregistry: {registry}\n")
    project.cli("lock")
    assert "is not published" in project.cli("pull", "t", env=env, code=1).stderr
    pushing = project.cli("build", "t", "--builder", builder, "--push", env=env)
    immutable, moving = pushing.stdout.split()
    assert [immutable, moving] == project.json("matrix")["include"][0]["tags"]
    docker("rmi", immutable, moving, code=None)
    assert project.cli("pull", "t", env=env).stdout.strip() == immutable
    started = project.cli("run", "t", "--model-cache", tmp_path, env=env)
    assert json.loads(started.stdout)["argv"] == ["vllm", "serve", "org/model"]
    found = project.json("inspect", moving, env=env | NO_ENGINE)
    assert found["base_digest"] == digest_of_tag(published_base)
    assert found["command"] == ["vllm", "serve", "org/model"]
    assert found["patches"][0]["upstream"] == "https://x.example/pull/1"
    assert "+VALUE = 'new'" in found["patches"][0]["diff"]
    docker("save", "--output", tmp_path / "saved.tar", immutable)
    everything = (tmp_path / "saved.tar").read_bytes() + pushing.stderr.encode()
    assert PASSWORD.encode() not in everything and b"hf-s3cret" not in everything


def test_pushing_again_uploads_nothing_and_the_moving_tag_goes_last(
    builder, project, registry, published_base
):
    project.recipe(base=published_base)
    with serving(lambda request: request.reply(*request.ask(registry))) as proxy:
        arguments = ["--builder", builder, "--push", "--registry", proxy.address]
        assert project.build(*arguments)["built"]
        writes = [path for method, path, _ in proxy.seen if method not in ("GET", "HEAD")]
        assert [path.endswith("/manifests/t") for path in writes][-2:] == [False, True]
        proxy.seen.clear()
        assert not project.build(*arguments)["built"]
    assert not [path for _, path, _ in proxy.seen if "uploads" in path]


def test_a_wrong_password_and_a_credential_helper(
    builder, project, private_registry, published_base, tmp_path
):
    project.recipe(base=published_base)
    arguments = ["build", "t", "--builder", builder, "--push", "--registry", private_registry]
    log = project.cli(
        *arguments, env=login(tmp_path, private_registry, "wrong-s3cret"), code=3
    ).stderr
    assert f"docker login {private_registry}" in log and "s3cret" not in log
    answer = json.dumps({"Username": "tester", "Secret": PASSWORD})
    atomic.write(
        tmp_path / "docker-credential-test", f"#!/bin/sh\necho '{answer}'\n".encode(), 0o755
    )
    (tmp_path / "config.json").write_text(json.dumps({"credHelpers": {private_registry: "test"}}))
    project.cli(
        *arguments, env={"DOCKER_CONFIG": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    )


def test_pull_never_passes_off_a_stale_image(docker, project, registry, published_base):
    project.recipe(base=published_base)
    project.build("--builder", "embedded", "--push", "--registry", registry)
    project.cli("pull", "t", "--registry", registry)
    project.recipe(base=published_base, env={"A": "1"})
    assert (
        "the recipe has changed since"
        in project.cli("pull", "t", "--registry", registry, code=1).stderr
    )
    assert "warning" in project.cli("pull", "t", "--registry", registry, "--any-plan").stderr
    project.cli("lock")
    assert "is not published" in project.cli("pull", "t", "--registry", registry, code=1).stderr
    assert project.cli("pull", "t", "--registry", registry, "--any-plan").stdout.endswith(":t\n")
    assert project.json("inspect", "t", "--registry", registry)["image"].endswith(":t")
    assert "no registry" in project.cli("pull", "t", code=2).stderr


def test_a_lock_and_its_mirror_outlast_a_moved_or_deleted_tag(
    project, registry, standins, tmp_path
):
    base = f"{registry}/{project.name}/base:nightly"
    first, second = (
        standins.base(package(standins.system.site, f"VALUE = '{v}'\n")) for v in ("old", "other")
    )
    locked = publish(first, base)
    project.edit("fix", "'old'", "'new'")
    project.recipe(base=base, patches="fix")
    assert "nightly" in project.cli("lock").stderr
    unmirrored = (project.root / "vllm-images.lock").read_bytes()
    assert (
        "nightly or moving"
        not in project.cli("lock", "--mirror", f"{registry}/{project.name}-mirror").stderr
    )
    mirrored = (project.root / "vllm-images.lock").read_bytes()

    def build(lock, *more, **options):
        project.write("vllm-images.lock", lock)
        env = {"VLLM_IMAGES_CACHE": str(tmp_path / os.urandom(4).hex())}
        return project.cli(
            "build", "t", "--output", "out.tar", "--json", "--builder", *more, env=env, **options
        )

    before = build(unmirrored, "embedded").stdout
    moved = publish(second, base)
    assert build(unmirrored, "embedded").stdout == before
    update = project.cli("lock", "--update", code=1).stdout
    assert f"{locked} -> {moved}" in update and "drifted" in update
    requests.delete(
        f"http://{registry}/v2/{project.name}/base/manifests/{locked}"
    ).raise_for_status()
    for builder in ("embedded", "docker"):
        assert "lock --update" in build(unmirrored, builder, code=2).stderr
    assert build(mirrored, "embedded").stdout == before
    assert json.loads(build(mirrored, "docker").stdout)["images"][0]["base_digest"] == locked


def test_arm64_builds_from_a_multi_platform_base_with_no_engine(project, registry, standins):
    names = {each: f"{registry}/{project.name}/base:{each}" for each in ("amd64", "arm64")}
    digests = {
        each: publish(standins.release("0.30.0", on=f"linux/{each}"), names[each]) for each in names
    }
    both = f"{registry}/{project.name}/base:both"
    run(
        need("crane"),
        "index",
        "append",
        "--tag",
        both,
        *(f"--manifest={name}" for name in names.values()),
    )
    project.recipe(extends="builtin:spark", base=both, platform=None, serve=None)
    built = project.build("--push", "--registry", registry, env=NO_ENGINE)
    assert (built["builder"], built["base_digest"]) == ("embedded", digests["arm64"])
    assert built["patches"] == [{"name": "eagle3-inner-model", "state": "needed"}]
    assert json.loads(run("crane", "config", built["tags"][1]).stdout)["architecture"] == "arm64"
    assert "PASS" in run("crane", "validate", "--remote", built["tags"][0]).stdout
    assert (
        "its linux/amd64 image is read" in project.cli("check", "--against", names["amd64"]).stderr
    )
    refusal = project.cli("build", "t", "--platform", "linux/s390x", code=2).stderr
    assert "it offers linux/amd64, linux/arm64" in refusal


def test_promote_keeps_a_whole_index(project, registry, published_base, standins):
    project.recipe(base=published_base)
    built = project.build("--builder", "embedded", "--push", "--no-move", "--registry", registry)
    index, other = (f"{registry}/{project.name}:{tag}" for tag in ("index", "attestation"))
    publish(standins.base(on="linux/unknown"), other)
    parts = [f"--manifest={name}" for name in (built["tags"][0], other)]
    run(need("crane"), "index", "append", "--tag", index, *parts)
    moving = project.cli("promote", "t", "--image", index, "--registry", registry).stdout.strip()
    assert len(json.loads(run("crane", "manifest", moving).stdout)["manifests"]) == 2
    assert run("crane", "digest", moving).stdout == run("crane", "digest", index).stdout


def workflow(project, step, code=0, **env):
    outputs = project.root / "outputs"
    outputs.unlink(missing_ok=True)
    env |= {"GITHUB_OUTPUT": str(outputs), "GITHUB_STEP_SUMMARY": str(outputs)}
    run(sys.executable, REPO / "ci/github.py", step, cwd=project.root, env=env, code=code)
    return outputs.read_text() if outputs.exists() else ""


def test_each_matrix_entry_publishes_as_the_workflow_runs_it(
    docker, project, registry, published_base
):
    project.write(
        "templates/own.j2", '{% extends "Dockerfile.j2" %}{% block final %}ENV OWN=1{% endblock %}'
    )
    project.recipe("plain", base=published_base)
    project.recipe("own", base=published_base, template="own.j2")
    project.recipe(
        "gated", base=published_base, ci={"runner": "gpu", "verify": True}, run={"network": "none"}
    )
    project.recipe("dry", base=published_base, ci={"verify": "dry"})
    head = project.commit()
    outputs = dict(
        line.split("=", 1)
        for line in workflow(project, "matrix", SINCE="0" * 40, REGISTRY=registry).splitlines()
    )
    entries = json.loads(outputs["matrix"])["include"]
    assert [(each["target"], each["builder"], each["platform"]) for each in entries] == [
        ("dry", "embedded", PLATFORM),
        ("gated", "embedded", PLATFORM),
        ("own", "docker", PLATFORM),
        ("plain", "embedded", PLATFORM),
    ]
    for entry in entries:  # a stand-in cannot start, so the gated tags must stay put
        said = workflow(
            project,
            "publish",
            int(bool(entry["verify"])),
            ENTRY=json.dumps(entry),
            REGISTRY=registry,
            HF_HOME=str(project.root),
        )
        assert (digest_of_tag(entry["tags"][-1]) is None) == bool(entry["verify"])
        attested = dict(re.findall("(?m)^(name|digest)=(.*)", said))
        assert digest_of_tag("{name}@{digest}".format(**attested))
    again = workflow(project, "publish", ENTRY=json.dumps(entries[-1]), REGISTRY=registry)
    assert "digest=" not in again
    assert "| plain | plain-" in workflow(project, "published", REGISTRY=registry)
    assert "any=false" in workflow(project, "matrix", SINCE=head)
    project.recipe(
        "plain", base=published_base, serve={"model": "m", "speculative": {"method": "eagle3"}}
    )
    summary = workflow(project, "check", 1, SINCE=head)
    assert "| **plain** | **FAILS** |" in summary and "gated" not in summary
    assert "needs a draft" in workflow(project, "drift")
