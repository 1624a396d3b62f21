"""The policy for a grid of tokens. Not part of the paper.

Beside a thin view of the whole frame, it reads what lies around the player, which the world model's `Focus`
finds. So "an enemy to my left" is learned once, and not once for each place.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

from tokwm_jax.models.grid.settings import GridPolicyConfig
from tokwm_jax.models.grid.sight import Sight
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.decisions import Decision, PolicyHeads
from tokwm_jax.nets.layers import Dense, product

FAR = 2  # channels of each place in the view of the whole frame
MARKS = 4  # heads that each attend to one kind of thing, and report where it is


def glimpse(x: Array, place: Array, grid: tuple[int, int], reach: int) -> tuple[Array, Array]:
    """Of frames [B, T, K, C], the places within `reach` of a place [B, T], and which of them exist."""
    down, across = np.indices((2 * reach + 1,) * 2).reshape(2, -1) - reach
    row, column = place[..., None] // grid[1] + down, place[..., None] % grid[1] + across
    inside = (row >= 0) & (row < grid[0]) & (column >= 0) & (column < grid[1])
    start = x.shape[2] * np.arange(place.size).reshape(*place.shape, 1)
    index = start + jnp.where(inside, row * grid[1] + column, 0)
    # Whole rows of one matrix are what a CPU gathers quickest.
    rows = x.reshape(-1, x.shape[-1]).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return rows, inside


def marks(scores: Array, player: Array, grid: tuple[int, int]) -> Array:
    """Where the player is, and how far from it each head's attention falls, by its `scores` [heads, ..., K].

    These are numbers and not places, so "move toward it" is learned once for all distances.
    """
    axes = [np.linspace(-2, 2, size) for size in grid]
    where = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
    own = jnp.asarray(where)[player]
    scores = 2 * scores.astype(jnp.float32)
    mass = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    sums = mass @ np.pad(where, [(0, 0), (0, 1)], constant_values=1)  # with the softmax's own sum last
    found = sums[..., :2] / sums[..., 2:]
    return jnp.concatenate([own, *(found - own)], -1)


class Places(nn.Module):
    """One dense layer on every place, and then FiLM. Its first `channels` outputs are worked out only near
    the player."""

    channels: int
    dtype: Any

    @nn.compact
    def __call__(self, near: Array, look: Array, film: Film) -> tuple[Array, Array]:
        """Gives [B, T, places, channels], and [FAR + MARKS, B, T, K]: a short last axis is slow on a CPU."""
        size, cut = self.channels + FAR + MARKS, self.channels
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (look.shape[-1], size))
        bias = self.param("bias", nn.initializers.zeros, (size,))
        kernel, near, look = (x.astype(self.dtype) for x in (kernel, near, look))
        # The task module's FiLM has the model's width. Here its channels are used in turn.
        scale, shift = (x[..., np.arange(size) % x.shape[-1]] for x in film)
        shift += scale * bias

        near = Film(scale[..., :cut], shift[..., :cut])(product(near, kernel[:, :cut]))
        scale, shift = (rearrange(x[..., cut:], "b t c -> c b t 1") for x in (scale, shift))
        far = rearrange(jax.lax.optimization_barrier(product(look, kernel[:, cut:])), "b t k c -> c b t k")
        return near, scale * far + shift


class Trunk(nn.Module):
    config: GridPolicyConfig
    grid: tuple[int, int]
    dtype: Any

    @nn.compact
    def __call__(self, sight: Sight) -> Array:
        config, player = self.config, sight.player
        dense = functools.partial(Dense, config.hidden, dtype=self.dtype)
        near, inside = glimpse(sight.look, player, self.grid, config.reach)
        near, far = Places(config.channels, self.dtype, name="tokens")(near, sight.look, sight.film)
        near += 0.3 * (np.arange(config.channels) == 0)  # which tells an empty place from the frame's edge
        near = jnp.where(inside[..., None], near, 0)

        x = dense(name="read")(rearrange(near, "b t place c -> b t (place c)"))
        x += 0.5 * dense(name="whole")(rearrange(far[:FAR], "c b t place -> b t (place c)"))
        x += dense(name="marks")(marks(far[FAR:], player, self.grid))
        x = nn.relu(nn.LayerNorm(name="read_norm")(x))
        return nn.relu(dense(name="deep")(x)).astype(jnp.float32)


class GridPolicy(nn.Module):
    config: GridPolicyConfig
    grid: tuple[int, int]
    dtype: Any

    @nn.compact
    def __call__(
        self, tokens: Array, first: Array, sight: Sight, legal: Array, cache: Any = None
    ) -> tuple[Decision, tuple[()]]:
        x = Trunk(self.config, self.grid, self.dtype, name="trunk")(sight)
        return PolicyHeads(self.config.least_log_variance, name="heads")(x, legal), ()
