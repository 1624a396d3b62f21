"""Variants of a game, and one set of actions for every game."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.helpers import tiny
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import EnvOptions
from tokwm_jax.envs import games, variants
from tokwm_jax.protocol import episodes
from tokwm_jax.runs import own_data
from tokwm_jax.runtime.dataset import Dataset

NOOP, FIRE, UP, RIGHT, LEFT, DOWN = range(6)


def played(name, ids, actions="minimal"):
    env = games.load(name, actions=actions).make(EnvOptions(1, 3, 0.0, 1000, False))
    env.reset()
    steps = [env.step(np.array([action])) for action in ids]
    return np.concatenate([step.frame for step in steps]), np.concatenate([step.reward for step in steps])


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("Freeway:mode=1:difficulty=1", "Freeway:mode=1:difficulty=1"),
        ("ALE/freeway-v5:Difficulty = 1:mode=1", "Freeway:mode=1:difficulty=1"),
        ("Freeway:mode=0:difficulty=0:controls=normal", "Freeway"),
        (
            "MinAtar:Breakout:rewards=Reversed:controls=reversed",
            "minatar:breakout:controls=reversed:rewards=reversed",
        ),
    ],
)
def test_a_variant_has_one_name(typed, name):
    assert games.canonical_name(typed) == name and games.base(name) == name.split(":c")[0].split(":mode")[0]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("Freeway:mode=9", "Freeway's mode must be one of 0, 1, 2, 3, 4, 5, 6, 7, got '9'"),
        ("Freeway:difficulty=", "must be one of 0, 1"),
        ("Freeway:mod=1", "did you mean 'mode'"),
        ("Freeway:mode=1:mode=2", "gives mode twice"),
        ("Frewway:mode=1", "did you mean 'Freeway'"),
        ("minatar:breakout:mode=1", "no variant by mode"),
        ("procgen:ninja:controls=reversed", "no variant by controls"),
        ("gym:CartPole-v1:rewards=reversed", "Gymnasium wrapper"),
    ],
)
def test_a_variant_that_does_not_exist_is_refused(typed, message):
    with pytest.raises(InputError, match=message):
        games.canonical_name(typed)


def test_a_mode_and_a_difficulty_reach_the_console():
    usual = played("Freeway", [UP] * 80)[0]
    assert_array_equal(played("Freeway", [UP] * 80)[0], usual)
    assert (played("Freeway:mode=1", [UP])[0][0] != usual[0]).any()  # other traffic
    harder = played("Freeway:difficulty=1", [UP] * 80)[0]  # the same, until a car sends the chicken back
    assert (harder[0] == usual[0]).all() and (harder != usual).any()


def test_reversal_keeps_the_legal_actions():
    everything = variants.reversal(np.ones(18, bool)).tolist()
    assert everything == [0, 1, 5, 4, 3, 2, 9, 8, 7, 6, 13, 12, 11, 10, 17, 16, 15, 14]
    beam_rider = games.load("BeamRider")  # it has UP and no DOWN
    assert variants.reversal(beam_rider.legal)[beam_rider.ids].tolist() == [0, 1, 2, 4, 3, 7, 6, 12, 11]


def test_reversed_controls_and_rewards_change_nothing_else():
    moves = np.random.default_rng(0).choice([NOOP, RIGHT, LEFT], 200)
    mirrored = np.select([moves == RIGHT, moves == LEFT], [LEFT, RIGHT], NOOP)
    frames, rewards = played("minatar:breakout", moves)
    other_frames, other_rewards = played("minatar:breakout:controls=reversed:rewards=reversed", mirrored)
    assert rewards.sum() > 0 and (other_rewards == -rewards).all() and (other_frames == frames).all()


def test_the_full_set_is_the_same_for_every_game():
    for name in "minatar:breakout", "minatar:freeway":
        assert games.load(name, actions="full").ids.tolist() == [NOOP, LEFT, UP, RIGHT, DOWN, FIRE]
    for name in "Pong", "Skiing", "probe:catch", "gym:CartPole-v1":
        assert games.load(name, actions="full").ids.tolist() == list(range(18))


@pytest.mark.parametrize(("name", "lacking"), [("probe:catch", 17), ("Skiing", 11), ("minatar:breakout", UP)])
def test_an_action_that_a_game_lacks_does_nothing(name, lacking):
    assert_array_equal(played(name, [lacking] * 20, "full")[0], played(name, [NOOP] * 20)[0])
    assert (played(name, [RIGHT] * 20, "full")[0] != played(name, [NOOP] * 20)[0]).any()


def test_recorded_actions_keep_their_meaning_in_the_other_set(tmp_path):
    def record(actions, action):
        game, folder = games.load("probe:catch", actions=actions), tmp_path / f"{actions}{action}"
        env = episodes.Recorder(game.make(EnvOptions(1, 0, 0.0, 2, False)), game, folder, actions)
        env.reset()
        while not env.step(np.array([action])).last[0]:
            pass
        return folder

    def read(folder, actions):
        config = tiny(games="probe:catch", pretrain__data=folder, env__actions=actions)
        own_data.store(config, config.game("probe:catch"), folder / ".stored")
        return Dataset(folder / ".stored").rows["action"][0]

    assert read(record("minimal", LEFT), "full") == read(record("full", LEFT), "minimal") == LEFT
    with pytest.raises(InputError, match="outside the minimal set"):
        read(record("full", 17), "minimal")
