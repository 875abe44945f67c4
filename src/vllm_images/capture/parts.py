"""Work out a recipe's parts from the run of a launch script or a mod. Nothing is written."""

import glob
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vllm_images.capture import remarks
from vllm_images.capture.command import server_values
from vllm_images.capture.failures import failed_edits, failed_steps, troubles
from vllm_images.capture.naming import Namer
from vllm_images.capture.packages import Edits, install_pins, package_edits
from vllm_images.capture.run import ScriptRun
from vllm_images.capture.shipping import Shipment
from vllm_images.capture.wording import listed
from vllm_images.errors import BadInput
from vllm_images.progress import Remark
from vllm_images.runtime.patching.adding import runs_at_start
from vllm_images.sources.inputs import is_mounted


@dataclass(frozen=True)
class Parts:
    name: str
    values: dict[str, Any]  # the recipe's keys, less its base and its patch
    edits: Edits
    contents: dict[str, bytes]  # of the files that the keys name, by path from the recipe
    programs: set[str]  # those of them that can be run
    notes: list[Remark]
    partial: str = ""  # the steps that failed, if the user has allowed that


def launch_parts(
    run: ScriptRun,
    name_for: Callable[[str], str],
    allow_partial: bool = False,
    wanted: Sequence[str] = (),
    mounts: Sequence[str] = (),
) -> Parts:
    """Return the parts of a launch script. `name_for` names the target, given its model.

    The `wanted` files are kept though the command does not name them, and `mounts` will be there.
    """
    if not run.outcome["servers"]:
        raise remarks.failure(run, f"{remarks.ending(run)} before it reached `vllm serve`")
    server, *others = run.outcome["servers"]
    values, notes = server_values(run, server)
    name = name_for(values["serve"]["model"])
    shipment = Shipment(run, f"files/{name}")
    namer = Namer(shipment, server["folder"])
    values |= {key: namer.value(key, values[key]) for key in ("serve", "env") if key in values}
    shipment.add_each([*shipment.loose_modules(), *wanted])
    namer.follow_pth_files()
    if missing := [path for path in namer.missing if not is_mounted(glob.escape(path), mounts)]:
        notes.append(
            Remark.warning(
                f"the serve command names {listed(missing)}, which will not be in the image. If "
                "the server reads it, mount it with run.mounts. If it is a downloaded model, "
                "put the model's name in the recipe instead"
            )
        )
    if trouble := troubles(run):
        lines = "".join(f"\n    {line[:200]}" for line in trouble[:5])
        notes.append(
            Remark.warning(
                f"the script continued after these failures, so the import may lack a step:{lines}"
            )
        )
    if others:
        notes.append(
            Remark.warning(
                f"the script starts {1 + len(others)} servers, and only the first was imported"
            )
        )
    return _whole(
        run, shared_parts(run, name, values, shipment, notes), failed_edits(run), allow_partial
    )


def mod_parts(run: ScriptRun, name: str, allow_partial: bool = False) -> Parts:
    if run.outcome["servers"]:
        raise BadInput(
            "the script starts a server, which a patch cannot do; import it with `vllm-images "
            "init --from-script`"
        )
    if run.outcome["code"] != 0:
        raise remarks.failure(run, remarks.ending(run))
    shipment, notes = Shipment(run, f"files/{name}"), []
    written = (path for path in run.outcome["changed"] if not run.package_path(path))
    shipment.add_each(path for path in written if not shipment.is_temporary(path))
    Namer(shipment, "/").follow_pth_files()
    if left := run.outcome["left_running"]:
        notes.append(
            Remark.warning(f"the script leaves {listed(left)} running, which a patch cannot do")
        )
    parts = shared_parts(run, name, {}, shipment, notes)
    if not (parts.values or parts.edits.changes):
        raise remarks.failure(
            run,
            "the script changed nothing that an image can keep",
            parts.notes,
        )
    return _whole(run, parts, failed_steps(run), allow_partial)


def _whole(run: ScriptRun, parts: Parts, failed: list[str], allow_partial: bool) -> Parts:
    """A capture is kept only if the script did all that it set out to do."""
    if run.outcome["exits"] is None:
        failed = [
            *failed,
            "this engine does not allow ptrace, so a failed step of the script may have gone "
            "unnoticed",
        ]
    said = run.secrets.masked("; ".join(" ".join(each.split())[:200] for each in failed[:5]))
    if failed and not allow_partial:
        advice = "To keep its other changes anyway, pass --allow-partial."
        lines: list[Remark | str] = [*remarks.stand_in_notes(run), advice]
        raise remarks.failure(
            run, f"a step of the script failed, and the script continued ({said})", lines
        )
    notes = [
        Remark.warning(
            f"a step of the script failed, so the imported patch may be incomplete: {said}"
        )
    ]
    return replace(parts, partial=said, notes=parts.notes + notes) if failed else parts


def shared_parts(
    run: ScriptRun, name: str, values: dict[str, Any], shipment: Shipment, notes: list[Remark]
) -> Parts:
    edits, pins = package_edits(run), install_pins(run, shipment.folder)
    more = {"install": pins.values, "files": shipment.entries}
    notes = [*remarks.doubts(run), *notes, *edits.notes, *pins.notes, *shipment.account()]
    if edits.changes and (at_start := list(filter(runs_at_start, shipment.entries))):
        notes.append(
            Remark.note(
                f"Python runs {listed(at_start)} every time it starts, so a recipe with this "
                "patch needs the Docker builder, and `check` may miss what that file changes"
            )
        )
    return Parts(
        name,
        {key: value for key, value in (more | values).items() if value},
        edits,
        shipment.contents | pins.wheels,
        shipment.programs,
        [
            Remark(level, run.secrets.masked(text))
            for level, text in sorted(notes, key=lambda e: e.level)
        ],
    )
