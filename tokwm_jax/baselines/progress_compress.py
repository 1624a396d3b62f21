"""Progress & Compress (Schwarz et al., 2018).

The first half of a game trains a fresh column, which reads the knowledge base's features. The second half
distils that column's policy into the base under Online EWC. The column plays, and the base is evaluated.
"""

import jax
import numpy as np
from jax import Array

from tokwm_jax.baselines import unrolls
from tokwm_jax.baselines.config import BaselinesConfig
from tokwm_jax.baselines.ewc import OnlineEwc
from tokwm_jax.baselines.impala import Budget
from tokwm_jax.baselines.network import Output
from tokwm_jax.baselines.unrolls import LEAD, Unrolls
from tokwm_jax.core import devices, rl, streams
from tokwm_jax.core.types import AgentState, Key, Metrics, Step, Task, Tree


class ProgressCompress(OnlineEwc):
    """Its parameters are the "base", and the "active" column with a frozen copy of the base that it reads.
    Without the copy, compressing would change the very policy that is being compressed."""

    def __init__(self, config: BaselinesConfig, budget: Budget, frame: tuple[int, ...]) -> None:
        super().__init__(config, budget, frame)
        self.weight = config.ewc.compress_weight
        self._compress, self._renew = devices.parallel(self.compress), jax.jit(self._new_column)

    def _new_column(self, base: Tree, key: Key) -> tuple[Tree, Tree]:
        view = unrolls.views(self.initial_carry(1))
        column = self.network.init(key, view, self.network.apply(base, view)[1])
        return {"base": base, "column": column}, self.optimiser.init(column)

    def init_weights(self, key: Key) -> tuple[Tree, Tree]:
        base, training = super().init_weights(key)
        active, optimiser = self._new_column(base, key)
        return {"base": base, "active": active}, training | {"column": optimiser}

    def act(self, params: Tree, carry: Tree, step: Step, task: Task, key: Key) -> tuple[Array, Tree, Output]:
        # Only training tells this agent the game, since its one mode of evaluation is "agnostic".
        return super().act(params["active" if np.any(task.known) else "base"], carry, step, task, key)

    def begin_game(self, state: AgentState, rng: np.random.Generator) -> AgentState:
        base = state.params["base"]
        active, optimiser = devices.replicate(self._renew(devices.first_copy(base), streams.draw_key(rng)))
        training = state.training | {"anchor": self.consolidate(state, base, rng), "column": optimiser}
        return AgentState({"base": base, "active": active}, training, state.host)

    def step(self, batch: Tree, params: Tree, training: Tree, progress: Array) -> tuple[Tree, Tree, Metrics]:
        active = params["active"]
        column, optimiser, metrics = self.descend(
            lambda column: self.loss(active | {"column": column}, batch),
            active["column"],
            training["column"],
            progress,
        )
        return params | {"active": active | {"column": column}}, training | {"column": optimiser}, metrics

    def compress(
        self, batch: Tree, params: Tree, training: Tree, progress: Array
    ) -> tuple[Tree, Tree, Metrics]:
        """The column's policy is the one that played the batch."""

        def loss(base: Tree) -> tuple[Array, Metrics]:
            value = rl.divergence(
                batch.log_probs[:, LEAD:-1], self.outputs(base, batch).log_probs[:, :-1]
            ).sum()
            return self.penalised((value, {"distillation_loss": value}), training["anchor"], base, progress)

        base, optimiser, metrics = self.descend(loss, params["base"], training["optimiser"], progress)
        return params | {"base": base}, training | {"optimiser": optimiser}, metrics

    def update(
        self, state: AgentState, fresh: Unrolls, progress: float, rng: np.random.Generator, is_new: bool
    ) -> tuple[Tree, Tree, Metrics]:
        update = self._update if progress < 0.5 else self._compress
        return update(fresh, state.params, state.training, np.float32(progress))
