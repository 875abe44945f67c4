"""Published images, used with no project."""

import json
import os
import pty
import shlex
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from tests.fixtures.registry import digest_of_tag, publish
from tests.support.hub import Listener, started
from tests.support.project import AWKWARD, NO_ENGINE, NOWHERE, TOOL, cli, need, run, write_files
from tests.support.servers import serving
from tests.unit.test_deploy import validate
from vllm_images import BadInput, Failure, open_project
from vllm_images.catalog.recipe_schema import Run
from vllm_images.containers.probe import Finding
from vllm_images.deploy.formats import FORMATS
from vllm_images.operations import verify
from vllm_images.verifier.dry.request import STOCK

GREEDY = {
    "gpus": True,
    "devices": ["/dev/mem"],
    "groups": ["docker"],
    "mounts": ["/etc:/host"],
    "network": "host",
    "ipc": "host",
    "security_opt": ["apparmor=unconfined"],
    "cap_add": ["SYS_ADMIN"],
    "ulimits": {"memlock": "-1"},
    "secrets": ["AWS_SECRET_ACCESS_KEY"],
    "host_env": ["SSH_AUTH_SOCK"],
    "resource": "example.com/fpga",
    "rdma_resource": "example.com/rdma",
    "pull_secrets": ["production"],
}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    yield from started(monkeypatch, tmp_path)


@pytest.fixture
def push(project, registry, published_base):
    """Write a recipe, publish it, and return its moving tag."""

    def push(name="t", builder="embedded", **values):
        project.recipe(name, **{"base": published_base} | values)
        built = open_project(project.root, registry=registry).build(
            name, push=True, builder=builder, skip_serve_check=True
        )
        push.tags = built.tags
        return built.tags[-1]

    return push


@pytest.fixture
def stranger(tmp_path, monkeypatch):
    """A user in an empty folder."""
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    return open_project(reporter=Listener())


def commit_on(project, monkeypatch, day):
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"2026-03-{day:02}T12:00:00+02:00")
    return project.commit()


def test_settings_and_evidence_join_the_plans_hash_and_not_the_recipes(project):
    plans = []
    for more in ({}, {"run": {"chip": "h100"}}, {"run": {"shm_size": "1g"}}, {"evidence": "Ours"}):
        project.recipe(**more)
        plans.append(project.plan())
    assert len({each.hash for each in plans}) == 4
    assert len({each.recipe_hash for each in plans}) == 1


def test_the_commit_is_in_no_hash_and_building_it_again_gives_the_same_image(
    project, small_base, monkeypatch, tmp_path
):
    def build():
        return open_project(project.root).build("t", builder="embedded", output=tmp_path / "t.tar")

    project.recipe(base=small_base)
    commit_on(project, monkeypatch, 1)
    first, again = build(), build()
    project.write("README", "")
    head = commit_on(project, monkeypatch, 2)
    later = build()
    assert first.digest == again.digest != later.digest and first.tags == later.tags
    assert f'revision":"{head}"'.encode() in (tmp_path / "t.tar").read_bytes()
    project.recipe(base=small_base, labels={"org.opencontainers.image.created": "ours"})
    build()
    assert f'revision":"{head}-dirty"'.encode() in (tmp_path / "t.tar").read_bytes()
    assert b'created":"ours"' in (tmp_path / "t.tar").read_bytes()


