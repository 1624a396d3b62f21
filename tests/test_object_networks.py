"""The networks for objects. `test_families` has what they share with the others."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tests.console import learned, screen, tokens_of
from tests.helpers import family_config, make_agent, random_play, random_weights
from tokwm_jax.core.types import Task
from tokwm_jax.envs import games
from tokwm_jax.method.agent import Actor
from tokwm_jax.method.networks import Networks
from tokwm_jax.models.objects import courses, moves, scenery
from tokwm_jax.tokenizers.objects import layout

DRAWS = 4000


def test_windows_on_the_scenery_are_slices_of_its_map():
    rng = np.random.default_rng(0)
    cells = rng.random((20, 1, layout.ROWS, layout.COLUMNS)) < 0.5
    y, x = rng.integers(210, size=(20, 1)), rng.integers(160, size=(20, 1))
    y[:2, 0], x[:2, 0] = [0, 209], [0, 159]
    strips = layout.from_cells(cells, np).astype(np.int32)
    near = scenery.near(scenery.doubled(strips), y[..., None], x[..., None])[:, :, 0]
    left = layout.to_cells(np.asarray(scenery.without(strips, near, y, x)), np)
    for index, padded in enumerate(np.pad(cells[:, 0], [(0, 0), (6, 6), (3, 3)])):
        row, column = y[index, 0] // 2, x[index, 0] // 4
        window = padded[row : row + 12, column : column + 7]
        assert_array_equal(near[index, 0], window.T.ravel())
        window[:] = False
        assert_array_equal(left[index, 0], padded[6:-6, 3:-3])


def test_a_move_is_drawn_with_the_chance_that_its_loss_gives():
    rng = np.random.default_rng(0)
    outputs = np.float32([0] * 11 + [2, 2, 1, -2, -1, 0])
    every, move = np.arange(-30, 31), moves.Move(jnp.asarray(outputs), jnp.asarray(6))
    chances = np.exp(-jax.vmap(move.surprise)(every))
    drawn = jax.vmap(lambda uniform: move.sample(uniform, 1.0))(rng.random((40_000, 2), np.float32))
    assert_allclose(chances.sum(), 1, atol=1e-3)
    assert_allclose(np.bincount(drawn + 30, minlength=61) / len(drawn), chances, atol=0.006)


def test_a_shot_passes_its_target_when_and_where_it_should():
    """It rises 4 a step from 40 below and 3 to the left. One that falls is as near as it will get."""
    steps, down, across = courses.approach([140.0, 50.0, np.array([-4.0, 4.0]), 0.0], [100.0, 53.0, 0.0, 0.0])
    assert_allclose([steps, down, across], [[10, 0], [0, -40], [3, 3]], atol=0.01)


@functools.cache
def forecast():
    """Of fresh networks, on the second frame of the test game."""
    networks = Networks(family_config("objects"), 1)
    model = jax.jit(networks.init_model)(jax.random.key(0)) | networks.family.fixed(learned())
    tokens = tokens_of(screen((109, 49), (50, 40)), screen((106, 49), (50, 42)))[None]
    first, zero = np.zeros((1, 2), bool), np.zeros(1, int)

    @jax.jit
    def predict(model):
        view = networks.see(model, tokens, first, zero, first[:, 0])
        return networks.predict(model, tokens[:, 1:], zero[None], first[:, 1:], view, zero)[0].frame

    frame, noise = predict(model), np.random.default_rng(0).random((DRAWS, 1, 1, networks.draws), np.float32)
    return frame, np.asarray(jax.jit(jax.vmap(lambda uniform: frame.sample(uniform, 1.0)))(noise))[:, 0, 0]


def test_the_likeliest_dreamed_frame_is_drawn_as_often_as_its_loss_says():
    frame, drawn = forecast()
    frames, counts = np.unique(drawn, axis=0, return_counts=True)
    chance = np.exp(-frame.surprise(frames[counts.argmax()][None, None]).sum())
    assert chance > 0.02 and abs(counts.max() / DRAWS - chance) < 3 * (chance / DRAWS) ** 0.5


def test_a_dream_keeps_the_trackers_rules():
    frame, drawn = forecast()
    before, after = frame.seen.scene, layout.split(drawn)
    objects = layout.unpack(after.words)
    assert_array_equal(objects.y[:, :2] - objects.dy[:, :2], [[106, 50]] * DRAWS)
    assert_array_equal(objects.dy2[:, :2], [[-3, 0]] * DRAWS)
    assert set((objects.look > 0).sum(1)) <= {2, 3} and not (after.scenery & ~before.scenery[0]).any()
    cleared = (after.scenery != before.scenery[0]).any((1, 2))
    assert cleared.any() and (cleared == objects.cleared[:, 0]).all()


def test_the_policy_acts_on_its_last_action_as_its_loss_later_sees_it():
    config = family_config("objects", conditioner__id_dropout=1)
    played = [games.load(name, config.frame) for name in config.games]
    agent = make_agent(config, played)
    (model, policy), rows = random_weights(agent.networks), random_play(agent.networks, 8, 4).rows
    tokens, first = rows.tokens.astype(np.int32), np.tile(np.arange(4) == 0, (8, 1))
    task, carry, choices = Task(np.int32(0), np.False_, np.ones(18, bool)), agent.initial_carry(8), []
    for time in range(4):
        given = tokens[:, time], first[:, time], task, jax.random.key(time)
        choices.append(jax.jit(agent.choose)(Actor(model, policy), carry, *given))
        carry = choices[-1].carry
    actions = np.stack([choice.action for choice in choices], 1)

    def last_log_probs(actions_between):
        told = np.zeros(8, int), np.zeros(8, bool), np.ones((8, 18), bool)
        decision = jax.jit(agent.networks.decide_over)(model, policy, tokens, actions_between, first, *told)
        return decision.log_probs[np.arange(8), -1, actions[:, -1]]

    assert_allclose(last_log_probs(actions[:, :-1]), choices[-1].log_prob, atol=1e-4)
    assert np.abs(last_log_probs((actions[:, :-1] + 1) % 18) - choices[-1].log_prob).max() > 0.01
