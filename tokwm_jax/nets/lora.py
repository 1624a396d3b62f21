"""LoRA as two functions on parameter trees. The networks never know of it."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from tokwm_jax.core.types import Key, Tree


def make(params: Tree, rank: int, key: Key) -> Tree:
    """An adapter {down, up} in the place of each dense kernel. `up` is zero, so nothing changes yet."""
    adapters = {}
    for index, (path, kernel) in enumerate(sorted(flatten_dict(params).items())):
        if path[-1] == "kernel" and kernel.ndim == 2:
            inputs, outputs = kernel.shape
            adapters[*path, "down"] = (
                jax.random.normal(jax.random.fold_in(key, index), (inputs, rank)) * inputs**-0.5
            )
            adapters[*path, "up"] = jnp.zeros((rank, outputs))
    return unflatten_dict(adapters)


def merge(params: Tree, adapters: Tree, alpha: float) -> Tree:
    """`params` with W + (alpha / rank) down @ up for each adapted kernel."""
    if not isinstance(params, Mapping):  # a kernel
        return params + alpha / adapters["up"].shape[0] * adapters["down"] @ adapters["up"]
    return {
        name: merge(part, adapters[name], alpha) if name in adapters else part
        for name, part in params.items()
    }
