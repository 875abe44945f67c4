"""An imported recipe gives the image that it came from."""

import json
import os
import random

import pytest
import yaml

from tests.fixtures.registry import publish
from tests.standins import host
from tests.standins.layouts import Item, program
from tests.support.packages import installed, wheel
from tests.support.project import cli, write_files

_FILES = """
import hashlib, json, os, sys
found = {}
for top in sys.argv[1:]:
    for folder, _, names in os.walk(top):
        if "__pycache__" not in folder and not folder.endswith("-info"):
            for path in (os.path.join(folder, name) for name in names):
                found[path] = hashlib.sha256(open(path, "rb").read()).hexdigest()
        elif folder.endswith("-info"):
            found[folder] = ""
print(json.dumps({k: v for k, v in found.items() if "vllm_images" not in k.replace("-", "_")}))
"""
# It builds a wheel with no package from an index.
BACKEND = """\
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    info = "plug-1.dist-info/"
    files = {
        "plug/__init__.py": open("plug.py").read(),
        info + "METADATA": "Metadata-Version: 2.1\\nName: plug\\nVersion: 1\\n",
        info + "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
    }
    files[info + "RECORD"] = "".join(f"{name},,\\n" for name in [*files, info + "RECORD"])
    with zipfile.ZipFile(f"{folder}/plug-1-py3-none-any.whl", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return "plug-1-py3-none-any.whl"
"""
PLUG = {
    "plug/pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="b"\nbackend-path=["."]',
    "plug/b.py": BACKEND,
    "plug/plug.py": "PLUG = 1\n",
}
PIP = "python3 -m pip install --break-system-packages --no-cache-dir"


@pytest.fixture(scope="module")
def tools(standins):
    return standins.layer(host.programs(["sed", "rm", "cp", "mkdir", "ln", "env"]))


@pytest.fixture
def base(docker, stocked, pip_layer, tools):
    name = docker.load(stocked(pip_layer, tools, Labels={"own": os.urandom(4).hex()}))
    yield name
    docker("rmi", name, code=None)


def steps(site, index):
    pip = f"{PIP} --index-url {index}"
    return [
        f"RUN sed -i s/old/new/ {site}/vllm/a.py",
        f"COPY fixed.py {site}/vllm/b.py",
        f"COPY fixed.py {site}/vllm/models/new.py",
        f"RUN {pip} lib==2 && sed -i s/2/two/ {site}/lib/__init__.py",
        f"RUN {pip} dep && rm {site}/user/__init__.py",
        "RUN python3 -m pip uninstall --break-system-packages -y kept",
        f"COPY local-1-py3-none-any.whl /tmp/\nRUN {pip} /tmp/local*.whl && rm /tmp/local*.whl",
        f"COPY plug /tmp/plug\nRUN {pip} /tmp/plug",
        f"COPY fixed.py {site}/loose.py",
        'ENV VLLM_A="two words" VLLM_B=\\$kept',
        "COPY chat.jinja /app/templates/\nWORKDIR /app",
    ]


STARTS = [
    'CMD ["org/m", "--max-model-len", "4096"]',
    'ENTRYPOINT ["vllm", "serve", "--model", "org/m"]\nCMD ["--served-model-name", "a b"]',
    "ENV MODEL=org/m\nENTRYPOINT []\nCMD vllm serve $MODEL --port 8001",
    'COPY --chmod=755 start.sh /start.sh\nENTRYPOINT ["/start.sh"]\nCMD ["--seed", "1"]',
]


def same_as(docker, theirs, ours, site):
    described = [
        docker.run(each, "-IBc", _FILES, site, "/app", options=["--entrypoint", "python3"]).stdout
        for each in (theirs, ours)
    ]
    assert json.loads(described[1]) == json.loads(described[0])
    old, new = (docker.started(each, options=["--hostname", "same"]) for each in (theirs, ours))
    own = {k: v for k, v in old["env"].items() if k.startswith(("VLLM", "MODEL", "PATH"))}
    assert own.items() <= new["env"].items()
    return old, new


