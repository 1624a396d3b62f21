"""Each equation against values worked out by hand, or by a plain loop that shares no code with it."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar

from tests.helpers import KEY, on_one_device, randomised, tiny
from tokwm_jax.core import optim, reward_scale, rl
from tokwm_jax.core.replay import Rows
from tokwm_jax.method import actor_critic, losses
from tokwm_jax.method.model_config import ModelLearningConfig, TargetsConfig
from tokwm_jax.method.model_learning import ModelLearner
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.policy_config import PolicyLearningConfig
from tokwm_jax.nets import decisions, lora
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.predictions import Logits, Prediction
from tokwm_jax.tokenizers import autoencoder, vqvae

A = jnp.array


def test_eq1_takes_the_nearest_code():
    codebook = A([[0.0, 0.0], [10.0, 0.0], [1.0, 1.0]])
    assert_array_equal(
        autoencoder.nearest_codes(A([[0.4, 0.4], [0.6, 0.6], [6.0, 0.0]]), codebook), [0, 2, 1]
    )


def test_eq1_each_token_reads_its_own_patch():
    encoder = autoencoder.Encoder(tiny().tokenizer, autoencoder.lay_out((84, 84), 16), jnp.float32)
    frames = np.zeros((3, 84, 84, 3), np.uint8)
    frames[1, 20:40, 60:80] = 255  # row 1, column 3
    frames[2, 80:], frames[2, :, 80:] = 255, 255  # what the crop drops
    vectors = jax.jit(encoder.apply)(randomised(jax.eval_shape(encoder.init, KEY, frames)), frames)
    assert vectors.shape[1] == 16
    assert np.flatnonzero((vectors[1] != vectors[0]).any(-1)).tolist() == [7]
    assert_array_equal(vectors[2], vectors[0])


def test_eq2_blends_the_id_with_the_inferred_vector():
    networks = Networks(tiny(conditioner__id_share=0.25), 2)
    params = randomised(jax.eval_shape(networks.init_model, KEY))["conditioner"]
    params["ids"]["embedding"][:] = [[100.0], [8.0]]
    params["infer"]["output"]["kernel"][:], params["infer"]["output"]["bias"][:] = 0, 4.0
    inputs = np.zeros((2, 2, 16), int), np.zeros((2, 2), bool), A([1, 1]), A([True, False])
    vector = networks.conditioner.apply({"params": params}, *inputs, method="task_vector")
    assert_allclose(vector[:, 0, 0], [0.25 * 8 + 0.75 * 4, 4])


def test_eq3_film():
    film = Film(A([[[2.0, -1.0]]]), A([[[0.5, 3.0]]]))
    assert_allclose(film(A([[[[1.0, 2.0], [3.0, 4.0]]]])), [[[[2.5, 1], [6.5, -1]]]])


def test_eq4_mask_and_temperature():
    params = {
        "actor": {"kernel": np.zeros((1, 18), "f"), "bias": np.pad(np.log([1, 9, 1e6], dtype="f"), (0, 15))},
        "critic": {"kernel": np.zeros((1, 2), "f"), "bias": A([3.0, 7.0])},
        "log_temperature": jnp.log(2.0),
    }
    decision = decisions.PolicyHeads().apply(
        {"params": params}, jnp.ones((1, 1, 1)), jnp.arange(18)[None] < 2
    )
    chances = np.exp(decision.log_probs[0, 0])
    assert_allclose(chances[:2], [0.25, 0.75], rtol=1e-6)  # sqrt(1) : sqrt(9)
    assert not chances[2:].any()
    assert (decision.value.item(), decision.log_variance.item()) == (3, 5)
    assert_allclose(decisions.temperature(A([-9.0, 0.0, 9.0])), [0.5, 1, 4], rtol=1e-6)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_eq4_illegal_actions_get_no_gradient(dtype):
    legal = A([True, False, True])

    def objective(logits):
        log_probs = rl.masked_log_probs(logits, legal)
        return log_probs[0] + rl.normalised_entropy(log_probs, legal)

    gradient = jax.grad(objective)(A([0.5, 9.0, -1.0], dtype))
    assert gradient[1] == 0 and gradient[0] != 0 and jnp.isfinite(gradient).all()


def test_eq5_normalised_entropy():
    legal = A([[1, 1, 0, 0], [1, 1, 1, 0], [0, 0, 1, 0]], bool)
    log_probs = rl.masked_log_probs(jnp.log(A([[1.0, 3, 5, 5], [1, 1, 1, 5], [1, 1, 1, 1]])), legal)
    assert_allclose(rl.normalised_entropy(log_probs, legal), [0.811278, 1, 1], rtol=1e-5)


def test_eq6_eq7_huber():
    assert_allclose(losses.reward_loss(A([0.5, -3.0, 1.0]), jnp.zeros(3), 1.0), [0.125, 2.5, 0.5])
    assert_allclose(losses.reward_loss(A([3.0]), jnp.zeros(1), 2.0), [4.0])
    with pytest.raises(AssertionError):
        losses.reward_loss(jnp.zeros((3, 1)), jnp.zeros(3), 1.0)


def test_eq8_focal():
    logit = math.log(4)  # p = 0.8
    # 0.25 x 0.04 x 0.223144, and 0.75 x 0.64 x 1.609438
    assert_allclose(
        losses.done_loss(A([logit, logit]), A([True, False]), 0.25, 2), [0.00223144, 0.772530], rtol=1e-5
    )
    gradient = jax.grad(lambda x: losses.done_loss(x, A([True, True]), 0.25, 0.5).sum())(A([200.0, -200.0]))
    assert_allclose(gradient, [0, -0.25])


@pytest.mark.parametrize("hazard", [0.001, 0.1, 0.5, 0.99])
@pytest.mark.parametrize(("alpha", "gamma"), [(0.25, 2), (0.5, 0), (0.7, 1)])
def test_the_focal_optimum_maps_back_to_the_hazard(hazard, alpha, gamma):
    def expected_loss(logit):
        p = 1 / (1 + math.exp(-logit))
        ended, went_on = alpha * (1 - p) ** gamma * math.log(p), (1 - alpha) * p**gamma * math.log(1 - p)
        return -hazard * ended - (1 - hazard) * went_on

    best = minimize_scalar(expected_loss, bounds=(-12, 12), method="bounded").x
    assert_allclose(losses.done_probability(A(best), alpha, gamma), hazard, rtol=1e-3)


def test_done_probability_at_the_extremes():
    assert_allclose(losses.done_probability(A([-200.0, 200.0]), 0.25, 2), [0, 1])


def test_eq9_weighs_the_terms_and_skips_resets():
    learner = ModelLearner(Networks(tiny(), 1), ModelLearningConfig(), TargetsConfig())
    logits = jnp.broadcast_to(jnp.log(A([[0.5, 0.5], [0.875, 0.125]])), (1, 2, 2, 2))
    prediction = Prediction(Logits(logits), A([[0.5, 99.0]]), A([[math.log(4), 99.0]]))
    outcome = Rows(
        jnp.ones((1, 2, 2), int), None, A([[1.0, 0]]), A([[False, True]]), None, A([[True, False]])
    )
    total, _ = on_one_device(learner.loss, learner.terms(prediction, outcome), ~outcome.first)
    assert_allclose(total, math.log(4) + 10 * 0.125 + 50 * 0.00223144, rtol=1e-5)


def test_eq10_eq11_discounts_stop_and_weights():
    discounts, alive = rl.soft_discounts(A([0.0, 0.5, 0.95, 0.1, 0.95]), 0.8, 0.9)
    assert_allclose(discounts, [0.8, 0.4, 0, 0, 0])
    assert alive.tolist() == [True, True, True, False, False]
    assert_allclose(rl.step_weights(discounts), [1, 0.8, 0.32, 0, 0], rtol=1e-6)


def test_gae():
    # TD errors: 1 + 0.9 x 2 - 1 = 1.8, 0 + 0.5 x 4 - 2 = 0, 2 + 0.25 x 8 - 4 = 0; then with a 3 for the 2.
    discounts, values = A([[0.9, 0.5, 0.25]] * 2), A([[1.0, 2, 4, 8]] * 2)
    advantages = rl.generalised_advantages(A([[1.0, 0, 2], [1, 0, 3]]), discounts, values, 0.5)
    assert_allclose(advantages, [[1.8, 0, 0], [1.8 + 0.45 * 0.25, 0.25, 1]], rtol=1e-6)


def test_eq13_clips_and_leaves_out_dead_steps():
    values, alive = A([[1.0, 3.0, 1000.0]]), A([[True, True, False]])
    assert_allclose(on_one_device(losses.normalise_advantages, values, alive, 1e-6), [[-1, 1, 3]])
    assert_allclose(on_one_device(losses.normalise_advantages, values, alive, 4.0)[0, :2], [-0.25, 0.25])


def test_eq13_within_games_gives_a_quiet_game_the_same_say():
    """Game 0 has mean 20 and deviation 10, game 2 has 0.5 and 0.25, and game 1 is not in the batch."""
    values, alive = A([[10.0, 30], [0.25, 0.75], [30, 10]]), np.ones((3, 2), bool)
    found = on_one_device(losses.normalise_advantages, values, alive, 0.1, np.eye(3)[[0, 2, 0]])
    assert_allclose(found, [[-1, 1], [-1, 1], [1, -1]], rtol=1e-6)


def test_eq14_gaussian():
    # (9 / 4 + log 4 + log 2 pi) / 2
    assert_allclose(losses.critic_loss(A([1.0]), jnp.log(A([4.0])), A([4.0])), [2.737086], rtol=1e-6)


def test_hinge_and_gate():
    assert_allclose(losses.entropy_hinge(A([0.1, 0.3, 0.9]), 0.3), [0.2, 0, 0], atol=1e-7)
    gate = on_one_device(losses.uncertainty_gate, A([0.2, 1.4, 1.4, 50.0]), A([True, True, True, False]))
    assert_allclose(gate, [0.5, 1.4, 1.4, 2], rtol=1e-6)


def test_a_dream_that_may_be_lost_ends_on_the_critics_word_and_a_row_has_its_own_discount():
    """With a chance of 1/4 the first step is lost, and is then worth what the critic said of its start."""
    config = PolicyLearningConfig(discount=0.99, trace_decay=1.0)
    decision = decisions.Decision(jnp.zeros((1, 3, 2)), A([[2.0, 4, 8]]), jnp.zeros((1, 3)))
    dream = A([[0, 0]]), A([[1.0, 3]]), A([[0.0, 0]]), jnp.ones((1, 2), bool), None
    dreams = actor_critic.judge(config, decision, *dream, lost=A([[0.25, 0]]), discount=A([0.5]))
    later = 3 + 0.5 * 8
    assert_allclose(dreams.returns, [[0.25 * 2 + 0.75 * (1 + 0.5 * later), later]])
    assert_allclose(dreams.weights, [[1, 0.75 * 0.5]])


def test_eq10_to_14_together():
    """One rollout, absorbed at its second step. Its third step and the bootstrap must count for nothing."""
    config = PolicyLearningConfig(discount=0.8, trace_decay=0.5, entropy_target=1.0, actor_weight=0.3)
    log_probs = jnp.log(A([[[0.5, 0.5], [0.25, 0.75], [0.9, 0.1], [0.5, 0.5]]]))
    decision = decisions.Decision(log_probs, A([[1.0, 2, 77, 88]]), jnp.log(A([[1.0, 4, 9, 9]])))
    dream = A([[0, 1, 1]]), A([[1.0, 5, 99]]), A([[0.5, 0.95, 0]]), jnp.ones((1, 2), bool)

    def loss(decision):
        dreams = actor_critic.judge(config, decision, *dream, None)
        value, metrics = on_one_device(actor_critic.loss, config, 1, dreams)
        return value, on_one_device(actor_critic.watched, dreams) | metrics

    # Weights 1, 0.4, 0. Advantages 0.8 + 0.2 x 3 = 1.4 and 5 - 2 = 3, which normalise to -1 and 1.
    actor = (math.log(0.5) - 0.4 * math.log(0.75)) / 3
    critic = (1.4**2 + 1.837877 + 0.4 * (9 / 4 + math.log(4) + 1.837877)) / 2 / 3
    hinge = 0.4 * (2 / 1.5) * (1 - 0.811278) / 3
    total, metrics = loss(decision)
    assert_allclose(
        [metrics[f"{name}_loss"] for name in ("actor", "critic", "entropy")],
        [actor, critic, hinge],
        rtol=1e-5,
    )
    assert_allclose(total, 0.3 * actor + critic + 0.02 * hinge, rtol=1e-5)
    # Targets, advantages and the gate carry no gradient: only Eq. 14's own terms reach the critic.
    gradient = jax.grad(lambda decision: loss(decision)[0])(decision)
    assert_allclose(gradient.value, [[-1.4 / 3, -0.4 * 3 / 4 / 3, 0, 0]], rtol=1e-5)
    assert_allclose(gradient.log_variance, [[(1 - 1.96) / 6, 0.4 * (1 - 9 / 4) / 6, 0, 0]], rtol=1e-5)


@pytest.mark.parametrize("classes", [7, 18, 512])
def test_sampling_inverts_the_cdf(classes):
    rng = np.random.default_rng(classes)
    chances = rng.random(classes) * (np.arange(classes) % 3 == 1)
    chances /= chances.sum()
    possible = np.flatnonzero(chances)
    middles = (np.cumsum(chances) - chances / 2)[possible]
    logits = np.tile(np.where(chances > 0, np.log(chances + 1e-30), -1e9), (len(possible) + 2, 1))
    drawn = jax.jit(rl.sample)(logits, A([0.0, *middles, 1 - 2**-24]))
    assert drawn.tolist() == [possible[0], *possible, possible[-1]]


def test_cosine_schedule_steps_200_times_a_game():
    factors = [optim.cosine_factor(progress, 200) for progress in (0, 0.004, 0.25, 0.5, 0.999)]
    assert_allclose(factors, [1, 1, 0.853553, 0.5, 6.1684e-5], rtol=1e-3)
    assert optim.cosine_factor(0.7, 0) == 1


def test_each_group_has_its_own_rate_and_decay():
    optimiser = optim.GroupedAdamW({"a": (0.1, 0.5), "b": (0.01, 0.0)}, clip=1.0)
    params = {"a": {"w": A([2.0])}, "b": {"w": A([2.0]), "x": A(1.0)}}

    def loss(params):
        return 3 * params["a"]["w"][0] - 4 * params["b"]["w"][0], ({}, None)

    after, _, metrics, _ = on_one_device(optimiser.descend, loss, params, optimiser.init(params), 0.5)
    # Adam's first step is the gradient's sign.
    assert_allclose(np.hstack(jax.tree.leaves(after)), [2 - 0.05 * (1 + 0.5 * 2), 2.005, 1], rtol=1e-6)
    assert metrics["grad_norm"] == 5


def test_reward_scale_is_per_game_bias_corrected_and_floored():
    scale = reward_scale.initial(4)
    scale = on_one_device(
        reward_scale.update, scale, A([[0.0, -200, 0], [0, 0, 0], [1e-5, 0, 0]]), A([0, 1, 2]), 0.5
    )
    assert_allclose(reward_scale.divisors(scale, 0.01), [200, 1, 0.01, 1])
    scale = on_one_device(reward_scale.update, scale, A([[50.0, 0, 0]]), A([0]), 0.5)
    assert_allclose(reward_scale.divisors(scale, 0.01)[0], (200 + 2 * 50) / 3)


def test_ema_codebook():
    codebook, usage = vqvae.ema_codebook(A([[1.0], [5.0]]), A([2.0, 3.0]), A([2, 0]), A([[12.0], [0]]), 0.8)
    assert_allclose(codebook, [[(0.8 * 2 + 0.2 * 12) / 2], [5]], rtol=1e-6)
    assert_allclose(usage, [2, 2.4], rtol=1e-6)


def test_dead_codes_move_to_badly_quantised_vectors():
    codebook = vqvae.revive(A([[1.0], [5.0]]), A([False, True]), A([[1.0], [9.0]]), A([0.0, 16.0]), KEY)
    assert codebook.tolist() == [[1], [9]]


def test_lora_merge():
    params = {"dense": {"kernel": jnp.eye(2), "bias": jnp.ones(2)}}
    assert_array_equal(lora.merge(params, lora.make(params, 4, KEY), 16)["dense"]["kernel"], np.eye(2))
    adapters = {"dense": {"kernel": {"down": A([[1.0, 0], [2, 0]]), "up": A([[3.0, 4], [9, 9]])}}}
    merged = lora.merge(params, adapters, alpha=4)["dense"]
    assert (merged["kernel"].tolist(), merged["bias"].tolist()) == ([[7, 8], [12, 17]], [1, 1])


def test_siblings_are_judged_against_the_others_that_are_alive():
    advantages = np.array([[1.0, 5], [2, 7], [6, 100], [0, 3], [0, 100], [3, 100]])
    alive = advantages < 100
    found = np.asarray(losses.against_siblings(advantages, alive, 3))
    assert found[:, 0].tolist() == [-3, -1.5, 4.5, -1.5, -1.5, 3] and found[[0, 1, 3], 1].tolist() == [
        -2,
        2,
        3,
    ]
