"""Images and mounted files become recipes with no engine."""

import json

import pytest
import yaml

from tests.standins.layouts import Item, program
from tests.support.packages import installed
from tests.support.project import write_files

SERVE = {"Cmd": ["org/m", "--api-key", "hunter2hunter2"]}
STATUS = "Package: {}\nStatus: install ok installed\nVersion: 1\n{}\n"


def recipe(project):
    return yaml.safe_load((project.root / "recipes/t.yaml").read_text())


def moved_in(project, image, base, *more, code=0):
    how = ["--from-image", image, "--base", base, "--name", "t", *more]
    return project.cli("init", *how, code=code).stderr


def test_inspect_lists_every_kind_of_change(project, standins, stocked):
    site = standins.system.site
    layer = installed(site, "extra", "3") | {
        f"{site}/vllm/a.py": "VALUE = 'new'\n",
        f"{site}/vllm/b.py": "B = 1\n",
        f"{site}/vllm/_C.so": "\0",
        f"{site}/.wh.kept": Item(),
        f"{site}/.wh.kept-1.dist-info": Item(),
        "/etc/.wh.group": Item(),
        "/opt/t.jinja": "t",
    }
    env = [f"PATH={standins.path}", "A=1", "HF_TOKEN=not-to-be-shown"]
    image, base = stocked(layer, Env=env, **SERVE), stocked()
    found = project.json("inspect", image, "--base", base)
    assert list(found["diffs"]) == ["vllm/a.py"]
    assert found["packages"] == {
        "extra": {"before": None, "after": "3"},
        "kept": {"before": "1", "after": None},
    }
    assert found["files"] == {
        "/etc/group": "removed",
        "/opt/t.jinja": "added",
        f"{site}/vllm/_C.so": "added",
    }
    assert [each["after"] for each in found["env"].values()] == ["1", "***"]
    assert found["settings"]["command"]["after"] == ["vllm", "serve", "org/m", "--api-key", "***"]
    text = project.cli("inspect", image, "--base", base).stdout
    assert "-VALUE = 'old'\n+VALUE = 'new'" in text and "kept: removed" in text


def test_a_wrong_base_is_an_error(project, stocked, small_base):
    said = project.cli("inspect", stocked({"/a": ""}), "--base", small_base, code=2).stderr
    assert "is not built on" in said and "1 of that base's 2 layers" in said


