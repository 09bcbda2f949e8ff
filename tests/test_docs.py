"""The examples in the README, the manual, the notebooks and the docstrings run."""

import doctest
import importlib
import inspect
import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import pyplot

import jaxrepro as repro

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
DOCUMENTS = [*sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("notebooks/*.ipynb"))]
DOCTEST_MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("jaxrepro/**/*.py"))
    if ">>>" in path.read_text()
]
DOCTEST_GLOBALS = {"repro": repro, "np": np, "jax": jax, "jnp": jnp}
DOCTEST_GLOBALS |= {"models": repro.models, "noise": repro.noise, "synthetic": repro.synthetic}


@pytest.fixture(autouse=True)
def isolate_side_effects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def read_script(path):
    if path.suffix == ".md":
        return "\n".join(EXAMPLE.findall(path.read_text()))
    cells = json.loads(path.read_text())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


@pytest.mark.parametrize(
    "path",
    [README, *(pytest.param(x, marks=pytest.mark.slow) for x in DOCUMENTS if read_script(x))],
    ids=lambda path: path.name,
)
def test_examples_run_as_one_script(path, capsys):
    exec(compile(read_script(path), str(path), "exec"), {"__name__": "example"})
    assert capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", DOCTEST_MODULES)
def test_doctests(name):
    module, runner, output = importlib.import_module(name), doctest.DocTestRunner(verbose=False), []
    for test in doctest.DocTestFinder().find(module, globs=DOCTEST_GLOBALS):
        runner.run(test, out=output.append)
    assert not runner.failures, "".join(output)
    # An example in a docstring that the finder skips would never fail.
    assert runner.tries == len(re.findall(r"^ *>>> ", inspect.getsource(module), re.MULTILINE))


@pytest.mark.parametrize("module", [repro, repro.comparators, repro.plots])
def test_public_names_have_docstrings_and_functions_have_examples(module):
    for name in module.__all__:
        value = getattr(module, name)
        # A dataclass without a docstring is given its signature as one.
        assert value.__doc__ and not value.__doc__.startswith(f"{name}("), name
        if inspect.isfunction(value):
            assert "Examples:" in value.__doc__ and ">>> " in value.__doc__, name


def test_links_in_the_readme_resolve():
    targets = re.findall(r"\]\(([\w./-]+)[#)]", README.read_text())
    assert targets and all((ROOT / target).exists() for target in targets)
