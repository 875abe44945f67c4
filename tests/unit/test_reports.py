"""`check --patch`, and how tables and notes fold. The releases are small ones on a local index."""

import io
import re
import zipfile

import pytest
from markdown_it import MarkdownIt

from tests.support.project import write_files
from tests.support.servers import serving
from vllm_images import open_project
from vllm_images.errors import BadInput, NotFound

NEEDS, HAS = "wait = 60\n", "wait = 600\n"


@pytest.fixture
def releases(project, monkeypatch, tmp_path):
    """Return the texts of vllm/a.py, to be filled in, in the releases 1.1, 1.2 and so on."""
    texts = []

    def answer(request):
        if number := re.fullmatch(r"/vllm-1\.(\d+)-.*", request.path):
            content = io.BytesIO()
            with zipfile.ZipFile(content, "w") as wheel:
                wheel.writestr("vllm/a.py", texts[int(number[1]) - 1])
            return request.reply(200, content.getvalue())
        names = (f"vllm-1.{n}-py3-none-any.whl" for n in range(1, len(texts) + 1))
        links = "".join(f'<a href="/{name}">{name}</a>' for name in names)
        return request.reply(200, links.encode(), {"Content-Type": "text/html"})

    project.edit("p", NEEDS, HAS)
    with serving(answer) as server:
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{server.address}/simple")
        monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
        monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
        monkeypatch.setenv("VLLM_IMAGES_CACHE", str(tmp_path / "cache"))
        yield texts


def check(project, *against, patches=("p",)):
    return open_project(project.root).check(against=against or ["vllm>=1"], patches=patches)


def headings(report):
    return [note.heading for note in report.notes() if note.heading != "note"]


def test_a_patch_alone_shows_which_releases_need_it(project, releases):
    releases += ["wait = 6\n", NEEDS, NEEDS, NEEDS, HAS, HAS]
    printed = project.cli("check", "--patch", "p", "--against", "vllm>=1", code=1).stdout
    assert printed.startswith(
        "   1.1      1.2 to 1.4  1.5 to 1.6\np  drifted  needed      present\n"
    )
    assert "\npatch p: present (1.5 to 1.6)\n" in printed
    report = check(project, "vllm>=1.2")
    assert report.ok and "| patch | 1.2 to 1.4 | 1.5 to 1.6 |" in report.as_markdown()
    results = report.as_json()["results"]
    assert [each["against"] for each in results] == [f"vllm==1.{n}" for n in range(2, 7)]
    assert list(results[0]) == [
        "target",
        "profile",
        "against",
        "ok",
        "verdict",
        "left_to_verify",
        "patches",
        "problems",
        "notes",
        "memory",
    ]


@pytest.mark.parametrize(
    ("against", "columns"),
    [
        (["vllm==1.1", "vllm==1.3", "vllm==1.5"], ["1.1", "1.3", "1.5"]),
        (["vllm>=1,!=1.3"], ["1.1 to 1.2", "1.4 to 1.5"]),
        (["vllm==1.2", "vllm==1.1"], ["1.2", "1.1"]),
        (["vllm<=1.3", "vllm>=1.3"], ["1.1 to 1.5"]),
    ],
)
def test_a_range_claims_no_release_that_was_not_checked(project, releases, against, columns):
    releases += [HAS] * 5
    report = check(project, *against)
    assert report.tables()[0][0][1:] == columns
    assert headings(report) == [f"patch p: present ({', '.join(columns)})"]


def test_folders_never_fold_even_with_a_releases_name(project, releases, monkeypatch):
    releases += [HAS] * 3
    monkeypatch.chdir(write_files(project.root, {f"vllm==1.{n}/vllm/a.py": HAS for n in (2, 3)}))
    report = check(project, "vllm==1.1", "vllm==1.2", "vllm==1.3")
    assert report.tables()[0][0][1:] == ["1.1", "1.2", "1.3"]


