"""A policy loss from outside the package, which reads only the sign of each advantage.

    tokwm continual --config probe --config.imagine.objective=examples.own_objective:make \
        --config.extra.bonus=0.1 --workdir runs/signs

Good and bad actions each get half of the weight, however many there are and however large their advantages.
So no game's rewards can drown another's, and Eq. 13 is not needed.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from tokwm_jax import Dreams


def make(config: Any) -> Callable[[Dreams], tuple[Any, dict[str, Any]]]:
    bonus = config.extra.get("bonus", 0.1)

    def loss(dreams: Dreams) -> tuple[Any, dict[str, Any]]:
        def mean(values: Any, among: Any = True) -> Any:
            weights = dreams.weights * among
            return (weights * values).sum() / jnp.maximum(weights.sum(), 1)

        chosen = jnp.take_along_axis(dreams.log_probs, dreams.actions[..., None], -1)[..., 0]
        good = dreams.advantages > 0
        actor = (mean(chosen, ~good) - mean(chosen, good)) / 2
        critic = mean(jnp.square(dreams.value - dreams.returns))
        entropy = mean(-(jnp.exp(dreams.log_probs) * dreams.log_probs).sum(-1))
        return actor + critic - bonus * entropy, {
            "actor_loss": actor,
            "critic_loss": critic,
            "good": mean(good),
        }

    return loss
