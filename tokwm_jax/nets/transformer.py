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
import numpy as np
from einops import rearrange, repeat
from jax import Array

from tokwm_jax.nets import attention
from tokwm_jax.nets.layers import Dense, LayerNorm
from tokwm_jax.nets.positions import RelativeBias

Ring = tuple[Array, Array]  # one layer's keys and values, [B, heads, window x S, head size]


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
    # Tables, because XLA would work out a fused cosine anew for every element of the batch.
    angles = np.arange(2 * window)[:, None] * (np.arange(2 * half) % half % window) * np.pi / window
    cos, sin = (jnp.asarray(f(angles), jnp.float32)[time % (2 * window), None] for f in (np.cos, np.sin))
    # (a, b) to (-b, a). As a product this is several times faster on CPU than as slices.
    quarter_turn = jnp.eye(2 * half, k=half) - jnp.eye(2 * half, k=-half)
    with jax.named_scope("elementwise"):  # so the benchmarks do not count it as matrix work
        if len(time) == 1:  # a single rotation, so a single pass over x
            return x @ (jnp.eye(2 * half) * cos[0] + quarter_turn * sin[0]).astype(x.dtype)
        return (x * cos + x @ quarter_turn.astype(x.dtype) * sin).astype(x.dtype)


def to_ring(x: Array, slots: int, window: int) -> Array:
    """The last `window` steps of [B, heads, T x S, head size], each in its place."""
    last = x.shape[2] // slots - 1
    steps = [max(last - (last - place) % window, 0) for place in range(window)]
    return jnp.concatenate([x[:, :, step * slots : (step + 1) * slots] for step in steps], 2)


def dropped(x: Array, keys: Array, rate: float) -> Array:
    """Dropout by a key for each row, so that the masks are the same however the batch is split."""
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, x.shape[1:]))(keys)
    return jnp.where(kept, x / (1 - rate), 0)


class Block(nn.Module):
    heads: int
    hidden: int
    window: int
    dropout: float
    output_scale: float
    dtype: Any
    flash: bool

    @nn.compact
    def __call__(
        self, x: Array, time: Array, mask: Array, bias: Array | None, ring: Ring | None, keys: Array | None
    ) -> tuple[Array, Ring]:
        slots, width = x.shape[2:]

        def residual(name: str, branch: int, h: Array) -> Array:
            init = nn.initializers.normal(self.output_scale)
            h = Dense(width, dtype=self.dtype, kernel_init=init, name=name)(h)
            return h if keys is None else dropped(h, keys[:, branch], self.dropout)

        h = LayerNorm(dtype=self.dtype, name="attention_norm")(x)
        query, key, value = (
            rearrange(Dense(width, dtype=self.dtype, name=name)(h), "b t s (h d) -> b h t s d", h=self.heads)
            for name in ("query", "key", "value")
        )
        query, key = rotate(query, time, self.window), rotate(key, time, self.window)
        query, key, value = (rearrange(x, "b h t s d -> b h (t s) d") for x in (query, key, value))
        if ring is None:
            ring = to_ring(key, slots, self.window), to_ring(value, slots, self.window)
        else:
            place = time[0] % self.window * slots
            key = jax.lax.dynamic_update_slice_in_dim(ring[0], key, place, 2)
            value = jax.lax.dynamic_update_slice_in_dim(ring[1], value, place, 2)
            ring = key, value
        attended = (attention.flash if self.flash else attention.plain)(query, key, value, mask, bias)
        x += residual("output", 0, rearrange(attended, "b (t s) h d -> b t s (h d)", s=slots))

        h = LayerNorm(dtype=self.dtype, name="mlp_norm")(x)
        h = nn.gelu(Dense(self.hidden, dtype=self.dtype, name="expand")(h))
        return x + residual("contract", 1, h), ring


class Transformer(nn.Module):
    layers: int
    heads: int
    hidden: int
    window: int
    dropout: float = 0.0
    dtype: Any = jnp.float32
    flash: bool = False
    grid: tuple[int, int] | None = None  # of the first slots, if attention has a bias by their offsets

    @nn.compact
    def __call__(
        self, x: Array, first: Array, cache: Cache | None = None, dropout_keys: Array | None = None
    ) -> tuple[Array, Cache]:
        """Without a cache, a whole sequence: training and prefill. With one, the single next step.

        Both give the same outputs, and return the cache from which to go on. Training gives each row a key.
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
        mask = repeat(visible, "b t u -> b 1 (t s) (u r)", s=x.shape[2], r=x.shape[2])

        rings, keys = [], None
        if self.dropout and dropout_keys is not None:
            keys = jax.vmap(lambda key: jax.random.split(key, (self.layers, 2)))(dropout_keys)
        for layer in range(self.layers):
            scale = 0.02 / math.sqrt(2 * self.layers)
            sizes = (self.heads, self.hidden, self.window)
            block = Block(*sizes, self.dropout, scale, self.dtype, self.flash, name=f"block{layer}")
            ring = None if cache is None else cache.rings[layer]
            bias = None
            if self.grid:
                bias = RelativeBias(self.grid, self.heads, self.window, name=f"bias{layer}")(
                    offset, x.shape[2]
                )
            x, ring = block(x, time, mask, bias, ring, None if keys is None else keys[:, layer])
            rings.append(ring)
        return LayerNorm(dtype=self.dtype, name="norm")(x), Cache(tuple(rings), time[-1] + 1, age[:, -1])
