"""The actor-critic's loss on replayed real play, corrected by V-trace. It is not part of the paper.

A small model dreams of rewards that the game never pays. This loss ties the policy to those that it does.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core import replay, rl
from tokwm_jax.core.types import Metrics, Tree, Values
from tokwm_jax.method import losses
from tokwm_jax.method.model_learning import Windows, gather_windows
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.policy_config import PolicyLearningConfig, RealConfig
from tokwm_jax.nets.decisions import Decision
from tokwm_jax.runtime import hosts

REWARD_CLIP = 5.0  # in scaled rewards: no Huber loss stands between a rare bonus and the critic here


class RealBatch(NamedTuple):
    windows: Windows  # the policy's context, then `length + 1` rows
    log_prob: Values  # [B, length]


def sample(
    networks: Networks,
    config: RealConfig,
    store: replay.Replay,
    games: np.ndarray,
    rng: np.random.Generator,
    batches: int = 1,
) -> RealBatch:
    ends = replay.uniform_places(store, replay.balanced(games, hosts.share(config.batch), rng, batches), rng)
    windows = gather_windows(networks, store, ends, networks.family.policy_context + config.length, rng)
    return RealBatch(windows, replay.log_probs(store, ends, config.length + 1)[:, :-1])


def review(
    networks: Networks, model: Tree, policy: Tree, played: RealBatch, legal: Array
) -> tuple[Decision, replay.Rows]:
    """The policy's present view of the last `length + 1` rows, and those rows."""
    rows, game, known = played.windows
    decision = networks.decide_over(
        model, policy, rows.tokens, rows.action[:, :-1], rows.first, game, known, legal
    )
    return jax.tree.map(lambda x: x[:, -played.log_prob.shape[1] - 1 :], (decision, rows))


def loss(
    config: PolicyLearningConfig,
    decision: Decision,
    rows: replay.Rows,
    log_prob: Array,
    divisors: Array,
    legal: Array,
    groups: Array | None = None,
    discount: Array | None = None,
) -> tuple[Array, Metrics]:
    """Eq. 12-14 and the entropy hinge, with the settings of `imagine`. Each step weighs its clipped ratio."""
    valid, actions = ~rows.first[:, 1:], rows.action[:, :-1].astype(jnp.int32)
    rewards = jnp.clip(rows.reward[:, 1:] / divisors[:, None], -REWARD_CLIP, REWARD_CLIP)
    gamma = config.discount if discount is None else discount[:, None]
    discounts, values = gamma * ~rows.terminal[:, 1:], jax.lax.stop_gradient(decision.value)
    decision = jax.tree.map(lambda x: x[:, :-1], decision)
    now = jax.lax.stop_gradient(jnp.take_along_axis(decision.log_probs, actions[..., None], -1)[..., 0])
    ratios = jnp.where(valid, jnp.exp(jnp.minimum(now - log_prob, 0)), 0)
    advantages = rl.off_policy_advantages(rewards, discounts, values, ratios, config.trace_decay)

    normalised = losses.normalise_advantages(advantages, valid, config.advantage_floor, groups)
    actor = jnp.mean(ratios * losses.actor_loss(decision.log_probs, actions, normalised))
    returns = values[:, :-1] + advantages
    errors = losses.critic_loss(decision.value, decision.log_variance, returns, config.variance_weight)
    critic = jnp.mean(ratios * errors)
    entropy = rl.normalised_entropy(decision.log_probs, legal[:, None])
    hinge = jnp.mean(losses.entropy_hinge(entropy, config.entropy_target))
    metrics = {"real_actor_loss": actor, "real_critic_loss": critic, "real_ratio": ratios.mean()}
    return config.real.actor_weight * (
        actor + config.entropy_weight * hinge
    ) + config.critic_weight * critic, metrics
