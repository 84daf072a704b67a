import asyncio
import re

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests

from caisson import AsyncSandbox, NotFound, Sandbox
from caisson.deepagents import CaissonSandbox

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def base(daemon):
    with Sandbox.create(image="base") as box:
        yield box


# The suite expects what BaseSandbox itself no longer does, whatever the provider.
RELATIVE_GLOBS = [
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_with_directories",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_question_mark",
]
OUTDATED = dict.fromkeys(RELATIVE_GLOBS, "BaseSandbox.glob returns absolute paths") | {
    "test_write_existing_file_fails": "BaseSandbox.write overwrites"
}


class TestStandardSuite(SandboxIntegrationTests):
    """The sandbox suite of langchain-tests, as an ordinary user and as root."""

    @pytest.fixture(scope="class", params=["user", "root"])
    def user(self, request):
        return request.param

    @pytest.fixture(scope="class")
    def sandbox(self, daemon, user):
        with Sandbox.create(image="base", user=user) as box:
            yield CaissonSandbox(box)

    @pytest.fixture(autouse=True)
    def expected_failures(self, request):
        if reason := OUTDATED.get(request.node.originalname):
            request.node.add_marker(pytest.mark.xfail(strict=True, reason=reason))

    def sandbox_path(self, relative_path, *, root_dir=None):
        """A test's folder is named after it, and the suite would take brackets for a pattern."""
        return super().sandbox_path(re.sub(r"\[\w+]$", "", relative_path), root_dir=root_dir)


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
async def test_an_agent_writes_edits_and_runs_a_program(base, how):
    path = f"/root/{how}.py"
    calls = [
        ("write_file", {"file_path": path, "content": "print(6 * 6)\n"}),
        ("edit_file", {"file_path": path, "old_string": "6)", "new_string": "7)"}),
        ("execute", {"command": f"python3 {path} && curl -sS http://other.test"}),
    ]
    script = [AIMessage("", tool_calls=[{"id": n, "name": n, "args": it}]) for n, it in calls]
    box = base if how == "invoke" else await AsyncSandbox.get(base.id)
    model = ScriptedModel(messages=iter([*script, AIMessage("done")]))
    agent = create_deep_agent(model, backend=CaissonSandbox(box))
    task = {"messages": "Work out six times seven."}
    state = agent.invoke(task) if how == "invoke" else await agent.ainvoke(task)
    seen = state["messages"][-2].text
    assert seen.startswith("42\n") and "denied: no rule allows other.test" in seen
    assert base.files.read_text(path) == "print(6 * 7)\n"


def test_output_is_in_order_and_a_time_out_or_bad_command_is_told(base):
    backend = CaissonSandbox(base)
    assert backend.execute("echo {a,b}; echo c >&2; echo d").output == "a b\nc\nd\n"
    assert backend.execute(f"wc -c <<E\n{'x' * 200_000}\nE").output == "200001\n"
    late = backend.execute("sleep 1000", timeout=1)
    assert (late.exit_code, late.output) == (124, "\n[sandbox] the command timed out")
    assert backend.execute("echo \0").output.startswith("Error: ")


async def test_a_cancelled_command_is_killed(base):
    backend = CaissonSandbox(base)
    task = asyncio.create_task(backend.aexecute("touch /tmp/up; sleep 1000"))
    await backend.aexecute("until [ -e /tmp/up ]; do sleep 0.1; done")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    [command] = [it for it in base.commands() if "touch /tmp/up" in it.argv[-1]]
    assert base.command(command.id).wait().signal == 9


def test_a_deleted_sandbox_is_no_missing_file(daemon):
    with Sandbox.create() as box:
        backend = CaissonSandbox(box)
        assert backend.download_files(["/none"])[0].error == "file_not_found"
    with pytest.raises(NotFound):
        backend.download_files(["/none"])
