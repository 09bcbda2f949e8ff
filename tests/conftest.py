import gc
import os

import jax
import matplotlib
import pytest

from jaxrepro._execution import searches
from jaxrepro._execution.searches import MAX_FUSED_WORK
from tests.support.compilation import set_optimisations
from tests.support.example_models import create_normal_model

matplotlib.use("Agg")
# Tracing makes millions of small objects, and would record pytest's deep stack for each operation.
gc.set_threshold(100_000, 50, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)


def is_optimised(item):
    return item.get_closest_marker("optimised") is not None


def pytest_collection_modifyitems(items):
    """Group the optimised tests, because each change of the setting clears JAX's caches."""
    items.sort(key=is_optimised)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Most tests compile for longer than they run. This precedes fixtures of every scope."""
    set_optimisations(is_optimised(item))
    # Unless it is fused with a model, the search's step compiles once for all models of a shape.
    searches.MAX_FUSED_WORK = MAX_FUSED_WORK if is_optimised(item) else 0


@pytest.fixture(scope="session", autouse=True)
def share_compiled_programs(tmp_path_factory):
    """Workers and child processes compile many of the same searches, so they share a cache."""
    base = tmp_path_factory.getbasetemp()
    directory = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.5)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = directory
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture(scope="session")
def clamped_normal():
    return create_normal_model()
