"""Steps that only a container can run: scripts, `install` and a project's own template."""

import functools

import pytest

from tests.fixtures.bases import package
from tests.releases.test_index import wheel_of
from tests.standins.layouts import Item

SCRIPT = """\
import sys
from helper import NEW
text = open(sys.argv[1]).read()
if "--check" in sys.argv:
    sys.exit(3 if NEW in text else 0 if "'old'" in text else 4)
open(sys.argv[1], "w").write(text.replace("'old'", NEW))
"""
CODES = {"present": 3, "needed": 0, "drifted": 4}


def script(project, name, text, codes=CODES, **more):
    spec = {
        "path": "s.py",
        "target": "vllm/a.py",
        "check": ["{target}", "--check"],
        "apply": ["{target}"],
    }
    project.patch(
        name, {"s.py": text, "helper.py": "NEW = \"'new'\"\n"}, script=spec | {"exit": codes} | more
    )


def test_a_script_runs_unmodified_once_and_its_change_is_recorded(docker, project, small_base):
    script(project, "first", SCRIPT)
    script(project, "again", SCRIPT)
    project.edit("after", "'new'", "'new' + '!'")
    append = {"path": "s.sh", "target": "vllm/b.py", "apply": ["{target}"]}
    project.patch("unchecking", {"s.sh": 'echo "C = 2" >> "$1"'}, script=append)
    project.recipe(base=small_base, patches=["first", "again", "after", "unchecking"])
    assert project.json("check")["results"][0]["patches"][0]["state"] == "unchecked"
    built = project.build()
    assert [each["state"] for each in built["patches"]] == ["needed", "present", "needed", "needed"]
    assert docker.python(built["tags"][0], "import vllm.a; print(vllm.a.VALUE)") == "new!"
    recorded = project.cli("inspect", built["tags"][0]).stdout
    assert "-VALUE = 'old'\n+VALUE = 'new'\n" in recorded and " B = 1\n+C = 2\n" in recorded


def test_every_failing_script_is_reported_and_no_image_is_left(docker, project, small_base):
    usual = {"present": 0, "needed": 1}
    script(project, "idle", "import sys; sys.exit('--check' in sys.argv)", usual)
    script(project, "crash", "import missing_module", usual)
    script(
        project,
        "liar",
        "import os, sys; sys.exit(not os.path.exists('/tmp/x')) if '--check' in sys.argv "
        "else open('/tmp/x', 'w')",
        usual,
    )
    script(project, "odd", "raise SystemExit(9)")
    script(project, "stale", "raise SystemExit(4)")
    script(project, "slow", "import time; time.sleep(600)", timeout=1)
    eager = "import sys; open(sys.argv[1].replace('a.py', 'b.py'), 'a').write('C = 1')"
    script(project, "eager", eager, usual)
    project.patch("quiet", {"s.sh": "echo already applied"}, script={"path": "s.sh"})
    half = {"path": "s.sh", "target": "vllm/b.py", "apply": ["{target}"]}
    project.patch("half", {"s.sh": 'echo hunk > "$1.rej"'}, script=half)
    script(project, "good", SCRIPT)
    names = ["idle", "crash", "liar", "odd", "stale", "slow", "eager", "quiet", "half", "good"]
    project.recipe(base=small_base, patches=names)
    log = project.cli("build", "t", code=1).stderr
    for expected in (
        "idle: error\n    the script applied the patch, but its own check then says `needed`",
        "crash: error\n    the script's check crashed with exit code 1",
        "liar: error\n    the script succeeded, but changed no installed package",
        "odd: error\n    the script's check crashed with exit code 9",
        "stale: drifted",
        "slow: error\n    check ran past its time limit",
        "eager: error\n    the script's check must change nothing, but it wrote /",
        "quiet: error\n    the script succeeded, but changed no installed package. Either the base",
        "half: error\n    it left rejected hunks in vllm/b.py.rej",
        "good: needed",
    ):
        assert f"patch {expected}" in log
    assert docker.tags(project.name) == []