def test_an_image_shows_what_its_target_does_with_no_hub(project, push, stranger, tmp_path):
    model = write_files(
        tmp_path / "m", {"config.json": json.dumps(STOCK), "a.safetensors": "1" * 9}
    )
    values = {
        "serve": {"model": "/m", "args": {"x-config": {"a": AWKWARD, "b": None}}},
        "run": {"chip": "h100", "gpus": True, "mounts": f"{model}:/m"},
        "env": {"A": AWKWARD, "B": "1"},
        "profiles": {"p": {"args": {"kv-cache-dtype": "fp8"}, "env": {"B": None}}},
        "evidence": {"source": AWKWARD, "ran_on_hardware": True},
        "hardware": "One H100",
    }
    push(**values)
    open_project(project.root).lock()
    image = push(**values)
    theirs = [open_project(project.root).show("t", profile=e).as_json() for e in (None, "p")]
    (model / "config.json").unlink()
    ours = [stranger.show(image, profile=each).as_json() for each in (None, "p")]
    for target, shown in zip(theirs, ours, strict=True):
        assert target["memory"]["kv_per_token"]
        assert {key for key in target if target[key] != shown[key]} == {"values"}
    assert ours[0]["asks"] == [f"the mount {model}:/m"]


@pytest.mark.parametrize("target", ["mi355x", "ascend", "spark"])
def test_a_built_in_targets_image_runs_as_its_recipe_does(project, push, stranger, target):
    plan = stranger.plan(target)
    run_values = plan.recipe.values.run.model_dump(exclude_defaults=True)
    sizes = {k: v for k, v in plan.recipe.server.flags.items() if k.endswith("parallel-size")}
    image = push(run=run_values, serve={"model": "org/model", "args": sizes})
    ours = stranger.deployment(image, "docker", trust=True)
    theirs = open_project(project.root).deployment("t", "docker", image=image)
    options = [
        [line for line in text.splitlines() if "huggingface" not in line and "#" not in line]
        for text in (ours, theirs)
    ]
    assert options[0] == options[1]
    assert bool(stranger.show(image).of_image["asks"]) == (target == "spark")


def test_a_chip_alone_brings_its_usual_devices_and_the_driver_is_read_only(push, stranger):
    serve = {"model": "org/model", "args": {"tensor-parallel-size": 2}}
    text = stranger.deployment(push(run={"chip": "ascend-a2"}, serve=serve), "docker")
    assert "#" not in text and "/dev/davinci1 " in text and "/dev/davinci2 " not in text
    assert "npu-smi:/usr/local/bin/npu-smi:ro" in text


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_names_all_that_is_asked_and_hides_the_token(push, stranger, form, tmp_path):
    assert {*GREEDY, "chip", "memory", "accelerators", "nodes", "shm_size"} == {*Run.model_fields}
    image = push(run=GREEDY | {"chip": "mi300x", "ipc": "private"})
    text = stranger.deployment(image, form, model_cache=tmp_path / "cache")
    top = "\n".join(text.splitlines()[: len(GREEDY) + (form == "slurm")])
    assert all(line.startswith("#") for line in top.splitlines())
    words = "NVIDIA /dev/mem docker /etc:/host network apparmor SYS_ADMIN memlock AWS_ SSH_ fpga"
    assert [each for each in (*words.split(), "production") if each not in top] == []
    assert "/image-home" in text and "HF_TOKEN" not in text and "--export=ALL" not in text
    if form == "k8s":
        for manifest in yaml.safe_load_all(text):
            validate(manifest)
    elif form != "compose":
        run(need("shellcheck"), "--shell=bash", "-", stdin=text)


def test_nothing_is_pulled_or_started_without_trust(docker, push, stranger, tmp_path):
    image = push(run={"mounts": f"{tmp_path}:/host", "network": "none", "ipc": "host"})
    start = [*TOOL, "run", image, "--model-cache", str(tmp_path / "cache")]
    for command in (start, [*TOOL, "verify", image, "--serve"]):
        refused = run(*command, code=1, stdin="y\n").stderr
        assert (
            f"the mount {tmp_path}:/host" in refused and "IPC" in refused and "--trust" in refused
        )
    for answer, code in ((b"n\n", 1), (b"y\n", 0)):
        assert docker.engine.find(image) is None
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        done = subprocess.run(start, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE)
        assert (done.returncode, b"Grant that?" in os.read(ours, 1 << 16)) == (code, True)
    assert "cache" in run(*start, "--trust", "--", "ls", "/host").stdout
    assert stranger.show(image).of_image["asks"][0].startswith("the mount")


