"""On any shape of base, an image that builds serves the patched copy that the base itself served.

VLLM_IMAGES_SHAPES sets how many mixed shapes are drawn.
"""

import json
import os
import random
import re
import shutil
import zipfile
from io import BytesIO
from pathlib import Path

import pytest

from tests.fixtures.bases import package
from tests.standins.bases import editable_by_finder
from tests.standins.layouts import Item, program

IMPORT = "import json, vllm.a\nprint(json.dumps([vllm.a.__file__, vllm.a.VALUE]))\n"
FIRST = "import sys; sys.path.insert(0, '/checkout')\n"
FINDER = """\
import importlib.machinery, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        if {test}:
            return importlib.machinery.PathFinder.find_spec(name, [{folder!r}])
sys.meta_path.insert(0, Finder())
"""
HARMLESS = {
    "distutils-precedence.pth": "import os; var = 'SETUPTOOLS_USE_DISTUTILS'; enabled = "
    "os.environ.get(var, 'local') == 'local'; "
    "enabled and __import__('_distutils_hack').add_shim(); \n",
    "_distutils_hack/__init__.py": "def add_shim(): pass\n",
    "nvidia_cutlass_dsl_packages.pth": "import sys, os, nvidia_cutlass_dsl; "
    "sys.path.insert(0, os.path.join(nvidia_cutlass_dsl.__path__[0], 'dsl_packages'))\n",
    "nvidia_cutlass_dsl/dsl_packages/cutlass.py": "",
    "sitecustomize.py": "# install the apport exception handler if available\ntry:\n    import "
    "apport_python_hook\nexcept ImportError:\n    pass\nelse:\n    apport_python_hook.install()\n",
}


def zipped():
    with zipfile.ZipFile(buffer := BytesIO(), "w") as archive:
        for path, text in package("").items():
            archive.writestr(path[1:], text)
    return Item(buffer.getvalue())


