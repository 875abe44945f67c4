"""The manual says what the product does."""

import json
import re

import pytest

from tests.support.project import REPO, cli, run
from vllm_images.catalog.json_schema import schema

README = (REPO / "README.md").read_text()
PAGES = [REPO / "README.md", REPO / "CONTRIBUTING.md", *sorted(REPO.glob("docs/*.md"))]


def keys(document, node=None, prefix=""):
    for key, value in (node or document)["properties"].items():
        inner = re.search(r"#/\$defs/(\w+)", json.dumps(value))
        # A profile's `run` has the keys that are listed for the recipe's own.
        if inner and not prefix and document["$defs"][inner[1]].get("properties"):
            yield from keys(document, document["$defs"][inner[1]], f"{key}.")
        else:
            yield prefix + key


def documented(page):
    section = (REPO / page).read_text().partition("## Keys")[2].partition("\n## ")[0]
    return sorted(re.findall(r"(?m)^\| `([\w.]+)` \|", section))


def test_the_references_list_exactly_the_schemas_keys():
    assert documented("docs/recipes.md") == sorted(
        [*keys(schema("recipe")), *keys(schema("settings"))]
    )
    assert documented("docs/patches.md") == sorted(schema("patch")["properties"])


def test_the_readmes_check_table_is_what_its_command_prints():
    command, printed = re.search(r"```console\n\$ (.*)\n((?s:.*?))```", README).groups()
    assert run("sh", "-c", command, code=None).stdout.startswith(printed)


def test_the_readmes_target_table_is_the_catalogue():
    rows = re.findall(
        r"(?m)^\| (`[\w-]+`.*?) \|", README.partition("## Targets")[2].partition("\n## ")[0]
    )
    listed = json.loads(cli("list", "--json").stdout)["targets"]
    assert sorted(re.findall(r"`([\w-]+)`", " ".join(rows))) == [each["target"] for each in listed]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / path if path else page).read_text())
        assert not anchor or anchor in [each.lower().replace(" ", "-") for each in headings]


def test_the_manuals_commands_and_options_exist():
    blocks = (
        block for page in PAGES for block in re.findall(r"(?s)```sh\n(.*?)```", page.read_text())
    )
    lines = [line.partition(" #")[0] for block in blocks for line in block.splitlines()]
    targets = run("make", "help").stdout
    assert all(
        f"make {name} " in targets for name in re.findall(r"\bmake ([\w-]+)", "\n".join(lines))
    )
    options = {}
    for command, rest in re.findall(r"(?m)^vllm-images (patch \w+|\w+)(.*)", "\n".join(lines)):
        options.setdefault(command, set()).update(
            re.findall(r"--[\w-]+", re.sub("'.*'| -- .*", "", rest))
        )
    assert len(options) > 5
    for command, used in options.items():
        assert used <= set(re.findall(r"--[\w-]+", cli(*command.split(), "--help").stdout))
