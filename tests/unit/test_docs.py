"""The manual says what the product does."""

import ast
import json
import re

import pytest

from ci import reference
from tests.support.project import REPO, cli, run

README = (REPO / "README.md").read_text()
PAGES = [REPO / "README.md", REPO / "CONTRIBUTING.md", *sorted(REPO.glob("docs/*.md"))]


def test_the_pages_of_keys_and_commands_are_what_the_code_gives():
    for name, text in reference.pages().items():
        assert (REPO / "docs" / name).read_text() == text, "run python -m ci.reference"


def test_each_message_on_the_page_for_trouble_is_one_of_ours():
    trees = (ast.parse(path.read_text()) for path in REPO.glob("src/**/*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    ours = "\n".join(str(node.value) for node in nodes)
    messages = re.findall(r"(?m)^\| \*(.+?)\* \|", (REPO / "docs/trouble.md").read_text())
    parts = [part.strip() for each in messages for part in each.split("…")]
    assert len(messages) > 30 and [part for part in parts if part not in ours] == []


@pytest.mark.network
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


def test_every_file_of_slow_tests_is_in_the_weekly_workflow():
    workflow = (REPO / ".github/workflows/newest.yml").read_text()
    files = {f"tests/vllm/{each.name}" for each in (REPO / "tests/vllm").glob("test_*.py")}
    assert set(re.findall(r"tests/vllm/\S+", workflow)) == files
