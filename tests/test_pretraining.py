import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import KEY, randomised, same, tiny
from tokwm_jax.core import devices, replay, reward_scale
from tokwm_jax.core.errors import InputError
from tokwm_jax.diagnostics import model as diagnostics
from tokwm_jax.method import pretrained
from tokwm_jax.method.model_learning import ModelLearner, ModelState
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.tokenizer_learning import TokenizerLearner


@pytest.fixture
def model():
    return pretrained.Pretrained(randomised(pretrained.shapes(tiny(), 2)), ("Hero", "Krull"), 512)


def test_ids_and_reward_scales_follow_the_games_name(model):
    weights = pretrained.for_games(model, ["Pong", "Krull", "Hero"], seed=0)
    old, new = (w.model["conditioner"]["ids"]["embedding"] for w in (model.weights, weights))
    assert_array_equal(new[1:], old[::-1])
    assert new[0].any() and not np.isin(new[0], old).any()
    assert weights.scale.magnitude.tolist() == [0, *model.weights.scale.magnitude[::-1]]


def test_a_pretrained_model_loads_whole_or_is_refused_by_name(model, tmp_path):
    pretrained.save(tmp_path, model, tiny())
    loaded = pretrained.load(tmp_path, tiny(seed=5, model__dropout=0.5, policy__hidden=8, games="Pong"))
    assert same(loaded.weights, model.weights) and loaded[1:] == model[1:]
    with pytest.raises(InputError, match=r"model\.heads is 2 there and 4 here"):  # which changes no shape
        pretrained.load(tmp_path, tiny(model__heads=4))


@pytest.mark.parametrize("codebook", ["ema", "gradient"])
def test_the_tokenizer_separates_frames_and_trains_all_its_parts(codebook):
    config = tiny(
        tokenizer__blocks=1, tokenizer__decoder_context=True, pretrain__tokenizer__codebook=codebook
    )
    networks = Networks(config, 1)
    learner = TokenizerLearner(networks, config.pretrain.tokenizer)
    frames = np.broadcast_to(np.array([0, 80, 160, 240], np.uint8)[:, None, None, None], (4, 84, 84, 3))
    start = devices.replicate(jax.jit(learner.init)(KEY))
    seeded, _ = learner.update((frames, frames), start, KEY)
    state, _ = learner.update((frames, frames), seeded, KEY)
    assert not any(
        same(state.params[part], seeded.params[part]) for part in ("encoder", "decoder", "codebook")
    )
    assert len(set(jax.jit(networks.tokenize)(state.params, frames)[:, 5].tolist())) >= 3


def test_validation_figures_by_hand():
    done, terminal = np.array([0.9, 0.8, 0.6, 0.1, 0.1]), np.array([1, 0, 0, 1, 0], bool)
    found = diagnostics.summarise(np.log([1, 2, 4, 8, 16]), np.array([3.0, -4, 0, 0, 0]), done, terminal)
    expected = {
        "perplexity": 4,
        "reward_rmse": math.sqrt(5),
        "done_precision": 1 / 3,
        "done_recall": 0.5,
        "done_f1": 0.4,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    quiet = diagnostics.summarise(np.zeros(2), np.zeros(2), np.zeros(2), np.zeros(2, bool))
    assert quiet["done_precision"] is quiet["done_recall"] is quiet["done_f1"] is None


def test_validation_scores_each_transition_once():
    config, time = tiny(), np.arange(251)[None]
    learner = ModelLearner(Networks(config, 1), config.pretrain.model, config.targets)
    store = replay.empty(1, 1, 251, 16)
    replay.add(
        store, 0, replay.Rows(time[..., None] % 32, time % 18, time, time % 10 == 0, time < 0, time < 0)
    )
    blank = randomised(pretrained.shapes(config, 1).model, scale=0)  # uniform tokens, and no reward
    (found,) = diagnostics.validate(
        learner, ModelState(blank, (), reward_scale.initial(1)), store, ["a"]
    ).values()
    assert found["transitions"] == 225
    expected = math.sqrt(sum(t * t for t in range(251) if t % 10) / 225)
    assert_allclose([found["perplexity"], found["reward_rmse"]], [32, expected], rtol=1e-5)