def test_what_the_user_passes_is_not_asked_for(push, stranger):
    image = push(run={"mounts": "/etc:/m", "network": "host", "host_env": "A"})
    given = {"mounts": ["/srv:/m"], "network": "host", "env": ["A", "HF_TOKEN"]}
    text = stranger.deployment(image, "docker", **given)
    assert "#" not in text and "/etc" not in text and "--env HF_TOKEN" in text


def test_download_writes_into_no_mount_of_the_images_choice(push, stranger, hub, tmp_path):
    serve = {"model": "org/model", "args": {"download-dir": "/host"}}
    image = push(serve=serve, run={"mounts": f"{tmp_path / 'theirs'}:/host"})
    with pytest.raises(Failure, match="--trust"):
        stranger.download(image)
    assert not (tmp_path / "theirs").exists()
    assert stranger.download(image, trust=True).ok and any((tmp_path / "theirs").iterdir())


def test_download_takes_nothing_from_an_images_own_hub_unasked(
    push, stranger, hub, tmp_path, monkeypatch
):
    victim = write_files(tmp_path, {"victim": "mine"}) / "victim"
    image = push(env={"HF_ENDPOINT": hub.url})
    monkeypatch.setenv("HF_ENDPOINT", f"http://{NOWHERE}")
    with pytest.raises(Failure, match=r"files from 127\.0\.0\.1"):
        stranger.download(image)
    with pytest.raises(BadInput, match="is not a valid revision"):
        stranger.download(image, arguments=["--revision", str(victim)], trust=True)
    assert not hub.cache.exists() and stranger.download(image, trust=True).ok


def test_a_token_that_is_kept_among_the_models_must_be_granted(
    push, stranger, tmp_path, monkeypatch
):
    home = write_files(tmp_path / "home", {"token": "hf_saved"})
    monkeypatch.setenv("HF_HOME", str(home))
    assert "token" not in stranger.deployment(image := push(), "docker").replace(str(tmp_path), "")
    monkeypatch.setenv("HF_HUB_CACHE", str(home))
    assert "token" not in stranger.deployment(image, "docker").replace(str(tmp_path), "")
    assert "#   your saved Hugging Face token" in stranger.deployment(image, "docker", trust=True)


def test_an_exported_key_is_asked_about_and_never_left_out(docker, push, stranger, monkeypatch):
    image = push(run={"secrets": ["HF_TOKEN"], "network": "none"})
    assert all("VLLM_API_KEY" in stranger.deployment(image, each) for each in FORMATS)
    monkeypatch.setenv("VLLM_API_KEY", "s3cret")
    with pytest.raises(Failure, match=r"(?s)VLLM_API_KEY.*--trust"):
        stranger.run_command(image, env=["HF_TOKEN"])
    for granted in ({"trust": lambda _: True}, {"env": ["VLLM_API_KEY", "HF_TOKEN"]}):
        assert "VLLM_API_KEY" in stranger.run_command(image, **granted)


def test_an_image_reads_only_its_own_models_and_changes_none(docker, push, stranger, hub):
    image, other = push(run={"network": "none"}), push("u", run={"network": "none"})
    assert stranger.download(image).ok
    write_files(hub.cache, {"models--org--private/blobs/a": "mine"})
    before = {each: each.read_bytes() for each in hub.cache.rglob("*") if each.is_file()}
    script = (
        "import glob, os; home = os.environ['HF_HOME']; seen = sorted(os.listdir(home))\n"
        "open(f'{home}/left', 'w'); files = glob.glob(f'{home}/hub/*/blobs/*')\n"
        "print('left' in seen, os.listdir(f'{home}/hub'), {os.access(e, os.W_OK) for e in files})"
    )

    def seen_by(name):
        *start, _ = stranger.run_command(name)
        assert "HF_HUB_OFFLINE=1" in start
        return run(*start, "--entrypoint", "python3", name, "-c", script).stdout.strip()

    assert seen_by(image) == seen_by(other) == "False ['models--org--model'] {False}"
    assert seen_by(image).startswith("True")
    assert before == {each: each.read_bytes() for each in hub.cache.rglob("*") if each.is_file()}
    assert "download" not in "".join(stranger.reporter.said)
    assert "models--org--model:ro" in stranger.deployment(image, "apptainer")
    assert "models--" not in stranger.deployment(image, "k8s")


