"""A model's config is read from a folder, the lock, the Hugging Face cache or a hub."""

import json
import sys
import time

import pytest
import yaml

from tests.standins.bases import StandIns
from tests.support.project import REPO, run, write_files
from tests.support.servers import serving
from vllm_images.catalog.accelerator import accelerator
from vllm_images.catalog.project import ProjectFiles
from vllm_images.check.answers import unanswered
from vllm_images.errors import BadInput
from vllm_images.models import config_file
from vllm_images.models import hub as hub_module
from vllm_images.models.hub_settings import HubSettings
from vllm_images.workspace import Workspace

CONFIG = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
OTHER = {"architectures": ["Other"], "model_type": "other"}
MAIN = "/org/model/resolve/main/config.json"
COMMIT = "ab" * 20
TOKEN = "hf_" + "x" * 30
ASK = """
import json, sys
from pathlib import Path
from vllm_images.catalog.project import ProjectFiles
from vllm_images.workspace import Workspace
workspace = Workspace(ProjectFiles(Path(sys.argv[1])))
recipes = map(workspace.catalog.recipe, workspace.targets)
lacks = [workspace.served([each])[each.name].model.lack for each in recipes]
print(json.dumps([lacks, sorted({"requests", "huggingface_hub"} & set(sys.modules))]))
"""


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Its `files` hold a config, a status with the hub's error code, or a handler, by path."""

    def answer(request):
        if request.path.startswith("/api/models/"):
            request.reply(
                200, b'[{"type": "file", "path": "a.safetensors", "size": 9, "oid": "0"}]'
            )
            return
        found = server.files.get(request.path, (404, "RepoNotFound"))
        if callable(found):
            found(request)
        elif isinstance(found, tuple):
            request.reply(found[0], headers={"X-Error-Code": found[1]} if found[1] else {})
        else:
            request.reply(200, found if isinstance(found, bytes) else json.dumps(found).encode())

    with serving(answer) as server:
        server.files = {MAIN: CONFIG}
        monkeypatch.setenv("HF_ENDPOINT", f"http://{server.address}")
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("VLLM_IMAGES_CACHE", str(tmp_path / "cache"))
        yield server


def configs_asked(hub):
    return [each for each in hub.seen if not each[1].startswith("/api/")]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return StandIns(tmp_path_factory.mktemp("base")).base()


def served(project, name="t", **values):
    if values:
        project.recipe(name, **values)
    workspace = Workspace(ProjectFiles(project.root))
    return workspace.served([workspace.catalog.recipe(name)])[name]


def serve(model="org/model", speculative=None, **args):
    return {"model": model, "args": args, "speculative": speculative or {}}


def later(monkeypatch, seconds=hub_module.ANSWER_KEPT_S + 1):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + seconds)


def lock(project, *arguments):
    done = project.cli("lock", "--no-index", *arguments)
    return yaml.safe_load((project.root / "vllm-images.lock").read_text()), done.stderr


def test_a_mounted_folder_is_read_at_its_host_path_however_it_was_saved(project, tmp_path):
    saved = b"\xef\xbb\xbf" + json.dumps(CONFIG, indent=1).replace("\n", "\r\n").encode()
    write_files(tmp_path, {"b/m/config.json": saved, "b/m/d/config.json": json.dumps(OTHER)})
    mounts = [f"{tmp_path}/a:/data", f"{tmp_path}/b:/data/models:ro"]
    draft = {"method": "dflash", "subfolder": "d/"}
    found = served(project, serve=serve("/data/models/m/", draft), run={"mounts": mounts})
    assert (found.model.config, found.draft.config) == (CONFIG, OTHER)
    assert not list(unanswered(found, {}))


