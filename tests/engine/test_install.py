"""An `install` gives the same packages from both builders and a plain `docker build`."""

import pytest

from tests.support.packages import installed, wheel
from tests.support.parity import packages_in
from tests.support.project import write_files


def test_every_way_to_build_installs_the_locks_files_and_no_others(
    docker, project, stocked, pip_layer, packages
):
    def built(builder):
        return project.build("--builder", builder, "--tag", f"{project.name}:{builder}")["tags"][0]

    def plain(code):
        folder, tag = project.root / "images/t", f"{project.name}:plain"
        dockerfile = (folder / "Dockerfile").read_text()
        (folder / "Dockerfile").write_text(dockerfile.replace("vllm-images-layout", loaded))
        done = docker("build", "--network=host", "--no-cache", "-t", tag, folder, code=code)
        return tag, done.stdout + done.stderr

    loaded = docker.load(base := stocked(pip_layer))
    write_files(project.root / "recipes", wheel("local", "1"))
    project.edit("fix", "VERSION = '2'", "VERSION = 'patched'", file="lib/__init__.py")
    install = {"packages": ["lib>1", "local-1-py3-none-any.whl"], "index": packages.url}
    project.recipe(base=base, install=install, patches="fix", serve=None, command=["lib-cli"])
    assert "t installs dep 1, lib 2, local 1" in project.cli("lock").stdout
    project.cli("render")
    packages.files |= wheel("dep", "2")
    images = [built("embedded"), built("docker"), plain(0)[0]]
    first, *others = (packages_in(docker, image, project.plan()) for image in images)
    assert first["dep"][0] == "1" and others == [first, first]
    assert docker.run(images[0]).stdout == "lib patched\n"

    packages.files |= wheel("dep", "1", {"dep/__init__.py": "changed"})
    assert "DO NOT MATCH THE HASHES" in plain(1)[1]


@pytest.mark.parametrize("is_left_to_pip", [False, True])
def test_an_unlocked_install_never_undoes_the_bases_own_choice(
    docker, project, stocked, standins, pip_layer, packages, is_left_to_pip, monkeypatch
):
    site = standins.system.site
    own = installed(site, "torch", "2.9a0+rocm", requires=["nccl==1"]) | installed(
        site, "nccl", "2"
    )
    packages.files |= wheel("nccl", "1")
    if is_left_to_pip:  # only the base's own index has the packages
        own["/etc/pip.conf"] = f"[global]\nindex-url = {packages.url}\n"
        monkeypatch.setenv("PIP_INDEX_URL", f"{packages.url}/empty")
    project.recipe(base=stocked(pip_layer, own), install="lib==2", serve=None, command=["true"])
    build = ["build", "t", "--builder", "docker", "--network", "host"]
    log = project.cli(*build, code=int(is_left_to_pip)).stderr
    if is_left_to_pip:
        assert "the base chose nccl 2 over" in log and docker.tags(project.name) == []
    else:
        assert docker.python(f"{project.name}:t", "import nccl; print(nccl.VERSION)") == "2"
