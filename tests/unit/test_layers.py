import contextlib
import gzip
import io
import os
import tarfile

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.standins.layouts import describe
from tests.support.project import TOOL, run
from tests.support.tars import tar_of
from vllm_images.cache import Cache
from vllm_images.errors import BadInput, Failure
from vllm_images.oci import tar_reader
from vllm_images.oci.image import LAYER, digest_of
from vllm_images.oci.listing import Listing
from vllm_images.oci.reference import Reference
from vllm_images.oci.stack import Stack
from vllm_images.oci.tar_reader import ChunkReader

GOOD = tar_of(
    [
        ("file", "a/f", "one"),
        ("symlink", "l", "a"),
        ("hardlink", "h", "a/f"),
        ("file", "z" * 200, ""),
    ]
)


def stack_of(folder, *layers, keep=True):
    cache = Cache(folder, 1 << 30)
    return Stack(
        [
            Listing(digest_of(each), lambda each=each: [each], cache, lambda *_: keep)
            for each in layers
        ],
        [],
    )


@pytest.mark.parametrize(
    "pack",
    [
        bytes,
        gzip.compress,
        zstandard.compress,
        lambda t: gzip.compress(t[:700]) + gzip.compress(t[700:]),
        lambda t: zstandard.compress(t[:700]) + zstandard.compress(t[700:]),
    ],
    ids=["plain", "gzip", "zstd", "gzip members", "zstd frames"],
)
@pytest.mark.parametrize("keep", [True, False])
def test_compressions_and_links(tmp_path, pack, keep):
    stack = stack_of(tmp_path, pack(GOOD), keep=keep)
    assert [stack.read(path) for path in ("/a/f", "/l/f", "/h", "/none")] == [b"one"] * 3 + [None]


@given(
    st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.lists(
        st.tuples(
            st.text("aé/ =\n", min_size=1, max_size=300),
            st.sampled_from([0, 1000, 1 << 30]),
            st.binary(max_size=600),
            st.booleans(),
        )
    ),
)
def test_our_tar_reader_reads_what_tarfile_writes(form, members):
    written, buffer = [], io.BytesIO()
    with tarfile.open(
        fileobj=buffer, mode="w", format=form, pax_headers={"comment": "global"}
    ) as tar:
        for name, uid, data, is_link in members:
            info = tarfile.TarInfo(f"x{name}x")
            info.uid, info.mtime, info.size = uid, uid + 0.5, 0 if is_link else len(data)
            info.type, info.linkname = (tarfile.SYMTYPE, name) if is_link else (tarfile.REGTYPE, "")
            with contextlib.suppress(ValueError):  # too much for this format
                tar.addfile(info, io.BytesIO(data))
                written.append((info.name, uid, uid, info.linkname, data[: info.size]))
    whole = buffer.getvalue()
    reader = ChunkReader(whole[at : at + 700] for at in range(0, len(whole), 700))
    read = [
        (h.name, h.uid, h.mtime, h.link, tar_reader.content(reader, h))
        for h in tar_reader.headers(reader)
    ]
    assert read == written


def test_a_link_loop_and_a_link_above_the_root_lead_nowhere(tmp_path):
    stack = stack_of(
        tmp_path, tar_of([("symlink", "a", "a"), ("symlink", "up", "../../../etc/passwd")])
    )
    assert (stack.read("/a"), stack.read("/up")) == (None, None)


def test_no_entry_writes_outside_the_cache(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    layer = tar_of(
        [("symlink", "l", str(outside)), ("file", "l/x", "!"), ("file", f"{outside}/y", "!")]
    )
    assert stack_of(tmp_path / "cache", layer).listdir(str(outside)) == ["x", "y"]
    with pytest.raises(BadInput, match="reaches outside"):
        stack_of(tmp_path / "cache", tar_of([("file", "../outside/z", "!")])).listdir("/")
    assert os.listdir(outside) == []
    assert len(os.listdir(tmp_path / "cache")) == 1


def test_too_many_entries_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tar_reader, "MAX_ENTRIES", 3)
    with pytest.raises(BadInput, match="limit of 3 entries"):
        stack_of(tmp_path, GOOD).listdir("/")


@pytest.mark.parametrize(("kind", "size"), [(tarfile.XHDTYPE, 1 << 32), (tarfile.REGTYPE, 1 << 40)])
def test_a_layer_bomb_is_refused_under_a_cap_on_memory_and_time(
    project, standins, tmp_path, kind, size
):
    header = tarfile.TarInfo("bomb")
    header.type, header.size = kind, size
    (path := standins.folder / f"bomb{size}").write_bytes(
        header.tobuf(tarfile.GNU_FORMAT) + bytes(1 << 20)
    )
    project.recipe(base=standins.base(describe(path, digest_of(path.read_bytes()), LAYER)))
    capped = ["bash", "-c", 'ulimit -d 1000000 -t 20; exec "$@"', "bash", *TOOL]
    assert "limit" in run(*capped, "check", code=2, cwd=project.root).stderr


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 4200), st.binary(min_size=1, max_size=8)), max_size=3),
    st.integers(0, len(GOOD)),
    st.booleans(),
)
def test_fuzzed_layers_are_refused_or_read_and_leave_no_partial_entry(
    tmp_path_factory, damage, length, resummed
):
    layer, folder = bytearray(GOOD), tmp_path_factory.mktemp("fuzz")
    for at, content in damage:
        layer[at : at + len(content)] = content
        block = at - at % 512
        if resummed and layer[block + 257 : block + 262] == b"ustar":  # get past the checksum
            layer[block + 148 : block + 156] = (
                b"%06o\0 " % tarfile.calc_chksums(layer[block : block + 512])[0]
            )
    with contextlib.suppress(Failure):
        stack = stack_of(folder, bytes(layer[:length] if length % 2 else layer))
        assert all(stack.node(f"/{name}") for name in stack.listdir("/"))
    assert not [name for name in os.listdir(folder) if name.endswith(".partial")]


def test_a_damaged_header_is_not_taken_for_the_end(tmp_path):
    with pytest.raises(Failure, match="corrupt"):
        stack_of(tmp_path, GOOD[:1024] + b"x" + GOOD[1025:]).listdir("/")


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    cache = Cache(tmp_path, 250)
    for age, key in enumerate("abc"):
        cache.put(key, bytes(100))
        os.utime(cache.path(key), (age, age))
    (left := tmp_path / f".{cache.path('d').name}.x.partial").touch()
    os.utime(left, (0, 0))
    cache.get("a")
    cache.trim()
    assert sorted(tmp_path.iterdir()) == sorted([cache.path("a"), cache.path("c")])


@pytest.mark.parametrize(
    ("typed", "whole"),
    [
        ("ubuntu", "docker.io/library/ubuntu:latest"),
        ("index.docker.io/vllm/vllm-openai:v1", "docker.io/vllm/vllm-openai:v1"),
        ("localhost/a", "localhost/a:latest"),
        ("[::1]:5000/a/b:c", "[::1]:5000/a/b:c"),
    ],
)
def test_references(typed, whole):
    assert str(Reference.parse(typed)) == whole


@settings(max_examples=1500)
@given(
    st.lists(
        st.sampled_from([*"a/:@._-A1 \n[]é", "localhost", "docker.io", "sha256:" + "0" * 64]),
        max_size=9,
    )
)
def test_fuzzed_references_are_refused_or_stable(parts):
    with contextlib.suppress(BadInput):
        reference = Reference.parse("".join(parts))
        assert ".." not in reference.repository and str(reference).isprintable()
        assert Reference.parse(str(reference)) == reference