@pytest.mark.parametrize(("replace", "code"), [([], 1), (["torch"], 0)])
def test_install_replaces_torch_only_when_asked(
    docker, project, standins, pip_layer, replace, code
):
    torch = functools.partial(distribution, "torch")
    site = standins.system.site
    base = standins.base(
        pip_layer, package(site) | {f"{site}/{k}": v for k, v in torch("1+rocm").items()}
    )
    project.write("recipes/torch-2-py3-none-any.whl", wheel_of(torch("2")))
    project.recipe(
        base=base, install={"packages": ["torch-2-py3-none-any.whl"], "replace": replace}
    )
    log = project.cli("build", "t", "--builder", "docker", "--verbose", code=code).stderr
    assert (
        "the base's torch 1+rocm must stay" if code else "Successfully installed torch-2"
    ) in log


@pytest.mark.parametrize(
    ("block", "code"), [("before_patches", 0), ("after_patches", 1), ("final", 1)]
)
def test_own_template_steps_run_and_cannot_undo_a_patch(
    docker, project, standins, small_base, block, code
):
    step = f"RUN a=xy; echo \"VALUE = 'old' * ${{#a}}\" > {standins.system.site}/vllm/a.py"
    project.write(
        "templates/own.j2",
        f'{{% extends "Dockerfile.j2" %}}\n{{% block {block} %}}\n{step}\n{{% endblock %}}\n',
    )
    project.edit("fix", "'old'", "'new'")
    project.recipe(base=small_base, template="own.j2", patches="fix")
    assert "templates/own.j2" in project.cli("build", "t", "--builder", "embedded", code=2).stderr
    log = project.cli("build", "t", code=code).stderr
    if code:
        assert "were changed by a later step" in log
    else:
        assert docker.python(f"{project.name}:t", "import vllm.a; print(vllm.a.VALUE)") == "newnew"


def distribution(name, version, requires=""):
    info = f"{name}-{version}.dist-info"
    return {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": f"{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n",
    }


@pytest.fixture
def stack(standins, pip_layer):
    """Make a base whose vLLM requires lib below 2, and holds wheels of lib 2 and torch 2."""
    requires = 'Requires-Dist: lib<2\nRequires-Dist: free<2; sys_platform == "darwin"\n'
    site, files = standins.system.site, distribution("vllm", "1", requires)
    for name in ("lib", "torch", "free"):
        files |= distribution(name, "1")
    files = package(site) | {f"{site}/{path}": text for path, text in files.items()}
    files["/torch-2-py3-none-any.whl"] = Item(wheel_of(distribution("torch", "2")))
    files["/etc/pip/constraint.txt"] = "# the vendor's\nfree==1\n"
    return lambda *env: standins.base(pip_layer, files, Env=[f"PATH={standins.path}", *env])


def test_a_templates_step_may_change_torch_only_when_asked(docker, project, stack):
    step = "RUN python3 -m pip install --no-index /torch-2-py3-none-any.whl"
    project.write(
        "templates/own.j2",
        f'{{% extends "Dockerfile.j2" %}}{{% block final %}}{step}{{% endblock %}}',
    )
    project.recipe(base=(base := stack()), template="own.j2")
    log = project.cli("build", "t", code=1).stderr
    assert "torch went from 1 to 2" in log and "list torch under `install.replace`" in log
    assert docker.tags(project.name) == []
    project.recipe(base=base, template="own.j2", install={"replace": "torch"})
    project.build()


@pytest.mark.parametrize(
    ("name", "env", "cause"),
    [
        ("lib", [], "vllm requires lib<2"),
        (
            "free",
            ["PIP_CONSTRAINT=/etc/pip/constraint.txt"],
            "/etc/pip/constraint.txt holds `free==1`",
        ),
        ("free", [], None),
    ],
)
@pytest.mark.one_in(3)
def test_install_names_the_requirement_or_constraint_in_its_way(
    docker, project, stack, name, env, cause
):
    project.write(f"recipes/{name}-2-py3-none-any.whl", wheel_of(distribution(name, "2")))
    base, install = stack(*env), {"packages": f"{name}-2-py3-none-any.whl"}
    if cause:
        project.recipe(base=base, install=install)
        error = project.cli("build", "t", code=1).stderr.rpartition("\nerror: ")[2]
        assert cause in error and "install.replace" in error
    project.recipe(base=base, install=install | {"replace": [name] if cause else []})
    project.build()