def shapes(system):
    """Return each shape's files and settings. All have a second copy of vllm in /checkout."""
    site, python = system.site, system.python
    venv = package(f"/opt/venv/lib/{system.version}/site-packages") | {
        "/opt/venv/pyvenv.cfg": "home = /usr/bin\ninclude-system-site-packages = false\n",
        "/opt/venv/bin/python": Item(link=python),
        "/opt/venv/bin/activate": 'export PATH="/opt/venv/bin:$PATH"\n',
        "/opt/venv/bin/vllm": program(f"#!/opt/venv/bin/python\n{IMPORT}"),
    }

    def command(text):
        return {
            "/usr/local/bin/vllm": program(text),
            "/opt/real/vllm": program(f"#!{python}\n{IMPORT}"),
        }

    def entry(text):
        script = {"/entry.sh": program(f'#!/bin/bash\n{text}\nexec "$@"\n')}
        return venv | script, {"Entrypoint": ["/entry.sh"], "Cmd": ["vllm", "serve"]}

    def inline(text):
        return venv, {"Entrypoint": ["bash", "-o", "pipefail", "-c", text, "--"]}

    def parts(text):
        loop = 'for each in "$(dirname "$0")"/entry.d/*.sh; do source "${each}"; done'
        files, settings = entry(loop)
        return files | {"/entry.d/10.sh": text}, settings

    def like_nvidias(first):
        loop = 'for each in "$(dirname "$0")"/entry.d/*.sh; do source "${each}"; done'
        script = program(f'#!/bin/bash\n{loop}\nexec "$@"\n')
        rc = f'{first}\n[ -z "$PS1" ] && return\nexport PYTHONPATH=/checkout\n'
        files = {"/entry.sh": script, "/entry.d/10.sh": "export CUDA_THING=1\n", "/etc/rc": rc}
        start = {"Entrypoint": ["/entry.sh"], "Cmd": ["vllm", "serve"]}
        return files, start | {"Env": ["BASH_ENV=/etc/rc"]}

    module = {f"{site}/start.py": IMPORT}
    user_site = f"/root/.local/lib/{system.version}/site-packages"
    return {
        "harmless start-up": ({f"{site}/{name}": text for name, text in HARMLESS.items()}, {}),
        "path line": ({f"{site}/a.pth": "/checkout\n"}, {}),
        "editable finder": (editable_by_finder(site, "vllm", "/checkout/vllm"), {}),
        "pth code": ({f"{site}/b.pth": FIRST}, {}),
        "pth module": ({f"{site}/c.pth": "import first\n", f"{site}/first.py": FIRST}, {}),
        "sitecustomize": ({f"{site}/sitecustomize.py": FIRST}, {}),
        "usercustomize": ({f"{user_site}/usercustomize.py": FIRST}, {}),
        "user site": (package(user_site), {}),
        "overlay hook": (
            {
                f"{site}/d.pth": "import any\n",
                f"{site}/any.py": FINDER.format(test="not path", folder="/checkout"),
            },
            {},
        ),
        "module hook": (
            {
                f"{site}/e.pth": "import one\n",
                f"{site}/one.py": FINDER.format(test="name == 'vllm.a'", folder="/checkout/vllm"),
            },
            {},
        ),
        "zip": ({"/v.zip": zipped()}, {"Env": ["PYTHONPATH=/v.zip"]}),
        "package beside the module": ({f"{site}/vllm/a/__init__.py": "VALUE = 'old'\n"}, {}),
        "PYTHONPATH": ({}, {"Env": ["PYTHONPATH=/checkout"]}),
        "isolated shebang": (
            command(f"#!{python} -I\n{IMPORT}"),
            {"Env": ["PYTHONPATH=/checkout"]},
        ),
        "wrapper exports": (
            command(
                '#!/bin/bash\nexport PYTHONPATH=/checkout:$PYTHONPATH\nexec /opt/real/vllm "$@"\n'
            ),
            {},
        ),
        "wrapper prefixes": (
            command('#!/bin/sh\nPYTHONPATH=/checkout exec /opt/real/vllm "$@"\n'),
            {},
        ),
        "wrapper computes": (
            command('#!/bin/bash\nexport PYTHONPATH=$(echo /checkout)\nexec /opt/real/vllm "$@"\n'),
            {},
        ),
        "wrapper branches": (
            command(
                "#!/bin/bash\nif [ -e /no ]; then export PYTHONPATH=/checkout; fi\n"
                'exec /opt/real/vllm "$@"\n'
            ),
            {},
        ),
        "wrapper changes folder": (
            module | command('#!/bin/bash\ncd /checkout && exec python3 -m start "$@"\n'),
            {},
        ),
        "wrapper activates": (
            venv | command('#!/bin/bash\n. /opt/venv/bin/activate\nexec vllm "$@"\n'),
            {},
        ),
        "wrapper exports all": (
            command('#!/bin/bash\nset -a; . /e.env; set +a\nexec /opt/real/vllm "$@" 2>&1\n')
            | {"/e.env": "PYTHONPATH=/checkout\n"},
            {},
        ),
        "script inserts": (command(f"#!{python}\n{FIRST}{IMPORT}"), {}),
        "entry sets a variable": entry("export CUDA_THING=1"),
        "entry sets PATH": entry("export PATH=/opt/venv/bin:$PATH"),
        "entry activates": entry("source /opt/venv/bin/activate"),
        "entry computes": entry("export PYTHONPATH=$(echo /checkout)"),
        "entry inline": (
            venv,
            {"Entrypoint": ["bash", "-c", '. /opt/venv/bin/activate && exec vllm "$@"', "--"]},
        ),
        "entry pipes": inline("PYTHONPATH=/checkout vllm serve 2>&1 | cat"),
        "entry has a fallback": inline("if true; then exec /opt/venv/bin/vllm serve; fi; exec sh"),
        "entry hands on": (
            venv | {"/opt/nice": Item(Path(shutil.which("nice")).read_bytes(), 0o755)},
            {"Entrypoint": ["/opt/nice", "-n", "1", "/opt/venv/bin/vllm"]},
        ),
        "entry has parts": parts("export CUDA_THING=1\n"),
        "entry's part sets PATH": parts("export PATH=/opt/venv/bin:$PATH\n"),
        "BASH_ENV": like_nvidias("export CUDA_STATUS=1"),
        "BASH_ENV evaluates": like_nvidias('eval "$(echo true)"'),
        "BASH_ENV sets the path": like_nvidias("export PYTHONPATH=/checkout"),
        "entry by path": (venv, {"Entrypoint": ["/opt/venv/bin/vllm", "serve"]}),
        "entry as a module": (
            module,
            {"Entrypoint": ["python3", "-m", "start"], "WorkingDir": "/checkout"},
        ),
        "volume over a checkout": (
            {},
            {"Env": ["PYTHONPATH=/checkout"], "Volumes": {"/checkout": {}}},
        ),
        "volume elsewhere": ({}, {"Volumes": {"/checkout-data": {}}}),
    }


