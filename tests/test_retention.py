"""What keeps a game without its replay: experts, and rehearsal in dreams."""

import json
import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tokwm_jax
from tests.helpers import KEY, randomised, same, tiny
from tests.test_grid_runs import SMALL
from tokwm_jax.cli.main import main
from tokwm_jax.core import devices
from tokwm_jax.core.types import Task
from tokwm_jax.envs import games
from tokwm_jax.method import experts, losses, pretrained, turns
from tokwm_jax.nets.decisions import Decision
from tokwm_jax.protocol.collect import Collector
from tokwm_jax.runs import agents, saved
from tokwm_jax.runs.config import resolve
from tokwm_jax.runtime import checkpoint

GAMES = ("minatar:breakout", "minatar:freeway")
SETTINGS = SMALL | {"clip_steps": 0, "adapt.updates": 1, "imagine.updates": 1, "adapt.experts": 3}


@pytest.mark.parametrize(("misfits", "chosen"), [([0.16, 0.15], 0), ([1, 0.6, 2], 0), ([1, 0.45, 0.3], 2)])
def test_an_earlier_expert_is_copied_only_when_it_halves_the_loss(misfits, chosen):
    assert experts.source(np.array(misfits)) == chosen


def test_imitation_is_the_teachers_divergence_and_half_the_squared_gap():
    teacher, pupil = (
        Decision(np.log(p), np.array(v), None) for p, v in [([0.5, 0.5], 3.0), ([0.25, 0.75], 1.0)]
    )
    assert_allclose(losses.imitation(teacher, pupil), 0.5 * math.log(4 / 3) + 2, rtol=1e-6)


def test_a_mixture_with_fewer_experts_than_games_is_refused():
    with pytest.raises(tokwm_jax.InputError, match="fewer than the 2 games"):
        tiny(adapt__mode="mixture", adapt__experts=1)


def test_experts_refuse_rehearsal():
    with pytest.raises(tokwm_jax.InputError, match="freezes earlier games"):
        tiny(adapt__mode="mixture", rehearsal__starts=4)


def train(folder, *more, **changes):
    settings = [f"--config.{key.replace('__', '.')}={value}" for key, value in (SETTINGS | changes).items()]
    assert main(["continual", "--config=quick", f"--workdir={folder}", *settings, *more]) == 0
    return folder


@pytest.fixture(scope="module")
def per_game(tmp_path_factory):
    return train(tmp_path_factory.mktemp("experts"), adapt__mode="per_game")


def log_probs(loaded, played, told):
    """Of the actions sampled on one game's frames, under another's id."""
    collector = Collector(games.load(played), loaded.config.env.options(8, 0), loaded.agent.initial_carry(8))
    rollout = collector.unroll(loaded.agent, loaded.params, loaded.task(told), 4, np.random.default_rng(0))
    return rollout.extras[0].log_prob


@pytest.mark.slow
def test_a_game_that_has_ended_is_played_bit_for_bit_as_before(per_game):
    before, after = saved.load(per_game, "after_game_1"), saved.load(per_game)
    assert after.params.tokenizer["used"] > before.params.tokenizer["used"]
    for played in GAMES:  # the second shows it what has got new codes since
        assert_array_equal(log_probs(before, played, GAMES[0]), log_probs(after, played, GAMES[0]))
    assert (log_probs(before, GAMES[1], GAMES[1]) != log_probs(after, GAMES[1], GAMES[1])).all()
    arrays = checkpoint.Checkpoints(per_game / "checkpoints" / "latest").latest().arrays
    assert (
        arrays["agent/host/replay/written"].tolist() == [0, 16]
        and not arrays["agent/host/replay/rows/tokens"][0].any()
    )


@pytest.mark.release
def test_experts_can_be_dreamed_in_and_diagnosed(per_game, capsys):
    run = tokwm_jax.load_run(per_game)
    assert run.imagine(GAMES[1], run.env(GAMES[1]).reset(seed=0)[0], horizon=2).frames.shape == (2, 10, 10, 3)
    assert main(["diagnose", str(per_game), "--steps=64", "--json"]) == 0
    for index, figures in enumerate(json.loads(capsys.readouterr().out)["agent"].values()):
        assert (figures["expert"], figures["routing_accuracy"]) == (index, 1) and figures[
            "frames_to_notice"
        ] < 3


