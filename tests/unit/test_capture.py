"""From what a script did to a recipe's parts, with no container."""

import json
import stat
import tarfile

import pytest

from tests.support.project import NO_ENGINE, write_files
from vllm_images import BadInput, Failure
from vllm_images.capture.context import copy_context
from vllm_images.capture.inside.disk import Identity
from vllm_images.capture.inside.protocol import AS_INSTALLED, CONTEXT
from vllm_images.capture.inside.refusals import refused
from vllm_images.capture.parts import launch_parts, mod_parts
from vllm_images.capture.run import ScriptRun
from vllm_images.capture.script import Script
from vllm_images.runtime.locating.survey import Site

START = {"PATH": "/usr/bin", "HOME": "/root"}
TOKEN = "correct-horse-battery"


class Files(dict):
    def read(self, path):
        return self[path].encode("latin-1") if path in self else None

    def exists(self, path):
        return any(f"{each}/".startswith(f"{path}/") for each in self)


def ran(*arguments, env=(), base=(), context=(), wrote=(), given=(), source="", **more):
    """Return the run of a script that started a server with these arguments, if it has any."""
    base, wrote, given = dict(base), dict(wrote), dict(given)
    context = {f"/workspace/{path}": text for path, text in dict(context).items()}

    def entries(files):
        return {
            path: {"size": len(text), "is_program": text[:2] == "#!", "is_open": False}
            for path, text in files.items()
            if not path.startswith(AS_INSTALLED)
        }

    server = {
        "arguments": list(arguments),
        "env": START | given | dict(env),
        "folder": "/workspace",
    }
    outcome = {
        key: [] for key in ("calls", "exits", "left_running", "installed", "removed", "edited")
    }
    outcome |= {"code": 0, "timed_out": False, "log": "", "deleted": [], "links": {}}
    outcome |= {"refused": {}, "linked": []}
    outcome |= {"context": "/workspace", "start_env": START | given, "sites": ["/site"]}
    outcome |= {"roots": {"vllm": "/site/vllm"}, "servers": [server] * bool(arguments)}
    outcome |= {"changed": entries(wrote), "copied": entries(context)} | more
    return ScriptRun(outcome, Files(base), Files(base | context | wrote), given, source)


def parts_of(*arguments, **options):
    return launch_parts(ran(*arguments, **options), lambda _: "t")


def call(role, *argv, code=0, is_read=False, stdin=""):
    said = {"role": role, "argv": list(argv), "folder": "/", "code": code}
    return said | {"is_read": is_read, "stdin": stdin}


def noted(parts, *words):
    return any(all(word in str(note) for word in words) for note in parts.notes)


def test_only_the_scripts_own_variables_and_those_meant_for_the_server_are_kept():
    env = {"PATH": "/usr/bin:/x", "PWD": "/", "BASH_FUNC_f%%": "", "A": "", "LINES_OF": "a\nb"}
    given = {"TP": "4", "PORT": "1", "VLLM_X": "1", "UNSEEN": "1", "https_proxy": "http://p"}
    parts = parts_of("m", env=env, given=given, source="export PORT\necho $TP $VLLM_X")
    kept = {"PATH": "/usr/bin:/x", "A": "", "PORT": "1", "VLLM_X": "1", "UNSEEN": "1"}
    assert (parts.values["env"], parts.values["run"]) == (kept, {"host_env": ["https_proxy"]})
    assert noted(parts, "left TP out") and noted(parts, "left the variable LINES_OF out")