# What each builder must be able to build. It may refuse the rest, but not get it wrong.
BOTH = """harmless start-up, path line, editable finder, user site, PYTHONPATH, isolated shebang,
wrapper exports, wrapper prefixes, wrapper changes folder, wrapper activates, entry sets a variable,
wrapper exports all, entry has parts, volume elsewhere, BASH_ENV, BASH_ENV evaluates"""
DOCKER = "pth code, pth module, sitecustomize, usercustomize, overlay hook"
NEITHER = """module hook, zip, package beside the module, wrapper computes, wrapper branches,
script inserts, entry sets PATH, entry activates, entry computes, entry inline, entry by path,
entry as a module, entry pipes, entry has a fallback, entry hands on, entry's part sets PATH,
volume over a checkout, BASH_ENV sets the path"""
BOTH, DOCKER, NEITHER = (re.split(r",\s", each) for each in (BOTH, DOCKER, NEITHER))
MIXED = [
    random.Random(seed).sample(BOTH + BOTH + DOCKER + NEITHER, 3)
    for seed in range(int(os.environ.get("VLLM_IMAGES_SHAPES", 2)))
]


def make_base(standins, names):
    system, known = standins.system, shapes(standins.system)
    files = package(system.site) | package("/checkout")
    files["/usr/local/bin/vllm"] = program(f"#!{system.python}\n{IMPORT}")
    settings = {}
    for name in names:
        files, settings = files | known[name][0], settings | known[name][1]
    return standins.base(
        files, **settings | {"Env": [f"PATH={standins.path}", *settings.get("Env", [])]}
    )


def imported(docker, image):
    done = docker.run(image)
    assert not re.search(
        "was imported from|has changed since it was patched|was replaced", done.stderr
    )
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "names", [[each] for each in BOTH + DOCKER + NEITHER] + MIXED, ids=" + ".join
)
@pytest.mark.one_in(3)
def test_the_copy_that_the_base_serves_is_patched_or_the_build_refuses(
    docker, project, standins, names
):
    base = docker.load(make_base(standins, names))
    served, _ = json.loads(docker.run(base).stdout)
    project.edit("fix", "'old'", "'new'")
    project.recipe(base=base, patches="fix")
    built = []
    for builder in ("docker", "embedded"):
        done = project.cli("build", "t", "--builder", builder, code=None)
        if done.returncode == 0:
            assert imported(docker, done.stdout.split()[0]) == [served, "new"], builder
            built.append(builder)
    if len(names) == 1:
        expected = ["docker", "embedded"][: 2 if names[0] in BOTH else names[0] in DOCKER]
        assert built == expected, done.stderr
        assert names[0] not in DOCKER or "--builder docker" in done.stderr


def test_an_entrypoints_variables_get_a_warning_and_its_path_a_remedy_that_works(
    docker, builder, project, standins
):
    project.edit("fix", "'old'", "'new'")
    project.recipe(base=make_base(standins, ["entry sets a variable"]), patches="fix")
    log = project.cli("build", "t", "--builder", builder).stderr
    assert "ENTRYPOINT, which runs /entry.sh and sets CUDA_THING" in log and "serve.source" in log
    project.recipe(base=(base := make_base(standins, ["entry activates"])), patches="fix")
    remedy = re.search(
        "`env: (.*)`", project.cli("build", "t", "--builder", builder, code=1).stderr
    )
    project.recipe(base=base, patches="fix", env=json.loads(remedy[1]))
    file, value = imported(docker, project.build("--builder", builder)["tags"][0])
    assert file.startswith("/opt/venv/") and value == "new"


