"""The driver and evaluation, with an agent that needs no compiling."""

import dataclasses
import json
import os
import shutil
import signal
from unittest.mock import Mock

import numpy as np
import pytest

from tests.helpers import COUNTING, CountingPool, tiny
from tokwm_jax.analysis import runs
from tokwm_jax.baselines.random_agent import RandomAgent
from tokwm_jax.cli.main import main
from tokwm_jax.core import devices
from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.core.types import Abilities, AgentState, EnvOptions, Task
from tokwm_jax.envs import games
from tokwm_jax.protocol.driver import Driver
from tokwm_jax.protocol.evaluate import PATIENCE, Match, play, play_held
from tokwm_jax.runs import work
from tokwm_jax.runs.config import resolve
from tokwm_jax.runtime import checkpoint, clock, interrupt


class Hashing(RandomAgent):
    """Its weights are a hash of all that it was trained on, and its actions depend on them and its carry."""

    modes = ("aware", "agnostic")

    def __init__(self, on_act=lambda step, task: None):
        self.on_act, self.lessons = on_act, []

    def init(self, key):
        return AgentState({"hash": np.array(0, np.int32)}, {}, {"rollouts": np.zeros(1, np.int64)})

    def initial_carry(self, batch):
        return np.zeros(batch, np.int32)

    def act(self, params, carry, step, task, key):
        self.on_act(step, task)
        carry, legal = np.asarray(carry) + 1, np.flatnonzero(task.legal)
        return legal[(carry + int(params["hash"]) + int(key[0] % 97)) % len(legal)], carry, carry

    def learn(self, state, rollout, task, progress, key):
        self.lessons.append((int(task.game), rollout.actions.size, progress))
        state.host["rollouts"] += 1
        value = int(checkpoint.digest((state, rollout, key))[:7], 16)
        return state._replace(params={"hash": devices.replicate(np.array(value, np.int32))}), {
            "loss": value % 7
        }


def run(folder, agent=None, **changes):
    config = tiny(
        **{"steps_per_game": 40, "evaluation__every": 30, "env__renew_every": 32, "log_every": 1000} | changes
    )
    folder.mkdir(exist_ok=True)
    played = {name: games.load(name) for name in config.distinct_games}
    facts = Driver(config, played, agent or Hashing(), RandomAgent(), folder).run()
    return facts, [json.loads(line) for line in (folder / "evaluations.jsonl").read_text().splitlines()]


def test_evaluation_takes_one_episode_from_each_environment_however_long():
    env, only_noop = COUNTING.make(EnvOptions(4, 0, 0, 99, False)), np.arange(18) == 0
    play(RandomAgent(), {}, [match := Match(env, Task(0, False, only_noop))], np.random.default_rng(0))
    played = match.played
    # The first environment could finish twice before the last does once.
    assert played.returns == [300, 1000, 2100, 3600] and played.steps == 3 + 5 + 7 + 9
    assert played.cut(7) == [False, False, False, True]  # the third is ended by the game at that step


class Mixing(RandomAgent):
    """Counts its steps in its carry, and plays that count plus the game's index."""

    abilities = Abilities(mixed_batches=True)

    def __init__(self):
        self.shown = []

    def initial_carry(self, batch):
        return {"own": np.arange(batch), "time": np.array(0)}

    def act(self, params, carry, step, task, key):
        self.shown.append((step.frame[:, 0, 0, 0].tolist(), step.first.tolist()))
        actions = (np.asarray(carry["own"]) + int(carry["time"]) + task.game) % 18
        return actions, carry | {"time": np.asarray(carry["time"]) + 1}, ()


def counting(size, game=0, **more):
    return Match(COUNTING.make(EnvOptions(size, 0, 0, 99, False)), Task(game, True, COUNTING.legal), **more)


@pytest.mark.parametrize("mixed", [True, False])
def test_the_blindfold_shows_unbroken_recordings_in_place_of_the_screen(mixed):
    agent, sighted = Mixing(), counting(1, record=(2, 9))
    agent.abilities = Abilities(mixed_batches=mixed)
    play(agent, {}, [sighted, counting(2, blindfold=sighted)], np.random.default_rng(0))
    seen = [(frames[-1], first[-1]) for frames, first in agent.shown[-5:]]
    assert seen == [(0, True), (1, False), (2, False), (0, True), (1, False)]


def test_all_matches_share_one_call_a_step_in_a_batch_that_shrinks():
    agent, matches = Mixing(), [counting(12), counting(7, game=5)]
    play(agent, {}, matches, np.random.default_rng(0))
    # The longest episode has 25 steps. After 5 steps 15 players are left, and after 13 only 7.
    assert [len(first) for _, first in agent.shown] == [19] * 5 + [16] * 8 + [8] * 12
    for match, offset in zip(matches, (0, 12 + 5), strict=True):
        expected = [sum(100 * t + (offset + i + t) % 18 for t in range(3 + 2 * i)) for i in range(match.size)]
        assert match.played.returns == expected