@pytest.mark.slow
def test_the_mixture_finds_its_experts_with_nothing_but_frames_and_rewards(per_game):
    """The second agent is built for other games and budgets, and its task and progress are constants."""

    def run(hidden):
        names = ("minatar:seaquest", GAMES[0]) if hidden else GAMES
        changes = {"games": names, "steps_per_game": 8000 if hidden else 1280}
        config = resolve("quick", SETTINGS | changes | {"adapt.mode": "mixture", "env.actions": "full"})
        weights = pretrained.for_games(pretrained.load(per_game, config), names, 0)
        agent = agents.build(config, list(map(config.game, names)), weights)
        state, rng, chosen = agent.init(KEY), np.random.default_rng(0), []
        state = state._replace(
            params=devices.replicate(state.params), training=devices.replicate(state.training)
        )
        for index, rounds in (0, 40), (1, 3), (0, turns.TRIAL + 1):
            game = config.game(GAMES[index])
            collector = Collector(game, config.env.options(8, 0), agent.initial_carry(8))
            task = Task(np.array(index, np.int32), np.array(True), game.legal)
            if hidden:
                task = Task(np.array(0, np.int32), np.array(False), np.arange(18) < 6)
            for done in range(rounds):
                progress = 0.5 if hidden else done / rounds
                state, metrics, _ = collector.iterate(agent, state, task, 4, progress, rng, KEY)
                chosen.append(metrics["router/expert"])
        learned = [(x.policy, x.plastic["trunk"], x.memory, x.played.sum()) for x in state.params.experts]
        return chosen, learned

    (chosen, learned), hidden = run(hidden=False), run(hidden=True)
    assert chosen == hidden[0] == [0] * 40 + [1] * 3 + [0] * (turns.TRIAL + 1)
    assert same(learned, hidden[1])
    assert {experts.count(tiny(adapt__mode="mixture"), count) for count in (1, 2, 5)} == {8}
    assert [steps for *_, steps in learned] == [41 * 32, 3 * 32, 0]  # an expert on trial only watches


@pytest.mark.release
@pytest.mark.parametrize("variant", ["controls", "rewards"])
def test_a_game_that_only_looks_the_same_gets_an_expert_and_the_first_finds_its_own(variant, tmp_path):
    names = f"{GAMES[0]},{GAMES[0]}:{variant}=reversed,{GAMES[0]}"
    changes = {"games": names, "pretrain.games": GAMES[0], "budgets": "4000,4000,640", "log_every": 32}
    changes |= {"adapt.mode": "mixture", "adapt.experts": 3, "env.actions": "full", "imagine.updates": 1}
    changes |= {"evaluation.episodes": 1, "evaluation.controls": False, "clip_steps": 0}
    flags = [f"--config.{key}={value}" for key, value in changes.items()]
    assert main(["continual", "--config=quick", f"--workdir={tmp_path}", *flags]) == 0
    rows = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    learner = {row["step"]: row["router/expert"] for row in rows}
    for start, end, expert in (0, 4000, 0), (4320, 8000, 1), (8320, 8640, 0):
        assert {index for step, index in learner.items() if start < step <= end} == {expert}


@pytest.mark.slow
def test_a_new_expert_starts_from_the_one_whose_model_fits_best(per_game):
    loaded = saved.load(per_game)
    agent, (trained, other) = loaded.agent, loaded.params.experts
    store = agent.single.empty_replay()
    collector = Collector(loaded.games[0], loaded.config.env.options(8, 0), agent.initial_carry(8))
    rollout = collector.unroll(agent, loaded.params, loaded.task(GAMES[0]), 4, np.random.default_rng(0))
    agent.single.record(agent.view(loaded.params, 0), store, rollout._replace(extras=rollout.extras[0]), 0, 0)
    batch = agent.single.model_learner.sample(store, np.zeros(1, int), np.random.default_rng(0))
    broken = other._replace(plastic=randomised(other.plastic))
    for bank in (trained, broken), (broken, trained):
        assert same(agent._opened(loaded.params._replace(experts=bank), 1, batch).policy, trained.policy)


@pytest.mark.slow
def test_rehearsal_keeps_a_few_starts_and_holds_the_policy_to_its_teacher(per_game, tmp_path):
    changes = {
        "rehearsal__starts": 5,
        "rehearsal__batch": 8,
        "rehearsal__horizon": 2,
        "rehearsal__weight": 30,
    }
    folder = train(tmp_path, f"--pretrained={per_game}", steps_per_game=512, **changes)
    gap = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["policy/imitation_loss"]
    assert 0 < gap < 0.03  # with a weight of 0 it is 0.18
    arrays = checkpoint.Checkpoints(folder / "checkpoints" / "latest").latest().arrays
    starts, replayed = arrays["agent/host/starts/tokens"], arrays["agent/host/replay/rows/tokens"]
    assert starts.shape == (2, 5, 3, 100) and starts[0].any((1, 2)).all() and not replayed[0].any()
    teacher = {name: x for name, x in arrays.items() if name.startswith("agent/training/1/policy")}
    assert same(list(teacher.values()), jax.tree.leaves(saved.load(folder, "after_game_1").params.policy))