def test_named_files_are_shipped_and_their_paths_made_absolute():
    context = dict.fromkeys(("t.jinja", "lora/a.json", "lora/.env", "hermes", "m/c.json"), "x")
    parts = parts_of(
        *("m", "--chat-template=t.jinja", "--lora-modules", "one=./lora", "--tool-call-parser"),
        *("hermes", "--x-config", '{"deep": ["/tmp/made.json"]}', "--download-dir", "/models"),
        env={"TUNED": "/etc/tuned:/opt/run.sh", "LOG": "/tmp/s.log", "HERE": "/workspace"},
        base={"/etc/tuned/a": "old", "/etc/tuned/b": "kept"},
        context=context,
        wrote={"/tmp/made.json": "{}", "/etc/tuned/a": "new", "/opt/run.sh": "#!/bin/sh"}
        | {"/tmp/s.log": "x", "/etc/other": "x"},
    )
    args = parts.values["serve"]["args"]
    assert parts.values["serve"]["model"] == "/workspace/m"
    assert args["chat-template"] == "/workspace/t.jinja" and args["tool-call-parser"] == "hermes"
    assert args["lora-modules"] == "one=/workspace/lora"
    plain = [
        "/workspace/m",
        "/workspace/t.jinja",
        "/workspace/lora",
        "/tmp/made.json",
        "/opt/run.sh",
    ]
    assert parts.values["files"] == {path: f"files/t{path}" for path in plain} | {
        "/etc/tuned/a": {"from": "files/t/etc/tuned/a", "overwrite": True}
    }
    assert "files/t/workspace/lora/.env" not in parts.contents
    assert noted(parts, "left these out of a folder", "`files`: /workspace/lora/.env")
    assert parts.programs == {"files/t/opt/run.sh"}
    assert noted(parts, "temporary", "/tmp/s.log") and noted(parts, "warning", "/etc/other")
    assert noted(parts, "will not be in the image", "/models")


def test_a_folder_over_the_limit_is_left_to_a_mount():
    run = ran("./m", context={"m/config.json": "{}", "m/weights": ""})
    run.outcome["copied"]["/workspace/m/weights"]["size"] = 1 << 30
    parts = launch_parts(run, lambda _: "t")
    assert not parts.contents and noted(parts, "/workspace/m", "run.mounts")


def test_what_files_would_refuse_or_change_is_told_at_once():
    wrote = {"/etc/hosts": "x", "/data/f": "x", "/opt/old.py": "# é", "/opt/t.jinja": "a\r\n"}
    parts = mod_parts(ran(wrote=wrote, refused={"/data/f": "lies in a VOLUME"}), "t")
    assert parts.contents == {"files/t/opt/t.jinja": b"a\n"}
    assert list(parts.values["files"]) == ["/opt/t.jinja"]
    for words in ("/etc/hosts engine", "/data/f VOLUME", "/opt/old.py UTF-8"):
        assert noted(parts, "warning", *words.split())
    assert noted(parts, "/opt/t.jinja", "line ends")


def test_the_rules_of_files_are_held_against_the_base_as_it_was():
    folder = "/lib/site-packages"
    site = Site("/bin/python3", "/bin/vllm", folder, {}, {}, [], [], ["/lib", folder])
    file = Identity(stat.S_IFREG, 0, 0)
    before = dict.fromkeys((f"{folder}/six.py", f"{folder}/ns/a/b.py", "/etc/a"), file)
    before["/etc/link"] = Identity(stat.S_IFLNK, 0, 0)
    bad = {f"{folder}/six.py", f"{folder}/ns/c.py", "/bin/vllm", "/data/f", "/etc/link"}
    good = {f"{folder}/new.py", f"{folder}/new/__init__.py", "/etc/a"}
    assert refused(bad | good, before, site, {"env": {}, "volumes": ["/data"]}).keys() == bad


def test_a_link_that_is_not_shipped_as_a_copy_is_named():
    links = {"/lib/x.so": "/lib/x.so.1", "/site/pkg": "/src/pkg", "/opt/t": "/workspace/t"}
    wrote = {"/lib/x.so": "x", "/opt/t": "t"}
    parts = mod_parts(ran(wrote=wrote, context={"t": "t"}, links=links, linked=list(links)), "t")
    assert list(parts.values["files"]) == ["/opt/t"]
    assert len(parts.notes) == 1 and parts.notes[0].text.endswith(
        "templates/: /lib/x.so, /site/pkg"
    )


