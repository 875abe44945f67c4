"""No patch may silently have no effect, be it under a prebuilt module or a mount."""

import pytest

from tests.fixtures.bases import package
from tests.standins import wheels
from tests.standins.layouts import tree
from vllm_images import open_project

PROGRAM = {"serve": None, "command": ["true"]}
NORM = "flashinfer/data/include/flashinfer/norm.cuh"
ACTIVATION = "aiter_meta/csrc/kernels/activation_kernels.cu"


def kernel_sources(site):
    """FlashInfer's and AITER's real source, less what they vendor."""
    files = tree(wheels.source("flashinfer-python", "0.6.16.post3"), site, ["cutlass", "cccl"])
    return files | tree(wheels.source("amd-aiter", "0.1.7.post2.dev18"), site, ["3rdparty", "hsa"])


@pytest.fixture(scope="module")
def base(standins):
    site = standins.system.site
    sources = standins.layer(kernel_sources(site) | package(site))
    return lambda *more: standins.base(sources, {f"{site}/{each}": "// a\n" for each in more})


def touch(project, path, **recipe):
    if path.startswith("other/"):  # a diff takes only sources that are compiled at run time
        project.edit("p", "// a", "// b", file=path)
    else:
        project.patch("p", {"p.diff": first_line_changed(path)}, diff="p.diff")
    project.recipe(patches="p", **PROGRAM, **recipe)


def first_line_changed(path):
    """The base's own line, as no upstream source is committed."""
    name = (
        ("amd-aiter", "0.1.7.post2.dev18")
        if "aiter" in path
        else ("flashinfer-python", "0.6.16.post3")
    )
    lines = (wheels.source(*name) / path).read_text().splitlines(keepends=True)[:3]
    head = f"--- a/{path}\n+++ b/{path}\n@@ -1,{len(lines)} +1,{len(lines) + 1} @@\n+// fixed\n"
    return head + "".join(f" {each}" for each in lines)


def found(project, *against):
    (result,) = open_project(project.root).check(against=against).results
    assert [each.state for each in result.verdicts] == ["needed"] * len(result.verdicts)
    return [" ".join(each[:3]) for each in result.problems]


@pytest.mark.parametrize(
    ("path", "prebuilt", "expected"),
    [
        (NORM, ["flashinfer_jit_cache/jit_cache/norm/norm.so"], "error"),
        (NORM, ["flashinfer_jit_cache_sm90a/jit_cache/norm/norm.so"], "error"),
        (NORM, ["flashinfer/data/aot/norm/norm.so"], "error"),
        (NORM, ["flashinfer_jit_cache/jit_cache/batch_decode_x/batch_decode_x.so"], "warning"),
        (NORM, [], None),
        (ACTIVATION, ["aiter/jit/module_activation.so"], "error"),
        ("aiter_meta/csrc/include/activation.h", ["aiter/jit/module_activation.so"], "error"),
        (ACTIVATION, ["aiter/jit/module_cache.so"], "warning"),
        ("other/k.cu", ["other/k.cu", "other/_C.so"], "warning"),
        ("other/k.cu", ["other/k.cu"], None),
    ],
)
@pytest.mark.slow
def test_a_kernels_source_beside_a_prebuilt_module(project, base, path, prebuilt, expected):
    touch(project, path, base=base(*prebuilt))
    problems = found(project)
    assert [each.split()[:3] for each in problems] == (
        [[expected, "patches", "p"]] if expected else []
    )
    assert all(prebuilt[-1] in each and "delete that" in each for each in problems)


@pytest.mark.slow
def test_aiter_can_be_told_to_compile_again(project, base):
    image = base("aiter/jit/module_activation.so")
    touch(project, ACTIVATION, base=image)
    said = project.cli("build", "t", "--builder", "embedded", "--output", "o.tar", code=1).stderr
    assert "set AITER_REBUILD=1" in said and not (project.root / "o.tar").exists()
    touch(project, ACTIVATION, base=image, env={"AITER_REBUILD": 1})
    assert found(project) == []


def test_a_step_that_deletes_the_module_lets_the_build_pass(docker, project, standins, base):
    module = "flashinfer_jit_cache/jit_cache/norm/norm.so"
    touch(project, NORM, base=base(module), template="own.j2")

    def build(step, **options):
        block = f"{{% block before_patches %}}\nRUN python3 -c '{step}'\n{{% endblock %}}\n"
        project.write("templates/own.j2", '{% extends "Dockerfile.j2" %}\n' + block)
        return project.cli("build", "t", **options).stderr

    assert "has no effect" in build("pass", code=1) and docker.tags(project.name) == []
    assert "has no effect" not in build(f'import os; os.remove("{standins.system.site}/{module}")')


@pytest.mark.parametrize(
    ("mount", "expected"),
    [
        ("/h:SITE/vllm/a.py", "error"),
        ("/h:SITE/vllm/", "error"),
        ("/h:/usr", "error"),
        ("/h:/opt", "error"),
        ("/h:/opt/vllm-images/image.json", "error"),
        ("/h:SITE/vllm/b.py", "warning"),
        ("/h:SITE/other", "warning"),
        ("/h:/src", "warning"),
        ("/h:SITE-2", None),
        ("/h:/opt/models", None),
    ],
)
def test_a_mount_over_installed_code(project, standins, small_base, mount, expected):
    project.edit("p", "'old'", "'new'")
    run = {"mounts": mount.replace("SITE", standins.system.site)}
    project.recipe(base=small_base, patches="p", run=run, env={"PYTHONPATH": "/src/x"}, **PROGRAM)
    assert [each.split()[:2] for each in found(project)] == (
        [[expected, "run.mounts"]] if expected else []
    )


def test_a_mount_over_an_editable_install(project, standins):
    base = standins.base(package("/work/vllm"), {f"{standins.system.site}/v.pth": "/work/vllm\n"})
    project.recipe(base=base, run={"mounts": "/h:/work"}, **PROGRAM)
    assert found(project)[0].startswith("warning run.mounts")
    project.edit("p", "'old'", "'new'")
    project.recipe(base=base, patches="p", run={"mounts": "/h:/work"}, **PROGRAM)
    assert "hides the patched /work/vllm/vllm/a.py" in found(project)[0]
