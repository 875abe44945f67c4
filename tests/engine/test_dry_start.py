"""What `verify` says where a dry start cannot be made."""

import json
from posixpath import normpath

import pytest

from tests.fixtures.bases import package
from tests.fixtures.registry import digest_of_tag
from tests.support.project import NO_ENGINE

STAGES = ["config", "model", "draft", "eagle3", "cache"]
SERVE = {"model": "weights", "speculative": {"method": "eagle3", "model": "weights"}}
PARSER_ONLY = {
    "platforms/__init__.py": "class current_platform: device_type = 'cpu'\n",
    "utils.py": "from argparse import ArgumentParser as FlexibleArgumentParser\n",
    "config.py": "import dataclasses as d\nSpeculativeConfig = d.make_dataclass('S', %r)\n"
    % ["method", "model"],
    "entrypoints/cli/serve.py": """
class ServeSubcommand:
    def validate(self, parsed): pass
    def subparser_init(self, parsers):
        parser = parsers.add_parser("serve")
        parser.add_argument("model")
        parser.add_argument("--speculative-config")
""",
    # Only a dry start imports it, and there native code may first look for a device.
    "../torch.py": "import os\nos._exit(139)\n",
}


@pytest.fixture(scope="module")
def parsing_base(standins):
    site = standins.system.site
    return standins.base(
        package(site) | {normpath(f"{site}/vllm/{k}"): v for k, v in PARSER_ONLY.items()}
    )


def reason(found):
    assert [each["name"] for each in found["not_tried"]] == STAGES
    assert [each["name"] for each in found["checks"]] == ["patches", "plugins", "command"]
    return found["not_tried"][0]["reason"]


def test_a_vllm_with_no_parser_is_not_started(docker, project, small_base):
    project.recipe(base=small_base, serve=SERVE)
    project.build("--builder", "embedded")
    assert "command check" in reason(project.json("verify", "t", code=1))
    assert "--   eagle3: not tried: " in project.cli("verify", "t", code=1).stdout


@pytest.mark.one_in(3)
def test_no_config_and_a_crash_neither_pass_nor_fail(engine, project, parsing_base):
    project.recipe(base=parsing_base, serve=SERVE | {"architecture": "Stated"})
    image = project.build("--builder", "embedded", env=engine.no_hub)["tags"][0]
    assert "model's config.json" in reason(project.json("verify", "t", env=engine.no_hub))
    project.write("weights/config.json", json.dumps({"large": "x" * 300_000}))
    found = project.json("verify", "t", env=engine.no_hub)
    assert found["ok"] and reason(found).endswith("with the exit code 139")
    project.recipe(base=parsing_base, serve=SERVE | {"model": "./weights"})
    found = project.json("verify", "t", "--image", image, env=engine.no_hub)
    assert "another model" in reason(found)


def test_an_earlier_releases_image_gets_todays_dry_start(
    docker, each_release, project, parsing_base
):
    project.recipe(base=parsing_base, serve=SERVE)
    project.write("weights/config.json", "{}")
    then = each_release.cli(project, "build", "t", "--builder", "embedded").stdout.split()[0]
    found = project.json("verify", "t", "--image", then)
    project.build()
    assert reason(found) == reason(project.json("verify", "t"))


def test_verify_gates_a_build_before_any_tag(
    docker, builder, project, registry, small_base, parsing_base
):
    name = f"{registry}/{project.name}:1"
    build = ["build", "t", "--builder", builder, "--tag", name, "--push"]
    project.recipe(base=small_base)
    said = project.cli(*build, "--verify", code=1).stderr
    assert "FAIL command" in said and "Nothing was tagged or pushed" in said
    assert digest_of_tag(name) is None and docker.tags(name.rpartition(":")[0]) == []
    project.recipe(base=parsing_base, profiles={"bad": {"args": {"nosuch": 1}}})
    assert "verifying t" in (said := project.cli(*build, "--verify", code=1).stderr)
    assert "--nosuch" in said and digest_of_tag(name) is None
    project.recipe(base=parsing_base)
    done = project.cli(*build, "--verify", "--json")
    assert json.loads(done.stdout)["images"][0]["verified"][0]["ok"] and digest_of_tag(name)
    assert "`verify` could not try config, model, cache" in done.stderr
    assert "the build did not test" in project.cli(*build).stderr.splitlines()[-1]


def test_verify_needs_an_engine_before_anything_is_built(project, small_base):
    project.recipe(base=small_base)
    done = project.cli("build", "t", "--verify", "--output", "o.tar", code=3, env=NO_ENGINE)
    assert "--verify has to start the image" in done.stderr and "building" not in done.stderr
