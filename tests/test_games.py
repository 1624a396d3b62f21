import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tokwm_jax.core import scores
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import EnvOptions
from tokwm_jax.envs import games, probe

OPTIONS = EnvOptions(size=2, seed=3, sticky=0.25, max_steps=27_000, life_loss_ends_episode=False)


@pytest.mark.parametrize(
    "typed",
    [
        "MsPacman",
        "ms_pacman",
        "mspacman",
        " Ms. Pac-Man ",
        "ALE/MsPacman-v5",
        "MsPacman-v5",
        "MsPacmanNoFrameskip-v4",
        "MsPacmanDeterministic-v0",
    ],
)
def test_names_as_people_type_them(typed):
    assert games.canonical_name(typed) == "MsPacman"


@pytest.mark.parametrize(
    ("typed", "near"), [("ALE/Krul-v5", "Krull"), ("probe:cach", "probe:catch"), ("dodge", "probe:dodge")]
)
def test_an_unknown_game_gets_the_nearest(typed, near):
    with pytest.raises(InputError, match=f"did you mean '{near}'"):
        games.canonical_name(typed)


def test_every_reference_score_is_for_a_game_that_we_have():
    assert all(games.canonical_name(name) == name for name in scores.RANDOM_AND_HUMAN | scores.PROBE_BEST)
    assert scores.normalised("Krull", 2665.5) == 1 and scores.normalised("Krull", 1598) == 0
    assert scores.normalised("Adventure", 1) is None


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("SpaceInvaders", [0, 1, 3, 4, 11, 12]),
        ("BeamRider", [0, 1, 2, 3, 4, 6, 7, 11, 12]),
        ("MsPacman", [0, 2, 3, 4, 5, 6, 7, 8, 9]),
        ("Hero", list(range(18))),
    ],
)
def test_minimal_action_sets_are_masks_over_ales_ids(name, ids):
    assert np.flatnonzero(games.load(name).legal).tolist() == ids


def test_an_atari_time_limit_is_no_termination_and_is_followed_by_a_reset():
    env = games.load("SpaceInvaders").make(OPTIONS._replace(max_steps=3))
    steps = [env.reset()] + [env.step(np.zeros(2, int)) for _ in range(5)]
    assert steps[0].frame.shape == (2, 84, 84, 3) and steps[0].frame.dtype == np.uint8
    assert [step.first[0] for step in steps] == [True, False, False, False, True, False]
    assert [step.last[0] for step in steps] == [False, False, False, True, False, False]
    assert not any(step.terminal.any() for step in steps)


def test_a_lost_life_ends_an_episode_only_when_asked():
    def length(life_loss):
        env = games.load("MsPacman").make(OPTIONS._replace(size=1, life_loss_ends_episode=life_loss))
        env.reset()
        return next(steps for steps in itertools.count() if env.step(np.zeros(1, int)).terminal[0])

    assert length(False) > 2 * length(True)


def test_a_seed_and_the_actions_rebuild_an_emulator_and_sticky_actions_matter():
    actions = np.random.default_rng(0).choice([3, 4], (150, 2))

    def frames(options):
        env = games.load("SpaceInvaders").make(options)
        env.reset()
        return np.stack([env.step(row).frame for row in actions])

    assert_array_equal(frames(OPTIONS), frames(OPTIONS))
    assert (frames(OPTIONS) != frames(OPTIONS._replace(sticky=0.0))).any()


def test_what_would_crash_envpool_is_refused():
    env = games.load("Pong").make(OPTIONS)
    env.reset()
    for actions, ids in [
        ([0, 18], None),
        ([0, -1], None),
        ([0], None),
        ([0], [2]),
        ([0, 0], [1, 1]),
        ([], []),
    ]:
        with pytest.raises(ValueError, match="expected"):
            env.step(np.array(actions, int), None if ids is None else np.array(ids, int))


def plan_value(name, player, row, column, plan):
    """What a fixed list of actions earns from one block."""
    board = probe.Board(name, np.random.default_rng(0), 99)
    board.player, board.row, board.column, board.ended = player, row, column, False
    for action in plan:
        reward, _, last, _ = board.step(action)
        if last:
            break
    return reward


def plans(name, row):
    return list(itertools.product(np.flatnonzero(probe.legal_actions(name)).tolist(), repeat=3 - row))


@functools.cache
def best_actions(name, player, row, column):
    values = {plan: plan_value(name, player, row, column, plan) for plan in plans(name, row)}
    return {plan[0] for plan, value in values.items() if value == max(values.values())}


@pytest.mark.parametrize("name", probe.BACKGROUNDS)
def test_a_player_that_reads_the_screen_gets_the_best_score(name):
    env = probe.ProbePool(name, OPTIONS._replace(size=40))
    step, total, playing = env.reset(), np.zeros(40), np.ones(40, bool)
    while playing.any():
        blocks = [np.argwhere(frame[..., 1] == 224)[0] // 20 for frame in step.frame]
        players = [np.argwhere(frame[..., 2] == 255)[0, 1] // 20 for frame in step.frame]
        seen = zip(players, blocks, step.last, strict=True)
        step = env.step(
            np.array([0 if last else min(best_actions(name, player, *block)) for player, block, last in seen])
        )
        total += playing * step.reward
        if name == "shoot":
            assert not step.reward[~step.terminal].any()
        playing &= ~step.last
    assert set(total) == {scores.PROBE_BEST[f"probe:{name}"]}


@pytest.mark.parametrize(("name", "chance"), [("catch", 0.25), ("dodge", 0.75), ("shoot", 25)])
def test_no_blind_plan_beats_chance(name, chance):
    blind = [
        np.mean([plan_value(name, player, 0, column, plan) for column in range(4)])
        for player in range(4)
        for plan in plans(name, 0)
    ]
    assert max(blind) == chance


@pytest.mark.parametrize(("one", "other"), list(itertools.combinations(probe.BACKGROUNDS, 2)))
def test_the_best_policies_conflict(one, other):
    boards = itertools.product(range(4), range(3), range(4))
    assert any(not best_actions(one, *board) & best_actions(other, *board) for board in boards)
