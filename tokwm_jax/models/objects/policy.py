"""The policy for objects. It sees everything as it lies from the player."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core.types import NUM_ACTIONS
from tokwm_jax.models.objects import scenery
from tokwm_jax.models.objects.sight import Sight, waves
from tokwm_jax.models.settings import SharedPolicyConfig
from tokwm_jax.nets.decisions import Decision, PolicyHeads
from tokwm_jax.nets.layers import Dense
from tokwm_jax.nets.star import norm
from tokwm_jax.tokenizers.objects import layout
from tokwm_jax.tokenizers.objects.layout import BITS, COLUMNS, STRIPS

VIEW = (32, 17)  # cells around the player. Two rows are read as one.
BLOCK = 8  # columns to a block of the overview
LANES = np.array([-40, -24, -16, -10, -6, -3, 0, 3, 6, 10, 16, 24, 40])  # pixels from the player


def surroundings(seen: Sight) -> Array:
    """[B, T, cells]."""
    row, column = scenery.corner(seen.objects.y[..., :1], seen.objects.x[..., :1], VIEW)
    halves = scenery.columns(seen.strips, row + np.array([0, VIEW[0] // 2]), column, VIEW[1])
    halves = halves.reshape(*row.shape[:2], 1, 2 * VIEW[1])
    pairs = halves >> np.arange(0, VIEW[0] // 2, 2, dtype=np.int32)[:, None] & 3
    return (pairs > 0).reshape(*row.shape[:2], VIEW[0] // 2 * VIEW[1]).astype(jnp.float32)


def overview(seen: Sight) -> Array:
    """How full each block of the scenery is, and how many objects, active or not, lie in each lane."""
    batch, objects = seen.slots.shape[:2], layout.unpack(seen.scene.words[..., 1:, :])
    filled = jax.lax.population_count(seen.scene.scenery).reshape(*batch, STRIPS * COLUMNS // BLOCK, BLOCK)
    across = jnp.where(objects.look > 0, objects.x - seen.objects.x[..., :1], 999)
    before = (across[..., None] < LANES).sum(-2)
    lanes = jnp.sqrt(jnp.diff(before, prepend=0, append=(objects.look > 0).sum(-1, keepdims=True)))
    return jnp.concatenate([filled.sum(-1) * (2 / (BITS * BLOCK)), lanes / 2], -1)


class PolicyTrunk(nn.Module):
    config: SharedPolicyConfig
    dtype: Any

    @nn.compact
    def __call__(self, seen: Sight, before: Array) -> Array:
        def dense(size: int, gain: float, name: str) -> Dense:
            init = nn.initializers.variance_scaling(gain**2, "fan_in", "normal")
            return Dense(size, dtype=self.dtype, kernel_init=init, name=name)

        hidden, width, objects = self.config.hidden, seen.film.scale.shape[-1], seen.objects
        each = jnp.concatenate([seen.look, seen.own], -1)
        others = nn.relu(seen.film(dense(width, 1.4, "objects")(each[:, :, 1:])))
        others = nn.relu(dense(width, 1.4, "mix")(others)) * (objects.look[:, :, 1:, None] > 0)
        others = jnp.concatenate([others.max(2), others.sum(2) / 4], -1)
        place, pending = waves(objects.y[..., 0], objects.x[..., 0]), 2 * jax.nn.one_hot(before, NUM_ACTIONS)
        player = jnp.concatenate([each[:, :, 0], place, pending, overview(seen)], -1)
        x = dense(hidden, 1.0, "others")(others) + dense(hidden, 1.0, "player")(player)
        x += dense(hidden, 0.7, "surroundings")(surroundings(seen))
        return nn.relu(dense(hidden, 1.4, "deep")(nn.relu(norm(x)))).astype(jnp.float32)


class ObjectPolicy(nn.Module):
    config: SharedPolicyConfig
    dtype: Any

    @nn.compact
    def __call__(
        self, tokens: Array, first: Array, seen: Sight, legal: Array, before: Array | None = None
    ) -> tuple[Decision, Array]:
        """`before` [B, T] led to each frame. A console answers late, so a frame shows only part of it."""
        before = jnp.where(first, 0, 0 if before is None else before).astype(jnp.int32)
        x = PolicyTrunk(self.config, self.dtype, name="trunk")(seen, before)
        return PolicyHeads(self.config.least_log_variance, name="heads")(x, legal), before[:, -1:]