def test_an_edit_that_matched_nothing_is_named():
    same = {"/site/vllm/a.py": "A = 1\n"}
    parts = parts_of("m", base=same, wrote=same)
    assert not parts.edits.changes and noted(parts, "warning", "vllm/a.py", "matched nothing")


def test_start_up_code_beside_a_patch_is_said_to_need_docker():
    wrote = {"/lib/site-packages/z.pth": "import z"}
    assert not mod_parts(ran(wrote=wrote), "t").notes
    parts = mod_parts(ran(wrote=wrote | {"/site/vllm/a.py": "A = 1"}), "t")
    assert noted(parts, "z.pth", "Docker builder")


def exited(code, *argv):
    return {"name": argv[0], "argv": list(argv), "code": code}


@pytest.mark.parametrize("line", ["sed -i x a.py", "python3 fix.py"])
def test_an_edit_that_failed_is_named(line):
    run = ran("m", wrote={"/site/vllm/a.py.rej": "@@"}, exits=[exited(1, *line.split())])
    with pytest.raises(Failure, match="failed, and the script continued"):
        launch_parts(run, lambda _: "t")
    parts = launch_parts(run, lambda _: "t", allow_partial=True)
    assert noted(parts, "warning", line) and noted(parts, "warning", "rejected in vllm/a.py")


def test_the_folder_that_a_pth_file_names_is_shipped_with_it():
    site, context = "/lib/site-packages", {"src/plugin.py": "", "other.py": ""}
    options = {"wrote": {f"{site}/z.pth": "/workspace/src\nimport plugin\n"}, "sites": [site]}
    mod = mod_parts(ran(context=context, **options), "t")
    for parts in (mod, parts_of("org/m", context=context, **options)):
        assert list(parts.values["files"]) == [f"{site}/z.pth", "/workspace/src"]


def test_a_config_files_keys_join_the_flags_which_beat_them():
    config = "model: m\nport: 1\nno-enable-prefix-caching: true\nenforce-eager: false\napi-key: k"
    parts = parts_of("--config", "c.yaml", "--port", "2", context={"c.yaml": config})
    args = {"enable-prefix-caching": False, "port": 2}
    assert parts.values["serve"] == {"model": "m", "args": args}
    assert noted(parts, "warning: left out enforce-eager")


def test_a_secret_is_kept_out_of_wherever_its_value_went():
    extra = json.dumps({"url": f"redis://h?p={TOKEN}", "size": 1})
    parts = parts_of(
        *("--hf-token", "another-secret", "org/model", "--x-config", extra, "--header", TOKEN),
        *("--chat-template", "/opt/t.jinja"),
        env={"AUTH": f"Bearer {TOKEN}", "DB": "pg://me:pw@h", "HF_TOKEN_PATH": "/opt/opaque"},
        wrote={"/opt/t.jinja": TOKEN, "/opt/opaque": "unknown"},
        source=f'MY_PASSWORD="{TOKEN}"',
        calls=[call("model", "hf", "download", "--token", "third-secret", "org/model")],
    )
    assert parts.values["serve"]["args"] == {
        "x-config": {"size": 1},
        "chat-template": "/opt/t.jinja",
    }
    assert parts.values["run"]["secrets"] == ["HF_TOKEN", "VLLM_API_KEY", "AUTH", "DB"]
    assert not parts.contents and noted(parts, "/opt/t.jinja", "MY_PASSWORD")
    assert not any(each in repr(parts) for each in (TOKEN, "another-", "third-", "me:pw"))
    with pytest.raises(Failure, match=r"wrote HF_TOKEN into vllm/a\.py"):
        parts_of("m", given={"HF_TOKEN": TOKEN}, wrote={"/site/vllm/a.py": f"T = '{TOKEN}'"})


