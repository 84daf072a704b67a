"""What a task's sandboxes are made of."""

from typing import Any, Self

from pydantic import BaseModel, model_validator

DEFAULT_IMAGE = "base"


class CaissonConfig(BaseModel, frozen=True, extra="forbid"):
    """Give it as `sandbox=SandboxEnvironmentSpec("caisson", CaissonConfig(…))`."""

    image: str | None = None
    """An image's name or an OCI reference. With no `dockerfile` either, it is `base`."""
    dockerfile: str | None = None
    """The path of a Dockerfile, which is built once for the whole run."""
    context: str | None = None
    """The folder that the Dockerfile copies from; by default its own."""
    policy: dict[str, Any] = {}
    """What a sample may reach; nothing by default."""
    build_policy: dict[str, Any] | None = None
    """What the Dockerfile's steps may reach; by default the registries of apt, pip and npm."""
    entrypoint: list[str] | None = None
    """With `command`, what starts in the background of each sample; by default the image's."""
    command: list[str] | None = ["tail", "-f", "/dev/null"]
    """The entry point's arguments. None means the image's `CMD`."""
    env: dict[str, str] = {}
    user: str | None = None
    cwd: str | None = None
    vcpus: int | None = None
    memory_mib: int = 2048
    disk_mib: int | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.image and self.dockerfile:
            raise ValueError("give `image` or `dockerfile`, not both")
        return self

    def __hash__(self) -> int:
        """Inspect keeps configurations in sets. Equal ones may list a policy's keys in any order."""
        return hash((self.image, self.dockerfile, self.user))
