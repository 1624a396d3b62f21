"""The online agent: what lines up, what is frozen and what compiles."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import traffic
from tests.helpers import COUNTING, KEY, assembled, make_agent, same, tiny
from tokwm_jax.baselines.random_agent import RandomAgent
from tokwm_jax.core import devices, replay, reward_scale
from tokwm_jax.core.types import Abilities, AgentState, Step, Task
from tokwm_jax.envs import games
from tokwm_jax.method import model_learning, real_transitions
from tokwm_jax.method.agent import Extras
from tokwm_jax.method.objectives import Model
from tokwm_jax.method.policy_learning import PolicyState
from tokwm_jax.protocol.collect import Collector
from tokwm_jax.protocol.driver import Driver
from tokwm_jax.runtime import checkpoint

pytestmark = pytest.mark.slow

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
    return player.unroll(agent, params, task(index), length, np.random.default_rng(0))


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
    old, new = (checkpoint.named_arrays(assembled(agent, p)) for p in (before, after))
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


def test_the_policys_loss_leaves_the_model_and_the_task_module_untouched():
    """With the model's own rates at 0, only the policy's gradient could move them."""
    rates = {f"adapt__{part}_rate": 0 for part in ("trunk", "token_head", "heads", "conditioner")}
    agent = agent_with(**rates)
    before, after = fresh(agent).params, train(agent, fresh(agent), 0).params
    assert not same(before.policy, after.policy) and same(before.plastic, after.plastic)


def test_a_round_is_its_updates_one_after_another():
    agent = agent_with(adapt__updates=2, imagine__updates=3)
    state = fresh(agent)
    params, optimisers, store = state
    rng, sampled, update = np.random.default_rng(0), [], agent.compiled_update
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            agent, "sample", lambda *given, sample=agent.sample: sampled.append(sample(*given)) or sampled[0]
        )
        patch.setattr(agent, "compiled_update", lambda *given: update(*given[:-1], KEY))
        after, _ = agent.learn(state, play(agent, state, 0, length=24), task(0), 0.0, rng.integers(9, size=2))
    ((places, batches),) = sampled

    model_key, policy_key = jax.random.split(KEY)
    model, step = (
        model_learning.ModelState(params.plastic, optimisers.model, params.scale),
        devices.parallel(agent.model_learner.step),
    )
    for index, key in enumerate(jax.random.split(model_key, 2)):
        model, _ = step(
            jax.tree.map(lambda x, index=index: x[:, index], batches.model), model, params.frozen, key
        )
    policy, step = PolicyState(params.policy, optimisers.policy), devices.parallel(agent.policy_learner.step)
    priorities = {}
    for index, key in enumerate(jax.random.split(policy_key, 3)):
        batch = jax.tree.map(lambda x, index=index: x[:, index], batches.policy)
        policy, _, sigma = step(
            batch, policy, Model(params.frozen, model.plastic, model.scale), np.float32(0), key
        )
        own = [column[8 * index : 8 * index + 8] for column in places]
        assert_array_equal(batch[0].batch.rows.tokens[:, -1], store.rows.tokens[*own])
        priorities |= dict(zip(zip(*own, strict=True), np.asarray(sigma), strict=True))
    for found, expected in zip(
        *map(jax.tree.leaves, (after.training, (model.optimiser, policy.optimiser))), strict=True
    ):
        assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
    assert_allclose([store.priority[place] for place in priorities], list(priorities.values()), rtol=1e-4)


def test_an_iteration_dispatches_once_for_each_step_and_once_for_all_its_updates():
    agent = agent_with(adapt__updates=2, imagine__updates=3)
    player = Collector(GAMES[0], agent.config.env.options(2, 0), agent.initial_carry(2))
    iterate = functools.partial(
        player.iterate, agent, fresh(agent), task(0), 4, 0.0, np.random.default_rng(0), KEY
    )
    iterate()
    # Each step's action comes back, and so do the round's priorities. The metrics do not.
    assert traffic.count(iterate) == {"dispatches": 5, "blocking_transfers": 5}


def test_stepping_the_game_during_the_updates_changes_nothing(monkeypatch):
    agent, ends = agent_with(), []
    for overlap in (True, False):
        monkeypatch.setattr(agent, "abilities", Abilities(overlap=overlap))
        player = Collector(GAMES[1], agent.config.env.options(2, 0), agent.initial_carry(2))
        state, rng, returns = fresh(agent), np.random.default_rng(0), []
        for _ in range(3):
            state, _, ended = player.iterate(agent, state, task(1), 8, 0.0, rng, KEY)
            returns.append(ended)
        ends.append((state, player.step, player.actions, returns))
    assert same(*ends) and any(returns)


def test_one_batch_of_games_and_modes_acts_as_each_would_alone():
    agent, players = agent_with(), [(0, True), (1, False), (1, True)]
    params, frames = fresh(agent).params, play(agent, fresh(agent), 0).steps.frame[0, :3]
    tasks = [
        Task(np.array(index * known, np.int32), np.array(known), GAMES[index].legal)
        for index, known in players
    ]
    step = Step(frames, np.zeros(3, "f"), *np.ones((3, 3), bool))

    def act(task):
        actions, _, extras = agent.act(params, agent.initial_carry(3), step, task, KEY)
        return np.stack([actions, extras.sigma, extras.log_prob])

    alone = np.stack([act(task)[:, row] for row, task in enumerate(tasks)], 1)
    assert_allclose(act(Task(*map(np.stack, zip(*tasks, strict=True)))), alone, rtol=1e-5)
    assert abs(act(tasks[2])[1, 1] - alone[1, 1]) > 1e-4


def test_acting_step_by_step_equals_the_policy_over_the_sequence():
    agent = agent_with()
    params, networks = fresh(agent).params, agent.networks
    rollout = play(agent, fresh(agent), 1, length=12)
    tokens, first = rollout.extras.tokens, rollout.steps.first[:, :-1]
    assert first[:, 1:].any() and GAMES[1].legal[rollout.actions].all()
    padded = (np.pad(x, [(0, 0), (networks.lead_in, 0)] + [(0, 0)] * (x.ndim - 2)) for x in (tokens, first))
    film = networks.see(params.plastic, *padded, np.ones(2, int), np.ones(2, bool))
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
            rollout = player.unroll(RandomAgent(), {}, Task(0, True, COUNTING.legal), 7, rng)
            counts = rollout.steps.frame[:, :-1, 0, :16, 0]
            rollout = rollout._replace(extras=Extras(counts, *np.ones((2, 2, 7)), novel=None))
            state, _ = agent.learn(state, rollout, task(0), 0.0, KEY)

    learner, start = agent.model_learner, agent.networks.lead_in
    batches = [learner.sample(state.host, np.array([0]), rng).windows for _ in range(30)]
    batch = jax.tree.map(lambda *parts: np.concatenate(parts), *batches)
    model = assembled(agent, state.params)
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
    agent, rng = agent_with(), np.random.default_rng(0)
    state = train(agent, fresh(agent), 0)

    def seen(game):
        with monkeypatch.context() as patch:
            patch.setattr(agent, "config", tiny(adapt__games=model_games, imagine__games=policy_games))
            model, policy = agent.sample(state.host, game, rng)[1]
        return [np.bincount(x.game.ravel(), minlength=2).tolist() for x in (model.windows, policy[0].batch)]

    assert seen(0) == [[8, 0], [8, 0]]
    train(agent, state, 1)
    shares = {"all": [4, 4], "current": [0, 8]}
    assert seen(1) == [shares[model_games], shares[policy_games]]


def test_a_new_game_compiles_nothing(tmp_path, monkeypatch):
    agent, compiled = agent_with(), []
    # With no blindfold, every evaluation has the batch of the first.
    driver = Driver(
        tiny(evaluation__controls=False), {game.name: game for game in GAMES}, agent, RandomAgent(), tmp_path
    )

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
