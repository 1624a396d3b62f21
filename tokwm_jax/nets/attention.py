"""Masked attention in two forms that give the same result: plain products, and cuDNN's flash kernel.

Queries, keys and values are [B, heads, length, head size], `mask` is [B, 1, query length, key length], and
the result is [B, query length, heads, head size]. A `bias` [1, heads, query length, key length] is added to
the scores.
"""

import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array


def plain(query: Array, key: Array, value: Array, mask: Array, bias: Array | None = None) -> Array:
    """An added mask and a division after the product let XLA's CPU backend make this one parallel kernel.
    With `where` or `softmax` it is three, and the products run on a single core."""
    scores = (query @ key.mT).astype(jnp.float32) * query.shape[-1] ** -0.5 + jnp.where(mask, 0.0, -1e9)
    if bias is not None:
        scores += bias
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    result = weights.astype(value.dtype) @ value / weights.sum(-1, keepdims=True)
    return rearrange(result.astype(value.dtype), "b h n d -> b n h d")


def flash_accepts(head_size: int) -> bool:
    return head_size % 8 == 0 and head_size <= 128


def flash(query: Array, key: Array, value: Array, mask: Array, bias: Array | None = None) -> Array:
    query, key, value = (rearrange(x, "b h n d -> b n h d") for x in (query, key, value))
    length = query.shape[1]
    # cuDNN differentiates even lengths only. A step against a cache is never differentiated.
    if length == key.shape[1] and length % 2:
        query, key, value = (jnp.pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)]) for x in (query, key, value))
        corner = [(0, 0), (0, 0), (0, 1), (0, 1)]
        mask = jnp.pad(mask, corner).at[..., -1, -1].set(True)
        bias = None if bias is None else jnp.pad(bias, corner)
    bias = None if bias is None else bias.astype(query.dtype)
    attended = jax.nn.dot_product_attention(query, key, value, bias=bias, mask=mask, implementation="cudnn")
    return attended[:, :length]