@pytest.mark.parametrize("seed", range(4))
def test_a_seeded_dockerfile_and_its_recipe_give_the_same_image(
    docker, buildx, project, standins, base, packages, tmp_path, seed
):
    site, every = standins.system.site, steps(standins.system.site, packages.url)
    chosen = random.Random(seed).sample(every, len(every) if seed == 0 else 5)
    start = '#!/bin/sh\nset -e\nexport VLLM_C=1\nexec vllm serve org/m "$@"\n'
    files = {"fixed.py": "B = 2\n", "chat.jinja": "{{ messages }}\n", "start.sh": start}
    files["Dockerfile"] = "\n".join(["ARG BASE", "FROM ${BASE}", *chosen, STARTS[seed], ""])
    write_files(theirs := tmp_path / "theirs", files | PLUG | wheel("local", "1"))
    given = ["--build-arg", f"BASE={base}", "--network", "host"]
    docker("build", "--tag", image := f"{project.name}:theirs", *given, theirs)
    how = ["--from-image", image, "--base", base] if seed % 2 else ["--from-dockerfile", theirs]
    project.cli("init", "--name", "t", *how, *(given * (seed % 2 == 0)))
    old, new = same_as(docker, image, project.build()["tags"][0], site)
    unordered = ({*each["argv"]} - {"--model"} for each in (old, new))
    assert next(unordered) == next(unordered)


def test_a_dockerfile_has_no_network_unless_it_is_given_one(project, base, packages):
    project.write("Dockerfile", f"FROM {base}\nRUN {PIP} --retries 0 -i {packages.url} dep\n")
    said = project.cli("init", "--from-command", "Dockerfile", code=1).stderr
    assert "--network host gives them one" in said and not packages.seen
    assert not any((project.root / "recipes").iterdir())


def test_a_dockerfile_with_no_command_is_a_base_for_any_model(docker, project, standins, base):
    edit = f"RUN sed -i s/old/new/ {standins.system.site}/vllm/a.py"
    project.write("Dockerfile", f"FROM {base} AS first\n{edit}\nFROM first\nENV HSA_X=1\n")
    project.cli("init", "--from-dockerfile", "Dockerfile")
    assert json.loads(docker("image", "inspect", base).stdout)[0]["RepoTags"] == [base]
    image = project.build(target="patched")["tags"][0]
    for words in (["org/m", "--seed", "1"], ["serve", "org/m", "--seed", "1"]):
        assert docker.started(image, *words)["argv"][2:] == ["org/m", "--seed", "1"]
    assert "has no model of its own" in docker.run(image, code=2).stderr
    assert docker.python(image, "from vllm import a; print(a.VALUE)") == "new"
    printed = project.cli(
        "run", "patched", "--print=docker", "--", "org/m", "--port", "9000"
    ).stdout
    assert "9000:9000" in printed and "org/m" in printed
    assert "give one after --" in project.cli("run", "patched", "--print=docker", code=2).stderr


def test_a_compose_script_is_run_with_its_mounts(docker, project, standins, base, tmp_path):
    site = standins.system.site
    script = 'bash /fix/run.sh\nif [ "$$DEPTH" -gt 0 ]; then A=(--seed "$$DEPTH"); fi\n'
    script += 'exec vllm serve "$$@" "$${A[@]}"'
    volumes = ["./fix:/fix:ro", f"./b.py:{site}/vllm/b.py:ro", "./t.jinja:/app/t.jinja"]
    service = {
        "image": base,
        "entrypoint": ["bash", "-c", script, "--"],
        "command": "org/m --chat-template /app/t.jinja",
        "environment": ["DEPTH=${DEPTH:-3}", "VLLM_API_KEY=${KEY:-a-long-default-key}"],
        "volumes": volumes,
        "network_mode": "none",
    }
    files = {"fix/run.sh": f"sed -i s/old/new/ {site}/vllm/a.py", "b.py": "B = 2\n", "t.jinja": "t"}
    files["compose.yaml"] = yaml.safe_dump({"services": {"llm": service}})
    write_files(theirs := tmp_path / "theirs", files)
    project.cli("init", "--name", "t", "--from-command", theirs / "compose.yaml")
    image = project.build()["tags"][0]
    peer = json.loads(docker("compose", "run", "--rm", "-T", "llm", cwd=theirs).stdout)
    ours = docker.started(image)
    assert ours["argv"] == peer["argv"] and ours["env"]["DEPTH"] == "3"
    code = "from vllm import a, b; print(a.VALUE, b.B, open('/app/t.jinja').read())"
    assert docker.python(image, code) == "new 2 t"
    assert not project.plan().recipe.values.run.mounts
    assert "default-key" not in (project.root / "recipes/t.yaml").read_text()


