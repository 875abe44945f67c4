"""Docker's builds refuse a patch that cannot resolve, and `run` a path that is not there."""

from tests.engine.test_scripts import SCRIPT, script
from tests.fixtures.bases import package


def test_a_docker_build_refuses_an_edit_at_once_and_a_script_afterwards(
    docker, project, small_base
):
    options = ["--builder", "docker", "--skip-serve-check"]
    project.edit("uses", "B = 1", "from vllm.a import NEW", file="vllm/b.py")
    project.recipe(base=small_base, patches="uses")
    assert "vllm.a has no NEW" in project.cli("build", "t", *options, code=1).stderr
    script(project, "script", SCRIPT.replace("NEW))", "NEW) + 'NEW = nowhere')"))
    project.recipe(base=small_base, patches=["uses", "script"])
    said = project.cli("build", "t", *options, code=1).stderr
    assert "script has an error" in said and "vllm/a.py:2: the name nowhere is not defined" in said
    assert "uses has an error" not in said  # the script has supplied its name
    assert docker.tags(project.name) == []


def test_where_only_python_knows_the_serving_copy_that_copy_is_judged(docker, project, standins):
    site = standins.system.site
    hook = {f"{site}/hook.pth": "import sys; sys.path.insert(0, '/s' + 'rc')\n"}
    base = standins.base(package(site, "NEW = 1\n"), package("/src"), hook)
    project.edit("p", "B = 1", "from vllm.a import NEW", file="vllm/b.py")
    project.recipe(base=base, patches="p")
    assert "vllm/b.py:1: vllm.a has no NEW" in project.cli("build", "t", code=1).stderr


def test_run_refuses_a_path_that_is_neither_in_the_image_nor_mounted(
    docker, project, standins, tmp_path
):
    base = standins.base(package(standins.system.site), {"/opt/chat.jinja": "x"})
    serve = {"model": "/models/m", "args": {"chat-template": "/opt/chat.jinja"}}
    project.recipe(base=base, serve=serve, run={"network": "none"})
    project.build()
    run = ["run", "t", "--model-cache", tmp_path]
    for command in (run, ["verify", *run[1:], "--serve"]):
        assert "mounted: /models/m (serve.model)." in project.cli(*command, code=1).stderr
    project.cli(*run, "--print", "docker")
    project.cli(*run, "--mount", f"{tmp_path}:/models")
    overrides = ["--", "org/model", "--chat-template", "/gone.jinja"]
    said = project.cli(*run, *overrides, code=1).stderr
    assert "mounted: /gone.jinja (--chat-template)." in said
