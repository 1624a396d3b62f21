"""Masked attention in two forms that give the same result: plain products, and cuDNN's flash kernel.

Queries, keys and values are [B, heads, length, head size], `mask` is [B, 1, query length, key length], and
the result is [B, query length, heads, head size].
"""

import math

import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array


def plain(query: Array, key: Array, value: Array, mask: Array) -> Array:
    def masked(scores: Array, mask: Array) -> Array:
        return jnp.where(mask, scores.astype(jnp.float32) / math.sqrt(query.shape[-1]), -1e9)

    # A CPU copies the right-hand side to transpose it, so a long cache goes on the left.
    long_cache = key.shape[2] > 4 * query.shape[2]
    scores = masked(key @ query.mT, mask.mT).mT if long_cache else masked(query @ key.mT, mask)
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