def test_a_doubt_about_the_copy_comes_with_the_env_that_settles_it(project, standins):
    project.edit("fix", "'old'", "'new'")
    for shape, code in {"BASH_ENV evaluates": 0, "entry computes": 1}.items():
        project.recipe(base=(base := make_base(standins, [shape])), patches="fix")
        done = project.cli("check", code=code)
        remedy = re.search("`env: ([^`]*)` for /checkout/vllm", done.stdout + done.stderr)
        project.recipe(base=base, patches="fix", env=json.loads(remedy[1]))
        assert "needed" in project.cli("check").stdout


def test_an_unrelated_pythonpath_chooses_no_copy(project, standins):
    def base(text):
        return standins.base(
            package(standins.system.site) | package("/checkout"),
            Entrypoint=[
                "bash",
                "-c",
                f"unset HOME; export PYTHONPATH={text}; exec python3 -m vllm",
            ],
        )

    project.edit("fix", "'old'", "'new'")
    project.recipe(base=base("/checkout:$PYTHONPATH"), patches="fix", env={"PYTHONPATH": "/x"})
    done = project.cli("check", code=1)
    assert "ENTRYPOINT serves /checkout/vllm" in done.stdout + done.stderr
    project.recipe(base=base("/plugins"), patches="fix")
    assert "sets PYTHONPATH" in project.cli("check").stdout


def test_a_locked_base_warns_only_of_what_the_recipe_lacks(project, standins):
    base = make_base(standins, ["entry sets a variable"])
    project.recipe(base=base)
    project.cli("lock")
    assert "CUDA_THING" in project.cli("check").stdout
    project.recipe(base=base, env={"CUDA_THING": "1"})
    assert "CUDA_THING" not in project.cli("check").stdout


def test_a_stale_patch_fails_on_the_only_copy_whatever_else_is_in_doubt(project, standins):
    project.edit("fix", "'gone'", "'new'")
    site = standins.system.site
    hook = {f"{site}/x.pth": "import watch\n", f"{site}/watch.py": "NAMES = ['vllm']\n"}
    project.recipe(base=standins.base(package(site) | hook), patches="fix")
    assert project.json("check", code=1)["results"][0]["patches"][0]["state"] == "drifted"


def test_check_says_that_it_cannot_tell_and_unknown_code_alone_blocks_nothing(project, standins):
    project.edit("fix", "'old'", "'new'")
    site = standins.system.site
    fixed_but_hidden = package(site, "VALUE = 'new'\n") | package("/checkout")
    for files, state in ((fixed_but_hidden, "unchecked"), (package(site), "needed")):
        project.recipe(base=standins.base(files | {f"{site}/b.pth": FIRST}), patches="fix")
        assert project.json("check")["results"][0]["patches"][0]["state"] == state


@pytest.mark.parametrize("how", ["mount", "pth", "user site", "hook", "command"])
@pytest.mark.one_in(2)
def test_a_server_that_runs_another_copy_says_so(docker, builder, project, standins, tmp_path, how):
    project.edit("fix", "'old'", "'new'")
    project.recipe(base=make_base(standins, []), patches="fix")
    image, system = project.build("--builder", builder)["tags"][0], standins.system
    place, text = {
        "mount": (f"{system.site}/vllm/a.py", "VALUE = 'old'\n"),
        "pth": (f"{system.site}/zz.pth", FIRST),
        "user site": (f"/root/.local/lib/{system.version}/site-packages/a.pth", FIRST),
        "hook": (
            f"{system.site}/sitecustomize.py",
            FINDER.format(test="name == 'vllm.a'", folder="/checkout/vllm"),
        ),
        "command": ("/usr/local/bin/vllm", f"#!{system.python} -S\n{FIRST}{IMPORT}"),
    }[how]
    (tmp_path / "mounted").write_text(text)
    (tmp_path / "mounted").chmod(0o755)
    done = docker.run(image, options=["--volume", f"{tmp_path}/mounted:{place}:ro"])
    assert json.loads(done.stdout)[1] == "old" and "vllm-images: warning" in done.stderr
