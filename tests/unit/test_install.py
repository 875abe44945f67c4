"""`install` with no engine: resolving, the lock, the embedded builder's layer and `check`."""

import tracemalloc

import pytest
import yaml

from tests.fixtures.bases import package
from tests.fixtures.packages import LIB_2
from tests.standins import wheels
from tests.support.packages import index, installed, wheel
from tests.support.project import NO_ENGINE, NOWHERE, open_workspace, write_files
from vllm_images import open_project
from vllm_images.bases.job import Job
from vllm_images.bases.resolving import resolve_base
from vllm_images.building.embedded import EmbeddedBuilder
from vllm_images.errors import BadInput, Failure, Unreachable
from vllm_images.oci.listing import Listing
from vllm_images.progress import SILENT, Reporter
from vllm_images.running.matching import accept

pytestmark = pytest.mark.usefixtures("packages")
PROGRAM = {"serve": None, "command": ["true"]}


class Said(Reporter):
    def __init__(self):
        self.text = ""

    def say(self, message):
        self.text += f"{message}\n"


@pytest.fixture(autouse=True)
def no_engine(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", NO_ENGINE["DOCKER_HOST"])


@pytest.fixture(scope="module")
def base(stocked):
    return stocked()


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    return lambda: monkeypatch.setenv("VLLM_IMAGES_CACHE", str(tmp_path / "cache"))


def lock(project, reporter=SILENT, **options):
    locked = open_project(project.root, reporter=reporter).lock(**options)
    return {each.name: each.version for each in locked.installs.get("t", [])}


def job_of(project, base=None):
    workspace = open_workspace(project.root)
    plan = workspace.plan("t", base)
    return Job(workspace, plan, resolve_base(workspace, plan.request))


def embedded(project):
    """Return the image, and its files as read back from its layers."""
    job = job_of(project)
    (result,) = open_project(project.root).check("t").results
    assert result.ok
    image, _ = EmbeddedBuilder(job).build([])
    return image, job.open(image).stack


def checked(project, *against):
    (result,) = open_project(project.root).check("t", against=against).results
    return result


def build(project, **options):
    return open_project(project.root).build("t", output=project.root / "out.tar", **options)


def test_the_lock_has_what_pip_would_add_and_no_address(project, base, packages):
    project.recipe(base=base, install=["lib>1", "kept", "vllm"], **PROGRAM)
    assert lock(project, said := Said()) == {"dep": "1", "lib": "2"}  # vLLM requires lib<3
    assert "warning: the base's package user requires lib<2, and `install` brings 2" in said.text
    text = (project.root / "vllm-images.lock").read_text()
    assert packages.address not in text
    assert [list(each) for each in yaml.safe_load(text)["installs"]["t"]["packages"]] == [
        ["name", "version", "file", "sha256"]
    ] * 2
    assert not [path for _, path, _ in packages.seen if "/files/torch" in path]


def test_a_bump_says_first_that_a_pin_downgrades_the_new_base(project, base, stocked, standins):
    project.recipe(base=base, install=["dep==1"], **PROGRAM)
    lock(project)
    new = stocked(installed(standins.system.site, "dep", "1.5"))
    bumped = open_project(project.root).bump("t", to=new, dry_run=True)
    assert bumped.bases[0].downgrades == {"dep": ("1.5", "1")}
    assert bumped.as_markdown().split("### ")[1].startswith("Downgraded packages")


def test_a_resolution_stays_until_update_and_then_changes_the_tag(project, base, packages):
    def identity():
        plan = project.plan()
        return plan.locked_tags("r")[0], plan.recipe_hash

    project.recipe(base=base, install=["dep"], **PROGRAM)
    assert lock(project) == {"dep": "1"}
    first = identity()
    packages.files |= wheel("dep", "2")
    assert (lock(project), identity()) == ({"dep": "1"}, first)
    assert lock(project, update=True) == {"dep": "2"}
    assert not set(first) & set(identity())
    packages.seen.clear()
    workspace = open_project(project.root)
    assert workspace.matrix()["include"][0]["builder"] == "embedded"
    assert not workspace.render() and not packages.seen  # as `lock` has rendered
    project.recipe(base=base, **PROGRAM)
    assert lock(project) == {} and "installs" not in (project.root / "vllm-images.lock").read_text()


def test_an_image_with_other_packages_than_the_locks_is_not_the_recipes(
    project, base, stocked, packages
):
    def accepted(*images):
        return [accept(open_workspace(project.root), project.plan(), each) for each in images]

    project.recipe(base=base, install=["lib==2"], **PROGRAM)
    unlocked = embedded(project)[0]
    elsewhere, _ = EmbeddedBuilder(job_of(project, stocked())).build([])
    assert accepted(unlocked, elsewhere) == [True, True]
    lock(project)
    locked = embedded(project)[0]
    assert accepted(unlocked, elsewhere, locked) == [False, False, True]
    packages.files |= wheel("dep", "2")
    lock(project, update=True)
    assert accepted(locked) == [False]


def test_a_range_needs_the_lock_and_a_stale_entry_is_refused(project, base, stocked):
    def refused(message):
        workspace = open_project(project.root)
        for operation in (workspace.render, workspace.matrix, workspace.check):
            with pytest.raises(BadInput, match=message):
                operation()
        with pytest.raises(BadInput, match=message):
            build(project)

    project.recipe(base=base, install=["dep>=1"], **PROGRAM)
    refused(r"t.yaml:\d+: 'dep>=1' is not pinned, .* run `vllm-images lock t`")
    lock(project)
    with pytest.raises(BadInput, match="only the recipe's own base"):
        build(project, base=stocked())
    project.recipe(base=base, install=["dep==1"], **PROGRAM)
    refused("has the packages of t only for another `install`")
    project.recipe(base=stocked({"/new": ""}), install=["dep>=1"], **PROGRAM)
    refused("has the packages of t only for another base")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("torch", r"the base's torch 2.9a0\+rocm must stay"),
        ("own", "the base's own 1 must stay"),
        ("lib", "vllm requires lib<3"),
        ("kept", "the base's /etc/inner-constraints.txt holds `kept<5`"),
    ],
)
def test_what_is_held_is_named_and_replace_lifts_it(project, stocked, packages, name, cause):
    held = {
        "/etc/pip.conf": "[global]\nconstraint = /etc/constraints.txt\n",
        "/etc/constraints.txt": "-c inner-constraints.txt\n",
        "/etc/inner-constraints.txt": "kept<5  # the vendor's\n",
    }
    packages.files |= wheel("app", "1", requires=[f"{name}>=3"])
    project.recipe(base=(base := stocked(held)), install=["app"], **PROGRAM)
    with pytest.raises(Failure, match=rf"{cause}. To allow that, list {name} under"):
        lock(project)
    assert not (project.root / "vllm-images.lock").exists()
    project.recipe(base=base, install={"packages": "app", "replace": name}, **PROGRAM)
    assert set(lock(project)) == {"app", name}


