import math

import jax
import numpy as np
from numpy.testing import assert_allclose

from tests.helpers import on_one_device, tiny
from tokwm_jax.core import replay, rl
from tokwm_jax.method import objectives, real_transitions
from tokwm_jax.method.networks import Networks
from tokwm_jax.nets.decisions import Decision


def test_v_trace_targets_by_hand():
    rewards, values, ratios = np.array([[1.0, 0, 2]]), np.array([[1.0, 2, 4, 8]]), np.array([[0.5, 1, 0.25]])
    advantages = rl.off_policy_advantages(rewards, np.full((1, 3), 0.5), values, ratios, 0.8)
    # Espeholt et al.'s Eq. 1, with errors 1, 0 and 2, and c = 0.8 x ratio.
    expected = [1 + 0.5 * 1 + 0.25 * (0.4 * 0.8) * 0.25 * 2, 2 + 0.5 * 0.8 * 0.25 * 2, 4 + 0.25 * 2]
    assert_allclose((values[:, :-1] + ratios * advantages)[0], expected, rtol=1e-6)


def test_the_real_loss_stops_at_an_episodes_end_and_weighs_by_the_clipped_ratio():
    """A step, a terminating step with a huge reward, and then a reset, which is no transition."""
    config = tiny(imagine__discount=0.5, imagine__trace_decay=1, imagine__entropy_weight=0).imagine
    first, terminal = np.array([[[0, 0, 0, 1]], [[0, 0, 1, 0]]], bool)
    rows = replay.Rows(
        None, np.zeros((1, 4), np.int8), np.array([[0.0, 20, 9000, 70]]), first, None, terminal
    )
    then = np.log([[0.25, 1, 0.5]])  # and now 0.5, so the ratios are 1, 0.5 and none

    def loss(log_probs, value, config=config):
        decision = Decision(log_probs, value, np.zeros((1, 4)))
        arguments = (config, decision, rows, then, np.array([10.0]), np.ones((1, 2), bool))
        return on_one_device(real_transitions.loss, *arguments)[0]

    actor, critic = jax.grad(loss, (0, 1))(np.full((1, 4, 2), math.log(0.5)), np.ones((1, 4)))
    # The advantages are 5 - 1 = 4 for the second step, and 2 + 0.5 - 1 + 0.5 x 0.5 x 4 = 2.5 for the first.
    assert_allclose(critic[0], [-2.5 / 3, -0.5 * 4 / 3, 0, 0], atol=1e-6)
    assert_allclose(actor[0, :, 0], [1 / 3, -0.5 / 3, 0, 0], atol=1e-6)  # normalised, they are -1 and 1

    critic_only = tiny(imagine__discount=0.5, imagine__trace_decay=1, imagine__real__actor_weight=0).imagine
    found = jax.grad(loss, (0, 1))(np.log(np.full((1, 4, 2), [0.5, 0.01])), np.ones((1, 4)), critic_only)
    assert not found[0].any()
    assert_allclose(found[1], critic, atol=1e-6)


def test_a_game_that_pays_often_gets_a_lower_discount():
    """Of 20 steps, the first game pays on four and the second in one unbroken run."""
    config = tiny(imagine__rewards_ahead=2, imagine__discount=0.98, imagine__real__batch=3)
    networks, store, time = Networks(config, 3), replay.empty(3, 1, 50, 16), np.arange(20)
    store.rows.reward[:2, 0, :20], store.written[:] = [time % 5 == 1, (time > 3) & (time < 15)], 20
    real = objectives.Real(config, networks, None)
    _, (played, discount) = real.sample(store, np.arange(3), np.random.default_rng(0), 1)
    assert_allclose(discount[np.argsort(played.windows.game)], [1 - 4 / 20 / 2, 1 - 1 / 20 / 2, 0.98])
