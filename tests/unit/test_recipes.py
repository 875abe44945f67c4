import json
import re
import sys

import pytest

from tests.support.project import TOOL, after, cli, run, write_files
from vllm_images import open_project
from vllm_images.errors import BadInput

HEAD = "base: org/base:1\nserve:\n  model: org/model\n"


def plan_of(project, text):
    project.write("recipes/t.yaml", text if isinstance(text, bytes) else text.encode())
    return project.plan()


def test_env_values_are_the_text_as_typed(project):
    typed = {"A": "0.10", "B": "off", "C": "0123456", "D": "22:22", "E": "true", "F": "1e3"}
    text = HEAD + "  args: {revision: 1.10, a: off, b: 0123456}\nenv:\n"
    plan = plan_of(project, text + "".join(f"  {k}: {v}\n" for k, v in typed.items()))
    assert plan.env == typed
    assert plan.command[3:] == ["--a", "off", "--b", "0123456", "--revision", "1.10"]


def test_a_version_is_the_text_as_typed(project):
    project.write(
        "recipes/patches/p/patch.yaml", "description: x\nrequires: {package: vllm, version: 0.10}"
    )
    assert plan_of(project, HEAD + "patches: p").patches[0]["requires"][0]["version"] == "0.10"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "env:\n  A: 1\n  A: 2\n", "t.yaml:6: A is set twice: here and at line 5"),  # R1
        (
            HEAD + "  args:\n    max_model_len: 1\n    --max-model-len: 2\n",
            ":6: max-model-len is set twice",
        ),
        (HEAD + "pathces: [a]\n", "t.yaml:4: unknown key pathces; did you mean patches?"),  # R2
        (
            HEAD + "  speculativ: {}\n",
            ":4: unknown key serve.speculativ; did you mean speculative?",
        ),
        (HEAD + "install: {pakages: [a==1]}\n", "did you mean packages?"),
        (HEAD + "  speculative: '{\"method\": eagle3}'\n", "t.yaml:4: broken JSON"),  # R3
        (HEAD + "  args:\n    hf-overrides: '{a: 1}'\n", "t.yaml:5: broken JSON"),
        (
            HEAD.replace("org/base:1", "docker pull x/y:z"),
            "t.yaml:1: base: .* it is a command",
        ),  # R4
        (HEAD + "env: {HF_TOKEN: hf_value}\n", ":4: HF_TOKEN is a secret"),  # R5
        (HEAD + "  args: {api_key: hf_value}\n", ":4: api-key is a secret.*VLLM_API_KEY"),
        (HEAD + "  args: {x-config: {password: hf_value}}\n", "password is a secret"),
        (HEAD + "env: {PIP_INDEX_URL: 'https://u:hf_value@x.example'}\n", "URL with a password"),
        (HEAD + 'env: {A: "x\\ny"}\n', "env.A: holds the control character"),
        (HEAD + 'description: "x\\e[31m"\n', "description: holds the control character"),
        (HEAD + "env: {A-B: 1}\n", "not a variable's name"),
        (HEAD + "env:\n\tA: 1\n", "t.yaml:5: a tab"),
        (HEAD + "env:\n  A: “1”\n", "t.yaml:5: .* curly quote"),
        (HEAD + "env:\n\u00a0\u00a0A: 1\n", "t.yaml:5: this line has a no-break"),
        (HEAD.replace("base: ", "base:\u00a0"), "t.yaml:1: this line has a no-break"),
        (f"```yaml\n{HEAD}```", "t.yaml:1: this is a Markdown fence"),
        (HEAD + "---\n" + HEAD, "t.yaml:5: a second YAML document"),
        ((HEAD + "description: café").encode("cp1252"), "t.yaml:4: this is not UTF-8"),
        (HEAD + "  args: {port: http}\n", ":4: 'http' is not a port"),
        (HEAD + "  args: [--a]\n", "serve.args: must be a mapping"),
        (HEAD + "command: [x]\n", "takes the place of"),
        (HEAD + "install: [numpy=2]\n", ":4: install.packages: 'numpy=2' is not a package"),
        (HEAD + "install: ['x @ git+https://h/x@main']\n", "is not a package"),
        (HEAD + "install: {packages: x, find_links: whels}\n", "there is no folder whels"),
        (HEAD + "install: {packages: x, extra_indexes: h/simple}\n", "not an index's URL"),
        (HEAD + "patches: [minimax-m2-eagle]\n", ":4: .*did you mean minimax-m2-eagle3"),
        (HEAD + "patches: [../x]\n", "not a valid name for a patch"),
        (HEAD + "extends: t.yaml\n", "in a loop"),
        (HEAD + "extends: ../../x.yaml\n", "leads outside"),
        (HEAD + "install: [/etc/x.whl]\n", "leads outside"),
        (HEAD + "template: ../x.j2\n", ":4: there is no templates/"),
        ("base: a/b\ncommand: [x, --api-key, hf_value]\n", ":2: --api-key is a secret"),
        ("base: a/b\nserve: {args: {seed: 1}}\n", "need serve.model"),
        ("", "base is required"),
    ],
)
def test_bad_recipes_name_file_line_and_cause(project, text, message):
    with pytest.raises(BadInput, match=message) as error:
        plan_of(project, text)
    assert "hf_value" not in str(error.value)


