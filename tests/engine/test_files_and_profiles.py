"""Both builders put `files` in place and bake profiles, with the same result."""

import json

from tests.fixtures.bases import package
from tests.standins.layouts import Item
from tests.support.parity import build_both
from tests.support.project import AWKWARD, after

PROFILES = {"half": {"args": {"max-num-seqs": 4}, "env": {"OF_BASE": "2", "NEW": AWKWARD}}}


def test_both_builders_add_the_files_and_the_profiles(docker, project, standins):
    layer = {
        "/srv/old": "old",
        "/linked": Item(link="srv"),
    }
    base = standins.base(
        package(standins.system.site),
        layer,
        User="1000",
        Env=[f"PATH={standins.path}", "OF_BASE=1"],
    )
    project.write("recipes/kit/run", "#!/bin/bash\r\necho ran\r\n")
    project.write("recipes/kit/é $x.txt", "text")
    (project.root / "recipes/kit/run").chmod(0o755)
    files = {"/linked/new/kit": "kit", "/srv/old": {"from": "kit/é $x.txt", "overwrite": True}}
    files[f"{standins.system.site}/mine.py"] = "kit/run"
    project.recipe(base=docker.load(base), files=files, profiles=PROFILES)
    image, _ = build_both(docker, project)

    assert docker.run(image, "/srv/new/kit/run").stdout == "ran\n"
    assert docker.python(image, "print(open('/srv/old').read())") == "text"
    found = project.json("inspect", image)
    assert found["profiles"] == ["half"] and found["files"]["/linked/new/kit/run"]["mode"] == 0o755
    assert "/srv/old (4 bytes" in project.cli("inspect", image).stdout

    assert docker.started(image)["env"]["OF_BASE"] == "1"
    run = ["run", "t", "--image", image, "--network", "none", "--model-cache", "cache"]
    started = json.loads(project.cli(*run, "--profile", "half").stdout)
    assert after(started["argv"], "--max-num-seqs") == "4"
    assert (started["env"]["OF_BASE"], started["env"]["NEW"]) == ("2", AWKWARD)
    assert (
        docker.started(image, "--profile", "half", options=["-e", "OF_BASE=3"])["env"]["OF_BASE"]
        == "3"
    )

    project.recipe(base=image, files=files, profiles={"later": {}})
    said = project.cli(*run, "--profile", "later", code=1).stderr
    assert "built without the profile later" in said


def test_the_dockerfile_alone_refuses_an_unasked_overwrite(docker, project, standins):
    base = standins.base(package(standins.system.site), {"/srv/old": "old"})
    project.write("recipes/new", "new")
    project.recipe(base=docker.load(base), files={"/srv/old": "new"})
    project.cli("render")
    build = ["build", "--network", "none", "--force-rm", project.root / "images/t"]
    done = docker(*build, code=1, env=docker.no_hub | {"DOCKER_BUILDKIT": "0"})
    assert "files: /srv/old exists in the base" in done.stdout + done.stderr
