"""Per-game reward normalisation: divide by a moving magnitude, and never subtract a mean.

Only non-zero rewards count, so a typical one scales to 1 however rare it is. That keeps it inside the
quadratic part of the Huber loss, beyond which sparse rewards would be underestimated.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tokwm_jax.core import devices


class RewardScale(NamedTuple):
    magnitude: Array  # [G] moving average of |reward|, started at 0
    weight: Array  # [G] the same average of 1, which corrects that start


def initial(games: int) -> RewardScale:
    return RewardScale(jnp.zeros(games), jnp.zeros(games))


def update(scale: RewardScale, rewards: Array, game: Array, decay: float) -> RewardScale:
    """Takes in rewards [B, T] of games [B]. A game's average decays once for each non-zero reward."""
    sums = jnp.stack([jnp.abs(rewards).sum(1), (rewards != 0).sum(1)], -1)
    magnitude, count = devices.total(jax.ops.segment_sum(sums, game, len(scale.weight))).T
    keep = decay**count
    return RewardScale(
        keep * scale.magnitude + (1 - keep) * magnitude / jnp.maximum(count, 1),
        keep * scale.weight + (1 - keep),
    )


def divisors(scale: RewardScale, floor: float) -> Array:
    """[G]: 1 for a game that has paid nothing yet."""
    seen = scale.weight > 0
    return jnp.where(seen, jnp.maximum(scale.magnitude / jnp.where(seen, scale.weight, 1), floor), 1.0)