def test_wheels_fit_the_bases_machine_python_and_glibc(project, stocked, standins, packages):
    own = "cp" + standins.system.version[6:].replace(".", "")
    for version, tag in [
        ("1", f"{own}-{own}-manylinux_2_17_aarch64"),
        ("1", f"{own}-{own}-manylinux_2_28_aarch64"),
        ("1", f"{own}-{own}-manylinux_2_28_x86_64"),
        ("2", f"{own}-{own}-manylinux_2_34_aarch64"),
        ("3", "cp38-cp38-manylinux_2_17_aarch64"),
    ]:
        requires = ['dep; platform_machine == "aarch64"', 'nothing; platform_machine == "x86_64"']
        packages.files |= wheel("fast", version, requires=requires, tag=tag)
    base = stocked({"/usr/lib/libc.so.6": "stable release version 2.31."}, on="linux/arm64")
    project.recipe(base=base, platform="linux/arm64", install=["fast"], **PROGRAM)
    lock(project)
    assert [each.file for each in project.plan().install.resolution.packages] == [
        "dep-1-py3-none-any.whl",
        f"fast-1-{own}-{own}-manylinux_2_28_aarch64.whl",
    ]


def test_a_private_package_is_never_taken_from_the_main_index(project, base, packages):
    for name in ("indexed", "linked", "filed"):
        packages.files |= wheel(name, "99")
    write_files(project.root / "recipes/wheels", wheel("filed", "1", requires=["dep"]))
    write_files(project.root / "recipes", wheel("local", "1"))
    with (
        index(wheel("indexed", "1")) as extra,
        index(wheel("linked", "1") | wheel("far", "1")) as page,
    ):
        far = f"far @ http://{page.address}/files/far-1-py3-none-any.whl"
        install = {
            "packages": ["indexed", "linked", "filed", far, "local-1-py3-none-any.whl"],
            "extra_indexes": extra.url,
            "find_links": ["wheels", f"http://{page.address}/links/"],
        }
        project.recipe(base=base, install=install, **PROGRAM)
        names = ("dep", "far", "filed", "indexed", "linked", "local")
        assert lock(project) == dict.fromkeys(names, "1")
    assert "install/filed-1-py3-none-any.whl" in project.plan().files  # for a plain `docker build`


