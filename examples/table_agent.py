"""An agent from outside the package: Q-learning on a table, with a row for each picture's hash.

    tokwm continual --config probe --config.agent=examples.table_agent:make --workdir runs/table

It keeps nothing in `self` that changes. All of that is in the state, which the driver saves and resumes.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tokwm_jax import Agent, AgentState, Game, Rollout, Step, Task

ROWS, RATE, DISCOUNT, EXPLORATION = 8192, 1.0, 0.5, 0.02


def rows_of(frames: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(frame.tobytes()) % ROWS for frame in frames])


class TableAgent:
    modes: tuple[str, ...] = ("agnostic",)  # it makes no use of a task id

    def __init__(self, actions: int) -> None:
        self.actions = actions

    def init(self, key: Any) -> AgentState:
        # Values start high, so every action gets tried.
        values = np.full((ROWS, self.actions), 2, np.float32)
        return AgentState(params={"values": values}, training={}, host={"visits": np.zeros(ROWS, np.int64)})

    def initial_carry(self, batch: int) -> Any:
        return ()  # no memory of earlier frames

    def act(self, params: Any, carry: Any, step: Step, task: Task, key: Any) -> tuple[np.ndarray, Any, Any]:
        rng, rows = np.random.default_rng(key), rows_of(step.frame)
        values = np.asarray(params["values"])[rows] * (rng.random((len(rows), 1)) > EXPLORATION)
        values = values + 1e-4 * rng.random(values.shape)  # ties fall at random
        return np.where(task.legal, values, -np.inf).argmax(1), carry, ()

    def learn(
        self, state: AgentState, rollout: Rollout, task: Task, progress: float, key: Any
    ) -> tuple[AgentState, dict[str, Any]]:
        values, steps = np.array(state.params["values"]), rollout.steps
        for time in range(rollout.actions.shape[1]):
            # The action of row t has its outcome in row t + 1, unless a new episode starts there.
            real = ~steps.first[:, time + 1]
            now, after = rows_of(steps.frame[:, time]), rows_of(steps.frame[:, time + 1])
            future = values[after][:, task.legal].max(1) * ~steps.terminal[:, time + 1]
            target = steps.reward[:, time + 1] + DISCOUNT * future
            taken = now[real], rollout.actions[real, time]
            values[taken] += RATE * (target[real] - values[taken])
            np.add.at(state.host["visits"], now, 1)
        metrics = {"rows_seen": np.count_nonzero(state.host["visits"])}
        return state._replace(params={"values": values}), metrics


def make(config: Any, games: Sequence[Game]) -> Agent:
    return TableAgent(len(games[0].legal))
