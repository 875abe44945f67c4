"""Say what a bump did, as JSON or as the Markdown of a pull request."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from vllm_images.check.markdown import as_text, item, table

_TELLING = ("vllm", "torch", "transformers", "triton", "flashinfer", "aiter", "amd_aiter", "ray")
_OUTCOMES = {
    "unchanged": "applies unchanged",
    "carried": "rebased; review its new form",
    "fixed": "the new base has the fix",
    "conflict": "**conflict**",
    "unchecked": "unchecked",
    "dropped": "**removed by --drop**",
}
_SHOWN_DEFAULTS = 12


@dataclass(frozen=True)
class MovedBase:
    targets: list[str]
    platform: str
    old: str
    old_digest: str | None
    new: str
    new_digest: str | None  # none for an image that only the engine has, which cannot be locked
    packages: dict[str, tuple[str | None, str | None]] | None  # none if the old ones are unknown
    downgrades: dict[str, tuple[str, str]] = field(default_factory=dict)  # by `install`


@dataclass(frozen=True)
class PatchOutcome:
    name: str
    targets: list[str]
    outcome: str
    details: list[str]
    listed_by: list[str]  # afterwards
    upstream: str | None
    directory: str | None = None  # where its conflict waits
    then: str | None = None  # the command that finishes that


@dataclass(frozen=True)
class Setting:
    targets: list[str]
    severity: str
    subject: str
    message: str
    where: str
    is_new: bool | None  # none if the old base could not be read
    successor: str | None = None  # of a setting that the new base has removed; a guess by its name
    code: str = ""


@dataclass(frozen=True)
class Default:
    targets: list[str]  # that leave it unset
    name: str
    old: str
    new: str
    nearness: float  # how much its name has in common with what the recipe sets


@dataclass(frozen=True)
class Bumped:
    to: str
    bases: list[MovedBase]
    patches: list[PatchOutcome]
    settings: list[Setting]
    files: list[str]  # from the project's root; they change, or would
    written: bool
    defaults: list[Default] = field(default_factory=list)

    @property
    def targets(self) -> list[str]:
        return sorted(target for each in self.bases for target in each.targets)

    @property
    def has_conflict(self) -> bool:
        return any(each.outcome == "conflict" for each in self.patches)

    @property
    def ok(self) -> bool:
        return not self.has_conflict and all(each.severity != "error" for each in self.settings)

    @property
    def title(self) -> str:
        more = f" and {len(self.targets) - 3} more" if len(self.targets) > 3 else ""
        return f"Move {', '.join(self.targets[:3])}{more} to {self.to}"

    def as_json(self) -> dict[str, object]:
        return {"ok": self.ok, "targets": self.targets, **asdict(self)}

    def as_markdown(self) -> str:
        if not self.bases:
            return f"Already on {as_text(self.to)}; nothing was changed."
        parts = [f"## {as_text(self.title)}", self._headline(), *self._bases()]
        for heading, body in {
            "Downgraded packages": self._downgrades(),
            "Changed defaults": self._defaults(),
            "Patches": self._patches(),
            "Serve settings": () if self.has_conflict else self._settings(),
            "Packages": (text for each in self.bases for text in self._packages(each)),
        }.items():
            parts += [f"### {heading}", *texts] if (texts := list(body)) else []
        files = [f"- {as_text(each)}" for each in self.files]
        return "\n\n".join([*parts, *_folded(f"{len(files)} files", "\n".join(files))])

    def _headline(self) -> str:
        if self.has_conflict and not any(each.directory for each in self.patches):
            return "**A patch is in conflict.** Run `bump` without --dry-run to get the files."
        if self.has_conflict:
            return (
                "**A patch is in conflict, so nothing was changed.** Resolve the conflict, and "
                "run `bump` again."
            )
        done = "" if self.written else "This was a dry run, so nothing was changed. "
        if not self.ok:
            return f"{done}**vLLM would refuse the settings below; fix them before merging.**"
        return f"{done}Nothing was built or run: before merging, use `verify --serve` on hardware."

    def _bases(self) -> Iterator[str]:
        def image(name: str, digest: str | None) -> str:
            return f"{as_text(name)} ({digest[:19] if digest else 'not locked'})"

        rows = [
            [
                _names(each.targets),
                image(each.old, each.old_digest),
                image(each.new, each.new_digest),
            ]
            for each in self.bases
        ]
        yield table(["targets", "from", "to"], rows)

    def _downgrades(self) -> Iterator[str]:
        rows = [
            [*map(as_text, (name, *versions)), _names(each.targets)]
            for each in self.bases
            for name, versions in each.downgrades.items()
        ]
        if rows:
            yield "**`install` puts an older version over the new base's.** Raise or drop its pin."
            yield table(["package", "the new base has", "`install` gives", "targets"], rows)

    def _defaults(self) -> Iterator[str]:
        header = ["setting", "from", "to", "targets"]
        rows = [[*map(as_text, (e.name, e.old, e.new)), _names(e.targets)] for e in self.defaults]
        if rows:
            yield (
                "These targets do not set them. The ones most related to their settings come first."
            )
            yield table(header, rows[:_SHOWN_DEFAULTS])
        rest = rows[_SHOWN_DEFAULTS:]
        yield from _folded(f"{len(rest)} further defaults", table(header, rest))

    def _patches(self) -> Iterator[str]:
        def listed(patches: list[PatchOutcome]) -> str:
            rows = [[as_text(e.name), _names(e.targets), _outcome(e)] for e in patches]
            return table(["patch", "targets", "outcome"], rows)

        same = [each for each in self.patches if each.outcome == "unchanged" and not each.details]
        items = [item(each.name, text) for each in self.patches for text in each.details]
        items += [
            item(each.name, f"resolve the conflict in {each.directory}, then run: {each.then}")
            for each in self.patches
            if each.directory
        ]
        yield from filter(
            None, [listed([e for e in self.patches if e not in same]), "\n".join(items)]
        )
        yield from _folded(f"{len(same)} that did not change", listed(same))

    def _settings(self) -> Iterator[str]:
        earlier = [e for e in self.settings if e.is_new is False and e.severity != "error"]
        new = [each for each in self.settings if each not in earlier]
        nothing = (
            "`check` finds nothing new." if earlier else "`check` finds nothing wrong with them."
        )
        yield "\n".join(map(_finding, new)) or nothing
        title = f"{len(earlier)} that the old base had too"
        yield from _folded(title, "\n".join(map(_finding, earlier)))

    def _packages(self, base: MovedBase) -> Iterator[str]:
        if len(self.bases) > 1:
            yield f"For {_names(base.targets)}:"
        if not base.packages:
            is_known = base.packages is not None
            yield "No version changed." if is_known else "The old base's versions are not known."
            return
        header = ["package", "from", "to"]
        rows = {
            name: [as_text(text or "none") for text in (name, *versions)]
            for name, versions in base.packages.items()
        }
        if telling := [rows.pop(name) for name in list(rows) if name.startswith(_TELLING)]:
            yield table(header, telling)
        yield from _folded(f"{len(rows)} other packages", table(header, list(rows.values())))


def _finding(setting: Setting) -> str:
    age = {True: "new ", False: "earlier ", None: ""}[setting.is_new]
    about = f"{setting.subject} ({', '.join(setting.targets)}; {setting.where})"
    message = setting.message
    if setting.successor:  # in place of a guess at a slip, which this is not
        message = (
            f"{message.partition('; did you')[0]}; its likely successor is {setting.successor}"
        )
    return item(f"{age}{setting.severity}: {about}", message)


def _folded(title: str, body: str) -> list[str]:
    return [f"<details><summary>{title}</summary>", body, "</details>"] if body else []


def _outcome(patch: PatchOutcome) -> str:
    said = _OUTCOMES[patch.outcome]
    if patch.outcome == "unchanged" and patch.details:
        return "applies; **review it with the note below**"
    if patch.outcome not in ("fixed", "dropped"):
        return said
    others = [each for each in patch.listed_by if each not in patch.targets]
    is_listed = len(others) < len(patch.listed_by)
    kept = f"; still listed for {_names(others)}" if others else ""
    link = f" ({as_text(patch.upstream)})" if patch.upstream else ""
    return f"{said}{link}{', so the build skips it' if is_listed else ', so it is dropped'}{kept}"


def _names(names: list[str]) -> str:
    return as_text(", ".join(names))
