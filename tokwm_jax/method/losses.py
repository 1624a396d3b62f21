"""The paper's losses, element by element. Masks, weights and means are the callers' business."""

import math
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from tokwm_jax.core import devices, rl
from tokwm_jax.nets.decisions import Decision
from tokwm_jax.nets.predictions import NextFrame

ADVANTAGE_CLIP = 3.0
GATE_RANGE = (0.5, 2.0)


def token_loss(frame: NextFrame, tokens: Array) -> Array:
    """Cross-entropy, averaged over a frame's K positions."""
    return frame.surprise(tokens.astype(jnp.int32)).mean(-1)


def reward_loss(predicted: Array, target: Array, delta: float) -> Array:
    """Eq. 6 and 7."""
    chex.assert_equal_shape([predicted, target])
    return optax.huber_loss(predicted, target, delta=delta)


def done_loss(logit: Array, done: Array, alpha: float, gamma: float) -> Array:
    """Eq. 8, in logarithms, so that its gradient stays finite for confident logits and any gamma."""
    chex.assert_equal_shape([logit, done])
    toward_label = jnp.where(done, logit, -logit)
    focus = jnp.exp(gamma * jax.nn.log_sigmoid(-toward_label))
    return -jnp.where(done, alpha, 1 - alpha) * focus * jax.nn.log_sigmoid(toward_label)


def done_probability(logit: Array, alpha: float, gamma: float) -> Array:
    """The termination rate for which `logit` minimises Eq. 8.

    The sigmoid of a focal-loss logit is no probability: a true 0.001 is fitted as 0.05. At the minimum,
    p times the pull of the positive label equals 1 - p times that of the negative one.
    """
    log_q, log_not_q = jax.nn.log_sigmoid(logit), jax.nn.log_sigmoid(-logit)
    q, not_q = jnp.exp(log_q), jnp.exp(log_not_q)
    pull_up = alpha * not_q**gamma * (not_q - gamma * q * log_q)
    pull_down = (1 - alpha) * q**gamma * (q - gamma * not_q * log_not_q)
    return pull_down / (pull_up + pull_down)


def batch_mean(values: Array, alive: Array) -> Array:
    """Over the living steps on all devices."""
    return devices.average(devices.masked_mean(values, alive))


def against_siblings(advantages: Array, alive: Array, siblings: int) -> Array:
    """Advantages [B, H] less the mean of their living siblings' at the same step. Not in the paper.

    Siblings draw their tokens with the same random numbers, so what is left is due to their actions.
    """
    if siblings == 1:
        return advantages
    total, count = (x.reshape(-1, siblings, x.shape[1]).sum(1) for x in (advantages * alive, alive))
    total, count = total.repeat(siblings, 0), count.repeat(siblings, 0)
    return advantages - (total - advantages * alive) / jnp.maximum(count - alive, 1)


def normalise_advantages(
    advantages: Array,
    alive: Array,
    floor: float,
    groups: Array | None = None,
    over_devices: Callable[[Array], Array] = devices.total,
) -> Array:
    """Eq. 13 on [B, H]. Absorbed steps stay out of the statistics.

    These are the whole batch's, as in the paper, or those of each rollout's group, given one-hot as [B, G].
    """
    members = jnp.ones((len(alive), 1)) if groups is None else groups

    def mean(values: Array) -> Array:
        sums = jnp.stack([jnp.where(alive, values, 0).sum(1), alive.sum(1)])
        total, count = over_devices((sums[..., None] * members).sum(1))
        return (members * total / jnp.maximum(count, 1)).sum(1, keepdims=True)

    centred = advantages - mean(advantages)
    deviation = jnp.sqrt(mean(jnp.square(centred)))
    return jnp.clip(centred / jnp.maximum(deviation, floor), -ADVANTAGE_CLIP, ADVANTAGE_CLIP)


def actor_loss(log_probs: Array, actions: Array, advantages: Array) -> Array:
    """Eq. 12, before its weights."""
    return -jnp.take_along_axis(log_probs, actions[..., None], -1)[..., 0] * advantages


def critic_loss(mean: Array, log_variance: Array, returns: Array, power: float = 0.0) -> Array:
    """Eq. 14, before its weights.

    As it stands, the critic learns least where it is least sure. Weighting it by a `power` of the variance
    undoes that (Seitzer et al., 2022): at 1, the mean has the gradient of a squared error.
    """
    chex.assert_equal_shape([mean, log_variance, returns])
    loss = 0.5 * (jnp.square(returns - mean) * jnp.exp(-log_variance) + log_variance + math.log(2 * math.pi))
    return jax.lax.stop_gradient(jnp.exp(power * log_variance)) * loss if power else loss


def imitation(teacher: Decision, pupil: Decision) -> Array:
    """KL(teacher, pupil), and half the squared gap between their values. Not in the paper."""
    return rl.divergence(teacher.log_probs, pupil.log_probs) + 0.5 * jnp.square(teacher.value - pupil.value)


def entropy_hinge(normalised_entropy: Array, target: float) -> Array:
    """Table 14: a penalty only where a state's entropy is below the target."""
    return jnp.maximum(target - normalised_entropy, 0)


def uncertainty_gate(sigma: Array, alive: Array) -> Array:
    """Explore more where the critic is less sure than it is on average."""
    return jax.lax.stop_gradient(jnp.clip(sigma / batch_mean(sigma, alive), *GATE_RANGE))
