import os
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import imwm_jax as iw

sys.path.append(str(Path(__file__).parents[1]))  # For `benchmarks`; an installed wheel still wins.

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"
STAGES = ("encoder", "predictor", "intuition", "proposal")
TINY = {"encoder": "keypoints", "image_size": 32, "latent_size": 8, "width": 16}
TINY |= {f"{stage}_steps": 20 for stage in STAGES}
# Tests compile far longer than they run. XLA_FLAGS="" tests with the compiler that users get.
QUICK_COMPILATION = ["--xla_backend_optimization_level=1", "--xla_llvm_disable_expensive_passes"]
QUICK_COMPILATION.append("--xla_gpu_autotune_level=0")
if metadata.version("jaxlib").startswith("0.10."):
    QUICK_COMPILATION.append("--xla_cpu_use_fusion_emitters=false")


def pytest_configure(config):
    """Gives the workers, and the commands that they start, one fresh compilation cache."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache.name
        os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(2**32)  # A limit also brings a lock.
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers share any GPU.
        os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILATION))


def pytest_runtest_logreport(report):
    """Appends each failure to $FAILURE_LOG at once, so that a killed run keeps its tracebacks."""
    if report.failed and "FAILURE_LOG" in os.environ and "PYTEST_XDIST_WORKER" not in os.environ:
        with Path(os.environ["FAILURE_LOG"]).open("a") as log:
            log.write(f"==== {report.nodeid}\n{report.longreprtext}\n")


@pytest.fixture
def unoptimised(monkeypatch):
    """Halves the time of a test that does little but compile, in its subprocesses too."""
    import jax  # Only now, since it reads the settings above when it is first imported.

    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(params=["cpu", "default"])
def platform(request, monkeypatch):
    """Takes the branches of a CPU or of an accelerator, whichever device runs the test."""
    import jax

    def select_branch(*arguments, **branches):
        return branches.get(request.param, branches["default"])(*arguments)

    if request.param == "cpu" and jax.default_backend() == "cpu":
        yield
        return
    monkeypatch.setattr(jax.lax, "platform_dependent", select_branch)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture(scope="session")
def reference():
    """Maps a name to a recording of the original simulators, if it lies beside the checkout."""

    def find(name):
        if not (REFERENCE / name).exists():
            pytest.skip(f"the reference recording {name} is not beside this checkout")
        return dict(np.load(REFERENCE / name)) if name.endswith(".npz") else REFERENCE / name

    return find


@pytest.fixture(scope="session")
def demonstrations(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "two room é.h5"
    iw.collect("two_room", 24, path, image_size=32)
    return path


@pytest.fixture(scope="session")
def tiny_run(demonstrations, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    iw.train(demonstrations, out, **TINY)
    return out


@pytest.fixture(scope="session")
def two_room():
    return iw.load("two_room")
