"""The SDK as users get it: installed by pip into a new environment, outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from servers import BINARY, REPOSITORY

pytestmark = pytest.mark.long

TASK = """
from caisson import Sandbox
with Sandbox.create() as box:
    box.files.write("/tmp/a", b"six")
    print(box.run("wc -c </tmp/a").stdout, end="")
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([REPOSITORY / "sdk/python/tools/dist", BINARY, folder], check=True)
    return folder


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a requirement, and gives a function that runs Python there, with no `caisson` on PATH."""
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(tmp_path)
    folders = [it for it in os.get_exec_path() if not shutil.which("caisson", path=it)]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))

    def install(requirement):
        subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
        subprocess.run(["venv/bin/pip", "install", "--quiet", requirement], check=True)
        return lambda code, **env: subprocess.run(
            ["venv/bin/python", "-c", code],
            env=os.environ | env,
            capture_output=True,
            text=True,
            check=False,
        )

    return install


def test_the_wheel_is_the_whole_set_up(dist, install, tmp_path):
    [wheel] = dist.glob("*.whl")
    python = install(wheel)
    ran = python(TASK, CAISSON_DATA_DIR=str(tmp_path / "data"))
    assert (ran.returncode, ran.stdout) == (0, "3\n"), ran.stderr
    assert subprocess.check_output(["venv/bin/caisson", "--version"]).startswith(b"caisson ")
    assert list(tmp_path.glob("venv/lib/*/site-packages/caisson/py.typed"))
    assert "caisson-sandbox[deepagents]" in python("import caisson.deepagents").stderr


@pytest.mark.parametrize("source", ["sdist", "git"])
def test_without_the_binary_it_uses_a_daemon_or_says_how_to_get_one(
    source, dist, install, daemon, tmp_path
):
    if source == "git":
        python = install(f"git+{REPOSITORY.as_uri()}#subdirectory=sdk/python")
    else:
        python = install(*dist.glob("*.tar.gz"))
    ran = python(TASK)
    assert (ran.returncode, ran.stdout) == (0, "3\n"), ran.stderr
    alone = python(TASK, CAISSON_DATA_DIR=str(tmp_path / "data")).stderr
    assert "DaemonUnreachable: no daemon is running" in alone and "make dist" in alone