CLEAN = HEAD + "  args: {max-model-len: 8, enforce-eager: false, compilation-config: {mode: 3}}\n"
CLEAN += "  speculative: {method: ngram, num_speculative_tokens: 3}\n"
CLEAN += "description: café\npatches: [eagle3-inner-model]\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("café", "cafe\u0301"),
        f"---\n# a comment\n{CLEAN}...\n",
        CLEAN.replace("org/base", "docker.io/org/base") + "platform: linux/x86_64\n",
        CLEAN.replace("[eagle3-inner-model]", "eagle3-inner-model"),
        CLEAN.replace("max-model-len: 8", '--max_model_len: "8"'),  # R3
        CLEAN.replace("enforce-eager: false", "no-enforce-eager: True"),
        CLEAN.replace("compilation-config: {mode: 3}", "-cc.mode: 3"),
        CLEAN.replace("{mode: 3}", "'{\"mode\": 3}'"),
        CLEAN.replace(
            "{method: ngram, num_speculative_tokens: 3}",
            '\'{"num_speculative_tokens": 3, "method": "ngram"}\'',
        ),
        CLEAN.replace(
            "}}\n  speculative: {method: ngram, num_speculative_tokens: 3}",
            "}, speculative_config: {method: ngram, num-speculative-tokens: 3}}",
        ),
        "x-shared: &shared {max-model-len: 8, enforce-eager: true}\n"
        + CLEAN.replace("max-model-len: 8", "<<: *shared"),
    ],
)
def test_other_spellings_give_the_same_image(project, saved):
    assert plan_of(project, saved).files == plan_of(project, CLEAN).files


def test_the_projects_place_and_file_suffix_change_nothing(project):
    clean = plan_of(project, CLEAN)
    (project.root / "recipes/t.yaml").rename(project.root / "recipes/T.yml")
    project.root = project.root.rename(project.root.with_name("prójèct 2"))
    assert project.plan("T").hash == clean.hash


def test_extends_merges_removes_replaces_and_appends(project):
    project.write("recipes/shared/a.yml", "env: {KEPT: 1, GONE: 1, SET: a}\nrun: {groups: [a]}")
    project.write(
        "recipes/shared/b.yaml", "env: {GONE: null, SET: b}\npatches: [eagle3-inner-model]"
    )
    plan = plan_of(
        project,
        "extends: [builtin:mi355x, shared/a.yml, shared/b.yaml]\npatches: [eagle3-inner-model]\n"
        "serve:\n  args: {block-size: ~, hf-overrides: !replace {a: null}}\n  speculative: "
        "{method: ngram}\n",
    )
    assert [plan.env.get(name) for name in ("KEPT", "GONE", "SET")] == ["1", None, "b"]
    assert plan.recipe.values.run.groups == ["a"]
    assert [each["name"] for each in plan.patches] == [
        "minimax-m3-amd-eagle3",
        "eagle3-inner-model",
    ]
    assert "--block-size" not in plan.command
    assert json.loads(after(plan.command, "--hf-overrides")) == {"a": None}
    assert json.loads(after(plan.command, "--speculative-config")) == {"method": "ngram"}
    assert plan_of(project, "extends: builtin:mi355x\npatches: !replace []").patches == []


