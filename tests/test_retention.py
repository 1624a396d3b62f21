"""What keeps a game without its replay: experts, their router, and rehearsal in dreams."""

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
from tokwm_jax.core import devices, replay
from tokwm_jax.core.types import Task
from tokwm_jax.diagnostics import routing
from tokwm_jax.envs import games
from tokwm_jax.method import experts, losses, pretrained, router
from tokwm_jax.nets.decisions import Decision
from tokwm_jax.protocol.collect import Collector
from tokwm_jax.runs import agents, saved
from tokwm_jax.runs.config import resolve
from tokwm_jax.runtime import checkpoint
from tokwm_jax.tokenizers import kinds

GAMES = ("minatar:breakout", "minatar:freeway")
SETTINGS = SMALL | {"clip_steps": 0, "adapt.updates": 1, "imagine.updates": 1, "adapt.spare": 1}


def test_surprise_is_that_of_each_places_own_counts():
    memory = router.observe(router.blank(2, 10), np.array([[[0, 1], [0, 2], [0, 2], [3, 2]]]), 20.0)
    expected = -math.log(0.999 * 0.75 + 1e-4) - math.log(0.999 * 0.25 + 1e-4), 2 * math.log(1e4)
    assert_allclose(router.surprise(memory, np.array([[0, 1], [1, 0]])), expected, rtol=1e-5)
    assert memory[1:] == (20, 2)
    assert_allclose(router.observe(memory, np.zeros((1, 1, 2), int), 10.0)[1:], (19, 1.9), rtol=1e-6)


@pytest.mark.parametrize(
    ("found", "usual", "chosen"),
    [
        ([99, 99, 99], [0, 0, 0], 0),
        ([29, 99, 99], [10, 0, 0], 0),  # one unseen token of ten codes costs 9.2
        ([30, 99, 99], [10, 0, 0], 1),
        ([30, 60, 99], [10, 90, 0], 1),  # a young expert keeps its game
        ([12, 60, 99], [10, 90, 0], 0),  # and an old game that returns finds its own
        ([50, 40, 60], [10, 10, 10], 1),  # no room for another
    ],
)
def test_an_expert_is_opened_only_when_none_explains_the_play(found, usual, chosen):
    memories = [router.Memory(np.ones((2, 10)), x, 0) for x in usual]
    assert router.choose(memories, np.zeros((1, 1, 2), int), np.array(found)) == chosen


@pytest.mark.parametrize(("strange", "usual_novelty", "chosen"), [(1, 0, 0), (2, 0, 1), (3, 0.3, 0)])
def test_a_sprite_in_a_new_place_opens_an_expert_if_most_environments_show_one(
    strange, usual_novelty, chosen
):
    tokens = np.zeros((3, 4, 2), int)
    tokens[:strange, :, 0] = 1
    memories = [router.Memory(np.eye(10)[[0, 0]], 10, usual_novelty), router.blank(2, 10)]
    assert router.choose(memories, tokens, np.array([10, 99])) == chosen


def test_a_game_that_shares_an_earlier_ones_expert_is_not_rightly_routed():
    store = replay.empty(2, 1, 8, 2)
    memory = router.observe(router.blank(2, 10), store.rows.tokens[0], 1.0)
    bank = experts.Bank({}, {}, (experts.Expert({}, {}, (), {}, memory, np.array([8, 8])),))
    figures = routing.examine(bank, kinds.make(tiny()), store, np.random.default_rng(0))
    assert [(x["routing_accuracy"], x["frames_to_notice"]) for x in figures] == [(1, 1), (0, None)]


@pytest.mark.parametrize(("misfits", "chosen"), [([0.16, 0.15], 0), ([1, 0.6, 2], 0), ([1, 0.45, 0.3], 2)])
def test_an_earlier_expert_is_copied_only_when_it_halves_the_loss(misfits, chosen):
    assert experts.source(np.array(misfits)) == chosen


def test_evidence_fades_by_half_a_frame_and_ends_with_an_episode():
    surprises = np.array([[[0, 8], [3, 0], [3, 0], [0, 1]]] * 2, np.float32)
    first = np.array([[1, 0, 0, 0], [1, 1, 0, 1]], bool)
    assert routing.routes(surprises, first).tolist() == [[0, 0, 1, 1], [0, 1, 1, 0]]


def test_imitation_is_the_teachers_divergence_and_half_the_squared_gap():
    teacher, pupil = (
        Decision(np.log(p), np.array(v), None) for p, v in [([0.5, 0.5], 3.0), ([0.25, 0.75], 1.0)]
    )
    assert_allclose(losses.imitation(teacher, pupil), 0.5 * math.log(4 / 3) + 2, rtol=1e-6)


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
def test_the_mixture_opens_an_expert_for_a_new_game_and_finds_the_old_one_whatever_it_is_told(per_game):
    config = resolve("quick", SETTINGS | {"adapt.mode": "mixture"})
    played = [games.load(name) for name in GAMES]
    agent = agents.build(config, played, pretrained.for_games(pretrained.load(per_game, config), GAMES, 0))

    def run(lie):
        state, rng, chosen = agent.init(KEY), np.random.default_rng(0), []
        state = state._replace(
            params=devices.replicate(state.params), training=devices.replicate(state.training)
        )
        for index, rounds in (0, 40), (1, 3), (0, 3):
            collector = Collector(played[index], config.env.options(8, 0), agent.initial_carry(8))
            task = Task(np.array(index ^ lie, np.int32), np.array(True), played[index].legal)
            for done in range(rounds):
                state, metrics, _ = collector.iterate(
                    agent, state, task, 4, 0.5 if lie else done / rounds, rng, KEY
                )
                chosen.append(metrics["router/expert"])
        return chosen, [expert._replace(played=None) for expert in state.params.experts]

    honest, misled = run(lie=False), run(lie=True)
    assert honest[0] == [0] * 40 + [1] * 3 + [0] * 3 and same(honest[1], misled[1])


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
