import subprocess
import sys
from pathlib import Path

import pytest
from inspect_ai.log import list_eval_logs, read_eval_log
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxUnavailableError,
)

from caisson import CaissonError, Sandbox
from caisson.inspect import CaissonConfig, CaissonSandboxEnvironment
from caisson.inspect.provider import _settings

pytestmark = pytest.mark.long

DOCKERFILE = """
FROM busybox
RUN wget -qO /index http://allowed.test/debian/dists/bookworm/Release
USER user
WORKDIR /home/user/app
COPY answer .
ENTRYPOINT ["sh", "-c", "echo started >/tmp/started; exec \\"$@\\"", "sh"]
"""

TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool
from inspect_ai.util import sandbox

COMMAND = '''until [ -e /tmp/started ]; do sleep 1; done
grep -q hello /index && echo $(cat answer /tmp/given) $(stat -c %U /tmp/given)'''

@tool
def shell():
    async def execute(command: str):
        '''Runs a command.

        Args:
            command: What to run.
        '''
        return (await sandbox().exec(["sh", "-c", command])).stdout

    return execute

def answer(messages, *_):
    if messages[-1].role == "tool":
        return ModelOutput.from_content("mockllm/model", messages[-1].text)
    return ModelOutput.for_tool_call("mockllm/model", "shell", {"command": COMMAND})

@task
def read():
    return Task(
        dataset=[Sample("Read it", target=f"42 {n} user", files={"/tmp/given": n}) for n in "xy"],
        solver=[use_tools(shell()), generate()],
        scorer=includes(),
        model=get_model("mockllm/model", custom_outputs=answer),
        sandbox="caisson",
    )
"""


def test_an_eval_builds_its_dockerfile_and_leaves_nothing(client, installed, tmp_path):
    (tmp_path / "task").mkdir()
    for name, text in {"Dockerfile": DOCKERFILE, "answer": "42\n", "task.py": TASK}.items():
        (tmp_path / "task" / name).write_text(text)
    inspect = Path(sys.executable).with_name("inspect")
    evaluate = [inspect, "eval", "task/task.py", "--display", "plain"]

    def left():
        images = [it.name for it in client.images.list() if it.name.startswith("inspect-")]
        return len(Sandbox.list(labels={"inspect.task": "read"})), len(images)

    subprocess.run(evaluate, cwd=tmp_path, check=True)
    log = read_eval_log(list_eval_logs(str(tmp_path / "logs"))[0])
    assert log.status == "success", log.error
    assert [it.output.completion.strip() for it in log.samples] == ["42 x user", "42 y user"]
    assert left() == (0, 0)

    subprocess.run([*evaluate, "--limit", "1", "--no-sandbox-cleanup"], cwd=tmp_path, check=True)
    assert left() == (1, 0)
    with Sandbox.create() as other:
        subprocess.run([inspect, "sandbox", "cleanup", "caisson"], check=True)
        assert (left(), other.refresh().state) == ((0, 0), "running")


async def test_long_output_bad_arguments_and_a_lost_sandbox(daemon):
    config = CaissonConfig(image="busybox", memory_mib=512)
    sample = (await CaissonSandboxEnvironment.sample_init("limits", config, {}))["default"]
    lines = "".join(f"{n}\n" for n in range(1, 300_001))
    assert (await sample.exec(["seq", "300000"])).stdout == lines
    with pytest.raises(OutputLimitExceededError):
        await sample.exec(["head", "-c", "11000000", "/dev/zero"])
    for result in await sample.exec(["echo", "\0"]), await sample.exec(["ls"], cwd="missing"):
        assert not result.success and result.stderr
    await sample.box.delete()
    for call in sample.exec(["true"]), sample.read_file("/etc/passwd"):
        with pytest.raises(SandboxUnavailableError):
            await call
    await CaissonSandboxEnvironment.task_cleanup("limits", config, True)


def compose(folder, service):
    (folder / "compose.yaml").write_text(f"services:\n  default: {service}\n")
    return _settings(str(folder / "compose.yaml"))


def test_a_compose_file_of_one_service_is_read(tmp_path):
    service = """{build: {context: app}, command: 'sh -c "echo $$A"', init: true, cpus: 1.5,
        mem_limit: 0.5gb, environment: [A=b=c], x-local: true, x-caisson: {policy: {grants: [pip]}}}"""
    assert compose(tmp_path, service) == CaissonConfig(
        dockerfile=f"{tmp_path}/app/Dockerfile",
        context=f"{tmp_path}/app",
        command=["sh", "-c", "echo $A"],
        env={"A": "b=c"},
        vcpus=2,
        memory_mib=512,
        policy={"grants": ["pip"]},
    )


@pytest.mark.parametrize(
    ("service", "cause"),
    [
        ("{image: a}\n  other: {image: b}", "2 services"),
        ("{image: a, volumes: ['.:/a']}", "volumes"),
        ("{image: '${IMAGE}'}", "IMAGE"),
        ("{image: a, environment: [API_KEY]}", "API_KEY"),
    ],
)
def test_what_a_sandbox_cannot_honour_is_refused(tmp_path, service, cause):
    with pytest.raises(CaissonError, match=cause):
        compose(tmp_path, service)


def test_a_configuration_comes_back_from_a_log():
    spec = SandboxEnvironmentSpec("caisson", CaissonConfig(policy={"allow": ["allowed.test"]}))
    assert {spec} == {SandboxEnvironmentSpec.model_validate_json(spec.model_dump_json())}
