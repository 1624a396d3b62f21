"""Which expert acts and which learns, by pictures and by the models' surprise."""

import math

import chex
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.helpers import tiny
from tokwm_jax.core import replay
from tokwm_jax.diagnostics import routing
from tokwm_jax.method import experts, router, surprise, turns
from tokwm_jax.tokenizers import kinds

BLANK_PLAY = np.zeros((1, 1, 2), int)


def choose(memories, tokens, found):
    return turns.choose(turns.before_any(replay.empty(1, 1, 1, 2)), memories, tokens, np.array(found))[0]


def test_surprise_is_that_of_each_places_own_counts():
    memory = router.observe(router.blank(2, 10), np.array([[[0, 1], [0, 2], [0, 2], [3, 2]]]), 20.0)
    expected = -math.log(0.999 * 0.75 + 1e-4) - math.log(0.999 * 0.25 + 1e-4), 2 * math.log(1e4)
    assert_allclose(router.surprise(memory, np.array([[0, 1], [1, 0]])), expected, rtol=1e-5)
    assert memory[1:3] == (20, 2)
    assert_allclose(router.observe(memory, BLANK_PLAY, 10.0)[1:3], (19, 1.9), rtol=1e-6)


@pytest.mark.parametrize(
    ("found", "usual", "chosen"),
    [
        ([99, 99, 99], [0, 0, 0], 0),
        ([29, 99, 99], [10, 0, 0], 0),  # one unseen token of ten codes costs 9.2
        ([30, 99, 99], [10, 0, 0], 1),
        ([30, 60, 99], [10, 90, 0], 1),  # a young expert keeps its game
        ([12, 60, 99], [10, 90, 0], 0),  # and an old game that returns finds its own
        ([50, 40, 60], [10, 11, 12], 1),  # no room for another
    ],
)
def test_an_expert_is_opened_only_when_none_explains_the_play(found, usual, chosen):
    memories = [router.Memory(np.full((2, 10), index + 1), x, 0) for index, x in enumerate(usual)]
    assert choose(memories, BLANK_PLAY, found) == chosen


def test_play_that_either_twin_explains_opens_no_expert():
    varied, narrow = (router.Memory(np.ones((2, 10)), usual, 0) for usual in (40, 20))
    turn = turns.before_any(replay.empty(1, 1, 1, 2))
    turns.begin(turn, 1, trial=0)
    memories = [varied, narrow, router.blank(2, 10)]
    assert turns.choose(turn, memories, BLANK_PLAY, np.array([80, 80, 999])) == (1, None)
    assert turns.choose(turn, memories, BLANK_PLAY, np.array([90, 90, 999])) == (2, None)


@pytest.mark.parametrize(("strange", "usual_novelty", "chosen"), [(1, 0, 0), (2, 0, 1), (3, 0.3, 0)])
def test_a_sprite_in_a_new_place_opens_an_expert_if_most_environments_show_one(
    strange, usual_novelty, chosen
):
    tokens = np.zeros((3, 4, 2), int)
    tokens[:strange, :, 0] = 1
    memories = [router.Memory(np.eye(10)[[0, 0]], 10, usual_novelty), router.blank(2, 10)]
    assert choose(memories, tokens, [10, 99]) == chosen


@pytest.mark.parametrize(("blanks", "last"), [(1, (4, 0)), (0, (0, None))])
def test_a_refuted_experts_twins_are_each_tried_once_before_another_is_opened(blanks, last):
    twin, stranger = router.Memory(np.ones((2, 10)), 10, 0), router.Memory(np.full((2, 10), 2), 3, 0)
    memories = [twin, stranger, twin, twin] + [router.blank(2, 10)] * blanks
    found, turn = np.array([10, 99, 10, 10, 99]), turns.before_any(replay.empty(1, 1, 1, 2))
    turns.begin(turn, 2, trial=0)
    turn.doubts[:] = surprise.LIMITS - 0.1
    tried = [turns.choose(turn, memories, BLANK_PLAY, found[: len(memories)])]
    for _ in range(3):
        turn.doubts[surprise.REWARDS] = surprise.LIMITS[surprise.REWARDS]
        tried.append(turns.choose(turn, memories, BLANK_PLAY, found[: len(memories)]))
        turns.begin(turn, tried[-1][0], turns.TRIAL)
    assert tried == [(2, None), (3, None), (0, None), last]


def evidence(chances, action, expected=0.0, reward=0.0, usual=0.0, real=True):
    """Of one transition, whose frame had these chances under ids 0, 3 and 4."""
    each = surprise.Forecast(-np.log([[chances]]), np.full((1, 1, 3), expected))
    given = (np.array([[x]]) for x in (action, reward, real))
    return surprise.evidence(each, np.array([0, 3, 4]), *given, usual)[0]


def test_an_action_is_doubted_when_another_explains_its_outcome():
    assert_allclose(evidence([0.1, 0.1, 0.7], 3)[:5], [0, 0, 0, math.log(3) - 0.1, 0])
    assert_allclose(evidence([0.1, 0.1, 0.7], 4)[:5], [0, 0, 0, 0, math.log(3 / 7) - 0.1])
    assert evidence([1e-9, 1e-9, 0.7], 3)[3] == pytest.approx(2.9)  # one transition is never enough
    assert_allclose(evidence([1e-9] * 3, 3)[3], -0.1)  # a frame that no action explains
    assert_allclose(evidence([1e-9] * 3, 3, usual=18)[3], -1)
    assert not evidence([0.1, 0.1, 0.7], 3, 1, -1, real=False)[: surprise.MOTION].any()


