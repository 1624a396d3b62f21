"""What the driver relies on, for every agent, one from outside the package included."""

import json

import numpy as np
import pytest

import tokwm_jax
from tests.helpers import make_agent, tiny
from tokwm_jax.baselines.random_agent import RandomAgent
from tokwm_jax.cli.main import main
from tokwm_jax.core import streams
from tokwm_jax.envs import games
from tokwm_jax.protocol.driver import Driver
from tokwm_jax.runs import agents
from tokwm_jax.runs.checked import Checked
from tokwm_jax.runtime import checkpoint

EXAMPLE = "examples.table_agent:make"


class Watched:
    """Passes everything on, checks the actions, and crashes at one rollout."""

    def __init__(self, agent, crash_at=None):
        self.agent, self.crash_at, self.steps = agent, crash_at, 0

    def __getattr__(self, name):
        return getattr(self.agent, name)

    def act(self, params, carry, step, task, key):
        result = self.agent.act(params, carry, step, task, key)
        legal = np.broadcast_to(task.legal, (len(step.first), 18))  # an evaluation may mix games
        assert result[0].shape == step.first.shape and legal[np.arange(len(legal)), result[0]].all()
        return result

    def learn(self, state, rollout, *rest):
        if self.steps == self.crash_at:
            raise MemoryError
        self.steps += rollout.actions.size
        return self.agent.learn(state, rollout, *rest)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*agents.NAMES, EXAMPLE])
def test_legal_actions_the_exact_budget_an_exact_resume_and_no_leak_from_evaluation(name, tmp_path):
    config = tiny(agent=name, steps_per_game=48, env__unroll=3, evaluation__controls=False)
    played = {game: games.load(game) for game in config.games}
    agent = (make_agent if name == "tokwm" else agents.build)(config, list(played.values()))

    def run(folder, watched, **changes):
        (tmp_path / folder).mkdir(exist_ok=True)
        own = tiny(agent=name, steps_per_game=48, env__unroll=3, evaluation__controls=False, **changes)
        return Driver(own, played, watched, RandomAgent(), tmp_path / folder).run()

    expected = run("unbroken", watched := Watched(agent))
    assert watched.steps == expected["online_steps"] == 96
    untrained = checkpoint.digest(agent.init(streams.key(0, "agent")).params)
    assert (expected["weights_sha256"] == untrained) == (name == "random")

    driver_save = Driver._save
    with pytest.MonkeyPatch.context() as patch:  # in the second game, and within an unroll
        patch.setattr(Driver, "_save", lambda driver: driver.position.step == 66 and driver_save(driver))
        with pytest.raises(MemoryError):
            run("broken", Watched(agent, crash_at=72), save_seconds=0, evaluation__every=24)
    found = run("broken", Watched(agent), evaluation__every=24)
    assert found["resumed_at"] == [66] and found["weights_sha256"] == expected["weights_sha256"]


@pytest.mark.slow
def test_the_example_agent_learns_from_the_command_line_and_loads_again(tmp_path, capsys):
    changes = {"agent": EXAMPLE, "games": "probe:catch", "steps_per_game": 4000, "evaluation.episodes": 20}
    overrides = [f"--config.{key}={value}" for key, value in changes.items()]
    assert main(["continual", "--config", "probe", "--workdir", str(tmp_path), *overrides]) == 0
    capsys.readouterr()
    assert main(["evaluate", str(tmp_path), "--json", "--trust-code"]) == 0
    assert json.loads(capsys.readouterr().out)["games"]["probe:catch"]["mean"] > 8
    with pytest.raises(tokwm_jax.InputError, match="has no world model"):
        tokwm_jax.load_run(tmp_path, trust_code=True).dream_env("probe:catch")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere:make", "cannot import nowhere"),
        ("examples.table_agent:mak", "did you mean 'make'?"),
        ("examples.table_agent:rows_of", "(config, games) failed: TypeError"),
        ("builtins:slice", "it lacks modes, init"),
        ("examples/table_agent.py:make", "named module:factory"),
    ],
)
def test_a_faulty_agent_is_named_and_claims_no_folder(name, message, tmp_path, capsys):
    assert (
        main(["continual", "--config=probe", f"--config.agent={name}", f"--workdir={tmp_path / 'run'}"]) == 2
    )
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([0, 1], "act gave 1, and the legal actions are"),
        ([3.5, 0], "act gave 3.5"),
        ([0], "must give 2 actions"),
    ],
)
def test_a_users_wrong_actions_are_named(actions, message):
    agent, no = RandomAgent(), np.zeros(2, bool)
    agent.act = lambda *given: (actions, (), ())
    step, task = tokwm_jax.Step(no, no, no, no, no), tokwm_jax.Task(0, True, games.load("probe:catch").legal)
    with pytest.raises(tokwm_jax.InputError, match=f"mine:make: .*{message}"):
        Checked(agent, "mine:make").act({}, (), step, task, None)


@pytest.mark.parametrize(
    ("host", "message"),
    [
        ({"a": np.zeros(3)}, r"host/a from \(2,\) to \(3,\)"),
        ({"a": np.zeros(2), "b": 1}, "host/b from absent"),
    ],
)
def test_a_users_state_may_not_change_its_shape(host, message):
    agent = RandomAgent()
    agent.learn = lambda state, *rest: (state._replace(host=host), {})
    with pytest.raises(tokwm_jax.InputError, match=message):
        Checked(agent, "mine:make").learn(tokwm_jax.AgentState({}, {}, {"a": np.zeros(2)}), *[None] * 4)