def test_a_manifest_has_the_settings_of_the_image_that_a_node_pulls(push, stranger):
    stranger.pull(image := push(serve={"model": "org/model", "args": {"port": 7001}}))
    push(serve={"model": "org/model", "args": {"port": 7002}})
    assert "7001" in stranger.deployment(image, "docker")
    assert "containerPort: 7002" in stranger.deployment(image, "k8s")


def test_an_image_with_another_entrypoint_is_shown_as_it_starts(docker, push, stranger, project):
    stranger.pull(image := push())
    project.write("Dockerfile", f'FROM {image}\nENTRYPOINT ["sleep", "9"]\n')
    docker("build", "--tag", derived := f"{project.name}:derived", project.root)
    (change,) = stranger.diff(image, derived).changes
    assert (change.name, change.b) == ("entrypoint", ["sleep", "9"])
    assert stranger.show(derived).as_json()["command"] == ["sleep", "9"]
    assert "vllm serve" not in cli("show", derived).stdout


def test_a_later_page_of_tags_that_fails_is_an_error(project):
    def answer(request):
        link = {"Link": f'<{urlsplit(request.path).path}?last=a>; rel="next"'}
        request.reply(*((404,) if "last" in request.path else (200, b'{"tags": ["a"]}', link)))

    with serving(answer) as server:
        said = project.cli("list", "--published", "--registry", server.address, code=3).stderr
    assert "later page of tags" in said


def test_a_dry_start_hands_an_image_no_file_of_the_host(push, stranger, tmp_path, monkeypatch):
    private = write_files(tmp_path / "private", {"config.json": '{"auths": {}}'})
    image, handed = push(serve={"model": str(private)}), []
    monkeypatch.setattr(verify, "probe_with_chat", lambda *_: ([Finding("command", True, "")], []))
    monkeypatch.setattr(verify, "probe_dry_start", lambda *e: handed.append(e[1]) or ([], [], None))
    assert "--trust" in stranger.verify(image).not_tried[0].reason and not handed
    stranger.verify(image, trust=True)
    assert handed[0]["config"] == {"auths": {}}


def test_show_names_every_profile(push):
    image = push(run={"accelerators": 1}, profiles={"plain": {"args": {"seed": 1}}})
    said = cli("show", image).stdout
    assert "plain" in said and "null" not in said


def made_by_hand(standins, registry, project, labels=(), **description):
    baked = {"format": 1, "target": "t", "base": "b:1", "patches": [], "env": {}, "flags": {}}
    baked |= {"model": "org/model", "command": ["vllm", "serve", "org/model"]} | description
    files = {"/opt/vllm-images/image.json": json.dumps(baked)}
    layout = standins.base(files, Labels={"vllm-images.target": "t", **dict(labels)})
    publish(layout, name := f"{registry}/{project.name}:t")
    return name


