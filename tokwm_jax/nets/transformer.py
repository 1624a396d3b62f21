"""One Pre-LN Transformer over [B, T, S, D], for the world model and both stages of the policy.

A slot attends to every slot of its own time step and of the `window - 1` steps before it, within its
episode. Positions in time are relative, so weights trained on `window` steps run for any number.
"""

import math
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange, repeat
from jax import Array

Ring = tuple[Array, Array]  # one layer's keys and values, [B, heads, window, S, head size]


class Cache(NamedTuple):
    """The last `window` steps. Step t lies at t % window."""

    rings: tuple[Ring, ...]
    time: Array  # int32 []: of the next step
    age: Array  # int32 [B]: steps from the start of its episode to the newest one


def episode_ages(first: Array) -> Array:
    """Steps since the latest `first` [B, T], or since the sequence began."""
    time = jnp.arange(first.shape[1])
    return time - jax.lax.cummax(jnp.where(first, time, 0), axis=1)


def rotate(x: Array, time: Array, window: int) -> Array:
    """Rotary positions on [B, heads, T, S, head size].

    The frequencies are harmonics of a period of two windows. That tells all visible offsets apart, and
    lets us wrap the angle in integers, so step 27,000 is as exact as step 1.
    """
    if window == 1:
        return x
    half = x.shape[-1] // 2
    harmonics = jnp.arange(2 * half) % half % window
    angle = (time[:, None, None] * harmonics % (2 * window)) * (jnp.pi / window)
    # (a, b) to (-b, a). As a product this is several times faster on CPU than as slices.
    quarter_turn = jnp.eye(2 * half, k=half, dtype=x.dtype) - jnp.eye(2 * half, k=-half, dtype=x.dtype)
    return (x * jnp.cos(angle) + x @ quarter_turn * jnp.sin(angle)).astype(x.dtype)


def attend(query: Array, key: Array, value: Array, visible: Array) -> Array:
    """Attention on [B, heads, time, S, head size]. `visible` is [B, query time, key time]."""
    slots = query.shape[3]
    query, key, value = (rearrange(x, "b h t s d -> b h (t s) d") for x in (query, key, value))
    scores = jnp.einsum("bhqd,bhkd->bhqk", query, key).astype(jnp.float32) / math.sqrt(query.shape[-1])
    mask = repeat(visible, "b t u -> b 1 (t s) (u r)", s=slots, r=slots)
    weights = jax.nn.softmax(jnp.where(mask, scores, -1e9)).astype(value.dtype)
    return rearrange(jnp.einsum("bhqk,bhkd->bhqd", weights, value), "b h (t s) d -> b t s (h d)", s=slots)


class Block(nn.Module):
    heads: int
    hidden: int
    window: int
    dropout: float
    output_scale: float
    dtype: Any

    @nn.compact
    def __call__(
        self, x: Array, time: Array, visible: Array, ring: Ring | None, train: bool
    ) -> tuple[Array, Ring]:
        width = x.shape[-1]

        def residual(name: str, h: Array) -> Array:
            init = nn.initializers.normal(self.output_scale)
            h = nn.Dense(width, dtype=self.dtype, kernel_init=init, name=name)(h)
            return nn.Dropout(self.dropout, deterministic=not train)(h)

        h = nn.LayerNorm(dtype=self.dtype, name="attention_norm")(x)
        query, key, value = (
            rearrange(
                nn.Dense(width, dtype=self.dtype, name=name)(h), "b t s (h d) -> b h t s d", h=self.heads
            )
            for name in ("query", "key", "value")
        )
        query, key = rotate(query, time, self.window), rotate(key, time, self.window)
        if ring is None:
            newest = time[-1] - (time[-1] - jnp.arange(self.window)) % self.window
            ring = key[:, :, jnp.maximum(newest, 0)], value[:, :, jnp.maximum(newest, 0)]
        else:
            key = jax.lax.dynamic_update_index_in_dim(ring[0], key, time[0] % self.window, 2)
            value = jax.lax.dynamic_update_index_in_dim(ring[1], value, time[0] % self.window, 2)
            ring = key, value
        x += residual("output", attend(query, key, value, visible))

        h = nn.LayerNorm(dtype=self.dtype, name="mlp_norm")(x)
        return x + residual(
            "contract", nn.gelu(nn.Dense(self.hidden, dtype=self.dtype, name="expand")(h))
        ), ring


class Transformer(nn.Module):
    layers: int
    heads: int
    hidden: int
    window: int
    dropout: float = 0.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, x: Array, first: Array, cache: Cache | None = None, train: bool = False
    ) -> tuple[Array, Cache]:
        """Without a cache, a whole sequence: training and prefill. With one, the single next step.

        Both give the same outputs, and return the cache from which to go on.
        """
        chex.assert_shape(first, x.shape[:2])
        if cache is None:
            time, age = jnp.arange(x.shape[1]), episode_ages(first)
            offset = time[:, None] - time
        else:
            chex.assert_axis_dimension(x, 1, 1)
            time, age = cache.time[None], jnp.where(first, 0, cache.age[:, None] + 1)
            offset = (time[:, None] - jnp.arange(self.window)) % self.window
        visible = (offset >= 0) & (offset < self.window) & (offset <= age[..., None])

        rings = []
        for layer in range(self.layers):
            scale = 0.02 / math.sqrt(2 * self.layers)
            block = Block(
                self.heads, self.hidden, self.window, self.dropout, scale, self.dtype, name=f"block{layer}"
            )
            x, ring = block(x, time, visible, None if cache is None else cache.rings[layer], train)
            rings.append(ring)
        return nn.LayerNorm(dtype=self.dtype, name="norm")(x), Cache(tuple(rings), time[-1] + 1, age[:, -1])
