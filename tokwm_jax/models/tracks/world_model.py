"""The world model for track tokens. The room is the star's slot."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core.types import NUM_ACTIONS
from tokwm_jax.models.settings import SharedModelConfig
from tokwm_jax.models.tracks.moves import BANDS, STEPS, STRIDE, Moves
from tokwm_jax.models.tracks.trail import Trail
from tokwm_jax.nets.layers import Dense, Mlp
from tokwm_jax.nets.predictions import Prediction
from tokwm_jax.nets.star import StarBlock, norm
from tokwm_jax.tokenizers.tracks import ABSENT, CODES, places

# In scaled rewards. Sprites are drawn one by one, so a dream meets frames that no game shows, and there an
# unbounded head pays jackpots.
MOST_REWARD = 5.0


class Trunk(nn.Module):
    """The action comes in last, and only to the sprites. Heads that see it learn what the policy did when it
    was paid, and not why, and the policy then feeds on that error."""

    config: SharedModelConfig
    dtype: Any

    @nn.compact
    def __call__(self, seen: Trail, actions: Array, before: Array) -> tuple[Array, Array]:
        dense = functools.partial(Dense, dtype=self.dtype)
        width, hidden = self.config.width, self.config.hidden
        strong = nn.initializers.normal(0.7)
        x = seen.film(dense(width, name="tokens")(seen.look))
        x += self.param("slots", strong, x.shape[2:])
        slot = dense(width, kernel_init=strong, name="room")(seen.room)
        slot = seen.film(slot[:, :, None])[:, :, 0]
        for layer in range(self.config.layers):
            x, slot = StarBlock(self.config.heads, hidden, None, self.dtype, name=f"block{layer}")(x, slot)

        both = jnp.concatenate([jax.nn.one_hot(each, NUM_ACTIONS) for each in (actions, before)], -1)
        told = dense(hidden, kernel_init=strong, name="actions")(both)[:, :, None]
        return x + dense(width, name="contract")(nn.relu(dense(hidden, name="expand")(x) + told)), norm(slot)


class MoveHead(nn.Module):
    """It starts with everything staying as it is."""

    dtype: Any

    @nn.compact
    def __call__(self, x: Array, slot: Array, tokens: Array, seen: Trail) -> Moves:
        def dense(size: int, name: str, x: Array) -> Array:
            return Dense(size, dtype=self.dtype, kernel_init=nn.initializers.zeros, name=name)(x).astype(
                jnp.float32
            )

        shown, kinds = places(tokens)[..., 0] != ABSENT, np.arange(STEPS + BANDS)
        move = dense(2 * len(kinds), "move", x).reshape(*x.shape[:-1], 2, len(kinds))
        move += shown[..., None, None] * (3.0 * (kinds < STEPS) + 3.0 * (kinds == STRIDE))
        shows = dense(1, "shows", x)[..., 0] + jnp.where(shown, 3, -3)
        return Moves(dense(CODES, "room", slot) + 10 * seen.room, shows, move, seen.last)


class TrackModel(nn.Module):
    config: SharedModelConfig
    dtype: Any

    @nn.compact
    def __call__(
        self, tokens: Array, actions: Array, first: Array, seen: Trail, cache: Array, _: Array | None = None
    ) -> tuple[Prediction, Array]:
        """Its cache is the action before, [B], which a sticky game may repeat. It has no dropout."""
        taken = jnp.concatenate([cache[:, None], actions], 1).astype(jnp.int32)
        trunk = Trunk(self.config, self.dtype, name="trunk")
        x, slot = trunk(seen, actions, jnp.where(first, 0, taken[:, :-1]))
        moves = MoveHead(self.dtype, name="token_head")(x, slot, tokens, seen)
        chances = nn.sigmoid(Mlp(2, start=-5.0, dtype=self.dtype, name="reward_head")(slot))
        done = Mlp(1, start=-2.0, dtype=self.dtype, name="done_head")(slot)
        reward = MOST_REWARD * (chances[..., 0] - chances[..., 1])
        return Prediction(moves, reward, done[..., 0]), taken[:, -1]
