"""A built image under a real engine, by every way of starting it."""

import json
import subprocess

import pytest

from tests.fixtures.bases import package
from tests.fixtures.engine import eventually
from tests.fixtures.registry import free_port
from tests.support.project import AWKWARD, TOOL, ProjectFolder, after, cli, run
from vllm_images import open_project

SERVE = {"model": "org/model", "args": {"x-config": {"a": AWKWARD}, "tensor-parallel-size": 2}}
GIVEN = ["--y-config", json.dumps({"b": AWKWARD}, ensure_ascii=False), "--word", "no"]


@pytest.fixture(scope="module")
def built(docker, small_base, tmp_path_factory):
    project = ProjectFolder(tmp_path_factory.mktemp("running"))
    project.recipe(base=small_base, serve=SERVE, run={"network": "none", "devices": ["/dev/zero"]})
    project.image = project.build()["tags"][-1]
    return project


def start(docker, project, how, arguments, env):
    if how == "run":
        return project.cli("run", "t", *arguments, env=env)
    text = project.cli("run", "t", "--print", how, *arguments).stdout
    if how == "docker":
        return run("sh", "-c", text, env=env)
    project.write("compose.yaml", text.encode())
    compose = ["compose", "--project-name", project.name]
    try:
        docker(*compose, "up", "--exit-code-from", "t", cwd=project.root, env=env)
        return docker("logs", f"{project.name}-t-1")
    finally:
        docker(*compose, "down", cwd=project.root)


@pytest.mark.parametrize("how", ["run", "docker", "compose"])
def test_every_format_keeps_text_passes_secrets_and_gives_shared_memory(
    docker, built, tmp_path, how
):
    arguments = ["--model-cache", tmp_path / "my $cache", "-e", "VLLM_PORT=tcp://x:1", "--", *GIVEN]
    done = start(docker, built, how, arguments, {"HF_TOKEN": "s3cret", "X": "expanded"})
    got = json.loads(done.stdout)
    assert json.loads(after(got["argv"], "--x-config")) == {"a": AWKWARD}
    assert got["argv"][-4:] == GIVEN
    assert "VLLM_PORT" not in got["env"] and "/dev/shm" not in done.stderr
    assert got["env"]["HF_TOKEN"] == "s3cret" and "s3cret" not in done.stderr
    assert (tmp_path / "my $cache").is_dir()
    assert ("will first download org/model" in done.stderr) == (how == "run")


@pytest.mark.parametrize("target", ["mi355x", "spark", "ascend"])
def test_compose_accepts_the_shipped_targets(docker, docker_compose_file, target):
    text = cli("run", target, "--print", "compose").stdout
    resolved = docker(
        "compose",
        "--profile",
        "*",
        "--file",
        "-",
        "config",
        stdin=text,
        env={"MASTER_ADDR": "head"},
    )
    assert "ipc: host" in resolved.stdout


def test_a_shell_runs_as_pid_1(docker, built):
    assert (
        docker.run(built.image, "bash", options=["--interactive"], stdin="echo $$").stdout == "1\n"
    )


def test_the_launcher_warns_of_a_small_shm(docker, built):
    assert "/dev/shm has 64 MB" in docker.run(built.image).stderr
    assert "/dev/shm" not in docker.run(built.image, "-tp", "1").stderr


@pytest.mark.parametrize(
    "options",
    [
        ["--user", "1002700000:0"],
        ["--read-only"],
        ["--read-only", "--user", "1002700000:0", "--tmpfs", "/tmp"],
    ],
)
def test_it_starts_as_a_strange_user_or_on_a_read_only_root(docker, built, options):
    assert docker.started(built.image, options=options)["user"]
    docker.run(built.image, "bash", "-c", "echo > ~/.cache-probe", options=options)


def test_the_server_is_pid_1_gets_sigterm_and_health_follows_its_port(docker, built):
    with docker.listening(
        built.image, "--port", "9123", options=["--read-only", "--health-interval", "200ms"]
    ) as container:
        eventually(
            lambda: (
                docker("inspect", "--format", "{{.State.Health.Status}}", container).stdout
                == "healthy\n"
            )
        )
        assert json.loads(docker("logs", container).stdout)["pid"] == 1
        assert docker("diff", container).stdout == ""  # nothing is patched at start-up
        docker("stop", container)
        assert docker("wait", container).stdout == "42\n"
    assert docker.settings(built.image)["Healthcheck"]["StartPeriod"] == 3600 * 10**9


def test_a_headless_rank_is_healthy_with_no_http(docker, built):
    script = "/opt/vllm-images/serve $0 >/dev/null; /opt/vllm-images/health"
    docker.run(built.image, "bash", "-c", script, "--headless")
    docker.run(built.image, "bash", "-c", script, "--port=1", code=1)