def test_the_held_control_scores_the_best_legal_action_on_fresh_episodes():
    sizes = []

    def make(size):
        sizes.append(size)
        env = COUNTING.make(EnvOptions(size, 0, 0, 99, False))
        env.length[:] = env.count[:] = 3
        return env

    played = play_held(make, np.isin(np.arange(18), [2, 5, 9]), 2)
    assert played.returns == [327, 327] and sizes == [6, 2] and played.steps == 24


def test_the_held_control_finds_an_action_whose_first_episodes_earn_nothing():
    pools = []

    class Unlucky(CountingPool):
        def step(self, actions, ids=None):
            pays = (actions == 5) & (len(pools) > 3)
            return super().step(actions, ids)._replace(reward=pays.astype(np.float32))

    def make(size):
        pools.append(Unlucky(EnvOptions(size, 0, 0, 99, False)))
        pools[-1].length[:] = pools[-1].count[:] = 3
        return pools[-1]

    assert play_held(make, np.isin(np.arange(18), [2, 5, 9]), 8).returns == [3] * 8


def test_a_held_action_that_earns_nothing_is_cut_off():
    class Endless(CountingPool):
        def step(self, actions, ids=None):
            self.length[:] = 10**6
            return super().step(actions, ids)._replace(reward=np.zeros(1, np.float32))

    played = play_held(lambda size: Endless(EnvOptions(size, 0, 0, 99, False)), np.arange(18) == 0, 1)
    assert played.returns == [0] and played.steps == PATIENCE


def test_the_schedule(tmp_path):
    agent = Hashing()
    facts, rows = run(tmp_path, agent, cycles=2)
    assert agent.lessons == [
        (game, *lesson) for game in (0, 1, 0, 1) for lesson in [(16, 0), (16, 0.4), (8, 0.8)]
    ]
    assert facts["online_steps"] == 160 and facts["resumed_at"] == []
    for game in ("probe:catch", "probe:shoot"):
        for mode in ("aware", "agnostic"):
            found = [
                (r["step"], r["tasks_done"], r["boundary"])
                for r in rows
                if (r["game"], r["mode"]) == (game, mode)
            ]
            assert found == [
                (0, 0, True), (32, 0, False), (40, 1, True), (72, 1, False), (80, 2, True),
                (96, 2, False), (120, 3, True), (152, 3, False), (160, 4, True),
            ]  # fmt: skip
    blind = [(row["step"], row["game"][6:]) for row in rows if row["mode"] == "blindfolded"]
    assert blind == [(40, "catch"), (80, "shoot"), (120, "catch"), (160, "shoot")]
    for control in ("random", "held"):
        assert [row["step"] for row in rows if row["mode"] == control] == [0, 0]


def test_each_game_can_have_a_budget_of_its_own(tmp_path):
    agent, changes = Hashing(), {"budgets": "24, 8", "cycles": 2, "steps_per_game": 64}
    facts, rows = run(tmp_path, agent, **changes)
    assert agent.lessons == [(0, 16, 0), (0, 8, 2 / 3), (1, 8, 0)] * 2 and facts["online_steps"] == 64
    places = sorted({(row["step"], row["tasks_done"], row["boundary"]) for row in rows})
    assert places == [(0, 0, True), (24, 1, True), (32, 2, True), (56, 3, True), (64, 4, True)]
    config = tiny(**changes, evaluation__every=30)
    assert work.evaluation(config)[0] == sum(len(row["returns"]) for row in rows)
    assert config.most_steps_in_a_game == 48

    (tmp_path / "config.json").write_text(json.dumps(dataclasses.asdict(config)))
    logs = runs.read(tmp_path)
    assert logs.boundaries == [0, 24, 32, 56, 64] and logs.finished
    assert {logs.games_trained(row) for row in logs.evaluations} == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budgets": "8"}, "a number for each of the 2 games"),
        ({"budgets": [8, 0]}, "budgets must be at least 1"),
        ({"budgets": "8,9"}, "multiple of env.count"),
        ({"budgets": "8,many"}, "whole number, got 'many'"),
        ({"steps_per_game": "8,16"}, "`budgets` takes one for each game"),
    ],
)
def test_budgets_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        tiny(**changes)


def test_steps_per_game_is_refused_where_inherited_budgets_would_overrule_it():
    with pytest.raises(InputError, match="would have no effect"):
        resolve("smoke", {"steps_per_game": 32}, stored={"budgets": [8, 8]})


