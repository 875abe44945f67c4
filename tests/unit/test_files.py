"""A recipe's `files`: what is read, what is refused, and what `check` sees of them."""

import codecs
import os

import pytest

from tests.fixtures.bases import package
from tests.standins.layouts import Item
from tests.support.project import NO_ENGINE, open_workspace
from vllm_images import BadInput, Failure, open_project


def added(project, files, name="t"):
    project.recipe(name, files=files)
    return {path: file[:2] for path, file in project.plan(name).added.items()}


def test_a_folder_goes_in_without_its_hidden_files_and_keeps_the_executable_bit(project):
    for name in ("a.txt", "deep/run", ".env", ".git/config", "__pycache__/a.pyc", "a.txt~"):
        project.write(f"recipes/kit/{name}", b"x\r\n")
    (project.root / "recipes/kit/deep/run").chmod(0o700)
    assert added(project, {"/opt/kit": "kit", "/srv/": "kit/a.txt"}) == {
        "/opt/kit/a.txt": (b"x\r\n", 0o644),
        "/opt/kit/deep/run": (b"x\r\n", 0o755),
        "/srv/a.txt": (b"x\r\n", 0o644),
    }


def test_the_hashes_cover_content_mode_and_place_but_not_how_text_was_saved(project):
    def hashes(content, mode=0o644, path="/opt/t.jinja"):
        project.write("recipes/t.jinja", content)
        (project.root / "recipes/t.jinja").chmod(mode)
        project.recipe(files={path: "t.jinja"})
        return project.plan().hash, project.plan().recipe_hash

    clean = hashes(b"a\nb\n")
    assert (
        clean == hashes(codecs.BOM_UTF8 + b"a\r\nb\r\n", 0o600) == hashes("a\nb\n".encode("utf-16"))
    )
    for other in (hashes(b"a\n"), hashes(b"a\nb\n", 0o755), hashes(b"a\nb\n", path="/t.jinja")):
        assert not set(other) & set(clean)


def test_each_source_is_relative_to_the_file_that_names_it(project):
    project.write("recipes/shared/s.yaml", "files: {/a: {from: a, overwrite: true}, /b: a, /c: a}")
    project.write("recipes/shared/a", "shared")
    project.write("recipes/a", "own")
    project.recipe(extends="shared/s.yaml", files={"/a": "a", "/c": None})
    found = {path: (file.content, file.overwrite) for path, file in project.plan().added.items()}
    assert found == {"/a": (b"own", True), "/b": (b"shared", False)}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"/x": "../../outside"}, "leads outside"),
        ({"/x": "linked"}, "leads outside"),
        ({"/x": "circle"}, "forms a loop"),
        ({"/x": "absent"}, "is not a file or folder"),
        ({"/x": "empty"}, "has no files"),
        ({"a": "/x"}, "is not an absolute path"),
        ({"/opt/../x": "a"}, "has `..`"),
        ({"/.wh.usr": "a"}, "marks a deleted file"),
        ({"/usr/lib/python3/dist-packages/vllm/x.py": "a"}, "use a patch"),
        ({"/opt/vllm-images/serve": "a"}, "holds the launcher"),
        ({"/dev/shm/a": "a"}, "provided by the engine"),
        ({"/x/a": "a", "/x/": "a"}, "is also written by"),
        ({"/x": "a", "/x/b": "a"}, "/x must be a folder"),
        ({"/x": {"from": "a", "overwite": True}}, "did you mean overwrite"),
        ({"/x": "large", "/y": "large"}, "limit of 64 MB"),
    ],
)
def test_a_bad_entry_is_refused_with_its_line(project, tmp_path, files, cause):
    recipes = project.root / "recipes"
    project.write("recipes/a", "x")
    (tmp_path / "outside").write_text("x")
    for name in ("linked", "circle", "empty"):
        (recipes / name).mkdir()
    (recipes / "linked/secret").symlink_to(tmp_path / "outside")
    (recipes / "circle/again").symlink_to(".")
    (recipes / "large").touch()
    os.truncate(recipes / "large", 33 << 20)
    with pytest.raises(BadInput, match=rf"t.yaml:\d+: .*{cause}"):
        added(project, files)


