import os
import subprocess
import sys
import textwrap

import pytest

from jaxrepro._studies import run


@pytest.fixture
def save_every_chunk(monkeypatch):
    monkeypatch.setattr(run, "SAVE_AFTER_SECONDS", 0)


@pytest.fixture
def start_python():
    """A function that starts a script in a process that does not outlive the test."""
    processes = []
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}

    def start_script(script, *arguments):
        command = [sys.executable, "-u", "-c", textwrap.dedent(script), *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(command, env=environment, text=True, **pipes))
        return processes[-1]

    yield start_script
    for process in processes:
        with process:
            process.kill()
