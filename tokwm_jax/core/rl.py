"""Reinforcement-learning maths as array functions that know no network. Time is the last axis."""

import math

import chex
import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array


def masked_log_probs(logits: Array, legal: Array) -> Array:
    """Eq. 4's mask and softmax, in float32.

    A large finite number stands for minus infinity: its probability and gradient are still exactly 0,
    and 0 x log 0 stays 0 in the entropy.
    """
    return jax.nn.log_softmax(jnp.where(legal, logits.astype(jnp.float32), -1e9))


def normalised_entropy(log_probs: Array, legal: Array) -> Array:
    """Eq. 5. With one legal action the policy is as random as it can be, so that counts as 1."""
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
    count = legal.sum(-1)
    return jnp.where(count > 1, entropy / jnp.log(jnp.maximum(count, 2)), 1.0)


def sample(logits: Array, uniform: Array) -> Array:
    """Draws from softmax(logits) [..., N] by inverting the CDF: one random number [...] a draw, not N."""
    logits = logits.astype(jnp.float32)
    return sample_by_mass(jnp.exp(logits - logits.max(-1, keepdims=True)), uniform)


def sample_by_mass(mass: Array, uniform: Array) -> Array:
    """Draws in proportion to `mass` [..., N].

    It finds a group of about sqrt(N) classes first, and then the class: long running sums are slow.
    """
    chex.assert_shape(uniform, mass.shape[:-1])
    classes = mass.shape[-1]
    size = max(size for size in range(1, math.isqrt(classes) + 1) if classes % size == 0)
    groups = rearrange(mass, "... (group size) -> ... group size", size=size)
    totals = groups.sum(-1)
    group, rest = _locate(totals, uniform * totals.sum(-1))
    within, _ = _locate(jnp.take_along_axis(groups, group[..., None, None], -2)[..., 0, :], rest)
    return group * size + within


def _locate(mass: Array, point: Array) -> tuple[Array, Array]:
    """Which of the masses, laid end to end, holds `point`, and how far into it the point lies."""
    with jax.named_scope("elementwise"):  # a running sum, which is quicker as a product
        before = jnp.triu(jnp.ones(2 * mass.shape[-1:]), 1)
        starts = jnp.matmul(mass, before, precision=jax.lax.Precision.HIGHEST)
    reached = (starts <= point[..., None]) & (mass > 0)  # so that rounding never picks an empty one
    index = jnp.where(reached, jnp.arange(mass.shape[-1]), 0).max(-1)
    return index, point - jnp.where(reached, starts, 0).max(-1)


def soft_discounts(
    done_probability: Array, discount: float | Array, stop_threshold: float
) -> tuple[Array, Array]:
    """Eq. 10 with the early stop. Returns each step's discount, and whether the step is still alive.

    The step that crosses the threshold is alive and keeps its reward. All that follows is absorbing.
    """
    stops = done_probability > stop_threshold
    alive = jnp.cumsum(stops, -1) - stops == 0
    return jnp.where(alive & ~stops, discount * (1 - done_probability), 0.0), alive


def step_weights(discounts: Array) -> Array:
    """Eq. 11, over k < t: with k <= t, as printed, the action that ends an episode would weigh nothing."""
    earlier = jnp.concatenate([jnp.ones_like(discounts[..., :1]), discounts[..., :-1]], -1)
    return jnp.cumprod(earlier, -1)


def generalised_advantages(
    rewards: Array, discounts: Array, values: Array, trace_decay: float | Array
) -> Array:
    """GAE [B, T]. Reward and discount t lie between values t and t + 1, so `values` is [B, T + 1].

    `trace_decay` may be [B, T]: how much of advantage t + 1 reaches advantage t.
    """
    chex.assert_equal_shape([rewards, discounts, values[:, 1:]])
    errors = rewards + discounts * values[:, 1:] - values[:, :-1]

    def earlier(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        error, decay = row
        advantage = error + decay * later
        return advantage, advantage

    rows = errors.T, (discounts * trace_decay).T
    # On a GPU, each trip of a loop is a launch.
    return jax.lax.scan(earlier, jnp.zeros_like(errors[:, 0]), rows, reverse=True, unroll=16)[1].T


def off_policy_advantages(
    rewards: Array, discounts: Array, values: Array, ratios: Array, trace_decay: float
) -> Array:
    """V-trace (Espeholt et al., 2018), whose targets are `values + ratios * advantages`.

    `ratios` [B, T] are each action's probability now over then, clipped at 1. A 0 cuts the trace.
    """
    following = jnp.concatenate([ratios[:, 1:], jnp.zeros_like(ratios[:, :1])], 1)
    return generalised_advantages(rewards, discounts, values, trace_decay * following)


def divergence(target: Array, log_probs: Array) -> Array:
    """KL(target, policy) for each state, from log probabilities [..., A]."""
    return (jnp.exp(target) * (target - log_probs)).sum(-1)
