"""The instruments, on cases whose answers are known."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.helpers import COUNTING, randomised, tiny
from tokwm_jax.baselines.random_agent import RandomAgent
from tokwm_jax.core import replay, reward_scale
from tokwm_jax.core.types import EnvOptions, Task
from tokwm_jax.diagnostics import dreams, model, position, recording, sprites, task, verdict
from tokwm_jax.envs import games
from tokwm_jax.method import pretrained
from tokwm_jax.method.agent import Params
from tokwm_jax.method.imagination import Dream
from tokwm_jax.method.model_learning import ModelLearner
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.objectives import Model


def test_model_figures_by_hand():
    scored = model.Scored(
        token_loss=np.log([1, 2, 4, 8, 16]),
        wrong_action_loss=np.log([5] * 5),
        right=np.array([[1, 1], [1, 0], [0, 0], [1, 1], [1, 1]], bool),
        changed=np.array([[1, 0], [1, 1], [1, 0], [0, 0], [0, 0]], bool),
        reward_predicted=np.array([2.0, 1, 0, 0, 0]),
        reward=np.array([5.0, 0, 0, 0, 0]),
        done=np.array([0.9, 0.8, 0.6, 0.1, 0.1]),
        terminal=np.array([1, 0, 0, 1, 0], bool),
    )
    expected = {
        "perplexity": 4,
        "perplexity_wrong_actions": 5,
        "token_accuracy": 0.7,
        "token_accuracy_of_copying": 0.6,
        "changed_token_accuracy": 0.5,
        "reward_rmse": math.sqrt(2),
        "reward_skill": 0.5,  # the constant 1 has a squared error of 4
        "done_precision": 1 / 3,
        "done_recall": 0.5,
        "done_f1": 0.4,
        "done_skill": 1 - 1.83 / 1.2,
    }
    found = model.summarise(scored)
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    quiet = model.summarise(model.Scored(*(column[4:] for column in scored)))
    undefined = {
        "changed_token_accuracy",
        "reward_skill",
        "done_precision",
        "done_recall",
        "done_f1",
        "done_skill",
    }
    assert {name for name, value in quiet.items() if value is None} == undefined


def test_validation_scores_each_transition_once():
    config, time = tiny(), np.arange(251)[None]
    learner = ModelLearner(Networks(config, 1), config.pretrain.model, config.targets)
    store = replay.empty(1, 1, 251, 16)
    tokens = time[..., None] // 2 % 32
    replay.add(store, 0, replay.Rows(tokens, time % 18, time, time % 10 == 0, time < 0, time < 0))
    blank = randomised(pretrained.shapes(config, 1).model, scale=0)  # uniform tokens, and no reward
    (found,) = model.validate(learner, Model({}, blank, reward_scale.initial(1)), store, [COUNTING]).values()
    assert found["transitions"] == 225
    expected = math.sqrt(sum(t * t for t in range(251) if t % 10) / 225)
    assert_allclose([found["perplexity"], found["reward_rmse"]], [32, expected], rtol=1e-5)
    assert found["token_accuracy_of_copying"] == 125 / 225  # the odd steps


def test_a_wrong_action_is_any_other_legal_one():
    legal, actions = np.isin(np.arange(18), [0, 3, 11]), np.tile([0, 3, 11], 50)
    others = model.other_actions(actions, legal, np.random.default_rng(0))
    assert set(zip(actions, others, strict=True)) == {(0, 3), (0, 11), (3, 0), (3, 11), (11, 0), (11, 3)}


def test_the_position_read_out_cannot_score_by_remembering_episodes():
    rng = np.random.default_rng(0)
    x, tokens = rng.integers(20, size=(8, 300)), rng.integers(8, size=(8, 300, 16))
    assert -0.2 < position.read_out(tokens, x) < 0
    tokens[..., 3], tokens[..., 9] = x // 5, x % 5
    assert position.read_out(tokens, x) > 0.99
    episode = np.arange(8)[:, None].repeat(300, 1)
    assert position.read_out(episode[..., None], episode) < 0
    assert position.read_out(tokens, x * np.nan) is None


def test_games_are_identified_by_the_nearest_centre():
    fitted, tested = np.array([[0.0, 2], [9, 11]])[..., None], np.array([[5.0, 6], [7, 20]])[..., None]
    assert task.nearest_centre_accuracy(fitted, tested).tolist() == [0.5, 1]


def test_real_returns_stop_at_a_termination_and_are_unknown_past_a_time_limit():
    first, terminal = np.zeros((2, 3, 3), bool)
    terminal[1, 1] = first[1, 2] = first[2, 2] = True
    rows = replay.Rows(None, None, np.full((3, 3), 4.0), first, None, terminal)
    returns, whole = dreams.real_returns(rows, 0.5)
    assert returns[:2].tolist() == [7, 6] and whole.tolist() == [True, True, False]


def test_imagined_and_real_returns_start_from_the_same_state():
    """Row t pays t. The model is told so, through its tokens, for the step after a start."""
    config, time = tiny(imagine__horizon=1), np.arange(30)[None]
    networks, store = Networks(config, 1), replay.empty(1, 1, 30, 16)
    replay.add(store, 0, replay.Rows(time[..., None], time % 18, time, time == 0, time < 0, time < 0))
    params = Params(None, {}, {}, None, reward_scale.RewardScale(np.array([5.0]), np.ones(1)))
    dreamer = dreams.Dreamer(config, networks, params, store)

    def imagine(model, policy, start, legal, noise):
        following = start.rows.tokens[:, -1:, 0] + 1
        return Dream(None, None, following / 5, np.full(following.shape, -20.0))

    dreamer._imagine = imagine
    found = dreamer.returns(0, COUNTING.legal, np.random.default_rng(0))
    assert found["return_imagined"] == pytest.approx(found["return_real"]) and 13 < found["return_real"] < 17
    assert found["return_correlation"] == pytest.approx(1)


def test_two_games_that_only_two_frames_tell_apart():
    """One shows tokens 0 and 1 in turn, and the other 0 and 2."""
    config, time = tiny(), np.arange(512)[None]
    networks, store = Networks(config, 2), replay.empty(2, 1, 512, 16)
    for game in range(2):
        tokens = time[..., None] % 2 * (game + 1)
        replay.add(store, game, replay.Rows(tokens, time * 0, time, time == 0, time < 0, time < 0))
    accuracy = task.identify(networks, randomised(pretrained.shapes(config, 2).model), store)
    assert accuracy[:, 0].mean() < 0.8 and accuracy[:, 1].tolist() == [1, 1]


def test_a_recorded_position_belongs_to_its_frame(tmp_path):
    game, rng = games.load("probe:catch"), np.random.default_rng(0)
    options, given = EnvOptions(3, 0, 0, 99, False), Task(0, False, game.legal)
    (data, rows), positions = recording.record(
        RandomAgent(), {}, game, options, given, 40, tmp_path / "a", rng
    )
    drawn = (data.frames(rows)[:, 75, 10::20] == 255).all(-1).argmax(1)
    assert drawn.tolist() == positions[..., 0].ravel().tolist() and len(set(drawn)) == 4


@pytest.mark.parametrize("name", ["SpaceInvaders", "Krull", "BeamRider", "Hero", "StarGunner", "MsPacman"])
def test_the_position_byte_follows_the_joystick(name):
    env, right_and_left = games.load(name).make(EnvOptions(2, 0, 0, 999, False)), np.array([3, 4])
    env.reset()
    gaps = []
    for _ in range(150):
        env.step(right_and_left)
        gaps.append(env.positions[0, 0] - env.positions[1, 0])
    assert max(gaps) > 20


def test_late_rewards_by_hand():
    """The second episode ends at the third step, the third too early, and the fourth at a time limit."""
    first, terminal = np.zeros((2, 4, 4), bool)
    terminal[1, 2] = first[1, 3] = terminal[2, 0] = first[2, 1] = first[3, 3] = True
    rows = replay.Rows(None, None, np.tile([1.0, 2, 4, 8], (4, 1)), first, None, terminal)
    done = np.tile([0, 0.5, 0.5, 0], (4, 1))
    dreamed, real = dreams.late_rewards(np.full((4, 4), 8.0), done, rows, skipped=2)
    assert dreamed.tolist() == [4 + 2, 4] and real.tolist() == [4 + 8, 4]


@pytest.mark.parametrize("late_by, correlation", [(0, (0.999, 1.001)), (5, (-0.3, 0.3))])
def test_the_open_loop_test_tells_a_dream_that_is_the_game_from_one_that_only_pays_as_often(
    late_by, correlation
):
    """An action pays its own id, a step later. The model pays twice that, on time or not."""
    config, actions = tiny(), np.random.default_rng(0).integers(18, size=(1, 2000))
    store, never = replay.empty(1, 1, 2000, 16), np.zeros((1, 2000), bool)
    times = np.arange(2000)[None, :, None]
    replay.add(store, 0, replay.Rows(times, actions, np.roll(actions, 1), never, never, never))
    params = Params(None, {}, {}, None, reward_scale.RewardScale(np.array([2.0]), np.ones(1)))
    dreamer = dreams.Dreamer(config, Networks(config, 1), params, store)

    def follow(model, start, after, noise):
        paid = actions[0, start.rows.tokens[:, -1:, 0] + np.arange(8) - late_by]
        return Dream(None, None, paid, np.full(paid.shape, -20.0))

    dreamer._follow = follow
    found = dreamer.open_loop(0, np.random.default_rng(0))
    assert correlation[0] < found["open_loop_correlation"] < correlation[1]
    assert found["open_loop_size"] == pytest.approx(2, rel=0.02)


def test_a_lost_shot_is_seen_though_the_pixel_error_is_tiny():
    frames, steps = np.full((40, 40, 40, 3), 0.1, np.float32), np.arange(40)
    for step in steps:
        frames[step, 30:35, step % 8 * 5 : step % 8 * 5 + 5] = 1  # the player
    decoded = frames + 0.01
    frames[steps, steps % 20, 7] = (1, 0, 0)
    assert np.square(frames - decoded).mean() < 3e-4
    assert sprites.kept(frames, decoded) == {"sprites_kept": 0.5, "worst_sprites_kept": 0}
    decoded[steps[:10], steps[:10], 7] = (0.8, 0.1, 0.1)
    assert sprites.kept(frames, decoded) == {"sprites_kept": 0.625, "worst_sprites_kept": 0.25}
    assert sprites.kept(frames[:1], decoded[:1]) == {"sprites_kept": None, "worst_sprites_kept": None}


SOUND = {"sprites_kept": 1, "worst_sprites_kept": 1, "wrong_action_nats": 5, "reward_skill": 0.9}
SOUND |= {"open_loop_correlation": 0.7, "open_loop_size": 1}
RETURNS = {"agent": [9, 10, 11], "blindfolded": [1, 2, 3], "random": [0, 1, 0]}


@pytest.mark.parametrize(
    "figures, returns, link, headline",
    [
        ({}, {}, None, "every link holds"),
        ({"worst_sprites_kept": 0.1, "reward_skill": 0}, {}, "tokens", "the first link to fail is tokens"),
        ({"wrong_action_nats": 0.1}, {"agent": [1, 2, 3]}, "actions", "fail is actions"),
        ({"reward_skill": 0.01}, {}, "rewards", "fail is rewards"),
        ({"reward_skill": None}, {}, None, "no link fails that could be measured"),
        ({"open_loop_correlation": 0.05}, {}, "dreams", "fail is dreams"),
        ({"open_loop_size": 5}, {}, "dreams", "fail is dreams"),
        ({}, {"blindfolded": [7, 9, 11]}, "policy", "not above blindfolded at 95%"),
    ],
)
def test_the_verdict_names_the_first_link_to_fail(figures, returns, link, headline):
    found = verdict.judge(SOUND | figures, SOUND | figures, RETURNS | returns)
    assert found["first_failure"] == link and headline in verdict.describe("Game", found)