def test_an_extra_index_that_refuses_stops_a_lock_but_not_a_locked_build(
    project, base, empty_cache
):
    with index({}) as extra:
        project.recipe(
            base=base, install={"packages": "dep", "extra_indexes": extra.url}, **PROGRAM
        )
        assert lock(project) == {"dep": "1"}
        extra.answer = lambda request: request.reply(403)
        with pytest.raises(Unreachable, match="403"):
            lock(project, update=True)
        empty_cache()
        builder = EmbeddedBuilder(job_of(project))
        assert [each.file for each in builder.installation.wheels] == ["dep-1-py3-none-any.whl"]


def test_source_builds_and_git_urls_need_docker(project, base, packages):
    packages.files["source-1.tar.gz"] = b""
    git = f"x @ git+http://{NOWHERE}/x@{'a' * 40}"
    for listed, cause in (("source==1", "source has no wheel for Python"), (git, "is a git URL")):
        project.recipe(base=base, install=[listed], **PROGRAM)
        assert lock(project, said := Said()) == {} and cause in said.text
        assert open_project(project.root).matrix()["include"][0]["builder"] == "docker"
        with pytest.raises(BadInput, match=f"{cause}.*--builder docker"):
            build(project, builder="embedded")
        assert [(each.severity, cause in each.message) for each in checked(project).problems] == [
            ("unchecked", True)
        ]
    project.recipe(base=base, install=["source"], **PROGRAM)
    with pytest.raises(BadInput, match=r"no wheel.*if every package is pinned"):
        lock(project)


def test_a_package_with_no_record_is_left_to_docker(project, stocked, standins):
    info = f"{standins.system.site}/dep-0.5.egg-info"
    base = stocked({f"{info}/PKG-INFO": "Name: dep\nVersion: 0.5\n"})
    project.recipe(base=base, install=["dep>=1"], **PROGRAM)
    assert lock(project) == {"dep": "1"}
    assert [each.text for each in project.plan().needs_docker] == [
        f"`install`, as {info} has no RECORD to show which files are its own"
    ]


def test_an_index_that_is_down_keeps_its_password(project, base, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"http://u:s3cret@{NOWHERE}/simple")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    project.recipe(base=base, install=["dep==1"], **PROGRAM)
    with pytest.raises(Unreachable, match=NOWHERE) as error:
        lock(project)
    assert "s3cret" not in str(error.value)
    assert checked(project).summary == "unchecked"


