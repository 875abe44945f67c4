"""Work out what a service's container will see of its model."""

import os

from vllm_images.catalog.process import Server
from vllm_images.deploy.service import Service, may_be_program
from vllm_images.errors import BadInput
from vllm_images.models.needs import Container
from vllm_images.plan.model import Plan
from vllm_images.runtime.serving.argv import UsageError
from vllm_images.runtime.serving.overrides import Command


def container_of(plan: Plan, service: Service) -> Container | None:
    """Return None where no server would be started."""
    plan, words = plan.with_profile(service.profile), service.arguments
    server = plan.recipe.server
    if server is None or "--print-command" in words or may_be_program(words):
        return None
    while words[:1] in (["vllm"], ["serve"]):
        words = words[1:]
    try:
        command = Command(server.model, server.flags, words)
    except UsageError as error:
        raise BadInput(str(error)) from None
    passed = {name: os.environ[name] for name in service.passed if name in os.environ}
    return Container(
        Server(command.model or server.model, command.flags),
        plan.env | passed | service.env,
        service.all_mounts,
    )