@pytest.mark.parametrize(
    ("expected", "reward", "added"), [(0.9, 1, -3), (-0.9, -2, -3), (0.9, -1, 1), (0.9, 0, 1), (0.1, -1, 0)]
)
def test_rewards_are_doubted_when_a_confident_forecast_fails(expected, reward, added):
    assert evidence([0.5] * 3, 0, expected, reward)[surprise.REWARDS] == added


@pytest.mark.parametrize(("nats", "usual", "added"), [(7.1, 2, 1), (6.9, 2, -1), (50, 0, -1)])
def test_motion_is_doubted_beyond_three_times_the_usual_surprise_and_a_nat(nats, usual, added):
    assert evidence([math.exp(-nats)] * 3, 0, usual=usual)[surprise.MOTION] == added


def routes(pictures, models, first):
    given = (np.array([x], np.float32) for x in (pictures, models))
    return routing.routes(*given, np.array([first], bool), np.ones(2, bool))[0].tolist()


def test_the_pictures_evidence_fades_by_half_a_frame_and_ends_with_an_episode():
    pictures, models = [[0, 80], [3, 0], [30, 0], [0, 1]], [[[0, 0]] * 2] * 4
    assert routes(pictures, models, [1, 0, 0, 0]) == [0, 0, 1, 1]  # 3 to 40, 31.5 to 20, 15.75 to 11
    assert routes(pictures, models, [1, 1, 0, 1]) == [0, 1, 1, 0]


ALIKE = [[10, 10]] * 6
NOTHING, BAD_FRAME = [[0, 0], [0, 0]], [[40, 0], [0, 0]]  # the oldest's surprises, and then the other's


def test_among_look_alikes_the_oldest_acts_until_its_model_trails_by_ten_nats():
    models = [
        BAD_FRAME,
        BAD_FRAME,
        [[5.5, 0], [1, 0]],
        [[0.9, 0], [0, 0]],
        [[3, 0], [0, 0]],
        [[0, 0], [2, 0]],
    ]
    assert routes(ALIKE, models, [1, 0, 0, 0, 0, 0]) == [0, 0, 0, 0, 1, 0]  # 0, 5, 8.5, 8.5, 10.5, and 1 back
    assert routes([[10, 30]] * 6, models, [1, 0, 0, 0, 0, 0]) == [0] * 6


def test_the_rival_that_the_pictures_favour_has_the_lead():
    assert routes([[12, 10]] * 2, [NOTHING, NOTHING], [1, 0]) == [1, 1]


def test_one_reward_of_the_wrong_sign_outweighs_several_surprising_frames():
    def paid(forecasts):
        found = surprise.Forecast(np.zeros(2), np.array(forecasts))
        return surprise.at_frame_and_reward(found, np.ones(2)).tolist()

    assert routes(ALIKE, [NOTHING, paid([0.9, -0.9]), *[BAD_FRAME] * 4], [1, 0, 0, 0, 0, 0]) == [0] * 6
    assert routes(ALIKE[:2], [NOTHING, paid([-0.9, 0.9])], [1, 0]) == [0, 1]
    assert routes(ALIKE[:2], [NOTHING, paid([0, 0.9])], [1, 0]) == [0, 0]  # it only missed one


def test_a_rewards_surprise_does_not_grow_beyond_the_typical_size():
    found = surprise.Forecast(np.array([3.0, 3.0, 3.0]), np.array([0.5, 2.0, -4.0]))
    assert_allclose(surprise.at_frame_and_reward(found, np.array([1.0, 9.0, 9.0])), [[3, 2], [3, 0], [3, 32]])


def test_no_episode_bears_on_the_next():
    """Or a wrong expert that avoids every reward would act for ever, and a run's fresh start at each game
    would tell the router of the change."""
    assert routes(ALIKE, [*[BAD_FRAME] * 5, NOTHING], [1, 0, 0, 0, 1, 0]) == [0, 0, 0, 1, 0, 0]
    before = router.Standing(np.array([[7.0, 9.0]]), np.ones((1, 2), bool), np.array([[50.0, 0.0]]))
    given = np.array([[10.0, 10.0]]), np.array([BAD_FRAME]), np.array([True]), np.ones(2, bool)
    chex.assert_trees_all_equal(router.route(before, *given), router.route(router.level(1, 2), *given))


def test_a_game_that_shares_an_earlier_ones_expert_is_not_rightly_routed():
    store = replay.empty(2, 1, 8, 2)
    memory = router.observe(router.blank(2, 10), store.rows.tokens[0], 1.0)
    used = experts.Expert({}, {}, (), {}, memory, np.array([8, 8]))
    blank = used._replace(memory=router.blank(2, 10), played=np.zeros(2, int))
    bank = experts.Bank({}, {}, (used, blank))
    models = np.zeros((2, 8, 2, 2), np.float32)
    figures = routing.examine(bank, kinds.make(tiny()), store, models, np.random.default_rng(0))
    assert [(x["routing_accuracy"], x["frames_to_notice"]) for x in figures] == [(1, 1), (0, None)]
    assert [x["experts_opened"] for x in figures] == [1, 1]
