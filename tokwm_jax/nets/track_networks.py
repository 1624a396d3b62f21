"""The world model and the policy for track tokens. Not part of the paper.

As on a grid, each sprite carries its own recent past, and the model is a Transformer in the shape of a star.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

from tokwm_jax.core.types import NUM_ACTIONS
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.grid_model import Block, norm
from tokwm_jax.nets.layers import Dense, Mlp
from tokwm_jax.nets.moves import ABSENT, BANDS, CODES, SIDE, STEPS, STRIDE, Moves, places
from tokwm_jax.nets.policy import Decision, Heads, PolicyConfig
from tokwm_jax.nets.transformer import episode_ages
from tokwm_jax.nets.world_model import ModelConfig, Prediction

WAVES = 20
# In scaled rewards. Sprites are drawn one by one, so a dream meets frames that no game shows, and there an
# unbounded head pays jackpots.
MOST_REWARD = 5.0


class Trail(NamedTuple):
    film: Film
    look: Array  # [B, T, sprites, F]
    room: Array  # one-hot, [B, T, V]
    last: Array  # [B, T, sprites, 2]


def waves() -> np.ndarray:
    """For each pixel, the cosines and sines of waves in four directions, from twice the frame to 6 pixels."""
    angles = np.resize([0, 2, 1, 3], WAVES) * np.pi / 4
    rates = 2 * np.pi / np.geomspace(2 * SIDE, 6, WAVES) * np.stack([np.cos(angles), np.sin(angles)])
    phases = np.indices((SIDE, SIDE)).reshape(2, -1).T @ rates
    return np.concatenate([np.cos(phases), np.sin(phases)], 1).astype(np.float32)


def trail(film: Film, tokens: Array, first: Array, lead_in: int, history: int) -> Trail:
    """For all but the first `lead_in` frames: where each sprite was last seen in `history` frames, since
    many flicker; its steps since; and where the others lie from it."""
    found, age = places(tokens.astype(jnp.int32)), episode_ages(first)[:, lead_in:, None, None]
    last, seen, steps = jnp.zeros_like(found[:, lead_in:]), jnp.zeros((), bool), []
    for ago in reversed(range(history)):
        place = found[:, lead_in - ago : found.shape[1] - ago]
        shown = (place != ABSENT).all(-1, keepdims=True) & (ago <= age)
        step = jnp.where(shown & seen, jnp.clip(place - last, -STRIDE, STRIDE), 0)
        steps += [step / 2, jnp.where(shown, (step != 0).any(-1, keepdims=True), -1.0)]
        last, seen = jnp.where(shown, place, last), seen | shown

    cos, sin = jnp.split(seen * jnp.asarray(waves())[last[..., 0] * SIDE + last[..., 1]], 2, -1)
    other_cos, other_sin = ((x.sum(-2, keepdims=True) - x) / 3 for x in (cos, sin))
    others = [cos * other_cos + sin * other_sin, cos * other_sin - sin * other_cos]
    look = jnp.concatenate([cos, sin, *others, *steps[1:]], -1)
    return Trail(film, look, jax.nn.one_hot(tokens[:, lead_in:, 0], CODES), last)


class Trunk(nn.Module):
    """The action comes in last, and only to the sprites. Heads that see it learn what the policy did when it
    was paid, and not why, and the policy then feeds on that error."""

    config: ModelConfig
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
            x, slot = Block(self.config, None, self.dtype, name=f"block{layer}")(x, slot)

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
    config: ModelConfig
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


class PolicyTrunk(nn.Module):
    config: PolicyConfig
    dtype: Any

    @nn.compact
    def __call__(self, seen: Trail) -> Array:
        dense = functools.partial(Dense, self.config.hidden, dtype=self.dtype)
        x = dense(name="read")(rearrange(seen.look, "b t s f -> b t (s f)"))
        x += dense(kernel_init=nn.initializers.normal(0.3), name="room")(seen.room)
        # The task module's FiLM has the model's width. Here its channels are used in turn.
        film = jax.tree.map(lambda y: y[..., np.arange(x.shape[-1]) % y.shape[-1]], seen.film)
        x = nn.relu(nn.LayerNorm(name="read_norm")(film(x[:, :, None])[:, :, 0]))
        return nn.relu(dense(name="deep")(x)).astype(jnp.float32)


class TrackPolicy(nn.Module):
    config: PolicyConfig
    dtype: Any

    @nn.compact
    def __call__(
        self, tokens: Array, first: Array, seen: Trail, legal: Array, cache: Any = None
    ) -> tuple[Decision, tuple[()]]:
        x = PolicyTrunk(self.config, self.dtype, name="trunk")(seen)
        return Heads(self.config.least_log_variance, name="heads")(x, legal), ()
