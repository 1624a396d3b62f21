"""Masked attention in two forms that give the same result: plain products, and cuDNN's flash kernel.

Queries, keys and values are [B, heads, length, head size], `mask` is [B, 1, query length, key length], and
the result is [B, query length, heads, head size].
"""

import functools
import logging
from collections.abc import Callable

import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array

from tokwm_jax.core import devices

log = logging.getLogger(__name__)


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


@functools.cache
def flash_works() -> bool:
    """Tries the kernel and its gradient once against `plain`: what cuDNN accepts varies with its version."""
    if not devices.is_ampere_or_later():
        return False
    x = jax.random.normal(jax.random.key(0), (3, 2, 2, 17, 64), jnp.bfloat16)
    mask = jnp.stack([jnp.tri(17, dtype=bool), jnp.eye(17, dtype=bool)])[:, None]

    def gradient(attend: Callable[..., Array]) -> Array:
        return jax.jit(jax.grad(lambda x: jnp.square(attend(*x, mask)).sum()))(x).astype(jnp.float32)

    try:
        found, expected = gradient(flash), gradient(plain)
        if jnp.linalg.norm(found - expected) < 0.05 * jnp.linalg.norm(expected):
            return True
        problem = "its result is wrong"
    except (RuntimeError, ValueError) as error:
        problem = str(error)[:200]
    log.warning("cuDNN's attention does not work here: %s", problem)
    return False
