"""Our pool against MinAtar's own environment."""

import itertools
import sys

import numpy as np
import pytest
from scipy.spatial import distance

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import EnvOptions
from tokwm_jax.envs import games, minatar
from tokwm_jax.envs.real_env import RealEnv
from tokwm_jax.runs.config import resolve
from tokwm_jax.tokenizers import patches

NOOP, FIRE, UP, RIGHT, LEFT, DOWN = range(6)


def pool(name, size=1, max_steps=1000):
    return games.load(f"minatar:{name}").make(EnvOptions(size, 7, 0.25, max_steps, False))


def test_up_to_three_objects_in_a_cell_get_a_code_of_their_own():
    sets = np.array(list(itertools.product([False, True], repeat=len(minatar.COLOURS))))
    pictures = patches.squash(minatar.paint(sets[sets.sum(1) <= 3]) / 255)
    assert distance.pdist(pictures, "sqeuclidean").min() > patches.SAME


@pytest.mark.parametrize(
    ("name", "legal"),
    [
        ("asterix", [NOOP, UP, RIGHT, LEFT, DOWN]),
        ("breakout", [NOOP, RIGHT, LEFT]),
        ("freeway", [NOOP, UP, DOWN]),
        ("seaquest", [NOOP, FIRE, UP, RIGHT, LEFT, DOWN]),
        ("space_invaders", [NOOP, FIRE, RIGHT, LEFT]),
    ],
)
def test_the_minimal_actions_have_ataris_ids(name, legal):
    assert np.flatnonzero(games.load(f"minatar:{name}").legal).tolist() == legal


def test_it_plays_as_minatar_does():
    import minatar as theirs

    game, ours = theirs.Environment("space_invaders", sticky_action_prob=0.1), pool("space_invaders")
    game.seed(7)
    game.reset()
    step, total = ours.reset(), 0
    for action in np.random.default_rng(0).choice([NOOP, FIRE, RIGHT, LEFT], 500):
        np.testing.assert_array_equal(step.frame[0], minatar.paint(game.state()))
        reward, terminal = game.act("nlurdf".index("nfurld"[action]))
        step, total = ours.step(np.array([action])), total + reward
        assert (step.reward[0], step.terminal[0], step.last[0]) == (reward, terminal, terminal)
        if terminal:
            break
    assert terminal and total > 0 and ours.step(np.array([FIRE])).first[0]


def test_the_position_follows_the_player_and_time_runs_out():
    env = pool("asterix", size=2, max_steps=8)
    env.reset()
    assert env.positions.tolist() == [[5, 5], [5, 5]]
    steps = [env.step(np.array([LEFT, UP])) for _ in range(8)]
    assert env.positions.tolist() == [[0, 5], [5, 1]]
    assert [step.last.all() for step in steps] == [False] * 7 + [True] and not steps[-1].terminal.any()


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(InputError, match="minatar:breakout"):
        games.canonical_name("minatar:brekout")
    with pytest.raises(InputError, match="the kinds vqvae and patches take any"):
        resolve("tracks", {"games": "minatar:breakout"})
    monkeypatch.setitem(sys.modules, "minatar", None)
    with pytest.raises(InputError, match=r"tokwm-jax\[minatar\]"):
        pool("breakout")


@pytest.mark.parametrize("name", minatar.GAMES)
def test_programs_number_the_actions_as_minatar_does(name):
    import minatar as theirs

    game, own = games.load(f"minatar:{name}"), theirs.Environment(name).minimal_action_set()
    assert ["nfurld"[action] for action in game.ids] == ["nlurdf"[action] for action in own]
    assert game.own(game.ids).tolist() == list(range(len(own)))


def test_action_1_of_breakouts_environment_moves_the_paddle_left():
    env = RealEnv(games.load("minatar:breakout"), EnvOptions(1, 0, 0, 99, False), minatar.FRAME)
    frames = [env.reset(seed=0)[0], *(env.step(1)[0] for _ in range(3))]
    before, after = (frame[9].any(-1).argmax() for frame in (frames[0], frames[-1]))
    assert after < before


def test_freeways_timer_is_a_time_limit():
    env = pool("freeway", max_steps=9999)
    env.reset()
    end = next(step for step in (env.step(np.array([NOOP])) for _ in range(2600)) if step.last[0])
    assert not end.terminal[0]
