"""Masked attention in two forms that give the same result: plain products, and cuDNN's flash kernel.

Queries, keys and values are [B, heads, length, head size], `mask` is [B, 1, query length, key length], and
the result is [B, query length, heads, head size].
"""

import functools
import logging
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

log = logging.getLogger(__name__)

TOLERANCE = 0.05  # of the norm, in bfloat16


def plain(query: Array, key: Array, value: Array, mask: Array) -> Array:
    """An added mask and a division after the product let XLA's CPU backend make this one parallel kernel.
    With `where` or `softmax` it is three, and the products run on a single core."""
    scores = (query @ key.mT).astype(jnp.float32) * query.shape[-1] ** -0.5 + jnp.where(mask, 0.0, -1e9)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    result = weights.astype(value.dtype) @ value / weights.sum(-1, keepdims=True)
    return rearrange(result.astype(value.dtype), "b h n d -> b n h d")


def flash_accepts(head_size: int) -> bool:
    return head_size % 8 == 0 and head_size <= 128


def flash(query: Array, key: Array, value: Array, mask: Array) -> Array:
    query, key, value = (rearrange(x, "b h n d -> b n h d") for x in (query, key, value))
    length = query.shape[1]
    # cuDNN differentiates even lengths only. A step against a cache is never differentiated.
    if length == key.shape[1] and length % 2:
        query, key, value = (jnp.pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)]) for x in (query, key, value))
        mask = jnp.pad(mask, [(0, 0), (0, 0), (0, 1), (0, 1)]).at[..., -1, -1].set(True)
    return jax.nn.dot_product_attention(query, key, value, mask=mask, implementation="cudnn")[:, :length]


class Shape(NamedTuple):
    heads: int
    head_size: int
    queries: int
    keys: int  # more than the queries in a step against a cache


def flash_errors(shape: Shape, batch: int = 2) -> dict[str, float]:
    """How far `flash` lies from `plain`, as a share of the norm. A cached step needs no gradient."""
    rng = np.random.default_rng(0)
    sizes = [(batch, shape.heads, length, shape.head_size) for length in (shape.queries, *[shape.keys] * 2)]
    inputs = [rng.standard_normal(size).astype(jnp.bfloat16) for size in sizes]
    mask = (rng.random((batch, 1, shape.queries, shape.keys)) < 0.5) | np.eye(*shape[2:], dtype=bool)

    def results(attend: Callable[..., Array], inputs: list[Array], mask: Array) -> dict[str, Array]:
        found = {"forward": attend(*inputs, mask)}
        if shape.queries == shape.keys:
            gradients = jax.grad(lambda inputs: jnp.square(attend(*inputs, mask)).sum())(inputs)
            found["gradient"] = jnp.stack(gradients)
        return {name: x.astype(jnp.float32) for name, x in found.items()}

    found, expected = (
        jax.device_get(jax.jit(results, static_argnums=0)(attend, inputs, mask)) for attend in (flash, plain)
    )
    return {name: float(np.linalg.norm(found[name] - x) / np.linalg.norm(x)) for name, x in expected.items()}


@functools.cache
def flash_works(shapes: tuple[Shape, ...]) -> bool:
    """Tries the kernel once on each shape: what cuDNN accepts varies with its version."""
    for shape in shapes:
        try:
            if all(error < TOLERANCE for error in flash_errors(shape).values()):
                continue
            problem = "its result is wrong"
        except (RuntimeError, ValueError) as error:
            problem = str(error)[:200]
        log.warning("cuDNN's attention does not work here on %s: %s", shape, problem)
        return False
    return True