@pytest.mark.parametrize(
    ("layer", "settings", "cause"),
    [
        ({"SITE/vllm/_C.abi3.so": "\0"}, {}, "rebuilt kernels or libraries: "),
        ({"/root/.cache/huggingface/hub/models--a--b/blobs/1": "w"}, {}, "baked weights: "),
        ({"/models/m/model.safetensors": "w"}, {}, "baked weights: /models/m"),
        ({"/opt/large": "x" * (17 << 20)}, {}, "files of over 16 MB: /opt/large"),
        ({"/opt/link": Item(link="/etc")}, {}, "made these links"),
        ({"/etc/.wh.group": Item()}, {}, "deleted these"),
        ({"/usr/local/bin/vllm": "#!/bin/sh\n"}, {}, "cannot hold /usr/local/bin/vllm"),
        ({"/opt/key.py": f"T = 'hf_{'a' * 34}'"}, {}, "contains a credential"),
        ({"/root/.netrc": "machine a password b"}, {}, "contains a login"),
        ({"/etc/pip.conf": "index-url = https://bob:pw@a.invalid"}, {}, "contains a password"),
        ({"/app/.env": "MY_API_KEY=abcdefgh12"}, {}, "contains MY_API_KEY"),
        ({}, {"User": "app"}, "runs as the user app"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_no_recipe_can_hold_stops_the_import(
    project, standins, stocked, layer, settings, cause
):
    site = standins.system.site
    layer = {path.replace("SITE", site): item for path, item in layer.items()}
    image = stocked(layer | {f"{site}/vllm/a.py": "VALUE = 'new'\n"}, **SERVE, **settings)
    said = moved_in(project, image, stocked(), code=1)
    assert cause in said and "as a recipe's `base`" in said
    assert not any((project.root / "recipes").iterdir())
    assert cause in moved_in(project, image, stocked(), "--allow-partial")
    assert recipe(project)["patches"] == ["t"] and "lacks" in recipe(project)["evidence"]["note"]
    assert "hunter2" not in json.dumps(recipe(project))


def test_a_package_is_pinned_only_if_the_index_has_the_same_files(
    project, standins, stocked, packages
):
    site = standins.system.site
    theirs = installed(site, "lib", "3") | {f"{site}/.wh.lib-1.dist-info": Item()}
    theirs |= installed(site, "dep", "1", {"dep/private.py": ""}) | installed(site, "inner", "1")
    moved_in(project, stocked(theirs, **SERVE), stocked())
    wheels = [f"files/t/{name}-1-py3-none-any.whl" for name in ("dep", "inner")]
    assert recipe(project)["install"] == {
        "packages": [*wheels, "lib==3"],
        "deps": False,
        "replace": ["lib"],  # as vLLM requires lib<3
    }


def test_an_own_build_of_torch_stops_the_import(project, standins, stocked, packages):
    site = standins.system.site
    theirs = installed(site, "torch", "3+own") | {f"{site}/.wh.torch-2.9a0+rocm.dist-info": Item()}
    assert "own build of torch 3+own" in moved_in(project, stocked(theirs), stocked(), code=1)


def test_system_packages_become_apt(project, stocked):
    below = {"/var/lib/dpkg/status": STATUS.format("libc6", "")}
    added = STATUS.format("libsndfile1", "Depends: libc6, libogg0 (>= 1)\n")
    layer = {
        "/var/lib/dpkg/status": below["/var/lib/dpkg/status"]
        + added
        + STATUS.format("libogg0", ""),
        "/var/lib/apt/extended_states": "Package: libogg0\nAuto-Installed: 1\n",
        "/var/lib/dpkg/info/libsndfile1:amd64.list": "/bin/snd\n",
        "/usr/bin/snd": "\0",
        "/etc/ld.so.cache": "\0",
    }
    moved_in(project, stocked(below, layer, **SERVE), stocked(below))
    assert recipe(project)["apt"] == ["libsndfile1"] and "files" not in recipe(project)


def test_a_secret_in_a_shells_line_is_neither_stored_nor_shown(project, stocked):
    image = stocked(Entrypoint=["sh", "-c", "python3 /x && vllm serve m --api-key hunter2hunter2"])
    said = moved_in(project, image, stocked(), code=1)
    said += project.cli("inspect", image, "--base", stocked()).stdout
    assert "holds --api-key" in said and "hunter2" not in said


def test_hidden_files_are_kept(project, stocked):
    layer = dict.fromkeys(["/app/.settings", "/app/m.py", "/only/.hidden"], "")
    moved_in(project, stocked(layer, **SERVE), stocked())
    assert project.plan().added.keys() == layer.keys()


def test_a_script_that_cannot_be_read_stays_the_command(project, stocked):
    layer = {"/start.sh": program("#!/bin/sh\nfor a in 1; do vllm serve m$a; done\n")}
    moved_in(project, stocked(layer, Entrypoint=["/start.sh"]), stocked())
    assert recipe(project)["command"] == ["/start.sh"] and "/start.sh" in recipe(project)["files"]


@pytest.mark.parametrize("source", ["./a.py", "$(pwd)/a.py", '"$PWD"/a.py'])
def test_a_file_mounted_over_vllm_becomes_a_patch(project, small_base, source):
    write_files(project.root, {"a.py": "VALUE = 'new'\n"})
    place = "/usr/local/lib/python3.12/dist-packages/vllm/a.py"
    command = f"docker run -v {source}:{place}:ro -v /data:/data org/vllm:1 org/m"
    project.cli("init", "--name", "t", "--from-command", command, "--base", small_base)
    assert "+VALUE = 'new'" in next((project.root / "recipes/patches/t").glob("*.diff")).read_text()
    assert recipe(project)["run"]["mounts"] == ["/data:/data"]
    assert project.json("check", "t", code=None)["results"][0]["patches"][0]["state"] == "needed"


def test_a_mounted_fix_that_is_missing_is_an_error(project, small_base):
    command = "docker run -v ./a.py:/x/site-packages/vllm/a.py org/vllm:1 org/m"
    said = project.cli("init", "--from-command", command, "--base", small_base, code=2).stderr
    assert "a.py does not exist, but the service mounts it over" in said


def test_remove_keeps_the_guards(project, stocked):
    for name, cause in (
        ("torch", "own build must not be replaced"),
        ("lib", "vllm requires lib<3"),
    ):
        project.recipe(base=stocked(), install={"remove": name})
        assert cause in project.cli("lock", code=1).stderr
    project.recipe(base=stocked(), install={"remove": "lib", "replace": "lib"})
    project.cli("lock")
    project.recipe("u", base=stocked(), apt="libsndfile1")
    changes = project.json("diff", "t", "u")["changes"]
    assert {"lib", "apt:libsndfile1"} <= {each["name"] for each in changes}


@pytest.mark.parametrize(
    "values",
    [{"apt": "libsndfile1"}, {"install": {"remove": "kept"}}, {"install": "./p"}, {"serve": None}],
    ids=["apt", "remove", "folder", "no model"],
)
def test_each_new_key_goes_through_lock_check_and_bump(project, stocked, values):
    project.write("recipes/p/pyproject.toml", "")
    project.edit("fix", "old", "new")
    project.recipe(base=stocked(), patches="fix", **values)
    project.cli("lock")
    project.cli("bump", "t", "--to", newer := stocked({"/newer": ""}))
    (result,) = project.json("check", "t")["results"]
    assert project.plan().pin and newer.endswith(project.plan().base.rpartition("/")[2])
    assert result["patches"][0]["state"] == "needed"
    project.cli("render", "--check")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"apt": "--allow-unauthenticated"}, "a system package"),
        ({"apt": "a; rm -r /"}, "a system package"),
        ({"install": {"remove": "a==1"}}, "leave out the version"),
        ({"install": {"remove": "a_b", "packages": "A-b==1"}}, "under both"),
        ({"install": "./absent"}, "not a folder with a pyproject.toml"),
        ({"serve": {"args": {"seed": 1}}}, "need serve.model"),
    ],
)
def test_a_bad_key_names_its_line(project, values, message):
    project.recipe(**values)
    said = project.cli("show", "t", code=2).stderr
    assert message in said and "recipes/t.yaml:" in said


def test_a_diff_may_create_a_file_with_no_dev_null(project, small_base):
    project.write("x.diff", "--- a/vllm/x.py\n+++ b/vllm/x.py\n@@ -0,0 +1 @@\n+X = 1\n")
    project.cli("patch", "new", "x", "x.diff")
    project.recipe(base=small_base, patches="x")
    assert project.json("check", "t", code=None)["results"][0]["patches"][0]["state"] == "needed"


def test_the_python_part_of_a_diff_is_taken_only_on_request(project):
    hunks = "--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-a\n+b\n"
    project.write("x.diff", hunks.format("csrc/k.cu") + hunks.format("vllm/a.py"))
    assert "--python-only" in project.cli("patch", "new", "x", "x.diff", code=2).stderr
    assert (
        "left the changes to csrc/k.cu out"
        in project.cli("patch", "new", "x", "x.diff", "--python-only").stderr
    )
    assert "csrc/k.cu" in (project.root / "recipes/patches/x/patch.yaml").read_text()
    assert "csrc" not in (project.root / "recipes/patches/x/fix.diff").read_text()