def test_a_game_just_trained_and_its_blindfold_can_get_more_episodes(tmp_path):
    _, rows = run(tmp_path, evaluation__just_trained_episodes=7)
    more = [(row["step"], row["game"][6:], row["mode"]) for row in rows if len(row["returns"]) == 7]
    assert more == [
        (*place, mode) for place in [(40, "catch"), (80, "shoot")] for mode in ("aware", "blindfolded")
    ]


def test_the_last_evaluation_and_the_floors_can_get_more_episodes(tmp_path):
    _, rows = run(tmp_path, evaluation__final_episodes=7)
    for row in rows:
        assert (len(row["returns"]) == 7) == (row["step"] == 80 or row["mode"] in ("random", "held"))


def test_the_best_checkpoint_is_the_best_evaluations(tmp_path):
    facts, rows = run(tmp_path)
    score = {row["step"]: 0 for row in rows}
    for row in rows:
        if row["mode"] == "aware":
            score[row["step"]] += (
                np.mean(row["returns"]) / {"probe:catch": 10, "probe:shoot": 100}[row["game"]] / 2
            )
    best = checkpoint.read(tmp_path / "checkpoints" / "best").facts
    assert best == {"step": max(score, key=score.get)}
    assert (
        checkpoint.digest(checkpoint.read(tmp_path / "checkpoints" / "after_game_2").arrays)
        == facts["weights_sha256"]
    )


def test_no_id_reaches_an_agnostic_evaluation(tmp_path):
    tasks = set()
    run(
        tmp_path,
        Hashing(lambda step, task: tasks.add((bool(task.known), int(task.game), int(task.legal.sum())))),
    )
    assert tasks == {(True, 0, 3), (True, 1, 4), (False, 0, 3), (False, 0, 4)}


