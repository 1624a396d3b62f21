"""From imagined rollouts to the policy's loss (Eq. 10-14). `imagine.objective` replaces the last step."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tokwm_jax.core import devices, rl
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Metrics
from tokwm_jax.method import losses
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.policy_config import PolicyLearningConfig
from tokwm_jax.nets.decisions import Decision
from tokwm_jax.runtime import imports


class Dreams(NamedTuple):
    """One device's imagined rollouts, [B, H] unless marked. Only the first three carry a gradient."""

    log_probs: Array  # [B, H, A]
    value: Array  # the critic's mean, in scaled rewards
    log_variance: Array
    actions: Array
    rewards: Array  # scaled, and 0 once absorbed
    done: Array  # the probability that the action ends the episode
    alive: Array  # false after the early stop
    weights: Array  # Eq. 11
    advantages: Array  # GAE, not normalised
    returns: Array  # lambda-returns
    legal: Array  # [B, A]
    game: Array  # [B]


Loss = Callable[[Dreams], tuple[Array, Metrics]]  # a mean over the rollouts, and scalars to log


def judge(
    config: PolicyLearningConfig,
    decision: Decision,
    actions: Array,
    rewards: Array,
    done: Array,
    legal: Array,
    game: Array,
    lost: Array | None = None,
    discount: Array | None = None,
) -> Dreams:
    """`decision` is for H + 1 states. Where the model is `lost`, the dream ends on the critic's word.

    Each row may have its own `discount`.
    """
    gamma = config.discount if discount is None else discount[:, None]
    discounts, alive = rl.soft_discounts(done, gamma, config.stop_threshold)  # Eq. 10
    gains = rewards = jnp.where(alive, rewards, 0)
    values = jax.lax.stop_gradient(decision.value)
    if lost is not None:
        gains = (1 - lost) * rewards + lost * values[:, :-1]
        discounts = (1 - lost) * discounts
    weights = rl.step_weights(discounts)  # Eq. 11
    advantages = rl.generalised_advantages(gains, discounts, values, config.trace_decay)
    log_probs, value, log_variance = (x[:, :-1] for x in decision)
    returns = advantages + values[:, :-1]
    return Dreams(
        log_probs,
        value,
        log_variance,
        actions,
        rewards,
        done,
        alive,
        weights,
        advantages,
        returns,
        legal,
        game,
    )


def watched(dreams: Dreams) -> Metrics:
    """What the log shows, whatever the loss."""
    figures = {
        "entropy": rl.normalised_entropy(dreams.log_probs, dreams.legal[:, None]),
        "value": dreams.value,
        "value_error": jnp.abs(dreams.advantages),
        "sigma": jnp.exp(dreams.log_variance / 2),
        "imagined_reward": dreams.rewards,
        "imagined_done_rate": dreams.done,
    }
    return {name: devices.masked_mean(x, dreams.alive) for name, x in figures.items()} | {
        "alive": dreams.alive.mean()
    }


def groups(config: PolicyLearningConfig, game: Array, games: int) -> Array | None:
    """Over a whole batch, a game that pays often sets Eq. 13's scale and drowns one that seldom does."""
    return jax.nn.one_hot(game, games) if config.per_game else None


def loss(config: PolicyLearningConfig, games: int, dreams: Dreams) -> tuple[Array, Metrics]:
    """The paper's."""
    alive, weights = dreams.alive, dreams.weights
    entropy = rl.normalised_entropy(dreams.log_probs, dreams.legal[:, None])  # Eq. 5
    gate = (
        losses.uncertainty_gate(jnp.exp(dreams.log_variance / 2), alive) if config.uncertainty_gate else 1.0
    )
    relative = losses.against_siblings(dreams.advantages, alive, config.siblings)
    members = groups(config, dreams.game, games)
    normalised = losses.normalise_advantages(relative, alive, config.advantage_floor, members)  # Eq. 13
    actor = jnp.mean(weights * losses.actor_loss(dreams.log_probs, dreams.actions, normalised))  # Eq. 12
    errors = losses.critic_loss(dreams.value, dreams.log_variance, dreams.returns, config.variance_weight)
    critic = jnp.mean(weights * errors)  # Eq. 14
    hinge = jnp.mean(weights * gate * losses.entropy_hinge(entropy, config.entropy_target))
    total = config.actor_weight * actor + config.critic_weight * critic + config.entropy_weight * hinge
    return total, {"actor_loss": actor, "critic_loss": critic, "entropy_loss": hinge}


def make(config: MethodConfig, games: int) -> Loss:
    """From a run's whole configuration."""
    ours = {"actor_critic": lambda config: functools.partial(loss, config.imagine, games)}
    name = config.imagine.objective
    if not callable(made := imports.part("imagine.objective", name, ours, config)):
        raise InputError(f"imagine.objective={name} must return a function, got {type(made).__name__}")
    return made