def test_python_that_speaks_of_tokens_is_no_secret():
    code = "f(token=sampled_ids)"
    parts = parts_of("m", wrote={"/site/vllm/a.py": code}, source=code)
    assert parts.edits.changes == {"vllm/a.py": code.encode()}


def test_packages_are_pinned_by_where_they_came_from():
    def installed(name, **origin):
        return {"name": name, "version": "2", "origin": json.dumps(origin) if origin else ""}

    git = {"vcs": "git", "commit_id": "a" * 40}
    packages = [installed("triton"), installed("g", url="https://h/g", vcs_info=git)]
    packages += [installed("w", url="https://h/w.whl"), installed("d", url="file:///src/d")]
    pip = call("installer", "pip", "install", "-i", "https://h/simple", "triton")
    parts = parts_of("m", installed=packages, calls=[pip], removed=["gone"])
    assert parts.values["install"] == {
        "packages": ["triton==2", f"g @ git+https://h/g@{'a' * 40}", "w @ https://h/w.whl"],
        "deps": False,
        "remove": ["gone"],
        "replace": ["triton"],
        "index": "https://h/simple",
    }
    assert noted(parts, "left out d 2", "/src/d")


def test_an_edit_after_installing_is_against_the_installed_file():
    place = "/site/vllm/a.py"
    run = ran("m", base={place: "base"}, edited=[place])
    run.after[place] = "edited"
    with pytest.raises(Failure, match="and then changed it"):
        launch_parts(run, lambda _: "t")
    run.after[AS_INSTALLED + place] = "installed"
    edits = launch_parts(run, lambda _: "t").edits
    assert (edits.before, edits.changes) == ({"vllm/a.py": b"installed"}, {"vllm/a.py": b"edited"})


def test_what_may_have_steered_the_script_is_said():
    parts = parts_of(
        "m",
        calls=[call("accelerator", "rocm-smi", "--showfw", is_read=True)],
        source="N=$(nproc)\n# [ -e /dev/kfd ]",
        log="+ sysctl x\ns.sh: line 3: sysctl: command not found\n",
    )
    assert noted(parts, "warning", "`rocm-smi --showfw`", "may have changed a branch")
    assert noted(parts, "`nproc`") and not noted(parts, "/dev/kfd")
    assert noted(parts, "may lack a step", "sysctl: command not found")


def test_a_variable_that_was_never_given_is_pointed_at():
    parts = parts_of("m", "--tensor-parallel-size", "--dtype=", "--enforce-eager")
    assert noted(parts, "no value to --dtype, --tensor-parallel-size.", "--env")
    with pytest.raises(Failure, match=r"(?s)names no model.*--env"):
        parts_of("--port", "1")


def test_a_mod_that_fails_or_changes_nothing_is_no_patch():
    same = {"/site/vllm/a.py": "A = 1\n"}
    with pytest.raises(Failure, match=r"(?s)changed nothing.*already applied"):
        mod_parts(ran(base=same, wrote=same | {"/tmp/x": "x"}, log="already applied"), "t")
    with pytest.raises(Failure, match=r"(?s)exited with code 1.*--env NAME=VALUE"):
        mod_parts(ran(wrote=same, code=1, log="X: unbound variable"), "t")


def test_the_context_is_copied_as_bash_can_read_it_and_no_further(tmp_path):
    files = {
        "s": "a\r\n".encode("utf-16"),
        "lib.sh": "b\r\n",
        "t.jinja": "c\r\n",
        ".git/config": "x",
    }
    context = write_files(tmp_path / "context", files | {"venv/pyvenv.cfg": ""})
    (context / "out").symlink_to(tmp_path)
    with tarfile.open(tmp_path / "t.tar", "w") as tar:
        notes = copy_context(tar, context, (context / "s").relative_to(context)).notes
    with tarfile.open(tmp_path / "t.tar") as tar:
        held = {each.name[len(CONTEXT) :]: tar.extractfile(each).read() for each in tar}
    assert {name: text for name, text in held.items() if not name.startswith(".git/")} == {
        "s": b"a\n",
        "lib.sh": b"b\n",
        "t.jinja": b"c\r\n",
    }
    assert ".git/config" not in held and notes[-1].text.endswith(": out")


