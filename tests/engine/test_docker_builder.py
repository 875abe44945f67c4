import contextlib
import json
import os
import pty
import socket
import subprocess
from pathlib import Path

import pytest

from tests.fixtures.bases import package
from tests.fixtures.registry import digest_of_tag
from tests.standins.bases import PLATFORM, editable_by_finder
from tests.standins.layouts import Item
from tests.support.project import AWKWARD, NO_ENGINE, NOWHERE, REPO, TOOL, need, run
from tests.support.servers import serving
from vllm_images import Failure, Reporter, open_project
from vllm_images.containers.engine import Engine
from vllm_images.containers.events import follow
from vllm_images.errors import NotFound
from vllm_images.oci.layout import open_layout

FOREIGN = "linux/s390x"


def test_no_engine(project, small_base):
    project.recipe(base=small_base)
    assert (
        "no Docker engine answers"
        in project.cli("build", "t", "--builder", "docker", env=NO_ENGINE, code=3).stderr
    )
    log = project.cli("build", "t", env=NO_ENGINE, code=3).stderr
    assert "no Docker engine answers" in log and "OUTPUT=" in log and "reading" not in log
    log = project.cli("build", "t", "--output", "out.tar", env=NO_ENGINE).stderr
    assert "with the embedded builder: no Docker engine" in log


