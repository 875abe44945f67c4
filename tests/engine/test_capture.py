"""Launch scripts and mods, run in a throwaway container and turned into recipes and patches."""

import json
import os
import signal
import subprocess

import pytest
import yaml

from tests.engine.test_scripts import distribution
from tests.fixtures.bases import package
from tests.fixtures.engine import eventually
from tests.releases.test_index import wheel_of
from tests.standins.bases import editable_by_finder
from tests.standins.layouts import Item, program
from tests.support.project import TOOL, cli, write_files
from vllm_images.runtime.serving.overrides import Command

LIBRARY = """\
export VLLM_ENGINE_READY_TIMEOUT_S=3600
parallel_args() {
    ARGS+=(--tensor-parallel-size "$1")
    if (( $1 > 2 )); then ARGS+=(--enable-expert-parallel); export USE_AITER=1; fi
}
"""
LAUNCH = """\
#!/usr/bin/env bash
set -euo pipefail
HERE=${0%/*}
source "$HERE/../lib/common.sh"
ARGS=(--served-model-name "two words" --chat-template="$HERE/chat.jinja")
parallel_args "${TP:?}"
case $1 in
    fast) ARGS+=(-sc '{"method": "ngram", "num_speculative_tokens": '$((TP - 1))'}') ;;
    *) ARGS+=(--enforce-eager) ;;
esac
export PATH=$PATH:/opt/tools QUOTED='a "b" $c'
python3 - <<'END'
import pathlib, vllm.a
path = pathlib.Path(vllm.a.__file__)
path.write_text(path.read_text().replace("'old'", "'new'") + "EXTRA = 1\\n")
END
echo starting > /tmp/server.log
ONLY_HERE=1 vllm serve org/Model-7B "${ARGS[@]}" 2>&1 | cat &
wait
"""
SHOW = (
    "import vllm.a as a; print(open(a.__file__).read(), open('/workspace/run/chat.jinja').read())"
)


def containers(docker, image):
    return docker("ps", "--all", "--quiet", "--filter", f"ancestor={image}").stdout.split()


def test_a_launch_script_becomes_a_published_image_that_starts_as_it_does(
    docker, tmp_path, registry, published_base, small_base
):
    files = {"lib/common.sh": LIBRARY, "run/launch.sh": LAUNCH, "run/chat.jinja": "{{ x }}\n"}
    checkout = write_files(tmp_path / "checkout", files | {".git/HEAD": ""})
    root = tmp_path / "project"
    script = ["--from-script", checkout / "run/launch.sh", "--env", "TP=4", "--arg", "fast"]
    cli("init", root, *script, "--base", published_base, env={"OF_THE_HOST": "1"})
    push = ["build", "model-7b", "--registry", f"{registry}/{os.urandom(4).hex()}", "--push"]
    built = json.loads(cli(*push, "--builder", "embedded", "--json", cwd=root).stdout)
    docker("pull", image := built["images"][0]["tags"][0])

    options = ["--entrypoint", "bash", "--volume", f"{checkout}:/workspace", "--env", "TP=4"]
    both = f'bash /workspace/run/launch.sh fast && python3 -c "{SHOW}"'
    printed = docker.run(docker.load(small_base), "-c", both, options=options).stdout
    first, _, its_files = printed.partition("\n")
    its, ours = json.loads(first), docker.started(image)

    def meaning(argv):
        command = Command("", {}, argv[2:])
        speculative = json.loads(command.flags.pop("speculative-config"))
        return command.model, command.flags, speculative

    def variables(env):
        return {k: v for k, v in env.items() if k not in ("_", "PWD", "SHLVL", "HOSTNAME", "TP")}

    assert meaning(ours["argv"]) == meaning(its["argv"])
    assert variables(ours["env"]) == variables(its["env"]) and "USE_AITER" in ours["env"]
    assert docker.python(image, SHOW) == its_files.strip() and "'new'" in its_files


