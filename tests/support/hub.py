"""A loopback hub that lists and serves repositories as the real one does."""

import hashlib
import json
import re
from urllib.parse import parse_qs, unquote, urlsplit

from huggingface_hub import constants, hf_hub_url

from tests.support.servers import serving
from vllm_images import Reporter

ONE, TWO = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
INDEX = {"model.safetensors.index.json": json.dumps({"weight_map": {"a": ONE, "b": TWO}})}
MODEL = {"config.json": "{}", "tokenizer.json": "t", ONE: "1" * 100, TWO: "2" * 100} | INDEX
DRAFT = {"config.json": "{ }", "model.safetensors": "draft"}
WITH_DRAFT = {"model": "org/model", "speculative": {"method": "eagle3", "model": "org/draft"}}
_API = re.compile(r"/api/models/([^/]+/[^/]+)/(revision|tree)/([^/]+)")
_FILE = re.compile(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


class Hub:
    def __init__(self):
        self.commits, self.refs = {}, {}
        self.gated = {}  # a repository's name, to the token that opens it
        self.sizes = {}  # a path, to the size that the list claims for it
        self.faults = {}  # a path, to a function that may answer its GET and return True
        self.fetched = []
        self.page = 5  # files in a list
        self.parameters = {}  # a repository's name, to the count of each type

    def add(self, name, files, revision="main"):
        files = {k: v if isinstance(v, bytes) else v.encode() for k, v in files.items()}
        commit = hashlib.sha1(
            repr((name, {k: _oid(v) for k, v in files.items()})).encode()
        ).hexdigest()
        self.commits[commit] = files
        self.refs.setdefault(name, {}).update({revision: commit, commit: commit})
        return commit

    def __call__(self, request):
        url = urlsplit(request.path)
        match = _API.fullmatch(url.path) or _FILE.fullmatch(url.path)
        if not match or match[1] not in self.refs:
            return request.reply(404, headers={"X-Error-Code": "RepoNotFound"})
        name, kind, revision, *path = map(unquote, match.groups())
        if not (commit := self.refs[name].get(revision)):
            return request.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if kind == "revision":
            counts = {"safetensors": {"parameters": self.parameters.get(name, {})}}
            files = [{"rfilename": each} for each in self.commits[commit]]
            info = {"id": name, "sha": commit, "siblings": files}
            return request.reply(200, json.dumps(info | counts).encode())
        if kind == "tree":
            return self._list(request, commit, int(parse_qs(url.query).get("cursor", [0])[0]))
        if name in self.gated and request.headers["Authorization"] != f"Bearer {self.gated[name]}":
            return request.reply(401, headers={"X-Error-Code": "GatedRepo"})
        if path[0] not in self.commits[commit]:
            return request.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        return self._send(request, name, commit, *path)

    def _list(self, request, commit, start):
        entries = [
            {"type": "file", "path": path, "size": self.sizes.get(path, len(content))}
            | {"oid": _oid(content)}
            for path, content in self.commits[commit].items()
        ]
        end = start + self.page
        link = {"Link": f'<http://127.0.0.1:1/next?cursor={end}>; rel="next"'}
        page = [{"type": "directory", "path": "folder", "oid": "0"}, *entries[start:end]]
        request.reply(200, json.dumps(page).encode(), link if entries[end:] else {})

    def _send(self, request, name, commit, path):
        content = self.commits[commit][path]
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_oid(content)}"'}
        if request.command == "GET":
            self.fetched.append(f"{name}/{path}")
            if path in self.faults and self.faults[path](request, content):
                return
        start = int(re.sub(r"\D", "", request.headers.get("Range", "0")))
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        request.reply(206 if start else 200, content[start:], headers)


def _oid(content):
    return hashlib.sha256(content).hexdigest()


class Listener(Reporter):
    def __init__(self):
        self.said, self.moved = [], []

    def say(self, message):
        self.said.append(message)

    def transfer(self, label, done, total):
        self.moved.append((label, done, total))


def started(monkeypatch, tmp_path):
    """Yield a hub with a model and a draft, as the only one that this test can reach."""
    hub = Hub()
    hub.add("org/model", MODEL)
    hub.add("org/draft", DRAFT)
    with serving(hub) as server:
        hub.url, hub.seen, hub.cache = f"http://{server.address}", server.seen, tmp_path / "hf/hub"
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("HF_HOME", str(hub.cache.parent))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        # Both are set on import. With only one changed, files would be asked of the real hub.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        assert hf_hub_url("org/model", "config.json", endpoint=hub.url).startswith(hub.url)
        yield hub