def test_start_up_code_beside_a_patch_is_left_to_the_builder_that_can_run_it(project):
    project.write("recipes/a", "import os")
    project.edit("fix", "'old'", "'new'")
    project.recipe(files={"/usr/lib/python3/dist-packages/a.pth": "a"}, patches="fix")
    with pytest.raises(BadInput, match="needs Docker for the start-up code in"):
        open_project(project.root).build("t", builder="embedded")


def test_a_template_that_would_leave_the_files_out_is_refused(project):
    usual = (open_workspace(project.root).files.builtin / "templates/Dockerfile.j2").read_text()
    project.write("templates/own.j2", usual.replace("COPY files/", "# COPY files/").encode())
    project.write("recipes/a", "x")
    project.recipe(files={"/a": "a"}, template="own.j2")
    with pytest.raises(BadInput, match="`files` needs this step"):
        project.plan()


@pytest.fixture(scope="module")
def base(standins):
    site = standins.system.site
    files = {
        "/etc/same": "x",
        "/etc/other": "y",
        "/packages": Item(link=site),
        "/work/kit/__init__.py": "",
        f"{site}/six.py": "",
        f"{site}/nvidia/cublas/__init__.py": "",
        f"{site}/editable.pth": "/work\n",
    }
    return standins.base(files, package(site), Volumes={"/data": {}})


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/etc/other", "overwrite: true"),
        ("/etc/other/a", "/etc/other is a file"),
        ("/usr/local", "is a folder"),
        ("/packages/vllm/new.py", "use a patch"),
        ("/packages/six.py", "inside the installed package six"),
        ("/packages/nvidia/new.py", "inside the installed package nvidia"),
        ("/work/kit/new.py", "inside the installed package kit"),
        ("/work/vllm.py", "in place of the installed package vllm"),
        ("/usr/local/bin/vllm", "take the place of the program"),
        ("/data/a", "VOLUME"),
    ],
)
def test_a_place_that_the_base_forbids_stops_even_a_waived_build(project, base, path, cause):
    project.write("recipes/a", "x")
    welcome = dict.fromkeys(["/etc/same", "/work/mine.py", "/packages/mine/__init__.py"], "a")
    project.recipe(base=base, files={path: "a"} | welcome)
    (result,) = open_project(project.root).check().results
    ((_, subject, message, *_),) = result.errors
    assert subject == f"files {path}" and cause in message
    with pytest.raises(Failure, match=rf"t.yaml:\d+: files {path} "):
        output = project.root / "t.tar"
        open_project(project.root).build(
            "t", builder="embedded", output=output, skip_serve_check=True
        )
    assert not output.exists()


def test_a_file_under_a_mount_gets_a_warning(project, base):
    project.write("recipes/a", "x")
    project.recipe(base=base, files={"/models/a": "a", "/models-b": "a"}, run={"mounts": "/models"})
    (result,) = open_project(project.root).check().results
    assert [each[:2] for each in result.problems if each.code == "mount"] == [
        ("warning", "files /models/a")
    ]


def test_a_lock_covers_more_files_wherever_they_go(project, base):
    def reads_every_layer(*paths):
        project.recipe(base=base, files=dict.fromkeys(paths, "a"))
        done = project.cli("build", "t", "--output", "t.tar", env=NO_ENGINE)
        return "every layer is read" in done.stderr

    project.write("recipes/a", "x")
    project.recipe(base=base, files={"/opt/kit/a": "a"})
    open_project(project.root).lock()
    assert not reads_every_layer("/opt/kit/a", "/opt/kit/more/b", "/etc/new")