def test_it_works_for_another_user_an_editable_install_and_windows_line_ends(
    engine, tmp_path, standins
):
    site = standins.system.site
    files = package("/src") | editable_by_finder(site, "vllm", "/src/vllm")
    files["/opt/chat.jinja"] = Item(b"the base's\n")
    base = engine.load(standins.base(files, User="app"))
    script = """\
        MODEL=$(hf download org/m --quiet)
        (( $(nvidia-smi -L) > 1 )) && export MANY=1
        export AUTH="Bearer $HF_TOKEN"
        echo "B = 2" > /src/vllm/b.py; echo mine > /opt/chat.jinja; echo x > notes.txt
        echo "max-model-len: 64" > c.yaml
        exec /usr/bin/python3 -u -m vllm.entrypoints.openai.api_server --model "$MODEL" \\
            --config c.yaml --chat-template ../opt/chat.jinja
    """
    write_files(tmp_path / "own", {"s.sh": "\ufeff" + script.replace("\n", "\r\n")})
    given = ["--env", "HF_TOKEN=hunter2hunter2", "--answer", "nvidia-smi=2", "--base", base]
    root = tmp_path / "project"
    said = cli("init", root, "--from-script", tmp_path / "own/s.sh", *given).stderr
    recipe = yaml.safe_load((root / "recipes/m.yaml").read_text())
    args = {"max-model-len": 64, "chat-template": "/opt/chat.jinja"}
    assert (recipe["serve"], recipe["env"]) == ({"model": "org/m", "args": args}, {"MANY": "1"})
    assert recipe["files"] == {
        "/opt/chat.jinja": {"from": "files/m/opt/chat.jinja", "overwrite": True}
    }
    assert "AUTH" in recipe["run"]["secrets"]
    assert "-B = 1\n+B = 2\n" in (root / "recipes/patches/m/fix.diff").read_text()
    assert "`hf download org/m --quiet`" in said and "/workspace/notes.txt" in said
    assert not any(b"hunter2" in each.read_bytes() for each in root.rglob("*") if each.is_file())
    assert containers(engine, base) == []


def test_a_mod_becomes_a_patch_with_pins_and_files(docker, project, tmp_path, standins, pip_layer):
    site = standins.system.site
    base = standins.base(pip_layer, package(site))
    wheel = wheel_of(distribution("extra", "2") | {"extra/__init__.py": "X = 1\n"})
    mod = f"""\
        set -e
        python3 -m pip install --no-compile --break-system-packages extra-2-py3-none-any.whl
        echo "Y = 2" >> {site}/extra/__init__.py
        echo "N = 1" > {site}/vllm/new.py; echo kept > {site}/vllm/a.py.orig
        cat chat.jinja > /opt/chat.jinja
    """
    files = {"run.sh": mod, "extra-2-py3-none-any.whl": wheel, "chat.jinja": "{{ x }}"}
    script = write_files(tmp_path / "mod", files) / "run.sh"
    printed = project.cli("patch", "new", "mod", "--from-script", script, "--base", base).stdout
    assert yaml.safe_load(printed.partition("\n")[2]) == {
        "install": {"packages": ["files/mod/extra-2-py3-none-any.whl"], "deps": False},
        "files": {"/opt/chat.jinja": "files/mod/opt/chat.jinja"},
    }
    diff = (project.root / "recipes/patches/mod/fix.diff").read_text()
    changed = [line for line in diff.splitlines() if line[0] in "+-" and line[1] not in "+-"]
    assert changed == ["+Y = 2", "+N = 1"]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("python3 fix.py || echo skipping", "`python3 fix.py` exited with code 1"),
        ("if python3 fix.py >/dev/null 2>&1; then echo done; fi", "fix.py` exited with code 1"),
        ("(bash -c 'python3 fix.py | cat; true')", "fix.py` exited with code 1"),
        ("no-such-tool 2>/dev/null || true", "a command was not found"),
        ("python3 -c 'import absent' || echo 'ERROR: KeyError: that is fine'", None),
    ],
)
def test_a_step_fails_by_its_exit_status(docker, project, tmp_path, standins, step, cause):
    site = standins.system.site
    files = {"run.sh": f"echo 'C = 1' >> {site}/vllm/b.py\n{step}\n", "fix.py": "exit(1)"}
    script = ["--from-script", write_files(tmp_path / "mod", files) / "run.sh"]
    base = standins.base(package(site))
    said = project.cli("patch", "new", "mod", *script, "--base", base, code=int(bool(cause))).stderr
    assert (project.root / "recipes/patches/mod").exists() != bool(cause) and (cause or "") in said


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo $HF_TOKEN; exit 3", "exited with code 3 before it reached `vllm serve`"),
        ("echo $HF_TOKEN; sleep 600", "ran past its time limit"),
    ],
)
def test_a_script_that_does_not_get_there_writes_nothing(
    docker, tmp_path, small_base, script, cause
):
    path = write_files(tmp_path / "own", {"s.sh": script}) / "s.sh"
    given = ["--base", small_base, "--timeout", "1", "--env", "HF_TOKEN=hunter2hunter2"]
    said = cli("init", tmp_path / "project", "--from-script", path, *given, code=1).stderr
    assert cause in said and "Its last lines:\n    ***\n" in said
    assert not (tmp_path / "project").exists()


