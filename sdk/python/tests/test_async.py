"""The async API is the source of the sync one, so these test what differs: tasks and cancelling."""

import asyncio
import signal

import anyio
import pytest

from caisson import AsyncClient, AsyncSandbox, NotFound


async def test_commands_run_at_once_and_a_block_deletes_the_sandbox(daemon):
    async with AsyncSandbox.create() as box:
        await box.run("mkfifo /pipe")
        heard = []

        async def hear(text):
            heard.append(text)

        await asyncio.gather(box.run("cat /pipe", on_stdout=hear), box.run("echo met >/pipe"))
        assert heard == ["met\n"]
    with pytest.raises(NotFound):
        await box.refresh()


async def test_a_cut_stream_and_cut_input_go_on(daemon, proxy, box):
    far = await AsyncSandbox.get(box.id, client=AsyncClient(proxy.url, daemon.token))
    data, heard = "".join(f"{i}\n" for i in range(100_000)), []
    proxy.cut("/stdin", request=300_000)
    proxy.cut("/events", answer=300_000)
    await far.run("cat", stdin=data, on_stdout=heard.append)
    assert ("".join(heard), proxy.cuts) == (data, 2)


@pytest.mark.parametrize("by", ["asyncio", "anyio"])
async def test_a_cancelled_run_kills_its_command(box, by):
    box = await AsyncSandbox.get(box.id)
    if by == "asyncio":
        task = asyncio.create_task(box.run("echo; sleep 1000", on_stdout=lambda _: task.cancel()))
        with pytest.raises(asyncio.CancelledError):
            await task
    else:
        with anyio.CancelScope() as scope:
            await box.run("echo; sleep 1000", on_stdout=lambda _: scope.cancel())
    last = (await box.commands())[-1]
    assert (await box.command(last.id).wait()).signal == signal.SIGKILL


async def test_a_cancelled_create_leaves_no_sandbox(daemon, proxy, monkeypatch):
    monkeypatch.setattr("caisson._tasks.CLEANUP_SECONDS", 600)
    client, loop = AsyncClient(proxy.url, daemon.token), asyncio.get_running_loop()
    proxy.on_request = lambda head: b"POST" in head and loop.call_soon_threadsafe(task.cancel)
    task = asyncio.create_task(AsyncSandbox.create(client=client, labels={"cancelled": "1"}))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert len(await AsyncSandbox.list(labels={"cancelled": "1"}, state="deleted")) == 1


def test_one_sandbox_serves_one_event_loop_after_another(box):
    box = asyncio.run(AsyncSandbox.get(box.id))
    assert [asyncio.run(box.run(f"echo {n}")).stdout for n in (1, 2)] == ["1\n", "2\n"]