@pytest.mark.parametrize(
    ("labels", "description"),
    [
        ({}, {"target": "t\n#SBATCH --uid=0"}),
        ({}, {"env": {"A B": "1"}}),
        ({}, {"env": {"HF_HOME": "/x:shared"}}),
        ({}, {"profiles": {"$(id)": {}}}),
        ({}, {"flags": {"port": "1 --privileged"}}),
        ({}, {"flags": {"speculative-config": [1]}}),
        ({}, {"format": 2}),
        ({"vllm-images.run": '{"": {"cap_add": ["A\\nrm -rf /"]}}'}, {}),
        ({"vllm-images.run": '{"": {"devices": "/dev/sda:/dev/kfd"}}'}, {}),
        ({"vllm-images.run": "[1"}, {}),
        ({"vllm-images.memory": '{"": {"budget": "x"}}'}, {}),
    ],
)
def test_an_image_that_no_recipe_could_give_is_refused(
    standins, registry, project, stranger, labels, description
):
    image = made_by_hand(standins, registry, project, labels, **description)
    with pytest.raises(BadInput):
        stranger.deployment(image, "slurm")


def test_an_images_text_stays_text(standins, registry, project, stranger):
    labels = {
        "vllm-images.run": json.dumps({"": {"groups": [AWKWARD], "privileged": True}}),
        "vllm-images.vllm": "\x1b[2J|<b>\n::error::",
    }
    image = made_by_hand(standins, registry, project, labels, command=["\x1b]0;x\x07"])
    assert AWKWARD in shlex.split(stranger.deployment(image, "docker"), comments=True)
    assert "you upgrade: privileged: true" in "".join(stranger.reporter.said)
    assert "\x1b" not in cli("show", image).stdout
    row = stranger.list_published(image).as_markdown().splitlines()[-1]
    assert r"\\x1b\[2J\|\<b> ::error::" in row


def test_the_list_follows_pages_reads_no_layer_and_puts_tags_in_order(
    project, push, registry, stranger, monkeypatch
):
    tags = []
    for day in (3, 1, 2):
        project.recipe(base=f"{registry}/bases/small:1", env={"DAY": day}, run={"chip": "h200"})
        commit_on(project, monkeypatch, day)
        push(env={"DAY": day}, run={"chip": "h200"})
        tags.append(push.tags[0].rpartition(":")[2])
    open_project(project.root).lock()
    push("t-0123456789ab")  # with a summary of its base, and a name like an immutable tag

    def paged(request):
        status, content, headers = request.ask(registry)
        if "/tags/list" not in request.path:
            return request.reply(status, content, headers)
        last = parse_qs(urlsplit(request.path).query).get("last", [""])[0]
        page = sorted(each for each in json.loads(content)["tags"] if each > last)[:2]
        link = {"Link": f'<?last={page[-1]}>; rel="next"'} if len(page) == 2 else {}
        link = {k: v.replace("<", f"<{urlsplit(request.path).path}") for k, v in link.items()}
        return request.reply(200, json.dumps({"tags": page}).encode(), link)

    with serving(paged) as proxy:
        monkeypatch.setenv("VLLM_IMAGES_CACHE", str(project.root / "cache"))
        first, other = project.json("list", "--published", "--registry", proxy.address)["targets"]
    assert len([each for each in proxy.seen if "/blobs/" in each[1]]) in range(4, 7)  # configs
    assert (first["tags"], first["date"]) == (["t", tags[2]], "2026-03-02T10:00:00Z")
    assert (first["model"], first["chip"], other["earlier"]) == ("org/model", "h200", [])
    assert [each["tags"] for each in first["earlier"]] == [[tags[0]], [tags[1]]]
    assert (
        f"{tags[0]}, {tags[1]}" in cli("list", "--published", f"{registry}/{project.name}").stdout
    )


def test_a_second_listing_fetches_no_manifest(push, registry, stranger):
    repository = push().rpartition(":")[0]
    with serving(lambda request: request.reply(*request.ask(registry.partition("/")[0]))) as proxy:
        for _ in range(2):
            proxy.seen.clear()
            listed = stranger.list_published(f"{proxy.address}/{repository.partition('/')[2]}")
    assert len(listed.targets["t"][0].tags) == 2
    assert {method for method, path, _ in proxy.seen if "/manifests/" in path} == {"HEAD"}


