"""Give `run`, `verify` and `download` one view of a target, or of an image with no project."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from vllm_images.catalog.accelerator import foreign_setting
from vllm_images.catalog.project import names_image
from vllm_images.catalog.recipes import Recipe
from vllm_images.containers.image import LocalImage
from vllm_images.deploy.service import RunOptions, Service, make_service
from vllm_images.deploy.trust import CacheUse, confined, require_trust, withheld
from vllm_images.errors import BadInput, Failure
from vllm_images.plan.model import Launch, Plan
from vllm_images.running import hardware
from vllm_images.running.host import require_host
from vllm_images.running.matching import image_to_run
from vllm_images.running.named import NamedImage, open_as_pulled, open_named
from vllm_images.workspace import Workspace

AUTO = "auto"


@dataclass(frozen=True)
class Runnable:
    workspace: Workspace
    source: Plan | NamedImage
    cache: CacheUse = "here"

    @classmethod
    def open(
        cls, workspace: Workspace, typed: str, cache: CacheUse = "here", pulls: bool = False
    ) -> "Runnable":
        """`pulls` says that it will be started by something that asks the registry for it."""
        if not names_image(typed):
            return cls(workspace, workspace.plan(typed))
        named = open_as_pulled(workspace, typed) if pulls else open_named(workspace, typed)
        named.say_lacks()
        return cls(workspace, named, cache)

    @property
    def named(self) -> NamedImage | None:
        return self.source if isinstance(self.source, NamedImage) else None

    @property
    def launch(self) -> Launch:
        return self.source if isinstance(self.source, Plan) else self.source.recorded.launch

    def service(self, options: RunOptions) -> Service:
        if options.get("profile") == AUTO and AUTO not in self.launch.recipe.profiles:
            return self._chosen(options)
        if isinstance(source := self.source, Plan):
            image = options.get("image") or source.locked_tags(self.workspace.repository)[0]
            service = make_service(source, image, options)
            _require_one_vendor(self.launch.recipe.with_profile(service.profile))
            return service
        if options.get("image"):
            raise BadInput(f"{source.name} already names an image; leave out --image")
        service = make_service(self.launch, source.name, options)
        return replace(confined(service, options, self.cache), never_pull=source.is_only_local)

    def require_start(self, service: Service, rank: int | None, options: RunOptions) -> None:
        """Stop before the pull if it cannot start here, or if the user does not trust it."""
        engine = self.workspace.require_engine()
        if self.named and not engine.can_run(self.launch.platform):
            raise Failure(
                f"{service.image} is for {self.launch.platform}, which is not this engine's "
                "platform; run it on such a machine"
            )
        # With no accelerator at all, naming the missing devices says more.
        if any(self._devices.values()) and (wrong := hardware.misfit(service, self._devices)):
            if wrong.is_sure or not self._is_pulled(service):
                raise self._misfit(service, wrong, options)
            self.workspace.reporter.warn(f"{service.typed} {wrong.cause}")
        require_trust(service, options)
        require_host(service, rank, engine)
        self.workspace.reporter.tell(withheld(service))

    def image(self, options: RunOptions) -> tuple[str, LocalImage]:
        if isinstance(self.source, NamedImage):
            return self.source.name, self.source.pulled()
        return image_to_run(self.workspace, self.source, options.get("image"))

    @cached_property
    def _devices(self) -> hardware.Devices:
        engine = self.workspace.engine
        return hardware.read_devices() if engine is None or engine.is_local else {}

    def _is_pulled(self, service: Service) -> bool:
        if self.named:
            return isinstance(self.named.image, LocalImage)
        tags = [service.image, f"{self.workspace.repository}:{self.launch.name}"]
        return not self.workspace.registry or any(map(self.workspace.require_engine().find, tags))

    def _fitting(self, options: RunOptions) -> list[Service]:
        """Return the ways to serve that suit this machine, with the best first."""
        found, recipe = [], self.launch.recipe
        for name in (None, *recipe.values.profiles):
            with suppress(BadInput):  # the user's flags may not go with every profile
                if _answers_alike(recipe, recipe.with_profile(name)):
                    found.append(self.service(options | {"profile": name}))
        here = {each.name for devices in self._devices.values() for each in devices or ()}
        fitting = (each for each in found if not hardware.misfit(each, self._devices))
        return sorted(
            fitting,
            key=lambda each: (
                (each.nodes > 1) != bool(each.master),
                each.run.chip not in here,
                each.profile is not None,
                -(each.run.accelerators or 0),
            ),
        )

    def _chosen(self, options: RunOptions) -> Service:
        plain, say = self.service(options | {"profile": None}), self.workspace.reporter.say
        if plain.accelerator.device and self._devices.get(plain.accelerator.kind) is None:
            self.workspace.reporter.note(
                "cannot detect this machine's GPUs, so --profile auto has nothing to go by; "
                "name a profile"
            )
            return plain
        best = next(iter(self._fitting(options)), plain)
        if (wrong := hardware.misfit(best, self._devices)) and wrong.is_sure:
            raise self._misfit(best, wrong, options)
        taken = f"the profile {best.profile}" if best.profile else "no profile"
        say(
            f"this machine has {hardware.described(self._devices)}, so --profile auto chose {taken}"
        )
        return best

    def _misfit(self, service: Service, wrong: hardware.Misfit, options: RunOptions) -> Failure:
        names = [each.profile or "no profile" for each in self._fitting(options)]
        advice = f"It would fit with {' or '.join(names)}; `--profile auto` takes the first."
        advice = advice if names else "No profile fits." if self.launch.recipe.profiles else ""
        if not wrong.is_sure:
            advice += f" To try it anyway, first run `vllm-images pull {service.typed}`."
        return Failure(f"{service.typed} {wrong.cause}. {advice.strip()}".strip())


def _answers_alike(plain: Recipe, profile: Recipe) -> bool:
    """Tell whether a profile serves the same weights, with answers that are just as real."""

    def served(recipe: Recipe) -> object:
        flags = recipe.flags
        fakes = flags.has_dummy_weights, flags.fakes_acceptance
        return recipe.server and recipe.server.model, flags.get("revision"), fakes

    return served(plain) == served(profile)


def _require_one_vendor(recipe: Recipe) -> None:
    if (foreign := foreign_setting(recipe)) and foreign[0] not in recipe.values.accept:
        raise recipe.origin.find(*foreign[0].split(".")).where.error(foreign[1])
