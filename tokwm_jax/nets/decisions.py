"""What a policy decides, and the actor's and critic's heads (Eq. 4)."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tokwm_jax.core import rl
from tokwm_jax.core.types import NUM_ACTIONS
from tokwm_jax.nets.layers import Dense, clamp

TEMPERATURE_RANGE = (0.5, 4.0)
MOST_LOG_VARIANCE = 5.0


class Decision(NamedTuple):
    log_probs: Array  # [B, T, A]
    value: Array  # [B, T], the mean, in scaled rewards
    log_variance: Array  # [B, T]

    @property
    def sigma(self) -> Array:
        return jnp.exp(self.log_variance / 2)


def temperature(log_temperature: Array) -> Array:
    return jnp.exp(clamp(log_temperature, *map(math.log, TEMPERATURE_RANGE)))


class PolicyHeads(nn.Module):
    """From features [B, T, D] and the legal actions [B, A]."""

    least_log_variance: float = -MOST_LOG_VARIANCE

    @nn.compact
    def __call__(self, x: Array, legal: Array) -> Decision:
        near_zero = nn.initializers.variance_scaling(1e-4, "fan_in", "normal")
        logits = Dense(NUM_ACTIONS, kernel_init=near_zero, name="actor")(x)
        logits /= temperature(self.param("log_temperature", nn.initializers.zeros, ()))  # Eq. 4
        critic = Dense(2, kernel_init=near_zero, name="critic")(x)
        log_variance = clamp(critic[..., 1], self.least_log_variance, MOST_LOG_VARIANCE)
        return Decision(rl.masked_log_probs(logits, legal[:, None]), critic[..., 0], log_variance)