def test_a_projects_patch_comes_before_the_builtin_one(project):
    project.edit("eagle3-inner-model", "a", "b")
    assert plan_of(project, CLEAN).patches[0]["description"] == "A test."


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"edits": [{"file": "vllm/../x.py", "find": "a", "replace": "b"}]}, "not a path inside"),
        ({"edits": [{"file": "/etc/passwd", "find": "a", "replace": "b"}]}, "not a path inside"),
        ({"edits": [{"file": "vllm/a.py", "find": "a", "replce": "b"}]}, "did you mean replace"),
        ({"requires": [{"any_of": [{"file": "vllm/a.py", "clas": "A"}]}]}, "did you mean class"),
        ({"requires": [{"inherits": "A"}]}, "a condition is"),
        ({"diff": "../../../../x.diff"}, "leads outside"),
        ({"plugin": "link.py"}, "leads outside"),
        ({"plugin": "a.py", "diff": "a.diff"}, "one kind of change"),
        ({}, "needs one of"),
    ],
)
def test_bad_patches(project, values, message):
    project.patch("p", **values)
    (project.root / "recipes/patches/p/link.py").symlink_to(sys.executable)
    with pytest.raises(BadInput, match=f"patch.yaml:1: .*{message}"):
        plan_of(project, HEAD + "patches: p")


