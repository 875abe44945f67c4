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
# Each installer writes its own launchers and its own account of itself.
_PACKAGES = """
import hashlib, importlib.metadata, json, os, sys
found = {}
for each in importlib.metadata.distributions():
    found[each.name] = [each.version]
    if each.name.lower().replace("_", "-") in sys.argv[1:]:
        own = {"INSTALLER", "REQUESTED", "RECORD", "direct_url.json", "uv_cache.json"}
        launchers = set(each.entry_points.select(group="console_scripts").names)
        for file in sorted(each.files):
            if file.name not in own:
                digest = hashlib.sha256(file.read_binary()).hexdigest()
                is_program = os.access(file.locate(), os.X_OK)
                found[each.name].append([str(file), is_program, file.name in launchers or digest])
        tops = {file.parts[0] for file in each.files if not file.parts[0].endswith(("..", "-info"))}
        for top in sorted(tops):
            walked = os.walk(each.locate_file(top))
            found[each.name].append(sorted([at, sorted(names)] for at, _, names in walked))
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


def packages_in(docker, image, plan):
    """Return each distribution's version, and for those of the lock every file too."""
    names = [each.name for each in plan.install.resolution.packages]
    done = docker.run(image, "-IB", "-c", _PACKAGES, *names, options=["--entrypoint", "python3"])
    return json.loads(done.stdout)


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
