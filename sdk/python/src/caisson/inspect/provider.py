"""Builds a task's image, and gives each sample a sandbox."""

import logging
import os
import re
import secrets
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, cast

from inspect_ai.util import (
    ComposeConfig,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    is_compose_yaml,
    is_dockerfile,
    parse_compose_yaml,
    sandboxenv,
)

from caisson import AsyncClient, AsyncSandbox, _default_user, _tasks
from caisson.errors import CaissonError, InvalidRequest, NotFound
from caisson.inspect.calls import SampleCalls
from caisson.inspect.compose import read_compose
from caisson.inspect.config import DEFAULT_IMAGE, CaissonConfig
from caisson.models import ImageConfig
from caisson.params import PolicySpec

# Each sandbox has this label, with its task's name.
LABEL = "inspect.task"
IMAGE_PREFIX = "inspect-"
# A Dockerfile that was written for Docker expects to install packages.
BUILD_GRANTS = ("apt", "pip", "npm")

Config = SandboxEnvironmentConfigType | None
_log = logging.getLogger(__name__)


@sandboxenv(name="caisson")
class CaissonSandboxEnvironment(SampleCalls):
    """`sandbox().as_type(CaissonSandboxEnvironment).box` is the sample's AsyncSandbox."""

    # What this process has made for each configuration, and has yet to delete.
    _images: ClassVar[dict[Config, str]] = {}
    _boxes: ClassVar[dict[Config, set[AsyncSandbox]]] = {}

    @classmethod
    def config_files(cls) -> list[str]:
        composes = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"]
        return [*composes, "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> CaissonConfig:
        return CaissonConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * (os.cpu_count() or 1)

    @classmethod
    async def task_init(cls, task_name: str, config: Config) -> None:
        await cls._image(AsyncClient(), config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        client, settings = AsyncClient(), _settings(config)
        image = await cls._image(client, config)
        box = await AsyncSandbox.create(
            client=client,
            image=image,
            policy=cast(PolicySpec, settings.policy),
            labels={LABEL: task_name},
            **settings.model_dump(
                include={"env", "user", "cwd", "vcpus", "memory_mib", "disk_mib"}
            ),
        )
        try:
            defaults = await box.run(f"pwd && {_default_user.COMMAND}", check=True)
            cwd, _, ids = defaults.stdout.partition("\n")
            found = (await client.images.get(box.info.image)).config
            if argv := _main_process(settings, found or ImageConfig()):
                await box.start(argv)
        except BaseException:
            await _tasks.clean_up(box.delete)
            raise
        cls._boxes.setdefault(config, set()).add(box)
        return {"default": cls(box, cwd, _default_user.parse(ids))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: Config,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            box = environment.as_type(cls).box
            await _tasks.despite_cancel(box.delete)
            cls._boxes.get(config, set()).discard(box)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Config, cleanup: bool) -> None:
        for box in cls._boxes.pop(config, set()):
            if cleanup:
                await _tasks.clean_up(box.delete)
            else:
                print(
                    f"kept {box.id}: see `caisson shell {box.id}`, `inspect sandbox cleanup caisson`"
                )
        # Its sandboxes work without it, and the build cache keeps its layers.
        if image := cls._images.pop(config, None):
            await _tasks.clean_up(partial(AsyncClient().images.delete, image))

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        client = AsyncClient()
        boxes = [box for box in await AsyncSandbox.list(client=client) if LABEL in box.info.labels]
        if id and id not in (box.id for box in boxes):
            raise NotFound(404, "not_found", f"no sandbox of Inspect has the id {id!r}")
        for box in boxes:
            if id in (None, box.id):
                await box.delete()
                print(f"deleted {box.id}")
        for image in [] if id else await client.images.list():
            if re.fullmatch(IMAGE_PREFIX + "[0-9a-f]{16}", image.name):
                await client.images.delete(image.name)

    @classmethod
    async def _image(cls, client: AsyncClient, config: Config) -> str:
        """Each run has a name of its own, so that no other run's build changes its samples."""
        settings = _settings(config)
        if not settings.dockerfile:
            return settings.image or DEFAULT_IMAGE
        if config not in cls._images:
            image = await client.images.build(
                IMAGE_PREFIX + secrets.token_hex(8),
                settings.context or Path(settings.dockerfile).parent,
                file=settings.dockerfile,
                policy=await _build_policy(client, settings),
                on_log=lambda text: _log.info("%s", text.rstrip()),
            )
            cls._images[config] = image.name
        return cls._images[config]


def _settings(config: Config) -> CaissonConfig:
    if config is None or isinstance(config, CaissonConfig):
        return config or CaissonConfig()
    if isinstance(config, ComposeConfig):
        return read_compose(config, Path())
    if is_compose_yaml(config):
        return read_compose(parse_compose_yaml(config), Path(config).parent)
    if is_dockerfile(config):
        return CaissonConfig(dockerfile=config)
    raise CaissonError(
        f"{config!r} is not a Dockerfile or a Compose file; for an image, give the task "
        'SandboxEnvironmentSpec("caisson", CaissonConfig(image=…))'
    )


async def _build_policy(client: AsyncClient, settings: CaissonConfig) -> PolicySpec:
    if settings.build_policy is not None:
        return cast(PolicySpec, settings.build_policy)
    grants = []
    for tool in BUILD_GRANTS:
        try:
            await client.request("POST", "/policy/expand", {"policy": {"grants": [tool]}})
            grants.append(tool)
        except InvalidRequest as error:
            _log.warning("the build cannot use %s: %s", tool, error)
    return {"grants": grants}


def _main_process(settings: CaissonConfig, image: ImageConfig) -> list[str]:
    """What Docker would start, unless that only keeps a container alive."""
    entrypoint, command = settings.entrypoint, settings.command
    if command is None:
        command = image.cmd if entrypoint is None else []
    argv = (image.entrypoint if entrypoint is None else entrypoint) + command
    return [] if argv in (CaissonConfig().command, ["sleep", "infinity"]) else argv