def laughs(leaf):
    levels = (f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    return f"x-0: &a0 {leaf}\n{''.join(levels)}{HEAD}"


def chain(link):
    files = {f"recipes/shared/{n}.yaml": f"extends: {link(f'{n + 1}.yaml')}" for n in range(40)}
    return files | {"recipes/t.yaml": HEAD + "extends: shared/0.yaml", "recipes/shared/40.yaml": ""}


@pytest.mark.parametrize(
    "files",
    [
        {"recipes/t.yaml": HEAD + "#" * (2 << 20)},
        {"recipes/t.yaml": "a: " + "[" * 400_000},
        {"recipes/t.yaml": laughs("x")},
        {"recipes/t.yaml": laughs("x" * 500_000)},
        {
            "recipes/t.yaml": "x-0: &a0 x\n"
            + "".join(f"x-{n + 1}: &a{n + 1} [[[*a{n}]]]\n" for n in range(90))
        },
        {"recipes/t.yaml": HEAD + "  speculative: '" + '{"a":' * 100_000 + "'"},
        chain(str),
        chain(lambda name: [name] * 9) | {"recipes/shared/12.yaml": ""},
    ],
    ids=["size", "nesting", "aliases", "long aliases", "deep aliases", "json", "depth", "fan-out"],
)
def test_limits_refuse_under_a_cap_on_memory_and_time(project, files):
    for name, text in files.items():
        project.write(name, text.encode())
    capped = ["bash", "-c", 'ulimit -v 600000 -t 10; exec "$@"', "bash", *TOOL]
    assert re.search(r"\.yaml.*limit", run(*capped, "list", code=2, cwd=project.root).stderr)


def test_a_short_form_merges_as_its_long_form(project):
    install = {"packages": ["a==1"], "index": "https://index.example/simple"}
    project.recipe(
        "parent",
        ci={"runner": "a", "verify": True},
        install=install,
        evidence={"source": "a", "note": "n"},
    )
    project.recipe(extends="parent", ci="b", install=["x==1"], evidence="b")
    values = project.plan().recipe.values
    assert (values.ci.runner, values.ci.verify, values.evidence.note) == ("b", True, "n")
    assert (values.install.packages, values.install.index) == (["x==1"], install["index"])
    project.write("recipes/t.yaml", "extends: parent\nci: !replace b\ninstall: null\n")
    values = project.plan().recipe.values
    assert (values.ci.verify, values.install) == (False, None)


def test_a_key_that_ends_in_plus_adds_to_its_list(project):
    def config(name, args, **more):
        project.recipe(name, serve={"model": "m", "args": args}, **more)
        return project.plan(name).recipe.server.flags["compilation-config"]

    config("a", {"compilation-config": {"custom_ops": ["none"], "c++": 1}})
    config("b", {"-cc.custom_ops+": "-rms_norm,+x"}, extends="a")
    added = config("c", {"compilation-config": {"custom_ops+": ["y"]}}, extends="b")
    assert added == {"c++": 1, "custom_ops": ["none", "-rms_norm", "+x", "y"]}
    assert config("d", {"-cc.custom_ops": ["all"]}, extends="c")["custom_ops"] == ["all"]


@pytest.mark.parametrize(
    "values",
    [
        {"env": {"OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer s3cr3t-value"}},
        {"env": {"OTEL_EXPORTER_OTLP_HEADERS": "team=a,x-api-key=s3cr3t-value"}},
        {"env": {"NGC_KEY": "s3cr3t-value"}},
        {"env": {"REDIS_PASS": "s3cr3t"}},
        {"env": {"HTTPS_PROXY": "http://me:s3cr3t@proxy:3128"}},
        {"serve": {"model": "m", "args": {"otlp-traces-endpoint": "https://me:s3cr3t@host"}}},
        {"serve": {"model": "m", "args": {"x-config": {"urls": ["redis://:s3cr3t@host"]}}}},
        {"profiles": {"p": {"model": "https://host/m?token=s3cr3t"}}},
        {"serve": None, "command": ["serve", "postgres://me:s3cr3t@host"]},
    ],
)
def test_a_credential_is_refused_wherever_it_would_be_baked(project, values):
    project.recipe(**values)
    with pytest.raises(BadInput, match=r"t\.yaml:\d+: .* must not be baked") as refused:
        project.plan()
    assert "s3cr3t" not in str(refused.value)


def test_a_switch_or_a_plain_url_is_no_credential(project):
    env = {"FUSION_PASS": "1", "GPG_PUBLIC_KEY": "abcdef", "URL": "http://me@host:80/a?key=b"}
    project.recipe(env=env, serve={"model": "m", "args": {"chat-template": "{{ f(eos_token=x) }}"}})
    assert project.plan().env == env


def test_an_accepted_error_is_not_inherited_by_another_model(project):
    profiles = {"same": {"args": {"seed": 1}}, "other": {"model": "org/large"}}
    project.recipe(accept={"memory": "It fits."}, profiles=profiles)
    project.recipe("u", extends="t.yaml", serve={"model": "org/large"})
    recipes = [*project.plan().recipe.variants, project.plan("u").recipe]
    assert [each.title for each in recipes if each.values.accept] == ["t", "t (same)"]


def test_secrets_are_known_by_more_than_their_last_word(project):
    for name in (
        "AWS_SECRET_ACCESS_KEY",
        "AZURE_STORAGE_ACCOUNT_KEY",
        "HF_TOKEN_2",
        "GH_PAT",
        "db_passwd",
    ):
        project.recipe(env={name: "x"})
        with pytest.raises(BadInput, match="is a secret"):
            project.plan()
    project.recipe(env={"ANYTHING": "hf_" + "x" * 34})
    with pytest.raises(BadInput, match="is a secret"):
        project.plan()
    names = [
        "MAX_TOKENS",
        "TOKENIZERS_PARALLELISM",
        "HF_TOKEN_PATH",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN",
    ]
    harmless = dict.fromkeys([*names, "CACHE_KEY", "MAX_TOKEN_LEN", "PYTHONPATH"], "1")
    project.recipe(env=harmless | {"SSL_PRIVATE_KEY": "/certs/key.pem"})
    assert harmless.items() <= project.plan().env.items()


@pytest.mark.parametrize(
    ("accept", "cause"),
    [({"fix": "why"}, "a patch's state cannot be accepted"), ({"--seed": " "}, "a reason")],
)
def test_accept_needs_a_reason_and_waives_no_patch(project, accept, cause):
    project.edit("fix", "a", "b")
    project.recipe(patches="fix", accept=accept)
    with pytest.raises(BadInput, match=rf"t\.yaml:\d+: accept.*{cause}"):
        open_project(project.root).plan("t")


@pytest.mark.parametrize(
    "env", [{"AZURE_STORAGE_KEY": "x"}, {"STORE": f"AccountName=a;AccountKey={'Ab1' * 20}=="}]
)
def test_a_storage_key_is_not_baked(project, env):
    project.recipe(env=env)
    with pytest.raises(BadInput, match="secret"):
        project.plan()


def test_a_git_conflict_in_the_lock_says_what_to_run(project):
    project.recipe()
    project.write("vllm-images.lock", "format: 1\n<<<<<<< HEAD\nbases: {}\n=======\n>>>>>>> b\n")
    with pytest.raises(
        BadInput, match=r"lock:2: git has left a merge conflict.*`vllm-images lock`"
    ):
        project.plan()


def test_only_one_of_our_projects_is_found_from_a_folder_inside_it(project, tmp_path):
    write_files(tmp_path, {"recipes/soup.yaml": "water: 1\n", "other/a": "", "project/sub/a": ""})
    assert "mi355x" in cli("list", cwd=tmp_path / "other").stdout
    project.recipe()
    (project.root / "vllm-images.yaml").unlink()
    said = cli("show", "mi355x", cwd=project.root / "sub", code=2).stderr
    assert f"The targets of the project in {project.root} are: t" in said