def test_the_layer_replaces_the_old_version_and_is_the_same_each_time(project, base, standins):
    site = standins.system.site
    prefix = site.rpartition("/lib/")[0]
    project.recipe(base=base, install=["lib==2"], **PROGRAM)
    image, files = embedded(project)  # with no lock
    assert files.listdir(f"{site}/lib") == ["__init__.py", "turns.py"]
    assert not files.is_dir(f"{site}/lib-1.dist-info") and not files.is_file(
        f"{prefix}/bin/lib-old"
    )
    for name in ("lib-cli", "lib-tool"):
        assert files.read(f"{prefix}/bin/{name}").startswith(b"#!/usr/bin/python3\n")
        assert files.node(f"{prefix}/bin/{name}").entry.mode == 0o755
    record = files.read(f"{site}/lib-2.dist-info/RECORD").decode().splitlines()
    assert all(files.is_file(f"{site}/{line.partition(',')[0]}") for line in record)
    assert any(line.startswith("../../../share/lib/notes.txt,sha256=") for line in record)
    lock(project)
    assert embedded(project)[0].layers[-2] == image.layers[-2]


def test_a_locked_install_reads_no_layer_of_the_base(project, base, monkeypatch):
    project.recipe(base=base, install="lib==2", **PROGRAM)
    lock(project)
    monkeypatch.setattr(Listing, "load", lambda *_: pytest.fail("a layer was read"))
    built = open_project(project.root).build("t", output=project.root / "t.tar")
    assert (built.builder, built.built) == ("embedded", True)


def test_nor_does_one_whose_package_is_patched_later(project, stocked, standins, monkeypatch):
    base = stocked({f"{standins.system.site}/hook.pth": "import os; os.getpid()\n"})
    for each in (stocked(), base):
        project.recipe(base=each, install="lib==2", **PROGRAM)
        lock(project)
        project.edit("fix", "VERSION = '2'", "VERSION = 'patched'", file="lib/__init__.py")
        project.recipe(base=each, install="lib==2", patches="fix", **PROGRAM)
        lock(project)
        with monkeypatch.context() as patched:
            patched.setattr(Listing, "load", lambda *_: pytest.fail("a layer was read"))
            assert "+VERSION = 'patched'" in build(project).patches[0]["diff"]


def test_a_pin_that_only_the_bases_own_index_may_have_is_left_to_docker(project, base, stocked):
    project.recipe(base=base, install="private==1")
    with pytest.raises(Failure, match="cannot be resolved"):
        lock(project)
    own = stocked({"/etc/pip.conf": f"[global]\nextra-index-url = http://{NOWHERE}/simple\n"})
    project.recipe(base=own, install="private==1")
    assert lock(project, said := Said()) == {} and "the base's own index" in said.text


def test_a_large_wheel_is_never_held_in_memory(project, base, packages):
    packages.files |= wheel("large", "1", {"large/weights": bytes(48 << 20)})
    project.recipe(base=base, install=["large"], **PROGRAM)
    lock(project)
    builder = EmbeddedBuilder(job_of(project))
    tracemalloc.start()
    image, _ = builder.build([])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (
        peak < 16 << 20 and sum(map(len, image.chunks(image.layers[-2]))) == image.layers[-2].size
    )


def test_a_file_that_differs_from_the_lock_stops_the_build(project, base, packages, empty_cache):
    project.recipe(base=base, install=["dep"], **PROGRAM)
    lock(project)
    empty_cache()
    packages.files |= wheel("dep", "1", {"dep/__init__.py": "changed"})
    with pytest.raises(Failure, match=r"dep-1-py3-none-any.whl has the hash .*lock expects"):
        build(project)
    packages.files.clear()
    with pytest.raises(Failure, match=r"the locked dep-1-py3-none-any.whl"):
        build(project)
    assert not (project.root / "out.tar").exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"vllm/a.py": "VALUE = 'fork'\n"}, "vllm has files that a wheel changes"),
        ({"torch/extra.py": ""}, "list torch under `install.replace`"),
        ({"odd/../../../x": ""}, "reaches outside"),
        ({"odd/.wh.x": ""}, "marks a deleted file"),
        ({"lib": ""}, "where the base has a folder"),
    ],
)
def test_a_wheel_cannot_reach_what_is_not_its_own(project, base, files, cause):
    write_files(project.root / "recipes", wheel("odd", "1", files))
    project.recipe(base=base, install=["odd-1-py3-none-any.whl"], **PROGRAM)
    with pytest.raises(Failure, match=cause):
        build(project)


