"""An action does what it does in Gymnasium's own Atari."""

import gymnasium
import numpy as np
import pytest

from tokwm_jax.core.types import EnvOptions
from tokwm_jax.envs import atari, games


@pytest.mark.slow
def test_every_cartridges_actions_are_gymnasiums():
    """EnvPool takes a place in the set that Gymnasium calls the full one."""
    import ale_py
    import envpool

    tasks, short = {task.lower(): task for task in envpool.list_all_envs()}, []
    for name in atari._roms():
        theirs, ours = gymnasium.make(f"ale_py:ALE/{name}-v5").unwrapped, games.load(name)
        assert [ale_py.Action(int(action)).name for action in ours.ids] == theirs.get_action_meanings(), name
        accepted = atari.cartridge(name).accepted
        assert list(accepted) == [action.value for action in theirs.ale.getLegalActionSet()]
        spec = envpool.make_spec(tasks[f"{name.lower()}-v5"], full_action_space=True)
        assert spec.gymnasium_action_space.n == len(accepted), name
        short += [name] * (len(accepted) < 18)
    assert "Skiing" in short


def test_in_skiing_right_steers_right_and_left_left():
    game = games.load("Skiing")
    env = game.make(EnvOptions(3, 0, 0.0, 999, False))
    env.reset()
    for _ in range(60):
        slope = env.step(game.ids).frame[:, 10:30].astype(int)
    still, right, left = (np.nonzero(rows[..., 0] - rows[..., 1] > 40)[1].mean() for rows in slope)
    assert left + 3 < still < right - 3


def test_breakouts_ball_is_served_in_every_episode_however_actions_stick():
    env, idle = games.load("Breakout").make(EnvOptions(12, 0, 0.25, 15, False)), np.zeros(12, int)
    steps = [env.reset(), *(env.step(idle) for _ in range(31))]
    assert [index for index, step in enumerate(steps) if step.first.any()] == [0, 16]
    for episode in steps[:16], steps[16:]:
        assert np.ptp([step.frame[:, 40:72] for step in episode], axis=0).any((1, 2, 3)).all()


@pytest.mark.parametrize("name", ["SpaceInvaders", "Krull", "BeamRider", "Hero", "StarGunner", "MsPacman"])
def test_a_game_that_starts_by_itself_gets_no_more_fire(name):
    assert not atari.cartridge(name).waits_for_fire
