import os
import subprocess
import sys

import pytest
from servers import REPOSITORY


@pytest.fixture
def installed(tmp_path_factory, monkeypatch):
    """Programs that a test starts get the SDK as a wheel, with its entry point for Inspect."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=REPOSITORY / "sdk/python", check=True)
    monkeypatch.setenv("PYTHONPATH", os.fspath(*folder.glob("*.whl")))