def test_a_wheel_that_moves_vllm_is_followed_or_left_to_docker(project, stocked, standins):
    def installing(files, **more):
        write_files(project.root / "recipes", wheel("odd", "1", files))
        install = {"packages": "odd-1-py3-none-any.whl", **more}
        project.recipe(base=base, install=install, patches="fix", **PROGRAM)
        return checked(project).verdicts[0]

    base = stocked()
    project.edit("fix", "'old'", "'new'")
    fork = {"vllm/a.py": "VALUE = 'old' + 'fork'\n"}
    assert installing(fork, replace="vllm").state == "needed"
    assert build(project).patches[0]["diff"].endswith("+VALUE = 'new' + 'fork'\n")
    copy = {path[1:]: text for path, text in package("/odd").items()}
    copy["odd.pth"] = f"import sys; sys.path.insert(0, '{standins.system.site}/odd')\n"
    assert installing(copy).state == "unchecked"
    with pytest.raises(BadInput, match=r"odd.pth runs code.*--builder docker"):
        build(project)
    lock(project)
    assert open_project(project.root).matrix()["include"][0]["builder"] == "docker"


def test_patches_to_an_installed_package_are_judged_and_edited(project, base, tmp_path):
    project.edit("fix", "VERSION = '2'", "VERSION = 'patched'", file="lib/__init__.py")
    project.edit("stale", "VERSION = '1'", "VERSION = 'x'", file="lib/__init__.py")
    project.recipe(base=base, install=["lib==2"], patches=["stale", "fix"], **PROGRAM)
    assert [each.state for each in checked(project).verdicts] == ["drifted", "needed"]
    project.recipe(base=base, install=["lib==2"], patches=["fix"], **PROGRAM)
    open_project(project.root).edit_patch("fix", target="t", directory=tmp_path / "work")
    edited = tmp_path / "work/lib/__init__.py"
    edited.write_text(edited.read_text().replace("patched", "edited"))
    open_project(project.root).save_patch("fix", directory=tmp_path / "work")
    assert "+VERSION = 'edited'" in build(project).patches[0]["diff"]


@pytest.mark.slow
def test_a_misspelt_flag_stays_an_error_unless_a_plugin_may_add_it(project, standins, packages):
    def severities(*against):
        problems = checked(project, *against).problems
        return [each.severity for each in problems if each.subject == "--max-model-lenn"]

    serve = {"model": "org/model", "args": {"max-model-lenn": 8}}
    project.recipe(base=(base := standins.release("0.30.0")), install=["dep==1"], serve=serve)
    release = str(wheels.source("vllm", "0.30.0"))
    assert (severities(), severities(release)) == (["error"], ["unchecked"])
    lock(project)
    assert (severities(), severities(release)) == (["error"], ["error"])
    entry = {"entry_points.txt": "[vllm.general_plugins]\nmore = more:register\n"}
    packages.files |= wheel(
        "more", "1", {"more/__init__.py": "from vllm.nowhere import x\n"}, info=entry
    )
    project.recipe(base=base, install=["more"])
    lock(project)
    for result in (checked(project), checked(project, release)):
        assert "more" in result.source.plugins
        assert any("vllm.nowhere" in each.message for each in result.problems)


def test_bump_resolves_for_the_new_base(project, base, stocked, standins):
    project.recipe(base=base, install=["lib>1"], **PROGRAM)
    assert lock(project) == {"dep": "1", "lib": "2"}
    newer = stocked(installed(standins.system.site, "dep", "0.5"))
    assert open_project(project.root).bump("t", to=newer).written
    assert [each.file for each in project.plan().install.resolution.packages] == list(LIB_2)
    assert open_project(project.root).render(write=False) == []


