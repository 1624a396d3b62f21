"""The online agent: what lines up, what is frozen and what compiles."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import COUNTING, KEY, make_agent, same, tiny
from tokwm_jax.baselines.random_agent import RandomAgent
from tokwm_jax.core import devices, replay, reward_scale
from tokwm_jax.core.types import AgentState, Task
from tokwm_jax.envs import games
from tokwm_jax.method import model_learning, real_transitions
from tokwm_jax.method.agent import Extras
from tokwm_jax.protocol.collect import Collector
from tokwm_jax.protocol.driver import Driver
from tokwm_jax.runtime import checkpoint

GAMES = [games.load("probe:catch"), games.load("probe:shoot")]


@functools.cache
def agent_with(**changes):
    return make_agent(tiny(**changes), GAMES)


@functools.cache
def initial_weights(agent):
    return devices.replicate(agent.init(KEY)[:2])


def fresh(agent):
    return AgentState(*initial_weights(agent), replay.empty(2, 2, 32, 16))


def task(index):
    return Task(np.array(index, np.int32), np.array(True), GAMES[index].legal)


def play(agent, state, index, length=8):
    player = Collector(GAMES[index], agent.config.env.options(2, 0), agent.initial_carry(2))
    params = devices.first_copy(state.params)
    return player.unroll(agent, params, task(index), length, np.random.default_rng(0))[0]


def train(agent, state, index, rounds=1):
    for _ in range(rounds):
        state, _ = agent.learn(state, play(agent, state, index), task(index), 0.0, KEY)
    return state


@pytest.mark.parametrize(
    ("mode", "adapted"),
    [("lora", {"query", "key", "value", "output", "expand", "contract", "logits"}), ("heads", set())],
)
def test_table_3_frozen_weights_stay_bit_identical(mode, adapted):
    agent = agent_with() if mode == "lora" else agent_with(adapt__mode=mode)
    before, after = fresh(agent).params, train(agent, fresh(agent), 0, rounds=2).params
    assert same(before.tokenizer, after.tokenizer) and same(before.frozen, after.frozen)
    assert set(after.frozen) == {"trunk", "token_head"}
    old, new = (
        checkpoint.named_arrays(model_learning.assemble(p.frozen, p.plastic, 16)) for p in (before, after)
    )
    changed = [name.split("/") for name in old if (old[name] != new[name]).any()]
    assert {tuple(name[-2:]) for name in changed if name[0] in after.frozen} == {
        (x, "kernel") for x in adapted
    }
    assert {name[0] for name in changed} >= {"reward_head", "done_head", "conditioner"}
    assert not any(same(before.policy[part], after.policy[part]) for part in ("trunk", "heads"))


def test_full_mode_trains_the_whole_model_and_not_the_tokenizer():
    agent = agent_with(adapt__mode="full")
    before, after = fresh(agent).params, train(agent, fresh(agent), 0).params
    assert after.frozen == {} and same(before.tokenizer, after.tokenizer)
    assert not any(map(same, jax.tree.leaves(before.plastic), jax.tree.leaves(after.plastic)))


def test_a_policy_step_leaves_the_task_module_untouched(monkeypatch):
    agent = agent_with()
    monkeypatch.setattr(agent.model_learner, "update", lambda batch, state, frozen, key: (state, {}))
    before, after = fresh(agent).params, train(agent, fresh(agent), 0).params
    assert not same(before.policy, after.policy)
    assert same(before._replace(policy=()), after._replace(policy=()))


def test_acting_step_by_step_equals_the_policy_over_the_sequence():
    agent = agent_with()
    params, networks = fresh(agent).params, agent.networks
    rollout = play(agent, fresh(agent), 1, length=12)
    tokens, first = rollout.extras.tokens, rollout.steps.first[:, :-1]
    assert first[:, 1:].any() and GAMES[1].legal[rollout.actions].all()
    padded = (np.pad(x, [(0, 0), (networks.lead_in, 0)] + [(0, 0)] * (x.ndim - 2)) for x in (tokens, first))
    film = networks.film(params.plastic, *padded, np.ones(2, int), np.ones(2, bool))
    decision, _ = jax.jit(networks.decide)(params.policy, tokens, first, film, np.ones((2, 18), bool))
    assert_allclose(rollout.extras.sigma, decision.sigma, rtol=1e-4)


def test_real_transitions_fresh_from_the_policy_have_its_probabilities():
    agent, rng = agent_with(), np.random.default_rng(0)
    state, rollout = fresh(agent), play(agent, fresh(agent), 1, length=24)
    store = agent.learn(state, rollout, task(1), 0.0, KEY)[0].host
    played = real_transitions.sample(agent.networks, real_transitions.RealConfig(16, 4), store, [1], rng)
    played.windows.known[:] = True
    review = jax.jit(functools.partial(real_transitions.review, agent.networks))
    decision, rows = review(
        state.params.plastic, state.params.policy, played, np.tile(GAMES[1].legal, (16, 1))
    )
    now = np.take_along_axis(np.asarray(decision.log_probs), np.asarray(rows.action)[..., None], -1)[
        :, :-1, 0
    ]
    valid = ~np.asarray(rows.first)[:, 1:]
    assert valid.sum() > 20 and np.ptp(now[valid]) > 1e-3
    assert_allclose(now[valid], played.log_prob[valid], atol=1e-5)


def test_the_counting_game_lines_up_and_no_pair_spans_a_reset():
    agent = agent_with()
    state, rng = fresh(agent), np.random.default_rng(0)
    for _ in range(2):  # the second pool cuts episodes off without a `last`
        player = Collector(COUNTING, agent.config.env.options(2, 0), ())
        for _ in range(3):  # the ring wraps
            rollout, _ = player.unroll(RandomAgent(), {}, Task(0, True, COUNTING.legal), 7, rng)
            counts = rollout.steps.frame[:, :-1, 0, :16, 0]
            rollout = rollout._replace(extras=Extras(counts, *np.ones((2, 2, 7))))
            state, _ = agent.learn(state, rollout, task(0), 0.0, KEY)

    learner, start = agent.model_learner, agent.networks.lead_in
    batches = [learner.sample(state.host, np.array([0]), rng) for _ in range(30)]
    batch = jax.tree.map(lambda *parts: np.concatenate(parts), *batches)
    model = model_learning.assemble(state.params.frozen, state.params.plastic, 16)
    _, outcome = jax.jit(learner.predict)(model, reward_scale.initial(2), batch)
    pair = ~np.asarray(outcome.first)
    count, action = batch.rows.tokens[:, start:-1, 0][pair], batch.rows.action[:, start:-1][pair]
    assert 0 < (~pair).sum() < pair.sum()
    assert_array_equal(outcome.tokens[..., 0][pair], count + 1)
    assert_array_equal(outcome.reward[pair], 100 * count + action)
    assert not batch.rows.last[:, start:-1][pair].any()
    assert set(count[outcome.terminal[pair]]) == {2}  # the time limit after count 4 is no termination
    assert set(count[outcome.last[pair]]) == {2, 4}


@pytest.mark.parametrize(("model_games", "policy_games"), [("all", "current"), ("current", "all")])
def test_which_games_are_replayed(model_games, policy_games, monkeypatch):
    agent, seen = agent_with(), {}
    monkeypatch.setattr(agent, "config", tiny(adapt__games=model_games, imagine__games=policy_games))
    for name, learner in [("model", agent.model_learner), ("policy", agent.policy_learner)]:

        def spy(batch, *rest, name=name, update=learner.update):
            seen[name] = np.bincount(getattr(batch, "start", batch).game, minlength=2).tolist()
            return update(batch, *rest)

        monkeypatch.setattr(learner, "update", spy)
    state = train(agent, fresh(agent), 0)
    assert seen == {"model": [8, 0], "policy": [8, 0]}
    train(agent, state, 1)
    shares = {"all": [4, 4], "current": [0, 8]}
    assert seen == {"model": shares[model_games], "policy": shares[policy_games]}


def test_a_new_game_compiles_nothing(tmp_path, monkeypatch):
    agent, compiled = agent_with(), []
    driver = Driver(agent.config, {game.name: game for game in GAMES}, agent, RandomAgent(), tmp_path)

    def note(event, seconds, **details):
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            compiled.append(driver.position.step)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        jax.jit(lambda x: x + 1)(0)  # shows that the listener hears
        driver.run()
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert set(compiled) == {0} and driver.position.step == 128


def test_a_diverged_policy_reports_its_loss_and_does_not_crash():
    agent = agent_with()
    state = fresh(agent)
    broken = state.params._replace(policy=jax.tree.map(lambda x: x * np.nan, state.params.policy))
    state = state._replace(params=broken)
    _, metrics = agent.learn(state, play(agent, state, 0), task(0), 0.0, KEY)
    assert np.isnan(metrics["policy/critic_loss"]) and np.isfinite(metrics["model/loss"])


def test_with_no_id_in_training_there_is_no_aware_mode():
    assert agent_with(conditioner__id_dropout=1).modes == ("agnostic",)
    assert agent_with().modes == ("aware", "agnostic")
