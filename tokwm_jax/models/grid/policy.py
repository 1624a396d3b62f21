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
from jax import Array

from tokwm_jax.models.grid.settings import GridPolicyConfig
from tokwm_jax.models.grid.sight import Sight
from tokwm_jax.nets.decisions import Decision, PolicyHeads
from tokwm_jax.nets.layers import Dense

FAR = 2  # channels of each place in the view of the whole frame
MARKS = 4  # heads that each attend to one kind of thing, and report where it is


def glimpse(x: Array, place: Array, reach: int) -> Array:
    """Of a frame [rows, columns, C], what lies within `reach` of a place, as one vector. Beyond it is 0."""
    (rows, columns, size), side = x.shape, 2 * reach + 1
    padded = jnp.pad(x, [(reach, reach), (reach, reach), (0, 0)]).reshape(rows + 2 * reach, -1)
    return jax.lax.dynamic_slice(
        padded, (place // columns, place % columns * size), (side, side * size)
    ).ravel()


def marks(scores: Array, player: Array, grid: tuple[int, int]) -> Array:
    """Where the player is, and how far from it each head's attention falls, by its `scores` [..., K, heads].

    These are numbers and not places, so "move toward it" is learned once for all distances.
    """
    axes = [np.linspace(-2, 2, size) for size in grid]
    where = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
    own = jnp.asarray(where)[player][..., None, :]
    found = jax.nn.softmax(2 * scores.astype(jnp.float32).mT) @ where
    return jnp.concatenate([own, found - own], -2).reshape(*player.shape, 2 * (1 + scores.shape[-1]))


class Trunk(nn.Module):
    config: GridPolicyConfig
    grid: tuple[int, int]
    dtype: Any

    @nn.compact
    def __call__(self, sight: Sight) -> Array:
        config, (rows, steps, places) = self.config, sight.scores.shape
        dense, size = functools.partial(Dense, dtype=self.dtype), config.channels + FAR + MARKS
        # The task module's FiLM has the model's width. Here its channels are used in turn.
        film = jax.tree.map(lambda x: x[..., np.arange(size) % x.shape[-1]], sight.film)
        x, player = film(dense(size, name="tokens")(sight.look)), sight.scores.argmax(-1)
        near, whole, scores = jnp.split(x, [config.channels, config.channels + FAR], -1)
        near += 0.3 * (np.arange(config.channels) == 0)  # which tells an empty place from the frame's edge
        near = near.reshape(rows, steps, *self.grid, config.channels)
        seen = jax.vmap(jax.vmap(functools.partial(glimpse, reach=config.reach)))(near, player)

        x = dense(config.hidden, name="read")(seen)
        x += 0.5 * dense(config.hidden, name="whole")(whole.reshape(rows, steps, places * FAR))
        x += dense(config.hidden, name="marks")(marks(scores, player, self.grid))
        x = nn.relu(nn.LayerNorm(name="read_norm")(x))
        return nn.relu(dense(config.hidden, name="deep")(x)).astype(jnp.float32)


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
