"""The paths that a recipe reads must be in its image, or mounted."""

import json
import re

import pytest

from tests.fixtures.bases import package
from tests.standins.layouts import Item
from tests.support.project import NO_ENGINE, NOWHERE, write_files

UNREAD = re.compile("cannot be read from this source|has no cached|is not on this machine")


@pytest.fixture(scope="module")
def base(standins):
    files = {
        "/work/examples/chat.jinja": "x",
        "/opt/kit-8/env.sh": "true",
        "/weights": Item(link="/data/weights"),
    }
    return standins.base(files, package(standins.system.site), WorkingDir="/work")


def problems(project, *arguments, **options):
    (result,) = project.json("check", *arguments, **options)["results"]
    found = (each for each in result["problems"] if not UNREAD.search(each["message"]))
    return [(each["severity"], each["subject"]) for each in found]


def test_each_missing_input_is_a_warning_in_check_and_in_a_build(project, base):
    args = {
        "chat-template": "examples/other.jinja",
        "tool-parser-plugin": "/opt/parser.py",
        "lora-modules": ["a=/adapters/a", "b=org/b"],
    }
    draft = {"method": "eagle3", "model": "/models/draft"}
    source = ["/opt/other-*/env.sh"]
    project.recipe(
        base=base,
        serve={"model": "/models/m", "args": args, "speculative": draft, "source": source},
        run={"mounts": ["/models/m:/elsewhere", "/model"]},
    )
    subjects = [*(f"--{name}" for name in args), "--speculative-config.model"]
    subjects += ["serve.model", "serve.source"]
    assert sorted(problems(project)) == [("warning", each) for each in sorted(subjects)]
    said = project.cli("build", "t", "--output", "t.tar", env=NO_ENGINE).stderr
    assert "warning: serve.model: /models/m is not in the image" in said


@pytest.mark.parametrize(
    "serve",
    [
        {"args": {"chat-template": "examples/chat.jinja"}, "source": ["/opt/kit-*/env.sh"]},
        {"args": {"chat-template": "{{ messages }}", "tool-parser-plugin": "some.module"}},
        {"model": "/data/m", "source": ["/dat?/*.sh"]},
        {"model": "/weights/m"},
        {"model": "/cache/huggingface/hub/m"},
    ],
)
def test_what_the_image_or_a_mount_provides_passes(project, base, serve):
    project.recipe(base=base, serve={"model": "org/m"} | serve, run={"mounts": ["/srv:/data:ro"]})
    assert problems(project) == []


def test_a_file_that_a_patch_adds_is_in_the_image(project, base, standins):
    project.patch("p", {"t.jinja": "x"}, files=[{"file": "vllm/t.jinja", "from": "t.jinja"}])
    args = {"chat-template": f"{standins.system.site}/vllm/t.jinja"}
    project.recipe(base=base, patches="p", serve={"model": "m", "args": args})
    assert problems(project) == []


def test_it_is_unchecked_with_no_image_or_before_install(project, base):
    project.recipe(base=base, serve={"model": "/models/m"})
    write_files(project.root, package("checkout"))
    assert problems(project, "--against", "./checkout") == [("unchecked", "serve.model")]
    project.recipe(
        base=base, serve={"model": "/models/m"}, install=[f"http://{NOWHERE}/x-1-py3-none-any.whl"]
    )
    assert problems(project) == [("unchecked", "install"), ("unchecked", "serve.model")]


def test_a_locks_summary_answers_without_the_layers_that_hold_the_paths(
    project, standins, tmp_path
):
    extra = {"/opt/kit/env.sh": "true", "/opt/kit/other.sh": "true"}
    base = standins.base(extra, package(standins.system.site))
    serve = {"model": "/models/m", "source": ["/opt/kit/e*.sh"]}
    project.recipe(base=base, serve=serve)
    own = {"VLLM_IMAGES_CACHE": str(tmp_path / "own")}
    project.cli("lock", env=own)
    layout = project.root / base.removeprefix("oci:")

    def blob(entry):
        return layout / "blobs" / entry["digest"].replace(":", "/")

    (manifest,) = json.loads((layout / "index.json").read_text())["manifests"]
    blob(json.loads(blob(manifest).read_text())["layers"][1]).unlink()
    assert problems(project, env=own) == [("warning", "serve.model")]
    project.recipe(base=base, serve=serve | {"model": "/opt/kit"})
    assert problems(project, env=own) == []
    cold = {"VLLM_IMAGES_CACHE": str(tmp_path / "cold")}  # with no summary, it is read in full
    assert "lacks blob" in project.cli("check", env=cold, code=1).stderr


@pytest.mark.parametrize(("holder", "state"), [({}, "unchecked"), ({"__init__.py": ""}, "needed")])
def test_a_copy_nested_in_site_packages_counts_unless_a_package_holds_it(
    project, standins, holder, state
):
    site = standins.system.site
    files = package(site) | package(f"{site}/kit/deep") | {f"{site}/kit/{n}": "" for n in holder}
    files[f"{site}/start.pth"] = "import start\n"
    files[f"{site}/start.py"] = "import os\nos.getcwd()\n"
    project.edit("fix", "'old'", "'new'")
    project.recipe(base=standins.base(files), patches="fix")
    assert project.json("check")["results"][0]["patches"][0]["state"] == state


@pytest.mark.parametrize("path", ["examples/chat.jinja", "/vllm-workspace/examples/chat.jinja"])
def test_a_file_that_the_image_has_in_another_place_is_an_error(project, standins, path):
    files = {"/app/vllm/examples/chat.jinja": "x"} | package(standins.system.site)
    serve = {"model": "org/model", "args": {"chat-template": path}}
    project.recipe(base=standins.base(files, WorkingDir="/app"), serve=serve)
    for _ in ("as it is", "under a lock"):
        said = project.cli("check", code=1).stdout
        assert "error: --chat-template" in said and "but /app/vllm/examples/chat.jinja is" in said
        project.cli("lock")
