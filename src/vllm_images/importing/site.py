"""Read the static JSON of vLLM's own recipes. It is data, and none of it is run."""

import json
import re
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
)

from vllm_images.cache import Cache
from vllm_images.catalog import text
from vllm_images.errors import BadInput, NotFound, Unreachable
from vllm_images.net.retries import root_cause
from vllm_images.net.sessions import make_session, read_limited
from vllm_images.net.threads import in_background
from vllm_images.progress import Reporter

ADDRESS = "https://recipes.vllm.ai"
KEPT_S = 3600
DEADLINE_S = 30
_HARDWARE = {"gb10": "dgx_spark_gb10"}  # where the site's name is not ours
_MAX_BYTES = 16 << 20
_TIMEOUT_S = (5, 20)
_Shape = TypeVar("_Shape")
# The site is written in YAML, so a word may come as a number.
_Word = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) in (int, float) else v)]
_Text = Annotated[_Word, BeforeValidator(lambda v: str(v).lower() if type(v) is bool else v)]


def _split(words: list[str]) -> list[str]:
    """A page may give a flag and its value as one word, which the site's shell line splits."""
    pairs = (re.fullmatch(r"(--[\w.-]+) +([^\s'\"]+)", word) or word for word in words)
    return [part for each in pairs for part in ([each] if isinstance(each, str) else each.groups())]


_Argv = Annotated[list[_Text], AfterValidator(_split)]


class Entry(BaseModel):
    hf_id: str
    title: str = ""
    provider: str = ""
    url: str = ""
    path: str = Field(alias="json")


class Words(BaseModel):
    args: _Argv | None = None
    env: dict[str, _Text] = {}


class Mode(Words):
    hardware: dict[str, str] = {}
    hardware_overrides: dict[str, Words] = {}
    variants: list[str] = []
    strategies: list[str] = []
    default_mode: str | None = None
    modes: dict[str, "Mode"] = {}


class Extra(BaseModel):
    command: str
    note: str = ""
    optional: bool = False
    brand: str | list[str] = []


class _Install(BaseModel):
    extras: list[Extra] = []


class _Model(BaseModel):
    min_vllm_version: _Word | None = None
    install: _Install = _Install()


class _Meta(BaseModel):
    hardware: dict[str, str] = {}


class _Features(BaseModel):
    spec_decoding: Mode | None = None


class _Commands(BaseModel):
    by_hardware: dict[str, str]


class Variant(BaseModel):
    precision: str | None = None
    vram_minimum_gb: float | None = None
    default_modes: dict[str, str] = {}


class Page(BaseModel):
    meta: _Meta
    model: _Model
    features: _Features = _Features()
    variants: dict[str, Variant] = {}
    recommended_command: _Commands | None = None
    hardware_notes: dict[str, dict[str, Any]] = {}
    omni: Any = None

    def variant(self, name: str = "default") -> Variant:
        """A variant's own page has only itself, as the default."""
        return self.variants.get(name) or self.variants.get("default") or Variant()

    def status(self, chip: str) -> str | None:
        return self.meta.hardware.get(hardware_name(chip))

    def refusal(self, chip: str) -> str | None:
        """Say why even a plain recipe would not serve the model on this chip."""
        if self.omni:
            return "only vLLM-Omni serves it"
        return (
            "the site lists this model as unsupported on that chip"
            if self.status(chip) == "unsupported"
            else None
        )


class _Hardware(BaseModel):
    brand: str = ""
    generation: str | list[str] = ""


class SiteCommand(BaseModel):
    argv: _Argv = Field(validation_alias=AliasChoices("argv", "head_argv"))
    env: dict[str, _Text]
    docker_image: str
    variant: str = "default"
    strategy: str = ""
    hardware_profile: _Hardware = _Hardware()
    alternatives: dict[str, str] = {}


def hardware_name(chip: str) -> str:
    return _HARDWARE.get(chip, chip)