def test_notes_that_differ_only_by_a_line_are_one(project, releases):
    releases += ["\n" * n + "wait = 6\n" for n in range(4)]
    (heading, text), _ = check(project).notes()
    assert (
        heading == "patch p: drifted (1.1 to 1.4; this is the message from 1.4)"
        and "a.py:4\n" in text
    )


def test_many_drifts_get_a_line_each_and_hints_beside_where_the_patch_fits(project, releases):
    releases += [f"wait = {n}\n" for n in range(9)]
    releases[4] = NEEDS
    report = check(project)
    places = ("1.1 to 1.4, 1.6 to 1.9", "1.4", "1.6", "1.9")
    assert headings(report) == [f"patch p: drifted ({each})" for each in places]
    assert report.notes()[0].text.startswith(f"{places[0]}: change 1 of 1: vllm/a.py no longer")
    assert "+wait = 0" in report.as_json()["results"][0]["patches"][0]["detail"]


def test_a_note_names_each_target_with_only_its_own_releases(project, releases):
    releases += [HAS, NEEDS]
    project.edit("q", NEEDS, HAS + "more = 1\n")
    project.recipe("t", serve=None, command=["true"], patches=["p"])
    project.recipe("u", serve=None, command=["true"], patches=["q", "p"])
    assert "patch p: present (t on 1.1; u on 1.1 to 1.2)" in headings(check(project, patches=()))


def test_targets_that_change_at_different_releases_get_a_table_each(project, releases):
    releases += ["".join(f"v{k} = {int(n > k)}\n" for k in range(7)) for n in range(8)]
    for k in range(7):
        project.edit(f"p{k}", f"v{k} = 0\n", f"v{k} = 1\n")
        project.recipe(f"t{k}", serve=None, command=["true"], patches=[f"p{k}"])
    report = check(project, patches=())
    assert report.tables()[2] == [
        ["", "1.1 to 1.3", "1.4 to 1.8"],
        ["t2", "ok", "ok"],
        ["  p2", "needed", "present"],
    ]
    assert MarkdownIt().enable("table").render(report.as_markdown()).count("<table>") == 7


def test_a_wide_table_has_its_ranges_on_two_lines(project, releases):
    releases += [NEEDS, NEEDS, HAS, HAS] * 5
    lines = project.cli("check", "--patch", "p", "--against", "vllm>=1").stdout.split("\n")
    assert [line.split()[:3] for line in lines[:3]] == [
        ["1.1", "1.3", "1.5"],
        ["to", "1.2", "to"],
        ["p", "needed", "present"],
    ]


def test_patches_stack_and_what_they_add_must_resolve(project, tmp_path):
    project.edit("p", NEEDS, HAS)
    project.edit("q", HAS, "wait = gone\n")
    folder = write_files(tmp_path / "source", {"vllm/a.py": NEEDS, "vllm/__init__.py": ""})
    report = check(project, str(folder), patches=["p", "q", "p"])
    assert report.tables()[0][1:] == [["p", "needed"], ["q", "error"]] and not report.ok
    assert "the name gone is not defined" in report.notes()[0].text


def test_a_built_in_patch_is_judged_on_an_image(project, day_zero):
    report = check(project, str(day_zero), patches=["minimax-m3-amd-eagle3"])
    assert report.tables()[0][1:] == [["minimax-m3-amd-eagle3", "needed"]]


def test_a_patch_needs_a_source_and_no_target(project):
    project.recipe()
    opened = open_project(project.root)
    with pytest.raises(BadInput, match="--against"):
        opened.check(patches=["eagle3-inner-model"])
    with pytest.raises(BadInput, match="either targets or patches"):
        opened.check("t", against=["vllm==1"], patches=["eagle3-inner-model"])
    with pytest.raises(NotFound, match="did you mean eagle3-inner-model"):
        opened.check(against=["vllm==1"], patches=["eagle3-iner-model"])