def test_a_missing_device_is_named_before_anything_starts(docker, project):
    project.recipe(run={"devices": ["/dev/no-such-{n}"], "accelerators": 2, "mounts": ["/no/such"]})
    message = project.cli("run", "t", code=1).stderr
    assert "/dev/no-such-0" in message and "/dev/no-such-1" in message and "/no/such" in message


def test_a_stale_local_image_does_not_run(docker, project, small_base):
    project.recipe(base=small_base)
    assert "vllm-images build t" in project.cli("run", "t", code=1).stderr
    project.build("--builder", "embedded")
    project.recipe(base=small_base, env={"A": "1"})
    assert "the recipe has changed since" in project.cli("run", "t", code=1).stderr


def test_an_image_built_on_another_base_runs_with_a_warning(docker, project, small_base, tmp_path):
    project.recipe()
    project.build("--builder", "embedded", "--base", small_base)
    done = project.cli(
        "run", "t", "--network", "host", "--model-cache", tmp_path, "--", "--port", free_port()
    )
    assert "not on the recipe's" in done.stderr


@pytest.mark.parametrize(
    ("more", "finding"),
    [
        ([], "the server exited with code 0"),
        (["-e", "STANDIN_LISTEN=1"], "FAIL completion: /v1/models answered 404"),
    ],
)
def test_verify_serve_fails_with_the_last_lines_and_leaves_no_container(
    docker, built, tmp_path, more, finding
):
    done = built.cli("verify", "t", "--serve", "--model-cache", tmp_path, *more, code=1)
    assert finding in done.stdout and "last lines" in done.stderr and '"argv"' in done.stderr
    assert docker("ps", "--all", "--quiet", "--filter", f"ancestor={built.image}").stdout == ""


def test_verify_serve_stops_its_container_when_it_is_terminated(docker, built, tmp_path):
    def running():
        ours = ["--filter", f"ancestor={built.image}", "--filter", "name=vllm-images-verify"]
        return docker("ps", "--all", "--quiet", *ours).stdout

    # The stand-in listens on 127.0.0.1, so this host never becomes healthy.
    arguments = [
        "verify",
        "t",
        "--serve",
        "--model-cache",
        tmp_path,
        "-e",
        "STANDIN_LISTEN=1",
        "--",
        "--host",
        "127.0.0.2",
    ]
    assert (
        "not healthy after 1 s"
        in built.cli(*arguments[:3], "--timeout", 1, *arguments[3:], code=1).stdout
    )
    with subprocess.Popen([*TOOL, *arguments], cwd=built.root) as process:
        try:
            eventually(lambda: running() and docker("logs", running().strip()).stdout)
        finally:
            process.terminate()
    assert (process.returncode, running()) == (143, "")


def test_verify_finds_a_broken_plugin_and_a_vllm_that_does_not_import(docker, project, small_base):
    project.patch("bad", {"p.py": "import missing_module\ndef register(): pass\n"}, plugin="p.py")
    project.recipe(base=small_base, patches="bad")
    project.build("--builder", "embedded")
    checks = project.json("verify", "t", code=1)["checks"]
    assert [(each["name"], each["ok"]) for each in checks] == [
        ("patches", True),
        ("plugins", False),
        ("command", False),
    ]


def test_verify_fails_an_image_that_lacks_the_recipes_patch(built, project):
    project.edit("fix", "'old'", "'new'")
    project.recipe(patches="fix")
    assert (
        "lacks the current version of the patch fix"
        in project.cli("verify", "t", "--image", built.image, code=1).stdout
    )


def test_the_launcher_starts_by_name_whatever_path_a_scheduler_sets(docker, built):
    options = ["--entrypoint", "/opt/vllm-images/serve", "--env", "PATH=/usr/local/bin"]
    assert docker.started(built.image, options=options)["argv"][2] == "org/model"


def test_compile_caches_survive_a_restart_but_not_a_moved_base(docker, project, standins, tmp_path):
    (cache := tmp_path / "cache").mkdir()
    cache.chmod(0o777)
    count = ["sh", "-c", 'echo x >> "$TRITON_CACHE_DIR/runs"; cat "$TRITON_CACHE_DIR/runs"']

    def runs(*options):
        given = {"model_cache": cache, "arguments": count}
        text = open_project(project.root).deployment("t", "docker", **given)
        return run("sh", "-c", text.replace("--rm", " ".join(["--rm", *options]))).stdout.count("x")

    def build_on(files):
        docker.load(standins.base(package(standins.system.site) | files), base)
        project.build("--builder", "embedded")

    base = f"standin.invalid/{project.name}:moving"
    project.recipe(base=base, run={"network": "none"})
    build_on({})
    assert [runs(), runs("--read-only")] == [1, 2]
    assert [runs("--read-only", "--user=4321") for _ in range(2)] == [1, 2]
    build_on({"/moved": ""})
    assert runs() == 1
