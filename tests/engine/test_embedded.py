import io
import json
import os
import random
import subprocess
import tarfile
from posixpath import dirname

import pytest
import zstandard

from tests.fixtures.bases import package
from tests.fixtures.registry import digest_of_tag, publish
from tests.standins.bases import PLATFORM
from tests.standins.layouts import Item, describe, write_layout
from tests.support.project import AWKWARD, NO_ENGINE, TOOL
from tests.support.servers import serving
from tests.support.tars import tar_of
from tests.unit.test_layers import stack_of
from vllm_images.oci.image import LAYER, digest_of
from vllm_images.progress import SILENT


def random_layer(chance):
    """Entries that an engine accepts: one for each path, and none below a file or a whiteout."""
    entries, kinds = [], {"t": "dir"}
    for _ in range(chance.randint(3, 12)):
        parts = ["t", *chance.choices("abc", k=chance.randint(1, 3))]
        path, parents = "/".join(parts), ["/".join(parts[:n]) for n in range(1, len(parts))]
        if path in kinds or any(kinds.get(parent, "dir") != "dir" for parent in parents):
            continue
        files = [each for each, kind in kinds.items() if kind == "file"]
        kind = chance.choice(
            ["file", "file", "dir", "opaque", "whiteout", "symlink", *["hardlink"] * bool(files)]
        )
        status = (chance.choice([0o700, 0o755, 0o2775]), chance.choice([0, 1000]))
        kinds |= dict.fromkeys(parents, "dir") | {path: "dir" if kind == "opaque" else kind}
        if kind == "whiteout":
            entries.append(("file", f"{dirname(path)}/.wh.{parts[-1]}", ""))
        elif kind == "hardlink":
            entries.append(
                (kind, path, files[0], *next(e[3:] for e in entries if e[1] == files[0]))
            )
        else:
            text = (
                chance.choice(["a", "../b", "/t/c", "b/a"])
                if kind == "symlink"
                else str(chance.random())
            )
            entries.append((kinds[path], path, text, *status))
            entries += [("file", f"{path}/.wh..wh..opq", "")] * (kind == "opaque")
    return tar_of([("dir", "t", ""), *entries])


def our_view(stack, folder="/t"):
    view = {}
    for path in (f"{folder}/{name}" for name in stack.listdir(folder)):
        entry = stack.node(path).entry
        content = entry.link if entry.kind == "symlink" else stack.read(path)
        view[path] = (entry.kind, entry.uid, entry.kind != "symlink" and entry.mode, content)
        view |= our_view(stack, path) if entry.kind == "dir" else {}
    return view


def engine_view(exported):
    view = {}
    with tarfile.open(fileobj=io.BytesIO(exported)) as tar:
        for each in (each for each in tar if each.name.startswith("t/")):
            kind = "dir" if each.isdir() else "symlink" if each.issym() else "file"
            content = (
                each.linkname
                if each.issym()
                else tar.extractfile(each).read()
                if kind == "file"
                else None
            )
            view[f"/{each.name}"] = (
                kind,
                each.uid,
                kind != "symlink" and each.mode & 0o7777,
                content,
            )
    return view


@pytest.mark.parametrize("seed", range(40))
def test_our_view_of_a_random_stack_is_the_engines(docker, tmp_path, seed):
    chance = random.Random(seed)
    tars, layers = [random_layer(chance) for _ in range(chance.randint(2, 5))], []
    for number, content in enumerate(tars):
        (tmp_path / str(number)).write_bytes(content)
        layers.append(describe(tmp_path / str(number), digest_of(content), LAYER))
    image = docker.load(write_layout(tmp_path / "layout", layers, {}, PLATFORM.partition("/")[2]))
    exported = b"".join(docker.engine.find(image).export(SILENT))
    assert our_view(stack_of(tmp_path / "cache", *tars)) == engine_view(exported)


