"""When progress bars are shown."""

import subprocess
import sys
import time

from jaxrepro._execution import progress

# tqdm recognises a notebook by the configuration of its IPython shell.
NOTEBOOK_SCRIPT = """
import sys, types
shell = types.SimpleNamespace(config={"IPKernelApp": {}})
sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: shell)
sys.modules["ipykernel"] = types.ModuleType("ipykernel")
import jaxrepro
jaxrepro._execution.progress.create_progress_bar(None, total=10, initial=7).close()
"""


def test_a_notebook_without_ipywidgets_gets_a_bar_and_no_warning():
    command = [sys.executable, "-c", NOTEBOOK_SCRIPT]
    errors = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "7/10" in errors and "Warning" not in errors


def test_only_a_long_call_shows_progress(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with progress.show_progress("brief"):
        pass
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0)
    output = ""
    with progress.show_progress("long", 10) as report_count:
        report_count(7)
        for _ in range(600):
            if "7/10" in (output := output + capsys.readouterr().err):
                break
            time.sleep(0.05)
    assert "7/10" in output and "brief" not in output
