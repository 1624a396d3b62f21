"""The next frame of track tokens: its room, whether each sprite shows, and how far it has moved.

A sprite is one thing that moves, so a dream cannot split it. Each coordinate takes a short step from where
it was last seen, or else jumps to any band of the frame.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from einops import rearrange
from jax import Array

from tokwm_jax.core import rl

SIDE = 84  # of the frame
ABSENT = SIDE  # both tokens of a sprite that does not show
CODES = SIDE + 1  # so there may be as many rooms
STRIDE = 4  # the longest step, in pixels
BAND = 4  # pixels
STEPS, BANDS = 2 * STRIDE + 1, SIDE // BAND


def places(tokens: Array) -> Array:
    """From a frame's [..., K] to each sprite's row and column, [..., sprites, 2]."""
    return tokens[..., 1:].reshape(*tokens.shape[:-1], tokens.shape[-1] // 2, 2)


def _frame(room: Array, sprites: Array) -> Array:
    return jnp.concatenate([room[:, :, None], rearrange(sprites, "b t s two ... -> b t (s two) ...")], 2)


class Moves(NamedTuple):
    room: Array  # logits, [B, T, V]
    shows: Array  # a logit, [B, T, sprites]
    move: Array  # logits, [B, T, sprites, 2, STEPS + BANDS]
    last: Array  # [B, T, sprites, 2]: where each was last seen

    @staticmethod
    def _chance(move: Array, last: Array, place: Array) -> Array:
        """Of a coordinate. A step wraps around the frame."""
        kinds, step = jnp.arange(STEPS + BANDS), (place - last + STRIDE) % SIDE
        share = jnp.where(
            kinds < STEPS, kinds == step[..., None], (kinds == STEPS + place[..., None] // BAND) / BAND
        )
        mass = jnp.exp(move - jax.lax.stop_gradient(move.max(-1, keepdims=True)))
        return (mass * share).sum(-1) / mass.sum(-1) + 1e-12

    @property
    def logits(self) -> Array:
        """[B, T, K, V], which training and imagination never form."""
        chance = self._chance(self.move[..., None, :], self.last[..., None], jnp.arange(SIDE))
        shows = jnp.broadcast_to(self.shows[..., None, None], (*self.last.shape, 1))
        sprites = [jnp.log(chance) + jax.nn.log_sigmoid(shows), jax.nn.log_sigmoid(-shows)]
        return _frame(jax.nn.log_softmax(self.room), jnp.concatenate(sprites, -1))

    def surprise(self, tokens: Array) -> Array:
        """Each token's cross-entropy, [B, T, K]. A sprite's two share that of whether it shows."""
        found = places(tokens)
        shown = found != ABSENT
        whether = optax.sigmoid_binary_cross_entropy(self.shows[..., None], shown) / 2
        where = jnp.where(shown, -jnp.log(self._chance(self.move, self.last, found)), 0)
        room = optax.softmax_cross_entropy_with_integer_labels(self.room, tokens[..., 0])
        return _frame(room, whether + where)

    def sample(self, uniform: Array, temperature: float) -> Array:
        """A number's later digits draw the pixel within a band, and whether the sprite shows."""
        own = places(uniform)
        kind, pixel = rl.sample(self.move / temperature, own), (own * 1024 * BAND).astype(jnp.int32) % BAND
        found = jnp.where(kind < STEPS, (self.last + kind - STRIDE) % SIDE, (kind - STEPS) * BAND + pixel)
        shown = own[..., :1] * 4096 % 1 < jax.nn.sigmoid(self.shows / temperature)[..., None]
        return _frame(rl.sample(self.room / temperature, uniform[..., 0]), jnp.where(shown, found, ABSENT))
