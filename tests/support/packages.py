"""Small wheels, the same installed in a base, and a loopback index that serves them."""

import hashlib
import io
import zipfile
from contextlib import contextmanager

from tests.support.servers import serving


def _files(name, version, files, requires, more):
    info = f"{name}-{version}.dist-info"
    head = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    found = {f"{name}/__init__.py": f"VERSION = '{version}'\n"} if files is None else dict(files)
    found[f"{info}/METADATA"] = "\n".join(["Metadata-Version: 2.1", *head, ""])
    found[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    found |= {f"{info}/{path}": text for path, text in (more or {}).items()}
    return found | {f"{info}/RECORD": "".join(f"{path},,\n" for path in [*found, f"{info}/RECORD"])}


def wheel(name, version, files=None, requires=(), info=None, tag="py3-none-any"):
    """Return the file's name and content, as a mapping of one."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in _files(name, version, files, requires, info).items():
            member = zipfile.ZipInfo(path)
            member.external_attr = (0o100755 if "/scripts/" in path else 0o100644) << 16
            archive.writestr(member, text)
    return {f"{name}-{version}-{tag}.whl": buffer.getvalue()}


def installed(site, name, version, files=None, requires=(), info=None):
    found = _files(name, version, files, requires, info)
    return {f"{site}/{path}": text for path, text in found.items()}


@contextmanager
def index(files):
    """Serve /simple/, a page of every file at /links/, and the files. `files` may be changed."""

    def answer(request):
        folder, _, name = request.path.strip("/").rpartition("/")
        if folder == "files" and name.replace("%2B", "+") in files:
            return request.reply(200, files[name.replace("%2B", "+")])
        own = [each for each in files if each.partition("-")[0] == name.replace("-", "_")]
        listed = files if name == "links" else own if folder == "simple" else []
        links = (
            f'<a href="/files/{each}#sha256={hashlib.sha256(files[each]).hexdigest()}">{each}</a>'
            for each in listed
        )
        page = "".join(links).encode()
        return request.reply(200 if page else 404, page, {"Content-Type": "text/html"})

    with serving(answer) as server:
        server.files, server.url = files, f"http://{server.address}/simple"
        yield server