def test_saving_and_evaluating_do_not_change_training(tmp_path):
    plain, _ = run(tmp_path / "plain", evaluation__every=0, evaluation__controls=False)
    busy, _ = run(tmp_path / "busy", evaluation__every=1, save_seconds=0, evaluation__episodes=3)
    other, _ = run(tmp_path / "other", seed=1)
    assert plain["weights_sha256"] == busy["weights_sha256"] != other["weights_sha256"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_run_stopped_again_and_again_ends_as_an_unbroken_one(number, tmp_path):
    expected, expected_rows = run(tmp_path / "unbroken")
    stops = 0
    while True:
        acts = iter(range(10**6))

        def send(step, task, acts=acts):
            if next(acts) == 60 + number:
                os.kill(os.getpid(), number)

        try:
            with interrupt.deferred_signals():
                facts, rows = run(tmp_path / "broken", Hashing(send))
            break
        except interrupt.Interrupted as stop:
            assert stop.number == number
            stops += 1
    assert stops == len(facts["resumed_at"]) > 3
    assert rows == expected_rows and facts | {"resumed_at": []} == expected


def test_a_crash_at_any_rollout_costs_nothing(tmp_path):
    class Crashing(Hashing):
        def learn(self, *arguments):
            if self.lessons:
                raise MemoryError
            return super().learn(*arguments)

    expected, expected_rows = run(tmp_path / "unbroken")
    for _ in range(5):
        with pytest.raises(MemoryError):
            run(tmp_path / "broken", Crashing(), save_seconds=0)
    facts, rows = run(tmp_path / "broken")
    assert facts["resumed_at"] == [16, 32, 40, 56, 72]
    assert rows == expected_rows and facts["weights_sha256"] == expected["weights_sha256"]
    assert (tmp_path / "broken" / "metrics.jsonl").read_text() == (
        tmp_path / "unbroken" / "metrics.jsonl"
    ).read_text()


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    class Diverging(Hashing):
        def learn(self, *arguments):
            return super().learn(*arguments)[0], {
                "policy/critic_loss": np.nan if len(self.lessons) == 2 else 1
            }

    with pytest.raises(RunError, match="policy/critic_loss not finite at step 32"):
        run(tmp_path, Diverging(), save_seconds=0)
    assert checkpoint.Checkpoints(tmp_path / "checkpoints" / "latest").latest().facts["step"] == 16


def test_results_are_never_overwritten_for_want_of_a_file(tmp_path):
    run(tmp_path)
    path = tmp_path / "evaluations.jsonl"
    results = path.read_text()
    (tmp_path / "metrics.jsonl").unlink()  # which a run can do without
    run(tmp_path)
    path.write_text(results[:200])
    with pytest.raises(InputError, match="when the run was saved"):
        run(tmp_path)
    first, second, *rest = results.splitlines()
    path.write_text("\n".join([first, "", *rest, second]))  # as many rows, but one is out of its place
    with pytest.raises(InputError, match="are not those that the run saved"):
        run(tmp_path)
    path.write_bytes(results.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    run(tmp_path)
    assert path.read_text() == results
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(InputError, match="is gone"):
        run(tmp_path)
    assert path.read_text() == results


def test_the_random_agent_runs_through_the_same_driver(tmp_path):
    _, rows = run(tmp_path, RandomAgent(), evaluation__controls=False)
    assert {row["mode"] for row in rows} == {"agnostic"} and rows[-1]["step"] == 80


@pytest.mark.parametrize(("leaf", "message"), [(np.zeros(2), "params/w is float64"), (3, "must be an array")])
def test_a_state_that_could_not_resume_exactly_is_refused(leaf, message, tmp_path):
    agent = RandomAgent()
    agent.init = lambda key: AgentState({"w": leaf}, {}, {})
    with pytest.raises(InputError, match=message):
        run(tmp_path, agent)


def test_the_dry_runs_count_of_episodes_is_the_logs(tmp_path):
    cases = [(30, 0, True), (0, 7, True), (1, 3, False), (40, 0, True), (7, 5, True)]
    for index, (every, closely, controls) in enumerate(cases):
        changes = {"evaluation__every": every, "evaluation__just_trained_episodes": closely}
        changes |= {"evaluation__controls": controls, "steps_per_game": 40, "cycles": 1 + index % 2}
        _, rows = run(tmp_path / str(index), **changes)
        assert work.evaluation(tiny(**changes))[0] == sum(len(row["returns"]) for row in rows)


def test_a_time_limit_saves_and_the_clock_adds_up_over_the_parts(tmp_path, monkeypatch):
    expected, _ = run(tmp_path / "unbroken")
    now, timers = [0.0], []
    monkeypatch.setattr(clock, "monotonic", lambda: now[0])
    monkeypatch.setattr(interrupt.threading, "Timer", lambda *given: timers.append(given) or Mock())

    class Slow(Hashing):
        def learn(self, *arguments):
            now[0] += 100
            if len(self.lessons) == 3:
                timers[0][1](*timers[0][2])
            return super().learn(*arguments)

    with pytest.raises(interrupt.Interrupted) as stop, interrupt.deferred_signals(), interrupt.time_limit(10):
        run(tmp_path / "broken", Slow())
    assert stop.value.status == 75 and timers[0][0] == 570
    facts, _ = run(tmp_path / "broken", Slow())
    assert facts == expected | {"resumed_at": [56]}
    assert clock.Clock(tmp_path / "broken").seconds == {"training": 600, "evaluation": 0, "saving": 0}


def test_an_agents_metric_does_not_replace_the_step_or_the_game(tmp_path):
    agent = RandomAgent()
    agent.learn = lambda state, *rest: (state, {"step": -1, "game": 2})
    run(tmp_path, agent)
    row = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert [row[name] for name in ("step", "game", "agent/step", "agent/game")] == [40, "probe:catch", -1, 2]


@pytest.mark.slow
def test_a_game_that_is_only_scored_gets_no_id_no_training_and_its_own_table(tmp_path, capsys):
    settings = {
        "agent": "examples.table_agent:make",
        "games": "probe:catch",
        "evaluation.games": "probe:dodge",
    }
    command = ["continual", "--config=smoke", *(f"--config.{key}={x}" for key, x in settings.items())]
    assert main([*command, f"--workdir={tmp_path}"]) == 0
    assert main(["report", str(tmp_path)]) == 0 and "never trained on" in capsys.readouterr().out
    rows = [json.loads(line) for line in (tmp_path / "evaluations.jsonl").read_text().splitlines()]
    own = [(row["step"], row["mode"]) for row in rows if row["game"] == "probe:dodge"]
    assert own == [(0, "random"), (0, "held"), (0, "agnostic"), (64, "agnostic")]
    assert "dodge" not in (tmp_path / "metrics.jsonl").read_text()
    assert main(["report", str(tmp_path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["untrained"]["probe:dodge"]["final"]["mean"] == np.mean(rows[-1]["returns"])
    assert list(found["scores"]) == ["probe:catch"]
    assert main([*command, "--dry-run", "--json", f"--workdir={tmp_path / 'new'}"]) == 0
    assert json.loads(capsys.readouterr().out)["evaluation_episodes"] == sum(
        len(row["returns"]) for row in rows
    )
    assert main(["evaluate", str(tmp_path), "--games=probe:shoot", "--json", "--trust-code"]) == 0
    assert json.loads(capsys.readouterr().out)["games"]["probe:shoot"]["mode"] == "agnostic"
