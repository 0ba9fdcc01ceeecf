import atexit
import gc
import os

import jax
import pytest
from hypothesis import settings

settings.register_profile("quick", deadline=None, derandomize=True, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session", autouse=True)
def use_temporary_cache(tmp_path_factory):
    """Share one compilation cache among the tests and their subprocesses, separate from the user's cache."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    os.environ["XDG_CACHE_HOME"] = str(root / "cache")
    jax.config.update("jax_compilation_cache_dir", str(root / "compiled"))
    jax.config.update("jax_compilation_cache_max_size", 2**32)  # a size limit makes JAX lock the cache
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def pytest_configure(config):
    """Reduce overhead. Subprocesses and xdist's workers inherit the environment variables."""
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")  # compiles about 20% faster
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each core has a worker, and idle BLAS threads spin
    gc.set_threshold(100_000)  # tracing allocates many objects but few reference cycles
    atexit.register(gc.freeze)  # skips the full garbage collection at exit


@pytest.hookimpl(tryfirst=True)  # so that `-m` sees the markers that it adds
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "kernel":
            item.add_marker(pytest.mark.backends)
