"""What the paper leaves open in its own networks: frame sizes, positions, and how a frame is drawn."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.helpers import KEY, randomised, tiny
from tokwm_jax.method.networks import Networks
from tokwm_jax.models.paper.pooling import AttentionPool
from tokwm_jax.nets import positions
from tokwm_jax.nets.decisions import PolicyHeads
from tokwm_jax.nets.predictions import Logits
from tokwm_jax.nets.transformer import Transformer
from tokwm_jax.runs.config import resolve
from tokwm_jax.tokenizers import kinds
from tokwm_jax.tokenizers.config import TokenizerConfig


def autoencoder(frame, tokens):
    network = kinds.make(tiny()).network
    return network.clone(
        config=TokenizerConfig(tokens=tokens, codes=8, width=4, channels=4, blocks=0), frame=frame
    )


@pytest.mark.parametrize("size", [(10, 10), (7, 13), (1, 1), (64, 64), (84, 84), (210, 160)])
@pytest.mark.parametrize("tokens", [1, 16, 36])
def test_the_vqvae_takes_any_frame_size(size, tokens):
    frames = jax.ShapeDtypeStruct((2, *size, 3), np.uint8)
    outputs, _ = jax.eval_shape(autoencoder((*size, 3), tokens).init_with_output, KEY, frames)
    assert [x.shape for x in outputs] == [frames.shape, (2, tokens, 4), (2, tokens)]


@pytest.mark.parametrize("tokens, side, patch", [(25, 5, 2), (16, 4, 3)])
def test_each_pixel_of_a_small_frame_reaches_its_own_token_and_no_other(tokens, side, patch):
    network, pixels = autoencoder((10, 10, 3), tokens), np.arange(100)
    frames = np.zeros((101, 10, 10, 3), np.uint8)
    frames[pixels, pixels // 10, pixels % 10] = 255
    weights = randomised(jax.eval_shape(network.init, KEY, frames))
    vectors = np.asarray(jax.jit(network.apply)(weights, frames)[1])
    _, moved = np.nonzero(np.abs(vectors[:100] - vectors[100]).sum(-1) > 1e-5)
    assert moved.tolist() == (pixels // 10 // patch * side + pixels % 10 // patch).tolist()


def test_pairs_of_places_share_a_number_just_when_they_share_an_offset():
    """A grid of 2 x 2, and an action."""
    assert positions.relations((2, 2), 5).tolist() == [
        [4, 5, 7, 8, 9],
        [3, 4, 6, 7, 9],
        [1, 2, 4, 5, 9],
        [0, 1, 3, 4, 9],
        [10, 10, 10, 10, 11],
    ]


def test_each_head_starts_by_looking_at_one_neighbour_in_the_present_frame():
    module = positions.RelativeBias((3, 3), heads=4, window=2)
    bias, _ = module.init_with_output(KEY, jnp.array([[1, 0]]), 9)
    assert (np.argmax(bias[0, :, 4], -1) - 9).tolist() == [
        3,
        5,
        1,
        7,
    ]  # left, right, up and down of the centre


def test_smooth_places_start_nearer_to_their_neighbours_than_to_places_further_off():
    vectors = np.asarray(positions.waves((5, 5), KEY, (25, 32)))
    assert_allclose([np.abs(vectors.mean(0)).max(), np.square(vectors).sum(1).mean()], [0, 1], atol=1e-5)
    assert (np.diff(np.linalg.norm(vectors[:5] - vectors[0], axis=1)) > 0).all()


@pytest.mark.parametrize("least", [-5.0, -1.5])
def test_the_critics_log_variance_stops_at_its_setting(least):
    heads, x, legal = PolicyHeads(least), np.ones((1, 1, 4), np.float32), np.ones((1, 18), bool)
    weights = heads.init(KEY, x, legal)
    weights["params"]["critic"]["bias"] -= 9
    assert heads.apply(weights, x, legal).log_variance.item() == least


def test_a_local_reward_is_the_sum_of_every_tokens_share():
    """With a head that pays 1 whatever it reads, 16 tokens give 16 / sqrt(16)."""
    for local, expected in (False, 1), (True, 4):
        networks = Networks(tiny(model__local_reward=local), 1)
        model = randomised(jax.eval_shape(networks.init_model, KEY), scale=0)
        model["reward_head"]["output"]["bias"] += 1
        tokens, first, film, _ = networks._blank_inputs(1)
        prediction, _ = jax.jit(networks.predict)(model, tokens, tokens[..., 0], first, film)
        assert prediction.reward.tolist() == [[expected]]


def test_with_a_bias_a_step_against_the_cache_equals_one_pass():
    stack, rng = Transformer(layers=2, heads=2, hidden=8, window=3, grid=(2, 2)), np.random.default_rng(0)
    x, first = rng.standard_normal((3, 7, 5, 8), np.float32), rng.random((3, 7)) < 0.2
    weights, apply = randomised(jax.eval_shape(stack.init, KEY, x, first)), jax.jit(stack.apply)
    whole, _ = apply(weights, x, first)
    _, cache = apply(weights, x[:, :2], first[:, :2])
    for time in range(2, 7):
        stepped, cache = apply(weights, x[:, time : time + 1], first[:, time : time + 1], cache)
        assert_allclose(stepped[:, 0], whole[:, time], atol=1e-4)
    weights["params"]["bias1"]["table"] *= 0
    assert np.abs(apply(weights, x, first)[0] - whole).max() > 0.01


@pytest.mark.parametrize("kind", ["patches", "tracks"])
def test_a_config_file_that_starts_from_paper_may_choose_another_tokenizer(kind, tmp_path):
    (tmp_path / "mine.py").write_text(f"def get_config():\n    return {{'tokenizer.kind': {kind!r}}}\n")
    assert resolve(str(tmp_path / "mine.py")).tokenizer.kind == kind


def test_pooling_is_multi_head_attention_with_the_same_weights():
    rng, library = np.random.default_rng(0), nn.MultiHeadAttention(2)
    query, x = rng.standard_normal(8, np.float32), rng.standard_normal((3, 5, 8), np.float32)
    queries, pool = np.broadcast_to(query, (3, 1, 8)), AttentionPool(2, jnp.float32)
    shapes = jax.eval_shape(library.init, KEY, queries, x)
    assert jax.eval_shape(pool.init, KEY, query, x) == shapes
    weights = randomised(shapes)
    assert_allclose(pool.apply(weights, query, x), library.apply(weights, queries, x)[:, 0], atol=1e-5)


def drawn_together(chances, present, count=2000):
    logits = np.broadcast_to(np.log(np.float32(chances)), (count, 1, *np.shape(chances)))
    uniform = np.broadcast_to((np.arange(count)[:, None, None] + 0.5) / count, logits.shape[:-1])
    frame = Logits(logits, np.broadcast_to(present, uniform.shape))
    return np.asarray(frame.sample(np.float32(uniform), 1.0))[:, 0]


def test_tokens_that_change_together_keep_their_own_chances():
    chances = [[0.1, 0.2, 0.3, 0.4], [0.5, 0.25, 0.125, 0.125], [1e-9, 0.5, 1e-9, 0.5], [1e-9, 1e-9, 1, 1e-9]]
    tokens = drawn_together(chances, [2, 0, 0, 2])
    assert_allclose((tokens[..., None] == np.arange(4)).mean(0), chances, atol=1e-3)


def test_a_sprite_that_may_move_is_neither_doubled_nor_lost():
    """Code 1 is the sprite. It moves from the first place to the second three times in ten."""
    tokens = drawn_together([[0.3, 0.7], [0.7, 0.3]], [1, 0])
    assert (tokens.sum(1) == 1).all() and tokens[:, 1].mean() == pytest.approx(0.3)
