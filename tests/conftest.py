"""Tests spend most of their time compiling, so they share a cache and ask for less optimisation."""

import gc
import os
from importlib import metadata
from pathlib import Path
from unittest import mock

import psutil
import pytest

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent.parent / ".pytest_cache" / "xla")
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
# The older emitters compile sooner. JAX 0.11.2 has lost them, and aborts on their flag.
if tuple(map(int, metadata.version("jaxlib").split(".")[:2])) < (0, 11):
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0"
    )
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # for the many commands that are started
gc.set_threshold(50_000)

LONGEST = (
    "commands",
    "families",
    "world",
    "stored",
    "accelerators",
    "retention",
    "saved",
    "grid_runs",
    "growth",
)


def pytest_collection_modifyitems(items):
    """The longest files go first, so that the workers end together."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST)


@pytest.fixture(autouse=True, scope="session")
def _runs_in_this_process_draw_no_report():
    with mock.patch("tokwm_jax.cli.train.report"):
        yield


@pytest.fixture(params=["cpu", "default"])
def either_path(request, monkeypatch):
    """Runs here what a CPU would, and then what an accelerator would."""
    monkeypatch.setattr("jax.lax.platform_dependent", lambda *given, **paths: paths[request.param](*given))


@pytest.fixture(autouse=True, scope="module")
def _compiled_steps_do_not_pile_up():
    """A worker that kept them all would reach 10 GB."""
    yield
    if psutil.Process().memory_info().rss > 3e9:
        import jax  # only after the flags above

        jax.clear_caches()
        gc.collect()