def test_bad_options_are_refused_before_anything_runs(project):
    script = write_files(project.root, {"a/s.sh": "", "b/x": ""}) / "a/s.sh"
    for make, cause in (
        (lambda: Script(script, env={"A B": ""}), "not a variable's name"),
        (lambda: Script(script, answers={"../x": ""}), "not a program that it can replace"),
        (lambda: Script(script, timeout=0), "at least 1"),
        (lambda: Script(script, context=project.root / "b").locate(False), "must be a folder"),
        (lambda: Script(project.root / "b").locate(False), "there is no file"),
    ):
        with pytest.raises(BadInput, match=cause):
            make()
    for words, cause in (
        (["init", "--from-script", script], "needs --base"),
        (["init", "--env", "A=1"], "work only with --from-script"),
        (["patch", "new", "p"], "give either diffs"),
    ):
        assert cause in project.cli(*words, code=2, env=NO_ENGINE).stderr


def test_a_script_patch_has_both_check_and_exit_or_neither(project):
    project.patch("p", {"s.sh": ""}, script={"path": "s.sh", "check": ["--check"]})
    project.recipe(patches="p")
    with pytest.raises(BadInput, match="both `check` and `exit`"):
        project.plan()


EDITED = {"base": {"/site/vllm/a.py": "A = 1\n"}, "wrote": {"/site/vllm/a.py": "A = 2\n"}}
CHECKED = call("patcher", "git", "apply", "--check", "x.diff", code=1)


@pytest.mark.parametrize(
    "failure",
    [
        {"calls": [call("patcher", "patch", "-p1", code=1, stdin="/m/x.diff")]},
        {"calls": [call("patcher", "patch", "-p1", code=1)]},
        {"calls": [CHECKED, call("patcher", "git", "apply", "y.diff")]},
        {"calls": [call("installer", "pip", "install", "x", code=1)]},
        {"exits": [exited(1, "cp", "x", "y")]},
        {"exits": [exited(-9, "python3", "-c", "open('a', 'w')")]},
        {"exits": None},
        {"log": "run.sh: line 2: /no/a.py: No such file or directory\n"},
    ],
)
def test_a_mod_that_went_on_after_a_failure_is_kept_only_on_request(failure):
    with pytest.raises(Failure, match=r"(?s)failed, and the script continued.*--allow-partial"):
        mod_parts(ran(**EDITED, **failure), "m")
    assert mod_parts(ran(**EDITED, **failure), "m", allow_partial=True).partial


@pytest.mark.parametrize(
    "then",
    [
        call("patcher", "patch", "-p1", stdin="/m/x.diff"),
        call("patcher", "git", "apply", "-R", "--check", "x.diff"),
    ],
    ids=["another way", "it is there"],
)
def test_a_mod_may_try_a_diff_in_several_ways(then):
    run = ran(**EDITED, calls=[CHECKED, then], log="error: vllm/a.py: patch does not apply\n")
    assert mod_parts(run, "m").partial == ""


def test_comments_and_messages_name_no_library(tmp_path):
    script = '. ./lib.sh # see also other.sh\necho "or run other.sh"; A="x # y" # $TP\n'
    write_files(tmp_path, {"s.sh": script, "lib.sh": "LIB=1", "other.sh": "export TP=8"})
    with tarfile.open(tmp_path / "t.tar", "w") as tar:
        source = copy_context(tar, tmp_path, tmp_path / "s.sh").sources("s.sh")
    assert "LIB=1" in source and "x # y" in source and "TP" not in source
