"""Hold the embedded builder to the Docker builder."""

import json

_DESCRIBE = """
import hashlib, json, os
found = {}
for top in set(os.listdir("/")) - {"dev", "proc", "sys", "etc", "run"}:
    for folder, folders, names in os.walk("/" + top):
        for path in [folder, *(os.path.join(folder, name) for name in names)]:
            s = os.lstat(path)
            # A stand-in's own files have no time, and are compared by size.
            written = s.st_mtime > 0 or path.startswith("/opt/vllm-images")
            content = 0 if path == folder else s.st_size
            if written and os.path.isfile(path):
                content = hashlib.sha256(open(path, "rb").read()).hexdigest()
            found[path] = [s.st_mode, s.st_uid, s.st_gid, content]
print(json.dumps(found))
"""
_SETTINGS = (
    "Env",
    "User",
    "Entrypoint",
    "Cmd",
    "Labels",
    "ExposedPorts",
    "Healthcheck",
    "WorkingDir",
)


def build_both(docker, project):
    """Returns the Docker builder's image and report, once the two are known to be alike."""
    reports = [
        project.build("--builder", kind, "--tag", f"{project.name}:{kind}")
        for kind in ("docker", "embedded")
    ]
    images = [report["tags"][0] for report in reports]
    assert reports[0]["patches"] == reports[1]["patches"]
    first, second = (
        {key: docker.settings(image).get(key) or None for key in _SETTINGS} for image in images
    )
    assert first == second
    as_root = ["--user", "0", "--entrypoint", "python3"]
    first, second = (
        json.loads(docker.run(image, "-IB", "-c", _DESCRIBE, options=as_root).stdout)
        for image in images
    )
    assert first == second
    first, second = (docker.started(image, options=["--hostname", "same"]) for image in images)
    assert first == second
    return images[0], reports[0]
