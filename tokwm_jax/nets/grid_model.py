"""The world model for tokens that tile the frame and have pictures. Not part of the paper.

It is a Transformer in the shape of a star: a place mixes with its 3 x 3 neighbours, and
the action's slot attends to all places and is heard by all. So its cost is linear in the number of tokens.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array

from tokwm_jax.core.types import NUM_ACTIONS
from tokwm_jax.nets.changes import Changes, Codes
from tokwm_jax.nets.layers import Dense, Mlp
from tokwm_jax.nets.sight import Sight
from tokwm_jax.nets.world_model import ModelConfig, Prediction


def around(x: Array) -> Array:
    """[B, T, rows, columns, C] to each place's 3 x 3 neighbourhood, [..., 9 C]. Beyond the frame it is 0."""
    rows, columns = x.shape[2:4]
    x = jnp.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
    return jnp.concatenate([x[:, :, i : i + rows, j : j + columns] for i in range(3) for j in range(3)], -1)


@jax.custom_vjp
def convolve(x: Array, kernel: Array) -> Array:
    """`around(x) @ kernel`, without the copy."""
    frames, window = x.reshape(-1, *x.shape[2:]), kernel.reshape(3, 3, x.shape[-1], -1)
    y = jax.lax.conv_general_dilated(frames, window, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
    return y.reshape(*x.shape[:-1], kernel.shape[1])


def _convolve_gradient(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """JAX's own rule is ten times slower on a CPU."""
    x, kernel = saved
    mirrored = rearrange(kernel.reshape(9, x.shape[-1], -1)[::-1], "place i o -> (place o) i")
    rows = around(x).reshape(-1, len(kernel))
    return convolve(gradient, mirrored), rows.T @ gradient.reshape(-1, kernel.shape[1])


convolve.defvjp(lambda x, kernel: (convolve(x, kernel), (x, kernel)), _convolve_gradient)


def norm(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x.astype(jnp.float32)).mean(-1, keepdims=True) + 1e-3).astype(x.dtype)


class Block(nn.Module):
    """The places [B, T, K, width] have no norm: on a CPU it would cost more than the products."""

    config: ModelConfig
    grid: tuple[int, int] | None  # without one, a place has no neighbours
    dtype: Any

    @nn.compact
    def __call__(self, x: Array, slot: Array) -> tuple[Array, Array]:
        width, heads, hidden = self.config.width, self.config.heads, self.config.hidden
        dense = functools.partial(Dense, dtype=self.dtype)
        gentle = functools.partial(
            dense, kernel_init=nn.initializers.variance_scaling(0.5, "fan_in", "normal")
        )

        if self.grid:
            # The convolution is a dense layer on each neighbourhood, so that adapters treat it as any other.
            near = dense(width // 2, name="near")(x).reshape(*x.shape[:2], *self.grid, width // 2)
            expand = dense(
                hidden, dot_general=lambda _, kernel, *__, **___: convolve(near, kernel), name="expand"
            )
            expanded = expand(around(near)).reshape(*x.shape[:3], hidden)
        else:
            expanded = dense(hidden, name="expand")(x)
        told = dense(hidden, name="tell")(norm(slot))[:, :, None]
        x += gentle(width, name="contract")(nn.relu(expanded + told))

        query = gentle(heads * width, name="query")(norm(slot)).reshape(*slot.shape[:2], heads, width)
        scores = 0.3 * (query @ x.mT).astype(jnp.float32)
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        attended = weights.astype(x.dtype) @ x / weights.sum(-1, keepdims=True)
        return x, slot + gentle(width, name="output")(attended.reshape(*slot.shape[:2], heads * width))


class Trunk(nn.Module):
    config: ModelConfig
    grid: tuple[int, int]
    film_actions: bool
    dtype: Any

    @nn.compact
    def __call__(self, sight: Sight, actions: Array, before: Array) -> tuple[Array, Array]:
        dense = functools.partial(Dense, self.config.width, dtype=self.dtype)
        x = sight.film(dense(name="tokens")(sight.look))
        x += self.param("slots", nn.initializers.normal(0.3), x.shape[2:])
        both = jnp.concatenate([jax.nn.one_hot(each, NUM_ACTIONS) for each in (actions, before)], -1)
        slot = dense(kernel_init=nn.initializers.normal(0.7), name="actions")(both)
        # Attention averages, so it cannot count, and a game's pace may follow how many enemies are left.
        counts = Dense(2 * self.config.width, dtype=self.dtype, name="count")(norm(sight.look.sum(2) / 4))
        slot += dense(name="counts")(nn.relu(counts))
        if self.film_actions:
            slot = sight.film(slot[:, :, None])[:, :, 0]
        for layer in range(self.config.layers):
            x, slot = Block(self.config, self.grid, self.dtype, name=f"block{layer}")(x, slot)
        return x, norm(slot)


class Table(nn.Module):
    """A vector for each code. It is named as a kernel, so that LoRA adapts it."""

    @nn.compact
    def __call__(self, like: Array) -> Array:
        return self.param("kernel", nn.initializers.zeros, like.shape)


class ChangeHead(nn.Module):
    """A code's key comes from its picture, so a code that is added later starts near those like it."""

    dtype: Any

    @nn.compact
    def __call__(self, x: Array, tokens: Array, codes: Codes) -> Changes:
        size = x.shape[-1] // 2
        keys = nn.Dense(size, name="keys")(codes.features)
        keys = 0.3 * keys + Table(name="own")(keys)
        query = Dense(size, dtype=self.dtype, name="query")(x)
        change = Dense(1, dtype=self.dtype, kernel_init=nn.initializers.zeros, name="change")(x)
        change_logit = 2 * change[..., 0].astype(jnp.float32) - 3  # at first, one token in twenty changes
        return Changes(tokens, change_logit, query, keys.T.astype(self.dtype), codes.used)


class GridModel(nn.Module):
    config: ModelConfig
    grid: tuple[int, int]
    film_actions: bool
    dtype: Any

    @nn.compact
    def __call__(
        self, tokens: Array, actions: Array, first: Array, sight: Sight, cache: Array, _: Array | None = None
    ) -> tuple[Prediction, Array]:
        """Its cache is the action before, [B], which a sticky game may repeat. It has no dropout."""
        taken = jnp.concatenate([cache[:, None], actions], 1).astype(jnp.int32)
        trunk = Trunk(self.config, self.grid, self.film_actions, self.dtype, name="trunk")
        x, slot = trunk(sight, actions, jnp.where(first, 0, taken[:, :-1]))
        changes = ChangeHead(self.dtype, name="token_head")(x, tokens, sight.codes)
        reward = Mlp(1, dtype=self.dtype, name="reward_head")(slot)
        done = Mlp(1, start=-2.0, dtype=self.dtype, name="done_head")(slot)
        return Prediction(changes, reward[..., 0], done[..., 0]), taken[:, -1]
