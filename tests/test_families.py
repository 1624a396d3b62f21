"""One contract for every family of networks, a user's included."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import KEY, family_config, random_play, random_weights
from tokwm_jax.core import devices, replay, reward_scale, settings
from tokwm_jax.method import adapters, imagination, objectives
from tokwm_jax.method.model_learning import ModelLearner, ModelState
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.policy_learning import PolicyLearner, PolicyState
from tokwm_jax.models.objects.next_scene import NextScene
from tokwm_jax.runtime import checkpoint

pytestmark = pytest.mark.slow

FAMILIES = ("sequence", "grid", "objects", "tracks", "recurrent")
BATCH, LENGTH = 3, 12
LEGAL = np.ones((BATCH, 18), bool)


@functools.cache
def built(name, precision="float32"):
    """The networks, their weights, and a compiled pass over all the rows that follow the lead-in."""
    networks = Networks(family_config(name, precision=precision), 2)
    model, policy = random_weights(networks)

    def one_pass(batch):
        view = networks.see(model, batch.rows.tokens, batch.rows.first, batch.game, batch.known)
        rows = jax.tree.map(lambda x: x[:, networks.lead_in :], batch.rows)
        opening = networks.family.opening(batch.rows.action[:, : networks.lead_in])
        prediction, _ = networks.predict(model, rows.tokens, rows.action, rows.first, view, opening)
        whole = batch.rows.tokens, batch.rows.action[:, :-1], batch.rows.first, batch.game, batch.known
        return prediction, networks.decide_over(model, policy, *whole, LEGAL)

    return networks, model, policy, jax.jit(one_pass)


def numbers(outputs):
    prediction, decision = outputs
    frame = prediction.frame
    chances = frame.moving if isinstance(frame, NextScene) else jax.nn.softmax(prediction.token_logits)
    return [np.asarray(x) for x in (chances, prediction.reward, prediction.done_logit, *decision)]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_dream_step_by_step_is_what_one_pass_would_draw(name):
    networks, model, policy, one_pass = built(name)
    known = networks.lead_in + networks.family.context
    horizon = LENGTH + 1 - known
    start = random_play(networks, BATCH, known)
    noise = np.random.default_rng(0).random((BATCH, horizon, 1 + networks.draws), np.float32)
    dream = jax.jit(lambda: imagination.imagine(networks, model, policy, start, LEGAL, noise))()
    assert np.ptp(dream.reward) > 0.01 and (dream.tokens[:, 1:] != dream.tokens[:, :-1]).any()

    whole = random_play(networks, BATCH, LENGTH)
    rows = whole.rows._replace(
        tokens=np.hstack([start.rows.tokens, dream.tokens[:, :-1]]).astype(np.int16),
        action=np.hstack([start.rows.action[:, :-1], dream.action]).astype(np.int8),
        first=np.hstack([start.rows.first, np.zeros((BATCH, horizon - 1), bool)]),
    )
    prediction, decision = one_pass(start._replace(rows=rows))
    drawn = prediction.frame.sample(
        np.pad(noise[..., 1:], [(0, 0), (networks.family.context - 1, 0), (0, 0)]), 1.0
    )
    log_probs = decision.log_probs[:, -horizon:]
    assert_array_equal(dream.action, (np.cumsum(np.exp(log_probs), -1) < noise[..., :1]).sum(-1))
    assert_array_equal(dream.tokens, drawn[:, -horizon:])
    assert_allclose(dream.reward, prediction.reward[:, -horizon:], atol=1e-4)
    assert_allclose(dream.done_logit, prediction.done_logit[:, -horizon:], atol=1e-4)
    # The loss sees the very distributions from which the actions were drawn.
    review = jax.jit(objectives.Imagined(networks.config, networks, LEGAL[:2]).review)
    assert_allclose(review(model, policy, start, dream, LEGAL).log_probs[:, :-1], log_probs, atol=1e-4)


@pytest.mark.parametrize(("name", "piece"), [("grid", 0), ("grid", 1), ("objects", 0), ("tracks", 0)])
def test_what_a_dream_keeps_gives_the_gradient_of_one_pass(name, piece, monkeypatch):
    networks, model, policy, _ = built(name)
    config = settings.replace(networks.config, {"adapt.mode": "full", "imagine.piece": piece})
    frozen, plastic = adapters.split(adapters.FULL, model, KEY, networks.family.fixed_parts)
    start = objectives.Discounted(random_play(networks, BATCH, networks.lead_in + 1), None)

    def gradient(start):
        given = start, objectives.Model(frozen, plastic, None), policy, KEY
        loss = objectives.Imagined(config, networks, LEGAL[:2]).prepare(*given)
        return ravel_pytree(jax.grad(lambda policy: loss(policy).value)(policy))[0]

    kept = devices.parallel(gradient)(start)
    monkeypatch.setattr(networks.family, "glance", lambda view: None)
    expected = devices.parallel(gradient)(start)
    assert np.linalg.norm(kept - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_nothing_leaks_from_the_future_or_from_an_earlier_episode(name):
    networks, _, _, one_pass = built(name)
    batch, other, cut = random_play(networks, BATCH, LENGTH), random_play(networks, BATCH, LENGTH, 1), 8
    batch.rows.first[:] = np.arange(LENGTH) == cut

    def spliced(early, late):
        rows = jax.tree.map(lambda x, y: np.hstack([x[:, :cut], y[:, cut:]]), early.rows, late.rows)
        return numbers(one_pass(batch._replace(rows=rows._replace(first=batch.rows.first))))

    before, after = slice(cut - networks.lead_in), slice(cut - networks.lead_in, None)
    for own, new_future, new_past in zip(
        spliced(batch, batch), spliced(batch, other), spliced(other, batch), strict=True
    ):
        assert_allclose(new_future[:, before], own[:, before], atol=1e-6)
        assert_allclose(new_past[:, after], own[:, after], atol=1e-6)
        assert np.abs(new_future - own).max() > 1e-4 and np.abs(new_past - own).max() > 1e-4


@pytest.mark.parametrize("name", FAMILIES[:-1])  # the example stays in float32
def test_bfloat16_stays_close_to_float32(name):
    batch = random_play(built(name)[0], BATCH, LENGTH)
    full, half = (numbers(built(name, *precision)[3](batch)) for precision in ((), ("bfloat16",)))
    for expected, found in zip(full, half, strict=True):
        assert found.dtype == jnp.float32
        assert 0 < np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


# For the paper's, these hold each value of each setting that changes what is connected to what.
@pytest.mark.parametrize(
    ("name", "changes", "unused"),
    [
        ("sequence", {"conditioner.id_dropout": 1}, ["conditioner/ids"]),
        (
            "sequence",
            {"conditioner.id_share": 1, "conditioner.id_dropout": 0, "conditioner.film_actions": False}
            | {"policy.pooling": "dense", "policy.temporal_layers": 0, "policy.frame_layers": 0}
            | {"adapt.mode": "full", "model.copy_logit": False, "model.action_everywhere": False},
            ["conditioner/infer", "conditioner/tokens"],
        ),
        ("grid", {}, []),
        ("tracks", {"imagine.real.batch": 2}, []),
        ("recurrent", {}, []),
    ],
)
def test_from_fresh_weights_every_trained_leaf_moves(name, changes, unused):
    """There is no weight decay, so only a gradient moves one. What a setting turns off must stay."""
    no_decay = {f"{stage}.weight_decay": 0 for stage in ("pretrain.model", "adapt", "imagine")}
    config, rng = family_config(name, **changes, **no_decay), np.random.default_rng(0)
    networks, both = Networks(config, 2), np.arange(2)
    store = replay.empty(2, 1, 200, networks.tokenizer.tokens)
    for game in both:
        replay.add(store, game, random_play(networks, 1, 200, game).rows, log_prob=-2.0)

    def idle(before, after):
        old, new = map(checkpoint.named_arrays, (before, after))
        # Softmax ignores what is added to all its scores, so a key's bias gets nothing but rounding.
        names = [name for name in old if (old[name] == new[name]).all() and not name.endswith("key/bias")]
        return sorted({"/".join(name.split("/")[:2]) for name in names})

    def trained(rates, adapter, model):
        frozen, plastic = adapters.split(adapter, model, KEY, networks.family.fixed_parts)
        learner = ModelLearner(networks, rates, config.targets, adapter)
        state = ModelState(plastic, jax.jit(learner.optimiser.init)(plastic), reward_scale.initial(2))
        state, step = devices.replicate(state), devices.parallel(learner.step)
        for _ in range(4):
            state, _ = step(learner.sample(store, both, rng), state, frozen, KEY)
        assert idle(plastic, state.plastic) == unused
        return objectives.Model(frozen, state.plastic, state.scale)

    fixed = {part: random_weights(networks)[0][part] for part in networks.family.fixed_parts}
    model = trained(config.pretrain.model, adapters.FULL, jax.jit(networks.init_model)(KEY) | fixed)
    model = trained(config.adapt, adapters.make(config), model.frozen | model.plastic)
    learner = PolicyLearner(config.imagine, objectives.make(config, networks, LEGAL[:2]))
    start, step = jax.jit(networks.init_policy)(KEY), devices.parallel(learner.step)
    state = devices.replicate(PolicyState(start, jax.jit(learner.optimiser.init)(start)))
    for _ in range(2):
        state, _, _ = step(learner.sample(store, both, rng)[1], state, model, np.float32(0), KEY)
    assert idle(start, state.policy) == []