@pytest.mark.parametrize(
    ("content", "severity", "cause"),
    [
        (b'{\n"a": 1,\n}', "warning", "config.json:3: broken JSON"),
        (b'{"rope_scaling": {"factor": NaN}}', "warning", "factor must be a number, not NaN"),
        (b"[]", "warning", "config.json:1: expected a JSON object"),
        (b'{\n"a": "\xff"}', "warning", "config.json:2: this is not UTF-8"),
        (b'{"a":' * 40 + b"1" + b"}" * 40, "unchecked", "nested deeper"),
        (b"[" * 100_000, "unchecked", "nested deeper"),
        (b" " * (config_file.MAX_BYTES + 1), "unchecked", "larger than the limit"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named_with_its_cause(project, hub, tmp_path, content, severity, cause):
    hub.files[MAIN] = content
    for model in ("org/model", str(write_files(tmp_path / "m", {"config.json": content}))):
        (problem,) = unanswered(served(project, serve=serve(model)), {})
        assert problem.severity == severity and cause in problem.message


@pytest.mark.parametrize(
    ("settings", "path"),
    [
        (serve(revision="refs/pr/1"), "/org/model/resolve/refs%2Fpr%2F1"),
        (serve("org/m:Q4_K_M", hf_config_path="org/config"), "/org/config/resolve/main"),
        (serve(speculative={"model": "org/d", "revision": "v2"}), "/org/d/resolve/v2"),
        (serve(speculative={"model": "org/d"}, revision="v1"), "/org/d/resolve/main"),
        (serve(speculative={"subfolder": "d"}, revision="v1"), "/org/model/resolve/v1/d"),
        (serve(speculative={"method": "dflash"}), "/org/model/resolve/main/dflash"),
    ],
)
def test_the_hub_is_asked_where_vllm_would_look(project, hub, settings, path):
    hub.files[f"{path}/config.json"] = OTHER
    found = served(project, serve=settings)
    assert (found.draft if settings["speculative"] else found.model).config == OTHER


@pytest.mark.parametrize("key", ["method=ngram", "method=mtp", "model=[ngram]", "method=dspark"])
def test_a_method_with_no_checkpoint_has_no_draft(project, hub, key):
    assert served(project, serve=serve(speculative=dict([key.split("=")]))).draft is None


@pytest.mark.parametrize(
    ("answer", "token", "lack", "word"),
    [
        ((401, None), "", "missing", "no HF_TOKEN is set"),
        ((404, "RepoNotFound"), TOKEN, "missing", "is missing"),
        ((404, "RevisionNotFound"), "", "no revision", "no revision main"),
        ((401, "GatedRepo"), "", "gated", "is gated"),
        ((403, "GatedRepo"), TOKEN, "gated", "this token has no access"),
        ((401, None), TOKEN, "no answer", "refused the token"),
        ((403, None), "", "no answer", "HTTP 403"),
        ((404, None), "", "no answer", "HTTP 404"),
        ((404, "EntryNotFound"), "", "no answer", "Mistral or GGUF"),
        (b"<html>Sign in</html>", "", "no answer", "web page"),
        (CONFIG, f"{TOKEN}\nmore", "no answer", "could not be reached"),
    ],
)
def test_only_the_hubs_own_refusal_is_a_warning(
    project, hub, monkeypatch, answer, token, lack, word
):
    hub.files[MAIN] = answer
    monkeypatch.setenv("HF_TOKEN", token)
    found = served(project, serve=serve(speculative={"model": "org/model"}))
    model, draft = unanswered(found, {})
    assert (model.subject, draft.subject) == ("serve.model", "--speculative-config.model")
    assert found.model.lack == lack and word in model.message and TOKEN not in model.message
    assert model.severity == ("unchecked" if lack == "no answer" else "warning")


@pytest.mark.parametrize(
    ("values", "word"),
    [
        ({"env": {"VLLM_USE_MODELSCOPE": "True"}}, "ModelScope"),
        ({"env": {"HF_ENDPOINT": "http://127.0.0.1:1"}}, "HF_ENDPOINT"),
        ({"serve": serve("s3://bucket/model")}, "object storage"),
        ({"serve": serve("org/model-GGUF:Q4_K_M")}, "GGUF"),
        ({"serve": serve("org/model/m.gguf")}, "GGUF"),
        ({"serve": serve(config_format="mistral")}, "mistral"),
        ({"serve": serve("/absent/model")}, "not on this machine"),
    ],
)
def test_a_model_from_elsewhere_is_not_asked_for(project, hub, values, word):
    found = served(project, **values).model
    assert found.lack == "no answer" and word in found.cause and not hub.seen


def test_a_saved_token_goes_only_to_the_hub_and_is_not_stored(project, hub, tmp_path):
    write_files(tmp_path / "hf", {"token": f"{TOKEN}\n"})
    with serving(lambda request: request.reply(200, json.dumps(CONFIG).encode())) as other:
        hub.files[MAIN] = lambda request: request.reply(307, headers={"Location": "/renamed"})
        away = {"Location": f"http://{other.address}/file"}
        hub.files["/renamed"] = lambda request: request.reply(302, headers=away)
        assert served(project, serve=serve()).model.config == CONFIG
    assert {each[2]["Authorization"] for each in hub.seen} == {f"Bearer {TOKEN}"}
    assert "Authorization" not in other.seen[0][2]
    (entry,) = (tmp_path / "cache/entries").iterdir()
    assert TOKEN.encode() not in entry.read_bytes()


def test_a_hub_that_hangs_or_dribbles_is_not_waited_for(project, hub):
    def dribble(request):
        request.reply(200, body, cut_at=0)
        for byte in body:
            request.wfile.write(bytes([byte]))
            time.sleep(0.2)

    def hang(request):
        time.sleep(20)
        request.reply(200, body)

    body = b" " * 100 + b"{}"  # whoever waited would get this config in the end
    for number, fault in enumerate([dribble, hang, dribble]):
        hub.files[f"/org/m{number}/resolve/main/config.json"] = fault
        project.recipe(f"t{number}", serve=serve(f"org/m{number}"))
    lacks, _ = json.loads(run(sys.executable, "-c", ASK, project.root).stdout)
    assert lacks == ["no answer"] * 3


@pytest.mark.parametrize("answer", [CONFIG, (401, "GatedRepo"), (503, None)])
def test_a_second_run_asks_nothing_and_imports_no_client(project, hub, answer):
    hub.files[MAIN] = answer
    first = served(project, serve=serve())
    assert json.loads(run(sys.executable, "-c", ASK, project.root).stdout) == [
        [first.model.lack],
        [],
    ]
    assert len(configs_asked(hub)) == 1


def test_a_branch_is_asked_again_later_and_a_commit_never(project, hub, monkeypatch):
    pinned = MAIN.replace("main", COMMIT)
    hub.files[pinned] = CONFIG
    served(project, serve=serve(speculative={"model": "org/model", "revision": COMMIT}))
    hub.files = {MAIN: OTHER, pinned: OTHER}
    later(monkeypatch)
    found = served(project)
    assert (found.model.config, found.draft.config) == (OTHER, CONFIG)
    hub.files[MAIN] = (503, None)
    later(monkeypatch)
    assert served(project).model.config == OTHER and len(configs_asked(hub)) == 4


def test_a_new_token_is_not_given_the_old_refusal(project, hub, monkeypatch):
    hub.files[MAIN] = (401, "GatedRepo")
    assert served(project, serve=serve()).model.lack == "gated"
    hub.files[MAIN] = CONFIG
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert served(project).model.config == CONFIG


def test_what_huggingface_hub_downloaded_is_read_offline(project, hub, monkeypatch):
    headers = {"ETag": '"1"', "X-Repo-Commit": COMMIT}
    hub.files[MAIN] = lambda request: request.reply(200, json.dumps(CONFIG).encode(), headers)
    fetch = "import huggingface_hub as h; h.hf_hub_download('org/model', 'config.json')"
    run(sys.executable, "-c", fetch)
    hub.seen.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "yes")
    assert served(project, serve=serve()).model.config == CONFIG
    assert served(project, serve=serve(revision=COMMIT)).model.config == CONFIG
    assert "HF_HUB_OFFLINE" in served(project, serve=serve(revision="v2")).model.cause
    assert not hub.seen


@pytest.mark.parametrize(
    "env",
    [
        {"XDG_CACHE_HOME": "/x", "TRANSFORMERS_OFFLINE": "on", "HUGGING_FACE_HUB_TOKEN": "a"},
        {"HF_HOME": "~/h", "HF_ENDPOINT": "http://127.0.0.1:1/", "HF_TOKEN": "b\n"},
        {"HUGGINGFACE_HUB_CACHE": "$HOME/c"},
    ],
)
def test_the_variables_mean_what_they_do_to_huggingface_hub(monkeypatch, tmp_path, env):
    for name in ("HF_HOME", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name)
    for name, value in (env | {"HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    theirs = "from huggingface_hub import constants as c, get_token as t; "
    theirs += "print(c.ENDPOINT, c.HF_HUB_OFFLINE, c.HF_HUB_CACHE, t())"
    ours = HubSettings.from_environment()
    expected = f"{ours.endpoint} {ours.is_offline} {ours.cache} {ours.token or None}\n"
    assert run(sys.executable, "-c", theirs).stdout == expected


def test_the_lock_stands_in_for_the_hub_at_its_own_revision(project, hub, base, monkeypatch):
    kept = CONFIG | {"layer_types": ["full_attention"] * 128, "limit": float("inf")}
    quantised = {"bits": 4, "ignore": [f"layers.{number}" for number in range(900)]}
    hub.files[MAIN] = kept | {"id2label": {"0": "a"}, "quantization_config": quantised}
    project.recipe(base=base, serve=serve(speculative={"method": "dspark"}))
    written, _ = lock(project)
    hub.seen.clear()
    monkeypatch.setenv("VLLM_IMAGES_CACHE", str(project.root / "cold"))
    assert lock(project)[0] == written and written["format"] == 2
    assert all("/revision/" in each[1] for each in hub.seen)  # as this hub names no commit
    hub.seen.clear()
    found = served(project).model
    assert found.config == kept | {"quantization_config": quantised} and not hub.seen
    assert found.left_out == ("id2label",)
    assert served(project, base=base, serve=serve(revision="v2")).model.config is None
    written, said = lock(project)
    assert "models" not in written and "warning: org/model is missing" in said


def test_only_an_update_changes_a_recorded_config_and_silence_never_drops_it(project, hub, base):
    project.recipe(base=base)
    project.recipe("other", base=base, serve=serve("/absent"))
    first, _ = lock(project)
    hub.files[MAIN] = OTHER
    assert lock(project)[0] == lock(project, "other", "--update")[0] == first
    second, _ = lock(project, "--update")
    assert served(project).model.config == OTHER
    for fault in [(503, None), (401, "GatedRepo")]:
        hub.files[MAIN] = fault
        written, said = lock(project, "--update")
        assert written == second and "the lock keeps the config.json" in said


def test_a_folder_outranks_the_lock_which_serves_where_it_is_absent(project, base, tmp_path):
    for name, config in (("a", CONFIG), ("b", OTHER)):
        write_files(tmp_path / name, {"config.json": json.dumps(config)})
        mounts = {"mounts": f"{tmp_path / name}:/model"}
        project.recipe(name, base=base, serve=serve("/model"), run=mounts)
    lock(project)
    (tmp_path / "a/config.json").write_text('{"new": 1}')
    assert served(project, "a").model.config == {"new": 1}
    for name, config in (("a", CONFIG), ("b", OTHER)):
        (tmp_path / name / "config.json").unlink()
        assert served(project, name).model.config == config


def test_a_damaged_config_in_the_lock_is_named_by_line(project):
    project.write("vllm-images.lock", "format: 1\nmodels:\n- name: org/model\n  config: '{'\n")
    with pytest.raises(BadInput, match=r"vllm-images.lock:4: models.config"):
        served(project, serve=serve())


def test_a_statement_serves_only_without_a_config_and_changes_no_image(project, hub):
    project.recipe()
    before = project.plan()
    stated = {"architecture": "Other", "model_type": "other"}
    found = served(project, serve=serve() | stated)
    assert (project.plan().hash, project.plan().recipe_hash) == (before.hash, before.recipe_hash)
    assert found.model.config == CONFIG and not found.model.is_stated
    first, _ = unanswered(found, {})
    assert first.severity == "warning" and "serve.architecture is Other, but" in first.message
    found = served(project, serve=serve("org/absent") | stated).model
    assert (found.config, found.is_stated, found.lack) == (OTHER, True, "missing")


def test_a_statement_is_inherited_only_with_its_model(project):
    same = served(project, extends="builtin:cpu", serve={"args": {"seed": 1}})
    assert same.model.config == CONFIG
    assert served(project, extends="builtin:cpu", serve=serve()).model.config is None


def test_every_built_in_server_states_its_architecture_and_accelerator():
    workspace = Workspace(ProjectFiles(REPO))
    recipes = [workspace.catalog.recipe(name) for name in workspace.targets]
    found = workspace.served(recipes)
    assert set(workspace.targets) - set(found) == {"spark-yue2"}
    assert all(each.model.config["architectures"] for each in found.values())
    kinds = {"as": "npu", "cp": "cpu", "mi": "rocm", "sp": "cuda"}
    assert all(accelerator(each, each.values.base).kind == kinds[each.name[:2]] for each in recipes)


@pytest.mark.parametrize(
    ("needs", "name", "kind"),
    [
        ({"gpus": True}, "team/rocm:1", "cuda"),
        ({"devices": ["/dev/dri", "/dev/kfd"]}, "vllm/vllm-openai:1", "rocm"),
        ({"devices": ["/dev/davinci{n}"]}, "team/base:1", "npu"),
        ({"resource": "gpu.intel.com/xe"}, "vllm/vllm-openai:1", None),
        ({}, "docker.io/vllm/vllm-openai:v0.30.0", "cuda"),
        ({}, "docker.io/vllm/vllm-openai-xpu:v0.30.0", None),
        ({}, "docker.io/rocm/vllm-dev:nightly", "rocm"),
        ({}, "quay.io/ascend/vllm-ascend:v0.23.0", "npu"),
        ({}, "cpu.example/team/input:1", None),
        ({}, "oci:/cpu/base", None),
    ],
)
def test_the_accelerator_is_what_the_host_must_have_or_the_base_says(project, needs, name, kind):
    project.recipe(run=needs)
    assert accelerator(project.plan().recipe, name).kind == (kind or "")
