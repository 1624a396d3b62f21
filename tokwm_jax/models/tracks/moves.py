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
from tokwm_jax.tokenizers.tracks import ABSENT, SIDE, places

STRIDE = 4  # the longest step, in pixels
BAND = 4  # pixels
STEPS, BANDS = 2 * STRIDE + 1, SIDE // BAND


def _later_digits(uniform: Array, skipped_bits: int) -> Array:
    """Another number in [0, 1), which is all but independent of a draw made by the first bits."""
    return uniform * 2**skipped_bits % 1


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
        kind = rl.sample(self.move / temperature, own)
        pixel = (_later_digits(own, 10) * BAND).astype(jnp.int32)
        stepped = (self.last + kind - STRIDE) % SIDE
        jumped = (kind - STEPS) * BAND + pixel
        found = jnp.where(kind < STEPS, stepped, jumped)
        shown = _later_digits(own[..., :1], 12) < jax.nn.sigmoid(self.shows / temperature)[..., None]
        room = rl.sample(self.room / temperature, uniform[..., 0])
        return _frame(room, jnp.where(shown, found, ABSENT))