def test_a_wrapper_is_recorded_without_its_own_variables(docker, tmp_path, standins):
    wrapper = program(
        '#!/bin/sh\nexport ITS_OWN=1\nexec python3 -m vllm.entrypoints.cli.main "$@"\n'
    )
    base = standins.base(package(standins.system.site) | {"/usr/local/bin/vllm": wrapper})
    path = write_files(tmp_path / "own", {"s.sh": "(sleep 0.2; A=1 vllm serve m) &"}) / "s.sh"
    cli("init", tmp_path / "project", "--from-script", path, "--base", base)
    assert yaml.safe_load((tmp_path / "project/recipes/m.yaml").read_text())["env"] == {"A": "1"}


def test_ctrl_c_removes_the_container(docker, tmp_path, standins):
    base = docker.load(standins.base(Labels={"only": os.urandom(4).hex()}))
    path = write_files(tmp_path / "own", {"s.sh": "sleep 600"}) / "s.sh"
    command = [*TOOL, "init", tmp_path / "project", "--from-script", path, "--base", base]
    with subprocess.Popen(command) as process:
        eventually(lambda: docker("ps", "--quiet", "--filter", f"ancestor={base}").stdout)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and containers(docker, base) == []
    assert not (tmp_path / "project").exists()


def test_a_spark_recipes_mods_are_captured_in_turn_and_only_whole(engine, tmp_path, standins):
    site = standins.system.site
    tool = {"/usr/bin/patch": program("#!/bin/bash\nexit 1\n")}
    base = engine.load(standins.base(package(site) | tool | {"/work/x": ""}, WorkingDir="/work"))
    mods = {
        "one": f"echo 'C = 1' >> {site}/vllm/b.py",
        "two": f"echo 'D = C' >> {site}/vllm/b.py; patch -p1 < run.sh || echo skipping",
        "chat": 'echo "{{ x }}" > "$WORKSPACE_DIR/chat.jinja"',
    }
    recipe = (
        "mods: [mods/one, mods/two, mods/chat]\n"
        "command: vllm serve a/b --chat-template chat.jinja\n"
    )
    write_files(tmp_path, {f"mods/{k}/run.sh": v for k, v in mods.items()} | {"r/b.yaml": recipe})
    root = tmp_path / "project"
    command = ["init", root, "--from-command", tmp_path / "r/b.yaml", "--base", base]
    assert "did not apply run.sh" in cli(*command, code=1).stderr and not root.exists()
    assert "may lack" not in cli(*command, "--allow-partial").stderr
    recipe = yaml.safe_load((root / "recipes/b.yaml").read_text())
    assert (recipe["patches"], list(recipe["files"])) == (["one", "two"], ["/work/chat.jinja"])
    assert " C = 1\n+D = C\n" in (root / "recipes/patches/two/fix.diff").read_text()
    assert "partial: " in (root / "recipes/patches/two/patch.yaml").read_text()


def test_a_server_that_no_recipe_can_describe_is_shown_with_the_scripts_output(
    docker, tmp_path, small_base
):
    write_files(tmp_path, {"own/s.sh": "source ./missing.sh; vllm serve a/b --port $PORT"})
    script = ["--from-script", tmp_path / "own/s.sh", "--base", small_base]
    said = cli("init", tmp_path / "project", *script, code=1).stderr
    assert "`vllm serve a/b --port`" in said and "missing.sh: No such file" in said


def test_a_toolkit_that_only_a_variable_names_decides_the_tools(docker, standins, tmp_path):
    env = [f"PATH={standins.path}", "ROCM_PATH=/sdk", "CUDA_HOME=/sdk"]
    base = standins.base(package(standins.system.site), {"/sdk/bin/hipcc": ""}, Env=env)
    script = "for t in nvidia-smi rocm-smi; do command -v $t >/dev/null && S=$S+$t; done\n"
    write_files(tmp_path / "in", {"s.sh": script + "vllm serve org/m --served-model-name $S\n"})
    cli("init", tmp_path / "p", "--name=t", "--from-script", tmp_path / "in/s.sh", "--base", base)
    recipe = yaml.safe_load((tmp_path / "p/recipes/t.yaml").read_text())
    assert recipe["serve"]["args"]["served-model-name"] == "+rocm-smi"
