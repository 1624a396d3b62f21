"""The policy's update, on the sum of its objectives.

Only the policy tree is differentiated, so no gradient of it can reach the task module or the model.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from tokwm_jax.core import devices, optim
from tokwm_jax.core.replay import Places, Replay
from tokwm_jax.core.types import Key, Metrics, Tree
from tokwm_jax.method.objectives import Model, Objective
from tokwm_jax.method.policy_config import PolicyLearningConfig
from tokwm_jax.nets.decisions import temperature

PolicyBatch = tuple[Any, ...]  # one for each objective
PolicyLoss = Callable[[Model, Tree], tuple[Array, Metrics]]


class PolicyState(NamedTuple):
    policy: Tree
    optimiser: Tree


class PolicyLearner:
    def __init__(self, config: PolicyLearningConfig, objectives: Sequence[Objective]) -> None:
        self.config, self.objectives = config, objectives
        groups = {"trunk": (config.rate, config.weight_decay), "heads": (config.rate, 0.0)}
        self.optimiser = optim.GroupedAdamW(groups, config.clip, kind=config.optimiser)

    def sample(
        self, store: Replay, games: np.ndarray, rng: np.random.Generator, batches: int = 1
    ) -> tuple[Places | None, PolicyBatch]:
        """Also says where the first objective's rows lie."""
        places, drawn = zip(
            *(part.sample(store, games, rng, batches) for part in self.objectives), strict=True
        )
        return places[0], drawn

    def step(
        self,
        batch: PolicyBatch,
        state: PolicyState,
        model: Model,
        progress: Array,
        key: Key,
        also: PolicyLoss | None = None,
    ) -> tuple[PolicyState, Metrics, Array | None]:
        """Also returns the new priorities of those rows."""
        pairs = zip(self.objectives, batch, strict=True)
        prepared = [objective.prepare(own, model, state.policy, key) for objective, own in pairs]

        def loss(policy: Tree) -> tuple[Array, tuple[Metrics, Array | None]]:
            (value, metrics, priority), *others = (part(policy) for part in prepared)
            for other in others:
                value, metrics = value + other.value, metrics | other.metrics
            if also:
                more, figures = also(model, policy)
                value, metrics = value + more, metrics | figures
            return value, (metrics, priority)

        factor = optim.cosine_factor(progress, self.config.cosine_periods)
        policy, optimiser, metrics, priority = self.optimiser.descend(
            loss, state.policy, state.optimiser, factor
        )
        metrics["rate"] = self.config.rate * factor
        if "log_temperature" in policy["heads"]:  # a family need not use our heads
            metrics["temperature"] = temperature(policy["heads"]["log_temperature"])
        return PolicyState(policy, optimiser), metrics, None if priority is None else devices.gather(priority)