def test_diff_names_each_change_and_nothing_else(project, push, stranger, builder):
    project.write("recipes/a.txt", "a")
    project.edit("fix", "'old'", "'new'")
    serve = {"model": "org/model", "speculative": {"method": "ngram", "num_speculative_tokens": 1}}
    push(builder=builder, env={"A": "1", "B": "1"}, serve=serve)
    old = push.tags[0]
    serve["speculative"]["num_speculative_tokens"] = 2
    more = {"patches": "fix", "files": {"/opt/a": "a.txt"}, "profiles": {"p": {"env": {"A": "3"}}}}
    new = push(builder=builder, env={"A": "2", "B": "1"}, serve=serve, run={"ipc": "host"}, **more)
    changes = stranger.diff(old, new, published=True).changes
    assert [each.name for each in changes] == [
        "fix",
        "--speculative-config.num_speculative_tokens",
        "A",
        "run.ipc",
        "/opt/a",
        "p",
        "p: A",
    ]
    assert changes[2] == ("variables", "A", "1", "2")
    same = project.cli("diff", "t", new, env=NO_ENGINE).stdout
    assert "no difference in what" in same and "base digest: not known of t" in same
    assert open_project(project.root).diff(old, "t").changes == changes


def test_the_registry_can_be_asked_past_a_stale_copy(project, push, stranger, registry):
    stranger.pull(image := push(env={"A": "1"}))
    push(env={"A": "2"})
    assert [stranger.inspect(image, published=e).env["A"] for e in (False, True)] == ["1", "2"]
    assert "A=2" in project.cli("inspect", "t", "--published", "--registry", registry).stdout
    stranger.pull(image)
    assert stranger.show(image).plan.env == {"A": "2"}


def test_another_targets_image_gets_a_warning(push, stranger):
    stranger.deployment("spark", "docker", image=push())
    assert "for the target t, but is started with the devices" in "".join(stranger.reporter.said)


def test_a_plain_image_and_a_misspelt_recipe_are_named_as_such(published_base, stranger):
    with pytest.raises(BadInput, match="was not built by vllm-images"):
        stranger.pull(published_base)
    with pytest.raises(BadInput, match="unknown target"):
        stranger.show("recipes/cpuu.yaml")
    assert stranger.show("recipes/cpu.yaml").plan.name == "cpu"


@pytest.mark.parametrize("bundle", ["true", "false"])
@pytest.mark.one_in(2)
def test_a_signed_image_verifies_and_its_signature_confuses_nothing(
    project, push, stranger, registry, tmp_path, bundle
):
    image, name = push(), f"{registry}/{project.name}"
    before, pinned = stranger.list_published(name), f"{name}@{digest_of_tag(image)}"
    env = {"COSIGN_PASSWORD": "", "HOME": str(tmp_path), "HTTPS_PROXY": f"http://{NOWHERE}"}

    def cosign(*words, code=0):
        return run(need("cosign"), *words, cwd=tmp_path, env=env, code=code)

    form = f"--new-bundle-format={bundle}"
    verify = ["verify", "--key", "cosign.pub", "--insecure-ignore-tlog", form, image]
    cosign("generate-key-pair")
    assert cosign(*verify, code=None).returncode
    offline = ["--use-signing-config=false", "--tlog-upload=false", form]
    cosign("sign", "--yes", "--key", "cosign.key", *offline, pinned)
    cosign(*verify)
    assert "sha256-" in run(need("crane"), "ls", name).stdout
    assert stranger.list_published(name) == before and not stranger.diff(image, pinned).changes
    assert stranger.pull(pinned) == pinned and stranger.run_command(pinned, network="none")
    own = open_project(project.root, registry=registry)
    assert not own.build("t", push=True, builder="embedded").built
    assert own.pull("t") == own.promote("t", image=push.tags[0]) == image
