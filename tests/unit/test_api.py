import re
import subprocess
import sys
from unittest.mock import create_autospec

import pytest

import vllm_images
import vllm_images.operations
from tests.support.project import REPO
from vllm_images import BadInput, Reporter, open_project


def test_operations_report_to_the_callers_reporter_and_print_nothing(project, small_base, capfd):
    class Listener(Reporter):
        heard = []

        def say(self, message):
            self.heard.append(message)

    project.edit("fix", "'old'", "'new'")
    project.recipe(base=small_base, patches="fix")
    opened = open_project(project.root, reporter=Listener())
    assert opened.check().ok and opened.plan("t").pin is None
    (locked,) = opened.lock().bases
    built = opened.build("t", builder="embedded", output=str(project.root / "t.tar"))
    assert built.base_digest == locked.digest == opened.plan("t").base_digest
    assert any("embedded builder" in message for message in Listener.heard)
    assert capfd.readouterr() == ("", "")


def test_a_wrong_argument_is_refused(project):
    project.recipe()
    opened = open_project(project.root)
    for kind, call in (
        (BadInput, lambda: opened.deployment("t", "kubernetes")),
        (BadInput, lambda: opened.build("t", builder="buildx")),
        (BadInput, lambda: opened.matrix(form="gitlab")),
        (TypeError, lambda: opened.deployment("t", "k8s", mount=["/x"])),
        (AttributeError, lambda: opened.biuld("t")),
        (AttributeError, lambda: vllm_images.open_projects),
    ):
        with pytest.raises(kind):
            call()


def test_importing_it_loads_no_library():
    code = "import sys, vllm_images; print({'docker', 'pydantic', 'requests'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_project_is_a_real_class_and_every_export_resolves(project):
    mocked = create_autospec(vllm_images.Project, instance=True)
    mocked.build("t", push=True)
    with pytest.raises(TypeError):
        mocked.build("t", psuh=True)
    assert {"build", "bump", "verify"} <= set(dir(open_project(project.root)))
    assert not hasattr(open_project(project.root), "init")
    assert [
        getattr(vllm_images, name).__name__ for name in vllm_images.__all__
    ] == vllm_images.__all__


def test_a_project_has_only_the_documented_members():
    documented = re.findall(r"`(?:project\.)?(\w+)[(`]", (REPO / "docs/api.md").read_text())
    assert {name for name in dir(vllm_images.Project) if name[0] != "_"} <= set(documented)
