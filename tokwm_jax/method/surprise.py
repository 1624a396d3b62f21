"""What an expert's world model makes of real transitions. Not part of the paper.

Two games may look the same and differ in what actions do, or in what pays. Only the model can tell those
apart, so the router asks it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from tokwm_jax.core.replay import Rows
from tokwm_jax.core.types import NUM_ACTIONS, Tree, Values
from tokwm_jax.method import losses
from tokwm_jax.method.networks import Networks

REWARD_SPREAD = 0.25  # of scaled rewards about a forecast, which puts their errors in nats
CONFIDENT = 0.5  # a forecast of a scaled reward beyond this says that one will come
CREDIT = 3  # one such forecast that comes true makes up for this many that do not
ODDS = 3.0  # nats: the most that one transition says against the controls
# A poor model's forecasts vary with the action by chance, and their mean then beats any one of them.
SLACK = 0.05  # so a transition is forgiven this share of the usual surprise, and of two nats
SUDDEN = 3.0  # motion is strange beyond this many times the usual surprise, and one nat


class Transitions(NamedTuple):
    """The last two frames of each row are one transition. Those before are the model's lead-in."""

    tokens: Values  # [B, lead-in + 2, K]
    first: Values  # [B, lead-in + 2]
    actions: Values  # [B, lead-in + 1], between the frames
    reward: Values  # [B], raw

    @classmethod
    def of(cls, rows: Rows) -> "Transitions":
        return cls(rows.tokens, rows.first, rows.action[:, :-1], rows.reward[:, -1])


class Forecast(NamedTuple):
    nats: Values  # [B]: the surprise of the frame that followed
    reward: Values  # [B]


# Evidence that an expert is in another game. Each doubt is summed over rollouts and never falls below 0, and
# the expert is refuted when one reaches its limit.
CONTROLS = slice(NUM_ACTIONS)  # for each action, nats by which its outcomes were likelier had it been unknown
REWARDS = NUM_ACTIONS  # confident forecasts that failed
MOTION = NUM_ACTIONS + 1  # rollouts that were far more surprising than usual
LIMITS = np.array([30.0] * NUM_ACTIONS + [8.0, 12.0])


def forecast(networks: Networks, model: Tree, given: Transitions) -> Forecast:
    tokens, first, nobody = given.tokens, given.first, jnp.zeros(len(given.first), int)
    view = networks.see(model, tokens[:, :-1], first[:, :-1], nobody, nobody.astype(bool))
    opening = networks.family.opening(given.actions[:, :-1])
    present = tokens[:, -2:-1], given.actions[:, -1:], first[:, -2:-1]
    prediction, _ = networks.predict(model, *present, view, opening)
    nats = losses.token_loss(prediction.frame, tokens[:, -1:]) * tokens.shape[-1]
    return Forecast(nats[:, 0], prediction.reward[:, 0])


def under_each_action(networks: Networks, model: Tree, given: Transitions, ids: Array) -> Forecast:
    """[B, A]: as if the last action had been each of these."""
    repeated = jax.tree.map(lambda x: x.repeat(len(ids), 0), given)
    actions = repeated.actions.at[:, -1].set(jnp.tile(ids, len(given.first)).astype(given.actions.dtype))
    found = forecast(networks, model, repeated._replace(actions=actions))
    return jax.tree.map(lambda x: x.reshape(-1, len(ids)), found)


def at_frame_and_reward(found: Forecast, reward: Array) -> Array:
    """[B, 2], in nats. A scaled reward counts up to the typical size, since each expert has its own scale."""
    error = jnp.clip(reward, -1, 1) - jnp.clip(found.reward, -1, 1)
    return jnp.stack([found.nats, 0.5 * jnp.square(error / REWARD_SPREAD)], -1)


def evidence(
    each: Forecast, ids: np.ndarray, action: np.ndarray, reward: np.ndarray, real: np.ndarray, usual: float
) -> tuple[np.ndarray, float]:
    """What a rollout adds to the doubts, and its median environment's surprise.

    `each` is [B, T, A], under the legal `ids`. The next three are [B, T]: the `action` taken, the scaled
    `reward`, and whether the step was a `real` transition. A new place is as surprising whatever the action,
    and brings no confident forecast, so a better policy adds nothing to the doubts of controls and rewards.
    """
    taken, added = np.searchsorted(ids, action)[..., None], np.zeros(LIMITS.shape)
    nats, expected = (np.take_along_axis(x, taken, -1)[..., 0] for x in each)

    if_unknown = np.log(len(ids)) - logsumexp(-each.nats, -1)
    against = np.minimum(nats - if_unknown, ODDS) - SLACK * (usual + 2)
    added[CONTROLS] = np.bincount(action[real], against[real], NUM_ACTIONS)

    confident = real & (np.abs(expected) > CONFIDENT)
    added[REWARDS] = np.where(np.sign(reward) == np.sign(expected), -CREDIT, 1)[confident].sum()

    typical = float(np.median((nats * real).sum(1) / np.maximum(real.sum(1), 1)))
    added[MOTION] = 1 if usual and typical > SUDDEN * usual + 1 else -1
    return added, typical


def logged(doubts: np.ndarray) -> dict[str, float]:
    named = {"controls": doubts[CONTROLS].max(), "rewards": doubts[REWARDS], "motion": doubts[MOTION]}
    return {f"router/doubt_of_{name}": doubt for name, doubt in named.items()}
