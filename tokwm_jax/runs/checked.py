"""Holds a user's agent to its contract, so that a slip stops the run and does not bend its numbers."""

from typing import Any

import jax
import numpy as np

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Agent, AgentState, Key, Metrics, Rollout, Step, Task, Tree


def _shapes(state: AgentState) -> dict[str, tuple[int, ...]]:
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): np.shape(leaf) for path, leaf in leaves}


class Checked:
    def __init__(self, agent: Agent, name: str) -> None:
        self._agent, self._name, self.modes = agent, name, agent.modes

    def init(self, key: Key) -> AgentState:
        return self._agent.init(key)

    def initial_carry(self, batch: int) -> Tree:
        return self._agent.initial_carry(batch)

    def act(self, params: Tree, carry: Tree, step: Step, task: Task, key: Key) -> tuple[Any, Tree, Tree]:
        chosen, carry, extras = self._agent.act(params, carry, step, task, key)
        actions, legal = np.asarray(chosen), np.flatnonzero(task.legal)
        if actions.shape != step.first.shape:
            raise InputError(
                f"{self._name}: act must give {len(step.first)} actions, got shape {actions.shape}"
            )
        if (wrong := ~np.isin(actions, legal)).any():
            raise InputError(
                f"{self._name}: act gave {actions[wrong][0]}, and the legal actions are {legal.tolist()}"
            )
        return actions.astype(np.int32), carry, extras

    def learn(
        self, state: AgentState, rollout: Rollout, task: Task, progress: float, key: Key
    ) -> tuple[AgentState, Metrics]:
        before = _shapes(state)
        state, metrics = self._agent.learn(state, rollout, task, progress, key)
        after = _shapes(state)
        if changed := [name for name in before | after if before.get(name) != after.get(name)]:
            name = changed[0]
            raise InputError(
                f"{self._name}: learn changed {name} from {before.get(name, 'absent')} to "
                f"{after.get(name, 'absent')}. A resume would lose that; give it its final shape in init"
            )
        return state, metrics
