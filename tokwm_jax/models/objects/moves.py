"""The distribution of an object's move along one axis.

Most moves are a few pixels, or all but the last move again, and those have classes of their own. Two logistic
distributions, rounded to whole pixels, cover the rest, where a near miss should cost less than a far one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core import rl
from tokwm_jax.tokenizers.objects.layout import REACH

# For each class: its move in pixels, and how many of the last move are added.
PIXELS = np.array([0, -1, 1, -2, 2, -3, 3, 0, -1, 1, 0, 0, 0], np.int32)
REPEATS = np.array([0, 0, 0, 0, 0, 0, 0, 1, 1, 1, -1, 1, 0], np.int32)
START = np.array([2, 0, 0, 0, 0, 0, 0, 2, 0, 0, -1, 0, 0], np.float32)  # logits, before any training
CLASSES, SPREAD = len(PIXELS), 2  # the last two are the logistic ones
OUTPUTS = CLASSES + 2 * SPREAD


class Move(NamedTuple):
    outputs: Array  # [..., OUTPUTS]
    last: Array  # [...]

    def _parts(self) -> tuple[Array, Array, Array, Array]:
        """The classes' logits and moves, and the logistic ones' means and scales."""
        logits, shift, log_scale = jnp.split(self.outputs, [CLASSES, CLASSES + SPREAD], -1)
        moves = self.last[..., None] * REPEATS + PIXELS
        return (
            logits + START,
            moves,
            moves[..., -SPREAD:] + 4 * shift,
            0.15 + 2 * jnp.exp(log_scale.clip(max=2)),
        )

    def surprise(self, move: Array) -> Array:
        logits, moves, mean, scale = self._parts()
        below = -jnp.abs(move[..., None] - mean)  # on this side of the mean, the difference keeps its digits
        spread = jax.nn.sigmoid((below + 0.5) / scale) - jax.nn.sigmoid((below - 0.5) / scale)
        chances = jnp.concatenate([moves[..., :-SPREAD] == move[..., None], spread], -1)
        return -jnp.log((jax.nn.softmax(logits) * chances).sum(-1) + 1e-7)

    def sample(self, uniform: Array, temperature: float) -> Array:
        """By two numbers [..., 2]."""
        logits, moves, mean, scale = self._parts()
        noise = jax.scipy.special.logit(uniform[..., 1:].clip(1e-4, 1 - 1e-4))
        drawn = jnp.round(mean + temperature * scale * noise).astype(jnp.int32)
        moves = jnp.concatenate([moves[..., :-SPREAD], drawn], -1)
        chosen = rl.sample(logits / temperature, uniform[..., 0])
        return jnp.where(chosen[..., None] == np.arange(CLASSES), moves, 0).sum(-1).clip(-REACH, REACH)
