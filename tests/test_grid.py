"""The networks for a grid of tokens, and what they are given."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, special

from tokwm_jax.core import replay
from tokwm_jax.diagnostics import player
from tokwm_jax.method import losses
from tokwm_jax.models.grid import changes, policy, sight
from tokwm_jax.nets import star
from tokwm_jax.tokenizers.protocol import Codes


def normal(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def test_the_convolution_and_its_gradient():
    x, kernel, weights = normal(0, (2, 1, 4, 5, 3), (27, 2), (2, 1, 4, 5, 2))
    padded = np.pad(x[1, 0], [(1, 1), (1, 1), (0, 0)])
    expected = signal.correlate(padded, kernel[:, 1].reshape(3, 3, 3), "valid")[..., 0]
    np.testing.assert_allclose(star.convolve(x, kernel)[1, 0, ..., 1], expected, atol=1e-5)
    ours, plain = (
        jax.jit(jax.grad(lambda *given, f=f: (f(*given) * weights).sum(), (0, 1)))(x, kernel)
        for f in (star.convolve, lambda x, kernel: star.around(x) @ kernel)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, plain)


def test_a_glimpse_at_the_edge():
    frame = np.arange(1.0, 13).reshape(3, 4, 1) * [1, -1]
    frames = jnp.stack([0 * frame, frame]).reshape(1, 2, 12, 2)
    rows, inside = policy.glimpse(frames, jnp.array([[0, 7]]), (3, 4), reach=1)
    seen = (rows * inside[..., None])[0, 1].reshape(3, 3, 2)
    assert seen[..., 0].tolist() == (-seen[..., 1]).tolist() == [[3, 4, 0], [7, 8, 0], [11, 12, 0]]


def test_a_place_remembers_its_changes_within_the_episode():
    codes = Codes(np.array([[0.0], [1.0], [5.0]]), np.ones(3, bool))
    tokens, first = np.array([[0, 1, 1, 2, 0]])[..., None], np.array([[0, 0, 0, 0, 1]], bool)
    look = sight.look(codes, tokens, first, lead_in=3, history=4)[0, :, 0]
    assert look.tolist() == [[5, 4, 2, 0, 2], [0, 0, -0.5, -0.5, -0.5]]


@pytest.fixture(scope="module")
def frame():
    logit, query, keys = normal(1, (2, 1, 30), (2, 1, 30, 4), (4, 6))
    present = jnp.asarray(np.random.default_rng(1).integers(5, size=logit.shape))
    return changes.TokenChanges(present, logit, jnp.asarray(query), keys, np.arange(6) < 5)


def chances(frame, temperature=1.0):
    stays = np.arange(6) == frame.present[..., None]
    new = special.softmax(np.where(frame.used & ~stays, frame.query @ frame.keys / temperature, -np.inf), -1)
    change = special.expit(frame.change_logit / temperature)[..., None]
    return np.where(stays, 1 - change, change * new)


@pytest.mark.parametrize("count", [0, 4, 5, 21, 60])  # of 60 tokens, so the smallest size holds 4
def test_scoring_only_the_changes_gives_the_whole_cross_entropy(frame, count, either_path):
    changed = np.random.default_rng(2).permutation(60).reshape(frame.present.shape) < count
    tokens = jnp.where(changed, (frame.present + 2) % 5, frame.present)
    expected = -np.log(np.take_along_axis(chances(frame), tokens[..., None], -1)[..., 0])

    def totals(query):
        own = frame._replace(query=query)
        return own.surprise(tokens).sum(), -jnp.take_along_axis(own.logits, tokens[..., None], -1).sum()

    np.testing.assert_allclose(jax.jit(lambda: frame.surprise(tokens))(), expected, atol=1e-4)
    np.testing.assert_allclose(*jax.jit(jax.jacrev(totals))(frame.query), atol=1e-5)


def test_draws_follow_the_tempered_chances(frame, either_path):
    evenly = (np.arange(500, dtype=np.float32) + 0.5) / 500
    draw = jax.jit(
        lambda each: jax.lax.map(lambda u: frame.sample(jnp.full(frame.present.shape, u), 0.5), each)
    )
    found = (np.asarray(draw(evenly))[..., None] == np.arange(6)).mean(0)
    np.testing.assert_allclose(found, chances(frame, 0.5), atol=0.004)


def test_the_focus_loss_by_hand():
    acted, idle = special.logit([[0.9, 0.2, 0.5], [0.1, 0.2, 0.7]])
    expected = -0.8 * np.log(0.5) - 0.2 * np.log(0.25)
    assert sight.focus_loss(np.log([2.0, 1, 1]), acted, idle) == pytest.approx(expected, rel=1e-5)


def test_a_critic_weighted_by_its_variance_has_a_squared_errors_gradient():
    gradient, given = jax.grad(losses.critic_loss), jnp.array([3, np.log(4), 1])
    assert gradient(*given) == pytest.approx(0.5)
    assert gradient(*given, 1.0) == pytest.approx(2)


def test_starts_move_to_just_before_events():
    store, rng, time = replay.empty(2, 1, 40, 1), np.random.default_rng(0), np.arange(50)[None]
    rows = replay.Rows(
        0 * time[..., None], 0 * time, np.isin(time, [12, 30]), time == 29, time == 28, time == 28
    )
    for part in (slice(25), slice(25, 50)):  # so the ring has lost rows 0 to 9
        replay.add(store, 0, jax.tree.map(lambda x, part=part: x[:, part], rows))
    starts = replay.Places(np.arange(4000) % 2, np.zeros(4000, int), np.full(4000, 45))
    moved = replay.before_events(store, starts, 0.6, 3, rng).time
    assert set(moved[::2]) == {10, 11, 25, 26, 27, 29, 45} and set(moved[1::2]) == {45}
    # Half go to the end. Of those that go to a reward, a third would land on a lost row or on the end.
    assert (moved[::2] != 45).mean() == pytest.approx(0.3 + 0.3 * 2 / 3, abs=0.03)


def test_the_player_is_found_and_followed():
    places = np.random.default_rng(0).integers(10, size=(2, 60, 2))
    frames = np.zeros((60, 10, 10, 3), np.float32)
    for (column, row), colour in zip(places.transpose(0, 2, 1), [(1, 0, 0), (0, 1, 1)], strict=True):
        frames[np.arange(60), row, column] = colour
    found = player.find(frames, places[1].astype(float))
    assert found.colour.tolist() == [0, 1, 1] and player.find(frames, np.full((60, 2), np.nan)) is None
    dreams = np.zeros((3, 4, 10, 10, 3))
    dreams[:, :, 2, 2] = dreams[1, 2, 7, 7] = found.colour  # the second splits
    dreams[2, 1] = 0  # and the third vanishes for a frame
    assert player.steps_whole(found.sprites(dreams), np.ones((3, 4), bool)).tolist() == [4, 2, 1]


def test_marks_give_the_players_place_and_each_heads_offset_from_it():
    scores = np.full((9, 2), -50.0)
    scores[2, 0] = scores[[0, 6], 1] = 0  # the top right corner; and both on the left
    found = policy.marks(jnp.asarray(scores.T), jnp.array(7), (3, 3))
    np.testing.assert_allclose(found, [2, 0, -4, 2, -2, -2], atol=1e-6)
