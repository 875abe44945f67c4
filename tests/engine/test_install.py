"""A locked `install` gives the same packages from both builders and a plain `docker build`."""

from tests.support.packages import wheel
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