def test_no_permission(project, tmp_path):
    project.recipe()
    # Root may open any socket, unless it gives up that power.
    powerless = (
        [need("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
        if os.geteuid() == 0
        else []
    )
    with socket.socket(socket.AF_UNIX) as locked:
        locked.bind(path := f"/tmp/{project.name}.sock")
        os.chmod(path, 0)
        env = {"DOCKER_HOST": f"unix://{path}"}
        done = run(
            *powerless,
            *TOOL,
            "build",
            "t",
            "--builder",
            "docker",
            env=env,
            cwd=project.root,
            code=None,
        )
        os.unlink(path)
    assert (done.returncode, "no permission to use the Docker engine" in done.stderr) == (3, True)


def test_no_such_base_and_an_unreachable_one(project, builder, registry):
    project.recipe(base=f"{registry}/no/such:1")
    assert "no such image" in project.cli("build", "t", "--builder", builder, code=2).stderr
    project.recipe(base=f"{NOWHERE}/base:1")
    log = project.cli("build", "t", "--builder", builder, code=3).stderr
    assert "cannot reach" in log and "BASE=" in log and "make demo" in log


def test_a_missing_layout_is_not_looked_for_in_a_registry(docker, project, monkeypatch):
    project.recipe(base="oci:missing")  # which would also parse as the Docker Hub image oci
    monkeypatch.delattr(Engine, "pull")
    with pytest.raises(NotFound, match="not a folder with an OCI layout"):
        open_project(project.root).build("t", builder="docker")


def test_a_foreign_platform_with_no_emulation(docker, project, standins):
    foreign = bytearray(Path(need("env")).read_bytes())
    foreign[18:20] = b"\xfe\xff"  # the ELF header's machine: one that nothing emulates
    project.recipe(
        base=standins.base({standins.system.python: Item(bytes(foreign), 0o755)}, on=FOREIGN),
        platform=FOREIGN,
    )
    assert "no emulation" in project.cli("build", "t", "--builder", "docker", code=3).stderr
    assert (
        f"embedded builder: the Docker engine cannot run {FOREIGN}"
        in project.cli("build", "t").stderr
    )


def test_a_platform_that_the_base_lacks_is_refused(
    docker, builder, project, published_base, small_base
):
    for base in (published_base, docker.load(small_base)):
        project.recipe(base=base, platform=FOREIGN)
        log = project.cli("build", "t", "--builder", builder, code=2).stderr
        assert f"has no image for {FOREIGN}; it offers {PLATFORM}" in log


def test_a_changed_flag_repeats_no_patch_step(docker, project, small_base):
    project.edit("fix", "'old'", f"'{project.name}'")
    project.recipe(base=small_base, patches="fix")
    assert "applied 1 of 1" in project.cli("build", "t", "--builder", "docker").stderr
    project.recipe(
        base=small_base, patches="fix", serve={"model": "m", "args": {"a": 1}}, env={"B": "1"}
    )
    log = project.cli("build", "t", "--builder", "docker").stderr
    assert "applied 1 of 1" not in log and "patch fix: needed, and applied" in log


def test_a_dropped_flag_fails_before_the_build_unless_waived(docker, builder, project, day_zero):
    project.recipe(base=day_zero, serve={"model": "m", "args": {"disable-log-requests": True}})
    log = project.cli("build", "t", "--builder", builder, code=1).stderr
    assert "did you mean --enable-log-requests?" in log and "applying the patches" not in log
    assert "waived" in project.cli("build", "t", "--builder", builder, "--skip-serve-check").stderr


@pytest.mark.parametrize("buildkit", ["0", "1"])
def test_plain_docker_builds_the_rendered_folder_and_never_changes_the_user(
    docker, buildx, project, standins, buildkit
):
    project.edit("fix", "'old'", "'new'")
    build = ["build", "--network", "none", "--tag", project.name, project.root / "images/t"]
    env = {"DOCKER_BUILDKIT": buildkit}
    for user in ("", "app"):
        base = docker.load(standins.base(package(standins.system.site), User=user))
        project.recipe(
            base=base, patches="fix", env={"A": AWKWARD + "\\"}, description=AWKWARD + "\\"
        )
        project.cli("render")
        if user:
            refusal = docker(*build, env=env, code=1)
            assert "--build-arg BASE_USER" in refusal.stdout + refusal.stderr
        docker(*build, *(["--build-arg", f"BASE_USER={user}"] if user else []), env=env)
        settings = docker.settings(project.name)
        assert (settings.get("User") or "") == user
        assert settings["Labels"]["org.opencontainers.image.description"] == AWKWARD + "\\"
        assert docker.started(project.name)["env"]["A"] == AWKWARD + "\\"
        assert docker.python(project.name, "import vllm.a; print(vllm.a.VALUE)") == "new"


def test_the_bake_file_builds_under_buildx_with_the_tags_that_pull_expects(
    docker, buildx, project, registry, published_base
):
    project.recipe("v1.0", base=published_base)
    project.cli("lock")
    bake = project.cli("matrix", "--format", "bake", "--registry", registry).stdout
    project.write("bake.json", bake.encode())
    docker("buildx", "bake", "--file", "bake.json", "--push", cwd=project.root)
    immutable, moving = json.loads(bake)["target"]["v1_0"]["tags"]
    assert digest_of_tag(immutable) == digest_of_tag(moving) is not None
    assert project.cli("pull", "v1.0", "--registry", registry).stdout.strip() == immutable


def test_output_is_an_archive_for_docker_and_oci_tools(docker, builder, project, small_base):
    project.recipe(base=small_base)
    tags = project.build("--builder", builder, "--output", "out.tar")["tags"]
    docker("rmi", *tags, code=None)
    docker("load", "--input", project.root / "out.tar")
    assert docker.started(tags[0])["argv"] == ["vllm", "serve", "org/model"]
    for name in ("oci-archive:out.tar", "oci-archive:out.tar:t"):
        run(need("skopeo"), "--insecure-policy", "copy", name, "dir:copy", cwd=project.root)


def test_apptainer_imports_an_archive(project, small_base, standins, tmp_path):
    project.edit("fix", "'old'", "'new'")
    project.recipe(base=small_base, patches="fix")
    project.build("--output", "out.tar", env=NO_ENGINE)
    env = {"APPTAINER_CACHEDIR": str(tmp_path / "cache"), "APPTAINER_TMPDIR": str(tmp_path)}
    for form in ("oci-archive", "docker-archive"):
        run(
            need("apptainer"),
            "build",
            "--sandbox",
            tmp_path / form,
            f"{form}:out.tar",
            cwd=project.root,
            env=env,
        )
        assert (
            tmp_path / f"{form}{standins.system.site}/vllm/a.py"
        ).read_text() == "VALUE = 'new'\n"


@pytest.mark.parametrize("name", ["images", "team/images"])
def test_the_projects_local_name_is_never_sent_anywhere(docker, project, name):
    project.write("vllm-images.yaml", f"name: {name}")
    project.recipe()
    commands = [
        ["inspect", f"{name}:x"],
        ["inspect", "t"],
        ["run", "t", "--image", f"{name}:x"],
        ["verify", "t", "--image", f"{name}:x"],
    ]
    commands += [["check", "--against", f"{name}:x"], ["build", "t", "--base", f"{name}:x"]]
    with serving(lambda request: request.reply(502)) as proxy:
        env = dict.fromkeys(docker.no_hub, f"http://{proxy.address}") | {
            "HF_HOME": str(project.root)
        }
        for command in commands:
            assert "is not in the local engine" in project.cli(*command, env=env, code=1).stderr
        project.cli("build", "t", "--push", "--tag", f"{name}:x", env=env, code=2)
        assert proxy.seen == []
        project.cli("inspect", "another:x", env=env, code=3)
        assert proxy.seen  # so the proxy does see what is meant for Docker Hub
    for form, never in {
        "docker": "--pull never",
        "compose": "pull_policy: never",
        "k8s": "Policy: Never",
    }.items():
        assert never in project.cli("run", "t", "--print", form).stdout
        assert never not in project.cli("run", "t", "--print", form, "--registry", NOWHERE).stdout


def test_auto_leaves_to_docker_a_base_that_only_a_container_understands(
    docker, project, standins, registry
):
    site = standins.system.site
    hook = editable_by_finder(site, "vllm", "/checkout/vllm")
    hook = {
        path.replace("__editable__", "own"): text.replace("__editable__", "own")
        for path, text in hook.items()
    }
    project.edit("fix", "'old'", "'new'")
    for base, cause in (
        (standins.base(package("/checkout") | hook), "must be run to find out"),
        (standins.base(package(site), OnBuild=[f"ENV A={project.name}"]), "ONBUILD"),
    ):
        project.recipe(base=base, patches="fix")
        push = ["--push", "--registry", registry]
        assert cause in project.cli("build", "t", "--builder", "embedded", *push, code=2).stderr
        built = project.build(*push)
        assert built["builder"] == "docker"
        assert docker.python(built["tags"][0], "import vllm.a; print(vllm.a.VALUE)") == "new"


def test_auto_leaves_to_the_engine_a_registry_that_it_cannot_reach_itself(
    docker, project, standins
):
    project.recipe(base=standins.base(package(standins.system.site, project.name)))
    log = project.cli("build", "t", "--push", "--tag", f"{NOWHERE}/x:1", code=3).stderr
    assert "with the docker builder: cannot reach" in log


def test_a_failed_unpack_that_is_told_only_in_text_is_a_failure(docker, small_base, monkeypatch):
    """Docker 26 sends an error. Later releases, which cannot be had here, send these lines."""
    lines = ["Loaded image ID: sha256:1\n", "Error unpacking image sha256:1: no space left\n"]
    monkeypatch.setattr(
        docker.engine.api, "load_image", lambda *_, **__: [{"stream": x} for x in lines]
    )
    monkeypatch.setattr(docker.engine, "find_copy", lambda *_: None)
    with pytest.raises(Failure, match="no space left") as failure:
        docker.engine.load(open_layout(small_base, REPO, None), Reporter())
    assert failure.value.exit_code == 1


def test_progress_with_its_zero_fields_left_out_is_followed():
    events = [{"status": "Pushing", "id": "a", "progressDetail": {"total": 5}}, {"status": "done"}]
    assert follow(events, "push", Reporter()) == [{"status": "done"}]


def test_a_terminal_gets_live_progress(project, small_base, tmp_path):
    project.recipe(base=small_base)
    reader, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "VLLM_IMAGES_CACHE": str(tmp_path)}
    with subprocess.Popen(
        [*TOOL, "check"], cwd=project.root, env=env, stderr=terminal, stdout=subprocess.DEVNULL
    ) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(reader, 4096):
                shown += chunk
    assert process.returncode == 0 and b"\x1b[" in shown and b"reading layer" in shown
