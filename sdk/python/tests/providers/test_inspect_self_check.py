"""Inspect's own conformance suite, as root and as an ordinary user."""

import asyncio

import pytest
from inspect_ai.util._sandbox.self_check import *

from caisson.inspect import CaissonConfig, CaissonSandboxEnvironment

pytestmark = pytest.mark.long

# Each expects a file's mode to stop the default user, and no mode stops root.
NOT_FOR_ROOT = {
    "test_read_file_not_allowed",
    "test_write_text_file_without_permissions",
    "test_write_binary_file_without_permissions",
}
# Root reads its private file through a link that the default user made.
NOT_FOR_USER = {"test_read_file_as_user"}


@pytest.fixture(scope="module", params=["root", "user"])
def sample(daemon, request):
    config = CaissonConfig(user=request.param)
    environments = asyncio.run(CaissonSandboxEnvironment.sample_init("self_check", config, {}))
    yield environments["default"]
    asyncio.run(CaissonSandboxEnvironment.sample_cleanup("self_check", config, environments, False))


@pytest.fixture
def sandbox_env(sample, request, monkeypatch):
    run = sample.exec

    async def wait_for_adduser(cmd, **options):
        """The suite gives it 10 s to set up a check, which an emulated host may not meet."""
        return await run(cmd, **options | ({"timeout": None} if cmd[0] == "adduser" else {}))

    monkeypatch.setattr(sample, "exec", wait_for_adduser)
    if sample.box.info.user == "root" and request.node.originalname in NOT_FOR_ROOT:
        request.node.add_marker(pytest.mark.xfail(strict=True, reason="root may read and write it"))
    if sample.box.info.user == "user" and request.node.originalname in NOT_FOR_USER:
        reason = "a user's link gives no more than that user's rights"
        request.node.add_marker(
            pytest.mark.xfail(strict=True, raises=PermissionError, reason=reason)
        )
    return sample
