"""Reading releases from an index of our own, whose behaviour can be varied."""

import hashlib
import io
import os
import re
import zipfile

import pytest

from tests.support.project import NOWHERE, write_files
from tests.support.servers import serving
from vllm_images.cache import Cache
from vllm_images.errors import NotFound
from vllm_images.sources.releases import Releases

NAME = "vllm-1.0-py3-none-any.whl"


def wheel_of(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return buffer.getvalue()


WHEEL = wheel_of(
    {"vllm/a.py": "a = 1\n", "vllm/_C.so": os.urandom(1 << 20), "vllm/__init__.py": ""}
)


def index(ranges, sent):
    def answer(request):
        if request.path == "/simple/vllm/":
            link = f'<a href="/{NAME}#sha256={hashlib.sha256(WHEEL).hexdigest()}">{NAME}</a>'
            return request.reply(200, link.encode(), {"Content-Type": "text/html"})
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))
        if wanted and not wanted[1] and ranges == "not from the end":
            return request.reply(404)
        if wanted and ranges == "refused":
            return request.reply(501)
        if not wanted or ranges == "ignored":
            sent.append(len(WHEEL) * (request.command == "GET"))
            return request.reply(200, WHEEL)
        start = int(wanted[1]) if wanted[1] else len(WHEEL) - int(wanted[2])
        end = min(int(wanted[2]), len(WHEEL) - 1) if all(wanted.groups()) else len(WHEEL) - 1
        sent.append(end + 1 - start)
        return request.reply(
            206, WHEEL[start : end + 1], {"Content-Range": f"bytes {start}-{end}/{len(WHEEL)}"}
        )

    return answer


@pytest.mark.parametrize("ranges", ["served", "not from the end", "ignored", "refused"])
@pytest.mark.slow
def test_the_index_comes_from_pips_settings_and_a_second_run_is_offline(project, tmp_path, ranges):
    project.edit("p", "a = 1", "a = 2")
    project.recipe(patches="p")
    sent = []
    with serving(index(ranges, sent)) as server:
        write_files(
            tmp_path,
            {"pip.conf": f"[global]\nindex-url = http://u:s3cret@{server.address}/simple\n"},
        )
        env = {
            "PIP_CONFIG_FILE": f"{tmp_path}/pip.conf",
            "PIP_INDEX_URL": "",
            "VLLM_IMAGES_CACHE": str(tmp_path),
        }
        online = project.json("check", "--against", "vllm>=1", env=env)
        assert (
            "the newest are 1.0"
            in project.cli("check", "--against", "vllm==2", env=env, code=2).stderr
        )
    assert online["results"][0]["patches"] == [{"name": "p", "state": "needed"}]
    assert (sum(sent) < len(WHEEL) / 10) == (ranges in ("served", "not from the end"))
    assert all("Authorization" in headers for _, _, headers in server.seen)
    for release in ("vllm==1.0", "vllm>=1"):
        assert project.json("check", "--against", release, env=env) == online


@pytest.fixture
def releases_at(tmp_path, monkeypatch):
    def at(main, extra=""):
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", main)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra)
        return Releases(Cache(tmp_path, 1 << 30))

    return at


@pytest.mark.parametrize("ranges", ["served", "refused"])
def test_an_index_that_falters_is_waited_for(releases_at, ranges):
    usual, failed = index(ranges, []), set()

    def answer(request):
        """The page, the wheel's list of files and its large file each fail once."""
        reply = request.reply

        def faltering(status, content=b"", headers=()):
            kind = "large" if len(content) > 1 << 19 else request.path
            if not content or kind in failed:
                return reply(status, content, headers)
            failed.add(kind)
            return reply(status, content, headers, 300_000) if kind == "large" else reply(520)

        request.reply = faltering
        usual(request)

    with serving(answer) as server:
        releases = releases_at(f"http://{server.address}/simple")
        tree = releases.open("vllm", *releases.select("vllm", "==1.0")).tree
        assert tree.read("vllm/_C.so") == zipfile.ZipFile(io.BytesIO(WHEEL)).read("vllm/_C.so")
    assert "large" in failed and len(failed) > 1


def test_nightly_is_the_newest_development_build_of_any_index(releases_at):
    offered = {"main": ["1.0", "1.1rc1"], "nightly": ["1.1rc1.dev9+gab", "1.1rc1.dev10+gcd"]}

    def answer(request):
        files = [f"vllm-{each}-py3-none-any.whl" for each in offered[request.path.split("/")[1]]]
        page = "".join(f'<a href="/{each}">{each}</a>' for each in files)
        request.reply(200, page.encode(), {"Content-Type": "text/html"})

    with serving(answer) as server:
        main, nightly = (f"http://{server.address}/{name}" for name in offered)
        both = releases_at(main, nightly)
        assert [each["version"] for each in both.select("vllm", "==latest")] == ["1.0"]
        assert both.select("vllm", "==nightly")[0]["version"] == "1.1rc1.dev10+gcd"
        with pytest.raises(NotFound, match="PIP_EXTRA_INDEX_URL"):
            releases_at(main).select("vllm", "==nightly")


def test_an_unreachable_index_is_exit_3_and_keeps_its_password(project):
    project.recipe()
    env = {"PIP_INDEX_URL": f"http://u:s3cret@{NOWHERE}/simple"}
    message = project.cli("check", "--against", "vllm==1", env=env, code=3).stderr
    assert NOWHERE in message and "s3cret" not in message


def test_a_wheel_on_disk_and_its_limits(project):
    project.edit("p", "a = 1", "a = 2")
    project.recipe(patches="p")
    write_files(
        project.root,
        {"a.whl": WHEEL, "no.whl": "x", "big.whl": wheel_of({"vllm/a.py": bytes(17 << 20)})},
    )
    assert (
        project.json("check", "--against", "a.whl")["results"][0]["patches"][0]["state"] == "needed"
    )
    for name, message in (
        ("no.whl", "not a valid wheel"),
        ("big.whl", "limit"),
        ("./x", "does not exist"),
        ("0.35.0", "vllm=="),
        ("recipes", "does not contain vllm"),
    ):
        assert message in project.cli("check", "--against", name, code=2).stderr
