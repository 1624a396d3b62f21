"""Data parallelism: the only file that names pmap.

State has no device axis, so a checkpoint opens on any number of devices. Inside a step, every statistic
of the batch goes through the reductions below, so the update does not depend on the number of devices.
"""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Key, Tree

AXIS = "devices"


def select(platform: str) -> None:
    """Makes JAX use `platform` ("auto", "cpu", "gpu" or "tpu"), or refuses."""
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    try:
        found = jax.default_backend()
    except (RuntimeError, AssertionError) as error:  # JAX asserts when a plugin is not installed
        raise InputError(f"JAX cannot start; check JAX_PLATFORMS and the driver: {error}") from error
    if platform not in ("auto", found):
        extra = "'tpu'" if platform == "tpu" else "'cuda12' or 'cuda13'"
        raise InputError(
            f"platform is {platform!r}, but JAX found only {found!r}; "
            f"check the driver and that the {extra} extra is installed"
        )


def share() -> None:
    """Takes a GPU's memory as needed, and not 75% at once: a run may be training on it. JAX's own setting
    wins. It must come before anything that starts JAX."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def cache_compilations() -> None:
    """Keeps compiled steps between processes, so that a resume starts quickly. JAX's own settings win."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        jax.config.update("jax_compilation_cache_dir", str(Path(home) / "tokwm-jax"))
    # JAX only warns when it cannot write there. XLA's own caches would fail a GPU's compilation.
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def compute_dtype(precision: str) -> Any:
    """The type of matrix work. Parameters, losses and statistics are always float32."""
    if precision == "auto":
        precision = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return jnp.dtype(precision)


def products(precision: str) -> contextlib.AbstractContextManager:
    """For all that is traced inside. Left alone, a GPU or TPU rounds float32 factors to 10 bits or fewer."""
    return jax.default_matmul_precision("highest") if precision == "float32" else contextlib.nullcontext()


def is_ampere_or_later() -> bool:
    """Whether the device is an NVIDIA GPU that cuDNN's attention supports."""
    device = jax.local_devices()[0]
    nvidia = device.platform == "gpu" and "cuda" in device.client.platform_version
    return nvidia and float(device.compute_capability) >= 8


def replicate(tree: Tree) -> Tree:
    """Places state as `parallel` returns it. Without this, a step would compile twice."""
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (AXIS,))
    return jax.device_put(tree, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec()))


def first_copy(tree: Tree) -> Tree:
    """Replicated state as it lies on the first device, for work that is not worth splitting."""
    return jax.tree.map(lambda leaf: leaf.addressable_data(0) if isinstance(leaf, Array) else leaf, tree)


def on_first_device(tree: Tree) -> Tree:
    """Places host arrays as a jitted function of a `first_copy` returns them, so that it compiles once."""
    return jax.device_put(tree, jax.local_devices()[0])


def parallel(step: Callable[..., Tree]) -> Callable[..., Tree]:
    """Compiles `step(batch, *shared)` to run on all devices, each with its part of its host's batch.

    The result must be the same on every device.
    """
    mapped = jax.pmap(
        lambda batch, shared: step(batch, *shared), axis_name=AXIS, in_axes=(0, None), out_axes=None
    )

    def call(batch: Tree, *shared: Tree) -> Tree:
        parts = jax.tree.map(lambda leaf: leaf.reshape(jax.local_device_count(), -1, *leaf.shape[1:]), batch)
        return mapped(parts, shared)

    return call


def total(tree: Tree) -> Tree:
    return jax.lax.psum(tree, AXIS)


def average(tree: Tree) -> Tree:
    return jax.lax.pmean(tree, AXIS)


def gather(part: Array) -> Array:
    """The whole batch, from each device's part."""
    return jax.lax.all_gather(part, AXIS, tiled=True)


def masked_mean(values: Array, mask: Array) -> Array:
    """This device's share of a masked mean: its `average` is the mean over the whole batch.

    The mask may hold weights.
    """
    mask = jnp.broadcast_to(mask, values.shape)
    count = total(mask.sum())
    return jnp.where(mask, mask * values, 0).sum() / (jnp.where(count, count, 1) / jax.lax.axis_size(AXIS))


def uniform(key: Key, shape: tuple[int, ...]) -> Array:
    """This device's rows of one draw for the whole batch."""
    whole = jax.random.uniform(key, (jax.lax.axis_size(AXIS), *shape))
    return whole[jax.lax.axis_index(AXIS)]


def row_keys(key: Key, rows: int) -> Array:
    """This device's part of a key for each row of the whole batch."""
    return jax.random.split(key, (jax.lax.axis_size(AXIS), rows))[jax.lax.axis_index(AXIS)]