def test_a_cold_runner_with_a_lock_reads_the_base_once(
    docker, project, registry, standins, tmp_path
):
    site = standins.system.site
    layers = [
        standins.layer(package(site, "VALUE = 'hidden'\n")),
        standins.layer({f"{site}/.wh.vllm": ""}),
        standins.layer(package(site)),
        standins.layer({f"{site}/vllm/b.py": "B = 2\n"}),
        standins.layer({f"{site}/torch/__init__.py": "", site: Item(mode=0o775, owner=1000)}),
    ]
    publish(standins.base(*layers), f"{registry}/{project.name}/base:1")
    project.edit("fix", "'old'", "'new'")
    project.patch("plugin", {"p.py": "def register(): pass\n"}, plugin="p.py")
    with serving(lambda request: request.reply(*request.ask(registry))) as proxy:
        project.recipe(base=f"{proxy.address}/{project.name}/base:1", patches=["fix", "plugin"])
        unlocked = project.build("--builder", "embedded", "--output", "out.tar")
        project.cli("lock")
        cold = {"VLLM_IMAGES_CACHE": str(tmp_path / "cold")}
        tag = f"{proxy.address}/{project.name}:1"
        push = ["build", "t", "--builder", "embedded", "--push", "--tag", tag]
        for command, expected in ((["check"], [0, 1, 2, 3, 4]), (push, [])):
            proxy.seen.clear()
            project.cli(*command, env=cold)
            read = " ".join(path for method, path, _ in proxy.seen if method == "GET")
            assert [at for at, layer in enumerate(layers) if layer.blob.digest in read] == expected
        assert digest_of_tag(f"{registry}/{project.name}:1") == unlocked["digest"]
        project.edit("torch", "x", "y", file="torch/__init__.py")
        project.recipe(base=f"{proxy.address}/{project.name}/base:1", patches=["torch"])
        assert "has no summary" in project.cli("check", env=cold, code=1).stderr


def test_parallel_cold_runs_share_a_tiny_cache_and_give_one_digest(project, standins, tmp_path):
    plain = tar_of(
        [("file", path.lstrip("/"), text) for path, text in package(standins.system.site).items()]
    )
    (path := standins.folder / "zstd-layer").write_bytes(zstandard.compress(plain))
    project.edit("fix", "'old'", "'new'")
    project.recipe(
        base=standins.base(describe(path, digest_of(plain), f"{LAYER}+zstd")), patches="fix"
    )
    env = os.environ | NO_ENGINE | {"VLLM_IMAGES_CACHE": str(tmp_path), "VLLM_IMAGES_CACHE_MB": "0"}
    builds = [
        subprocess.Popen(
            [*TOOL, "build", "t", "--json", "--output", f"{n}.tar"],
            cwd=project.root,
            env=env,
            stdout=subprocess.PIPE,
        )
        for n in range(4)
    ]
    assert len({json.loads(each.communicate()[0])["images"][0]["digest"] for each in builds}) == 1
    assert (project.root / "0.tar").read_bytes() == (project.root / "3.tar").read_bytes()
    assert list((tmp_path / "entries").iterdir()) == []


def test_both_builders_write_our_labels_and_none_of_the_bases_as_ours(docker, project, standins):
    oci = "org.opencontainers.image."
    theirs = {oci + key: "upstream" for key in ("source", "revision", "url", "version", "licenses")}
    base = standins.base(package(standins.system.site), Labels=theirs)
    project.recipe(base=base, labels={"team": AWKWARD + "\\", oci + "version": "1.10"})
    project.git("init", "-q")
    project.git("remote", "add", "origin", "https://me:s3cret@github.com/team/images.git")
    docker_made, embedded = (
        docker.settings(project.build("--builder", kind)["tags"][0])["Labels"]
        for kind in ("docker", "embedded")
    )
    assert docker_made == embedded
    assert embedded["team"] == AWKWARD + "\\"
    assert [embedded[key] for key in theirs] == [
        *("https://github.com/team/images", "", "", "1.10", "upstream")
    ]
