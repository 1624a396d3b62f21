"""The method's maths, for users' own losses. Each is a pure function of arrays, batch first."""

from jax import Array

from tokwm_jax.core.rl import (
    generalised_advantages,
    normalised_entropy,
    off_policy_advantages,
    soft_discounts,
    step_weights,
)
from tokwm_jax.method import losses
from tokwm_jax.method.losses import actor_loss, critic_loss, entropy_hinge

__all__ = [
    "actor_loss",
    "critic_loss",
    "entropy_hinge",
    "generalised_advantages",
    "normalise_advantages",
    "normalised_entropy",
    "off_policy_advantages",
    "soft_discounts",
    "step_weights",
]


def normalise_advantages(advantages: Array, alive: Array, floor: float) -> Array:
    """Eq. 13 on [B, H], over the steps that are `alive`. It never divides by less than `floor`."""
    return losses.normalise_advantages(advantages, alive, floor, over_devices=lambda sums: sums)
