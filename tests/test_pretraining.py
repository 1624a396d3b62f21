import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.helpers import KEY, randomised, same, tiny
from tokwm_jax.core import devices
from tokwm_jax.core.errors import InputError
from tokwm_jax.method import pretrained
from tokwm_jax.method.networks import Networks


@pytest.fixture
def model():
    return pretrained.PretrainedModel(randomised(pretrained.shapes(tiny(), 2)), ("Hero", "Krull"), 512)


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
@pytest.mark.slow
def test_the_tokenizer_separates_frames_and_trains_all_its_parts(codebook):
    config = tiny(
        tokenizer__blocks=1, tokenizer__decoder_context=True, pretrain__tokenizer__codebook=codebook
    )
    networks = Networks(config, 1)
    learner = networks.tokenizer.learner
    frames = np.broadcast_to(np.array([0, 80, 160, 240], np.uint8)[:, None, None, None], (4, 84, 84, 3))
    start = devices.replicate(jax.jit(learner.init)(KEY))
    update = devices.parallel(learner.step)
    seeded, _ = update((frames, frames), start, KEY)
    state, _ = update((frames, frames), seeded, KEY)
    assert not any(
        same(state.params[part], seeded.params[part]) for part in ("encoder", "decoder", "codebook")
    )
    assert len(set(jax.jit(networks.tokenize)(state.params, frames)[:, 5].tolist())) >= 3