class Site:
    def __init__(self, location: str | None, cache: Cache, reporter: Reporter) -> None:
        """The location is a URL or a folder."""
        self.location = (location or ADDRESS).removesuffix("/models.json").rstrip("/") or "/"
        self.shown = re.sub("//[^/]*@", "//", self.location)
        self.cache = cache
        self.reporter = reporter
        self._session = make_session(with_netrc=True)
        self._failure: Unreachable | None = None

    @cached_property
    def entries(self) -> list[Entry]:
        return self._read("/models.json", list[Entry])

    def entry(self, model: str) -> Entry | None:
        alike = [each for each in self.entries if each.hf_id.lower() == model.lower()]
        return next((each for each in alike if each.hf_id == model), alike[0] if alike else None)

    def near(self, word: str, cutoff: float = 0.6) -> list[str]:
        """Return the likeliest names, for one that may lack its owner."""
        from difflib import get_close_matches

        names = {
            (each.hf_id if "/" in word else each.hf_id.rpartition("/")[2]).lower(): each.hf_id
            for each in self.entries
        }
        return [names[each] for each in get_close_matches(word.lower(), names, 3, cutoff)]

    def page(self, entry: Entry) -> Page:
        return self._read(entry.path, Page)

    def command(self, page: Page, chip: str) -> SiteCommand | None:
        paths = page.recommended_command.by_hardware if page.recommended_command else {}
        path = paths.get(hardware_name(chip))
        return self._read(path, SiteCommand) if path else None

    def alternative(self, command: SiteCommand, strategy: str) -> SiteCommand:
        found = self._read(command.alternatives[strategy], SiteCommand)
        return found.model_copy(update={"hardware_profile": command.hardware_profile})

    def _read(self, path: str, shape: type[_Shape]) -> _Shape:
        if not re.fullmatch(r"(/\w[\w.+-]*)+", path, re.ASCII):  # it must stay inside the site
            raise BadInput(
                f"the recipes site at {self.shown} links to {path[:200]!r}, which is not a path "
                "inside it; pass --recipes with another copy of the site"
            )
        changed = f"{self.shown}{path[:200]} has a format that this vllm-images does not know"
        is_web = re.match("https?://", self.location)
        try:
            return TypeAdapter(shape).validate_json((self._get if is_web else self._open)(path))
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
            raise BadInput(f"{changed} ({cause}); try upgrading vllm-images") from None

    def _open(self, path: str) -> bytes:
        try:
            return text.read_text(Path(self.location + path), _MAX_BYTES).encode()
        except BadInput as error:
            raise NotFound(f"cannot read {error}") from None

    def _get(self, path: str) -> bytes:
        """An older copy stands in for a site that does not answer."""
        key = f"recipes site {self.location}{path}"
        kept_at, _, kept = (self.cache.get(key) or b"0 ").partition(b" ")
        if 0 <= time.time() - int(kept_at) < KEPT_S:
            return kept
        try:
            content = self._download(path)
        except Unreachable as error:
            if not kept:
                raise
            if not self._failure:
                day = time.strftime("%Y-%m-%d", time.gmtime(int(kept_at)))
                self.reporter.warn(f"{error}; using the copy that was cached on {day}")
            self._failure = error
            return kept
        with suppress(OSError):  # a cache that cannot be written only costs time
            self.cache.put(key, b"%d %b" % (time.time(), content))
        return content

    def _download(self, path: str) -> bytes:
        if self._failure:  # or each file would wait for it again
            raise self._failure

        def get(url: str) -> tuple[int, bytes]:
            with self._session.get(url, timeout=_TIMEOUT_S, stream=True) as answer:
                return answer.status_code, read_limited(answer, _MAX_BYTES)

        try:
            if not (done := in_background(get, [self.location + path], 1, DEADLINE_S)):
                raise TimeoutError(f"it did not answer fully within {DEADLINE_S} seconds")
        except (OSError, ValueError) as error:
            advice = "pass --recipes with another copy of the site"
            raise Unreachable(
                f"cannot reach {self.shown} ({root_cause(error)}); {advice}"
            ) from None
        ((status, content),) = done.values()
        if status == 404:
            raise NotFound(f"{self.shown} has no {path}")
        with suppress(ValueError, RecursionError):  # it was cut short, or a proxy sent a page
            if status == 200 and isinstance(json.loads(content), dict | list):
                return content
        raise Unreachable(f"{self.shown} answered HTTP {status}, with no JSON or only a part of it")
