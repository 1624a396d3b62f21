"""CLEAR (Rolnick et al., 2019): V-trace on fresh and replayed play, and cloning of the replayed policy."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.baselines import unrolls
from tokwm_jax.baselines.config import ClearConfig
from tokwm_jax.baselines.impala import Impala, actor_critic_loss
from tokwm_jax.baselines.network import Output
from tokwm_jax.baselines.unrolls import LEAD, Unrolls
from tokwm_jax.core import rl
from tokwm_jax.core.types import AgentState, Metrics, Tree
from tokwm_jax.runtime import hosts


def cloning_loss(config: ClearConfig, output: Output, stored: Unrolls) -> Array:
    """Summed over the batch. `output` is [N, T + 1]; the last row has no stored output."""
    policy = rl.divergence(stored.log_probs[:, LEAD:-1], output.log_probs[:, :-1]).sum()
    value = jnp.square(output.value[:, :-1] - stored.value[:, LEAD:-1]).sum()
    return config.policy_weight * policy + config.value_weight * value


class Clear(Impala):
    def stores(self) -> dict[str, int]:
        size = int(self.config.clear.reservoir * self.budget.steps_per_game) // self.config.impala.unroll
        return super().stores() | {"reservoir": hosts.share(max(size, 1))}

    def loss(self, params: Tree, batch: Tree) -> tuple[Array, Metrics]:
        fresh, replayed = batch
        value, metrics = super().loss(params, fresh)
        output = self.outputs(params, replayed)
        cloning = cloning_loss(self.config.clear, output, replayed)
        value += actor_critic_loss(self.config.impala, output, replayed)[0] + cloning
        return value, metrics | {"cloning_loss": cloning}

    def update(
        self, state: AgentState, fresh: Unrolls, progress: float, rng: np.random.Generator, is_new: bool
    ) -> tuple[Tree, Tree, Metrics]:
        reservoir, own = state.host["reservoir"], hosts.own_generator(rng)
        if is_new:
            unrolls.add(reservoir, fresh, own)
        batch = fresh, unrolls.sample(reservoir, self.fresh, own)
        return self._update(batch, state.params, state.training, np.float32(progress))
