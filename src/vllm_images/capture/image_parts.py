"""Work out a recipe's parts from what an image adds to its base. Nothing is written."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from vllm_images.capture.command import Variables, server_values
from vllm_images.capture.inside.protocol import ChangedFile, RecordedServer, ScriptOutcome
from vllm_images.capture.layers import Compared
from vllm_images.capture.naming import Namer
from vllm_images.capture.parts import Parts, shared_parts
from vllm_images.capture.run import NOTHING_RAN, Overlaid, ScriptRun, StackFiles
from vllm_images.capture.secrets import typed_secrets
from vllm_images.capture.shipping import Shipment
from vllm_images.capture.wheels import Origins, origins
from vllm_images.capture.wording import listed
from vllm_images.catalog.recipe_schema import is_own_label
from vllm_images.errors import Failure
from vllm_images.importing.from_command import has_model
from vllm_images.importing.starting import Started, started
from vllm_images.installing.guards import guarded_changes
from vllm_images.oci.image import parse_env
from vllm_images.progress import Remark
from vllm_images.runtime.locating.distributions import import_name
from vllm_images.runtime.locating.filesystem import read_text
from vllm_images.runtime.patching.adding import misplaced
from vllm_images.runtime.patching.model import Addition
from vllm_images.sources.releases import Releases

_COMPILED = re.compile(r".*\.(so(\.[\d.]+)?|a|co|cubin|hsaco)")
_WEIGHTS = re.compile(r".*\.(safetensors|gguf|pt|ckpt|onnx)|.*model[^/]*\.bin|.*/models--[^/]*/.*")
_TEMPORARY = ("/tmp/", "/var/tmp/")
_ANY_FILE = Addition(sha256="", size=0, mode=0, overwrite=True)


def image_parts(
    image: Compared, releases: Releases, name_for: Callable[[str], str], allow_partial: bool
) -> Parts:
    """Return the parts. `name_for` names the target, given its model, which may be empty."""
    packages = origins(image, releases)
    run = _as_a_run(image, packages)
    run, lost = _without_unheld(image, run)
    lost = [*packages.lost, *lost, *_lost_settings(image)]
    values, notes, folder = _start(image, run)
    name = name_for(values.get("serve", {}).get("model", ""))
    shipment = Shipment(run, f"files/{name}")
    namer = Namer(shipment, folder)
    values |= {k: namer.value(k, values[k]) for k in ("serve", "env", "command") if k in values}
    _ship_the_rest(image, shipment)
    own = image.settings.get("Labels") or {}
    new = sorted(own.items() - (image.base_settings.get("Labels") or {}).items())
    labels = {k: v for k, v in new if not is_own_label(k) and not run.secrets.held_by(v)}
    values = {"apt": image.system.wanted, **values, "labels": labels}
    parts = shared_parts(run, name, values, shipment, [])
    # Each warning of the shared steps is about something that was left out.
    lost += [each.text for each in parts.notes if each.level == "warning"]
    notes += [*packages.notes, *(each for each in parts.notes if each.level != "warning")]
    if lost and not allow_partial:
        raise Failure(
            f"{image.name} has changes that no recipe can hold, so nothing was written:\n"
            + "".join(f"  {each}\n" for each in lost)
            + "Use that image as a recipe's `base`, or pass --allow-partial to import the rest"
        )
    notes += [
        Remark.warning(f"the imported recipe lacks a change that the image has: {each}")
        for each in lost
    ]
    if lost:
        parts.values["evidence"] = {"note": f"Unlike {image.name}, it lacks: {'; '.join(lost)}"}
    return replace(parts, notes=notes)


def _as_a_run(image: Compared, packages: Origins) -> ScriptRun:
    stack, written = image.stack, image.written
    files = {
        path: ChangedFile(
            size=stack.measure(node).size, is_program=bool(node.entry.mode & 0o100), is_open=False
        )
        for path, node in written.items()
        if node.entry.kind == "file" and stack.is_own(node)
    }
    additions, site = dict.fromkeys(files, _ANY_FILE), image.before.site
    dropped = image.added.keys() - {import_name(each["name"]) for each in packages.installed}
    guarded = guarded_changes(image.before, image.after, image.platform)
    outcome = NOTHING_RAN | ScriptOutcome(
        start_env=parse_env(image.base_settings) | {"HOME": image.started["HOME"]},
        roots=image.roots,
        sites=[stack.realpath(each) for each in image.after.site.directories],
        installed=packages.installed,
        removed=sorted(image.gone.keys() - image.added.keys()),
        guarded=sorted(name for name in guarded if name not in dropped),
        edited=packages.edited,
        changed=files,
        refused=misplaced(additions, stack.below, site, image.started, None),
        deleted=image.deleted,
        linked=[path for path in written if path not in files],
    )
    before, after = StackFiles(stack.below), Overlaid(StackFiles(stack), packages.laid)
    return ScriptRun(outcome, before, after, image.env, subject="the image", follow=stack.realpath)


def _without_unheld(image: Compared, run: ScriptRun) -> tuple[ScriptRun, list[str]]:
    """Take out the changes that could be stored, but must not be, and describe them."""
    outcome = run.outcome
    paths = [*outcome["changed"], *outcome["edited"], *outcome["deleted"]]
    packaged = [path for path in paths if run.package_path(path)]
    large = {k for k, file in outcome["changed"].items() if not image.is_small(image.written[k])}
    weights = [path for path in outcome["changed"] if _WEIGHTS.fullmatch(path)]
    compiled = [path for path in packaged if _COMPILED.fullmatch(path)]
    kinds = {
        "rebuilt kernels or libraries": compiled,
        "baked weights": weights,
        "files of over 16 MB": sorted(large - {*weights, *compiled}),
        "sources of system packages": [path for path in paths if path.startswith("/etc/apt/")],
    }
    kinds = {k: [p for p in v if not p.startswith(_TEMPORARY)] for k, v in kinds.items()}
    out = {*large, *weights, *(path for each in kinds.values() for path in each)}
    rest = ScriptOutcome(
        changed={k: v for k, v in outcome["changed"].items() if k not in out},
        edited=[path for path in outcome["edited"] if path not in out],
        deleted=[path for path in outcome["deleted"] if path not in out],
    )
    lost = [f"{kind}: {listed(found)}" for kind, found in kinds.items() if found]
    return replace(run, outcome=outcome | rest), lost


def _lost_settings(image: Compared) -> Iterator[str]:
    old, new = (each.site.roots.get("vllm") for each in (image.before, image.after))
    if old != new:
        yield f"vLLM is imported from {new or 'nowhere'}, and in the base from {old or 'nowhere'}"
    users = [each.get("User") or "root" for each in (image.base_settings, image.settings)]
    if len({re.sub(r"^0\b|:(0|root)$", lambda m: "root" * (m[0] == "0"), e) for e in users}) > 1:
        yield f"it runs as the user {users[1]}, and the base as {users[0]}"
    if gone := [name for name, (_, version) in image.system.versions.items() if not version]:
        yield f"it removes the system packages {listed(gone)}"


def _start(image: Compared, run: ScriptRun) -> tuple[dict[str, Any], list[Remark], str]:
    """Return the recipe's `serve` or `command` with its variables, any notes, and the folder."""
    words, usual = (_command(each) for each in (image.settings, image.base_settings))
    env, folder = parse_env(image.settings), image.started["PWD"]
    wrapper = image.base_settings.get("Entrypoint") or []
    own = words[len(wrapper) :] if words[: len(wrapper)] == wrapper else words

    def script(path: str) -> str:
        return read_text(image.stack, posixpath.join(folder, path))

    found = started(words, env, script) or started(own, env, script)
    if found is None and words == usual:
        found = Started([], {})
    if found and has_model(found.arguments):
        server = RecordedServer(arguments=found.arguments, env=env | found.env, folder=folder)
        run.outcome["servers"] = [server]
        return *server_values(run, _with_home(run, server)), folder
    server = RecordedServer(arguments=[], env=env | (found.env if found else {}), folder=folder)
    variables = Variables(run, _with_home(run, server))
    values, notes = variables.values(), variables.notes
    if found is None or found.arguments:
        if held := typed_secrets(" ".join(words)):
            raise Failure(
                f"the image's command holds {listed(held.values())}, and a secret must not be in a "
                "recipe; pass it to that image as a variable, and import it again"
            )
        values["command"] = ["vllm", "serve", *found.arguments] if found else words
        notes.append(
            Remark.note(
                "no model was found in the image's command, so `command` runs it as it is, and "
                "its flags are not checked; `init --from-script` follows a script to `vllm serve`"
            )
        )
        if folder != (image.base_settings.get("WorkingDir") or "/"):
            values["command"] = ["env", "-C", folder, *values["command"]]
    else:
        notes.append(
            Remark.note(
                "the imported image names no model, so give one when you start it, as in "
                "`vllm-images run TARGET -- MODEL`"
            )
        )
    return values, notes, folder


def _with_home(run: ScriptRun, server: RecordedServer) -> RecordedServer:
    return server | {"env": {"HOME": run.outcome["start_env"]["HOME"]} | server["env"]}


def _command(settings: Any) -> list[str]:
    return [*(settings.get("Entrypoint") or ()), *(settings.get("Cmd") or ())]


def _ship_the_rest(image: Compared, shipment: Shipment) -> None:
    """Nothing shows which files a server reads, so all are kept. A new folder is one entry."""
    run, groups = shipment.run, dict[str, list[str]]()
    for path in run.outcome["changed"]:
        if not (run.package_path(path) or shipment.is_litter(path) or path.startswith(_TEMPORARY)):
            top = path
            while not run.before.exists(posixpath.dirname(top)):
                top = posixpath.dirname(top)
            groups.setdefault(top, []).append(path)
    for top, paths in groups.items():
        shipment.add(top, sorted(paths, key=lambda path: "/." in path[len(top) :]))
    for path, entry in shipment.entries.items():
        # A system package may have brought the file by the time that `files` is added.
        node = image.stack.node(path)
        if isinstance(entry, str) and node and not image.system.layers.isdisjoint(node.layers):
            shipment.entries[path] = {"from": entry, "overwrite": True}
