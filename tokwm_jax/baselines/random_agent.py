"""Uniform random play over the legal actions: a baseline, a control and the source of pretraining data."""

import numpy as np

from tokwm_jax.core.types import AgentState, Key, Metrics, Rollout, Step, Task, Tree


class RandomAgent:
    modes: tuple[str, ...] = ("agnostic",)

    def init(self, key: Key) -> AgentState:
        return AgentState({}, {}, {})

    def initial_carry(self, batch: int) -> Tree:
        return ()

    def act(
        self, params: Tree, carry: Tree, step: Step, task: Task, key: Key
    ) -> tuple[np.ndarray, Tree, Tree]:
        return np.random.default_rng(key).choice(np.flatnonzero(task.legal), len(step.frame)), carry, ()

    def learn(
        self, state: AgentState, rollout: Rollout, task: Task, progress: float, key: Key
    ) -> tuple[AgentState, Metrics]:
        return state, {}