def test_a_pin_that_the_base_overrides_on_purpose_stays(project, stocked, standins, packages):
    site = standins.system.site
    torch = installed(site, "torch", "2.9a0+rocm", requires=["nccl==1"])
    packages.files |= wheel("nccl", "1") | wheel("app", "1", requires=["nccl<2"])
    project.recipe(base=(base := stocked(torch | installed(site, "nccl", "2"))), install="lib==2")
    assert lock(project) == {"dep": "1", "lib": "2"}
    project.recipe(base=base, install="app==1")
    with pytest.raises(Failure, match="the base chose nccl 2 over"):
        lock(project)


@pytest.mark.parametrize("is_editable", [False, True])
def test_a_wheel_takes_no_other_distributions_files(
    project, stocked, standins, packages, is_editable
):
    site = standins.system.site
    own = installed(site, "aiter", "1", {"aiter/__init__.py": "OWN = 1\n", "ns/__init__.py": ""})
    if is_editable:
        own = {"/src/aiter/__init__.py": "OWN = 1\n", f"{site}/aiter.pth": "/src\n"}
    packages.files |= wheel("amd_aiter", "2", {"aiter/__init__.py": ""})
    packages.files |= wheel("sibling", "1", {"ns/__init__.py": ""})
    project.recipe(base=(base := stocked(own)), install="amd-aiter==2", **PROGRAM)
    with pytest.raises(Failure, match=r"aiter/__init__.py, which belongs to the base's aiter"):
        build(project)
    install = {"packages": ["amd-aiter==2", "sibling==1"], "replace": "aiter"}
    project.recipe(base=base, install=install, **PROGRAM)
    assert build(project).built


def test_a_wheel_that_is_rebuilt_at_its_version_makes_the_lock_stale(project, base):
    write_files(project.root / "recipes/wheels", wheel("filed", "1"))
    project.recipe(base=base, install={"packages": "filed", "find_links": "wheels"}, **PROGRAM)
    lock(project)
    write_files(project.root / "recipes/wheels", wheel("filed", "1", {"filed/new.py": ""}))
    with pytest.raises(BadInput, match=r"t.yaml:\d+: filed-1.* has changed since it was locked"):
        build(project)
    lock(project)
    assert "filed/new.py" in str(EmbeddedBuilder(job_of(project)).installation.stack.files.keys())


def test_a_misspelt_extra_is_an_error(project, base, packages):
    packages.files |= wheel("app", "1", requires=['dep; extra == "audio"'])
    project.recipe(base=base, install="app[audoi]==1", **PROGRAM)
    with pytest.raises(BadInput, match=r"t.yaml:\d+: app has no extra audoi; did you mean audio"):
        lock(project)
    assert not checked(project).ok
    project.recipe(base=base, install="app[Audio]==1", **PROGRAM)
    assert lock(project) == {"app": "1", "dep": "1"}


def test_an_install_that_is_only_unlocked_needs_no_engine_in_ci():
    (entry,) = (e for e in open_project().matrix()["include"] if e["target"] == "spark-yue2")
    assert (entry["builder"], entry["runner"]) == ("embedded", "ubuntu-24.04")


@pytest.mark.parametrize("kernels", ["flashinfer_jit_cache", "flashinfer_cubin"])
def test_flashinfer_may_not_leave_its_prebuilt_kernels_behind(
    project, stocked, standins, packages, kernels
):
    site = standins.system.site
    has = installed(site, "flashinfer_python", "0.6.1") | installed(site, kernels, "0.6.1+cu130")
    packages.files |= wheel("flashinfer_python", "0.6.2") | wheel(kernels, "0.6.2+cu130")
    base, newer = stocked(has), ["flashinfer-python==0.6.2"]
    project.recipe(base=base, install=newer, **PROGRAM)
    with pytest.raises(Failure, match=f"{kernels} is 0.6.1.* and flashinfer_python is 0.6.2"):
        build(project)
    both = {"packages": [*newer, f"{kernels}==0.6.2+cu130"], "replace": []}
    for allowed in (both, {"packages": newer, "replace": [kernels]}):
        project.recipe(base=base, install=allowed, **PROGRAM)
        assert build(project).built