@pytest.mark.parametrize("builder", ["docker", "embedded"])
def test_remove_uninstalls_before_it_installs(
    docker, project, stocked, pip_layer, packages, builder
):
    packages.files |= wheel("heir", "1", {"kept/__init__.py": "HEIR = 1\n"}, requires=["kept"])
    install = {"remove": ["kept", "user", "never-there"], "packages": "heir"}
    project.recipe(base=stocked(pip_layer), install=install)
    project.cli("lock")
    image = project.build("--builder", builder)["tags"][0]
    code = "import importlib.metadata as m, kept\n"
    code += "print(kept.HEIR, *(d.name for d in m.distributions()))"
    heir, *names = docker.python(image, code).split()
    assert heir == "1" and "heir" in names and not {"kept", "user"} & set(names)


def test_a_folder_is_installed_by_the_bases_own_pip(docker, project, base):
    write_files(project.root / "recipes", PLUG)
    project.recipe(base=base, install="./plug")
    first = project.build()["tags"][0]
    docker("tag", first, old := f"{project.name}:old")
    assert docker.python(first, "import plug; print(plug.PLUG)") == "1"
    project.write("recipes/plug/plug.py", "PLUG = 2\n")
    assert [each["name"] for each in project.json("diff", old, "t")["changes"]] == ["./plug"]
    assert docker.python(project.build()["tags"][0], "import plug; print(plug.PLUG)") == "2"


def test_apt_runs_before_the_rest_and_cannot_disturb_torch(docker, project, stocked, standins):
    site = standins.system.site
    apt = f"""#!{standins.system.python}
import os, shutil, sys
print(*sys.argv[1:], file=open("/apt.log", "a"))
if "harmful" in sys.argv:
    shutil.move("{site}/torch-2.9a0+rocm.dist-info", "{site}/torch-1.dist-info")
"""
    project.recipe(base=stocked({"/usr/bin/apt-get": program(apt)}), apt=["libsndfile1", "a1=2"])
    log = docker.python(project.build()["tags"][0], "print(open('/apt.log').read())")
    assert log.splitlines()[1].endswith("--no-remove libsndfile1 a1=2")
    assert (
        "needs Docker for `apt`" in project.cli("build", "t", "--builder=embedded", code=2).stderr
    )
    project.recipe(base=project.plan().base, apt="harmful")
    assert "torch went from 2.9a0+rocm to 1" in project.cli("build", "t", code=1).stderr
    project.recipe(base=stocked(), apt="libsndfile1")
    assert "this one has no apt-get" in project.cli("build", "t", code=1).stderr


def test_inspect_reads_only_the_overlay_when_the_base_is_locked(
    project, standins, stocked, registry, tmp_path
):
    site = standins.system.site
    base = f"{registry}/{project.name}:base"
    own = installed(site, "lib", "2") | {f"{site}/.wh.lib-1.dist-info": Item()}
    publish(stocked(), base)
    publish(stocked(own | {f"{site}/vllm/a.py": "VALUE = 'new'\n"}), image := f"{base}-theirs")
    project.recipe(base=base)
    env = {"VLLM_IMAGES_CACHE": str(cache := tmp_path / "cache")}
    project.cli("lock", env=env)
    kept = [each for each in cache.rglob("*") if each.is_file()]
    layers = [each for each in kept if each.read_bytes().startswith(b"SQLite")]
    for each in layers:
        each.unlink()
    found = json.loads(
        cli("inspect", image, "--base", base, "--json", cwd=project.root, env=env).stdout
    )
    assert "+VALUE = 'new'" in found["diffs"]["vllm/a.py"]
    assert found["packages"] == {"lib": {"before": "1", "after": "2"}}
    assert layers and not any(each.exists() for each in layers)
