"""That a gradient is fair to rare events, and the same in pieces."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.helpers import KEY, assembled, make_agent, on_one_device, random_windows, tiny
from tests.test_devices import assert_agree
from tokwm_jax.core import devices, optim, replay
from tokwm_jax.envs import games
from tokwm_jax.method import model_learning, objectives
from tokwm_jax.method.model_learning import ModelBatch, ModelState
from tokwm_jax.method.policy_learning import PolicyState
from tokwm_jax.nets import decisions, layers
from tokwm_jax.runtime import checkpoint

GAMES = [games.load("probe:catch"), games.load("probe:shoot")]


def stored(codes, rows=200):
    store = replay.empty(2, 1, rows, 16)
    for game in (0, 1):
        replay.add(store, game, random_windows(1, rows, codes, game).rows, log_prob=-2.0)
    return store


@pytest.mark.parametrize(
    ("raw", "pull", "expected"), [(7, 1, 1), (7, -1, 0), (-7, -1, -1), (-7, 1, 0), (0, 1, 1)]
)
def test_a_clamped_value_can_come_back_but_not_go_further(raw, pull, expected):
    x, legal = np.zeros((1, 1, 4), "f"), np.ones((1, 18), bool)
    params = decisions.PolicyHeads().init(KEY, x, legal)
    params["params"]["critic"]["bias"] = jnp.array([0.0, raw])

    def loss(params):
        return pull * decisions.PolicyHeads().apply(params, x, legal).log_variance.sum()

    value, gradient = jax.value_and_grad(loss)(params)
    assert (value, gradient["params"]["critic"]["bias"][1]) == (pull * np.clip(raw, -5, 5), expected)
    assert np.sign(jax.grad(lambda x: pull * decisions.temperature(x))(float(raw))) == expected


def test_weighted_windows_stand_for_a_uniform_draw():
    store, rng = replay.empty(1, 2, 50, 1), np.random.default_rng(0)
    for _ in range(2):  # the ring wraps
        rows = random_windows(2, 40, 2).rows
        reward, terminal = np.zeros((2, 2, 40))
        reward[0, [5, 6, 39]], terminal[1, 35] = -1, 1
        replay.add(store, 0, rows._replace(tokens=rows.tokens[..., :1], reward=reward, terminal=terminal))
    places, weight = replay.eventful_places(store, np.zeros(400_000, int), 3, 0.125, rng)
    assert (places.time.min(), places.time.max()) == (30, 79)
    each = np.bincount(places.env * 50 + places.time - 30, weight) / len(weight)
    assert_allclose(each, 0.01, rtol=0.07)
    # Two deaths, each in three windows, share an eighth of the draws beside their part of the uniform ones.
    held = replay.windows(store, places, 3).terminal
    assert_allclose(held.mean(0), 0.125 / 3 + 0.75 * 0.02, rtol=0.03)


@pytest.mark.parametrize(("share", "low", "high"), [(model_learning.EVENT_SHARE, 0.8, 1.25), (0, 0, 0.6)])
def test_clipping_and_adam_do_not_shrink_a_rare_event(share, low, high):
    """One logit learns a hazard of 1 in 500, under Table 14's optimiser and weight."""
    store, rng = replay.empty(1, 1, 20_000, 1), np.random.default_rng(0)
    store.written[:], store.rows.terminal[0, 0, 250::500] = 20_000, True
    places, weight = replay.eventful_places(store, np.zeros(6000 * 16, int), 2, share, rng)
    batches = replay.windows(store, places, 2).terminal.reshape(6000, 16, 2), weight.reshape(6000, 16, 1)
    optimiser = optim.GroupedAdamW({"logit": (0.01, 0.0)}, clip=1.0)

    def update(state, batch):
        def loss(params):
            error = jax.nn.softplus(params["logit"]) - batch[0] * params["logit"]
            return 50 * devices.masked_mean(error, batch[1]), ({}, None)

        params, moments, _, _ = optimiser.descend(loss, *state)
        return (params, moments), params["logit"]

    start = {"logit": jnp.float32(-6)}
    _, logits = on_one_device(
        functools.partial(jax.lax.scan, update), (start, optimiser.init(start)), batches
    )
    assert low < 500 * jax.nn.sigmoid(logits[2000:]).mean() < high


def test_every_scored_transition_has_an_earlier_frame():
    config, rng = tiny(model__window=2, conditioner__history=1), np.random.default_rng(0)
    agent, store = make_agent(config, GAMES), stored(32)
    store.rows.first[:] = False
    learner, model = agent.model_learner, agent.init(KEY).params
    windows = learner.sample(store, np.arange(2), rng).windows
    model, scale = assembled(agent, model), model.scale
    rewards = jax.jit(lambda windows: learner.terms(*learner.predict(model, scale, windows))["reward_loss"])
    before = np.asarray(rewards(windows))
    assert before.shape == (8, 2)
    for scored in (0, 1):  # it goes from row 1 to 2, or from 2 to 3
        tokens = windows.rows.tokens.copy()
        tokens[:, scored] ^= 1
        after = rewards(windows._replace(rows=windows.rows._replace(tokens=tokens)))
        assert (after != before)[:, scored].all()


@pytest.mark.slow
def test_a_batch_in_pieces_gives_the_update_of_the_whole():
    """With dropout, siblings and Eq. 13's statistics. Adam's first moment is the gradient."""

    def moments(piece):
        config = tiny(model__dropout=0.2, imagine__siblings=2, adapt__piece=piece, imagine__piece=piece)
        agent = make_agent(config, GAMES)
        params, optimisers = devices.replicate(agent.init(KEY)[:2])
        batch = ModelBatch(random_windows(8, 6, 32), np.linspace(0.5, 2, 8, dtype="f"))
        state = ModelState(params.plastic, optimisers.model, params.scale)
        model, metrics = devices.parallel(agent.model_learner.step)(batch, state, params.frozen, KEY)
        given = (
            PolicyState(params.policy, optimisers.policy),
            objectives.Model(params.frozen, params.plastic, params.scale),
        )
        step = devices.parallel(agent.policy_learner.step)
        state, *rest = step(
            (objectives.Discounted(random_windows(8, 4, 32), None),), *given, np.float32(0), KEY
        )
        return checkpoint.named_arrays((model.optimiser, metrics, state.optimiser, rest))

    whole, pieces = moments(0), moments(3)
    for name, expected in whole.items():
        assert_agree(pieces[name], expected, name)
    assert [optim.piece_size(8, most) for most in (0, 3, 4, 9)] == [8, 2, 4, 8]


def test_the_cooldown_ends_pretraining_at_a_rate_near_zero():
    config = tiny(pretrain__model__cooldown=0.25).pretrain.model
    assert [config.rate_factor(done) for done in (0, 12, 13, 15)] == [1, 1, 0.75, 0.25]


@pytest.mark.parametrize(
    "layer", [layers.Dense(1, dtype=jnp.bfloat16), layers.Conv(1, (1, 1), dtype=jnp.bfloat16)]
)
def test_a_bias_sums_its_gradient_in_float32(layer):
    x = np.ones((3, 41, 41, 1), "f")
    params = layer.init(KEY, x)
    gradient = jax.jit(jax.grad(lambda params: layer.apply(params, x).astype("f").sum()))(params)
    assert gradient["params"]["bias"] == 3 * 41 * 41 and layer.apply(params, x).dtype == jnp.bfloat16
