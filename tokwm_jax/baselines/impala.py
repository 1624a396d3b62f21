"""IMPALA (Espeholt et al., 2018), with one learner that is also the actor. The other baselines extend it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tokwm_jax.baselines import unrolls
from tokwm_jax.baselines.config import BaselinesConfig, ImpalaConfig
from tokwm_jax.baselines.network import STACK, Network, Output
from tokwm_jax.baselines.unrolls import LEAD, Unrolls
from tokwm_jax.core import devices, rl
from tokwm_jax.core.types import Abilities, AgentState, Key, Metrics, Rollout, Step, Task, Tree
from tokwm_jax.runtime import hosts

Loss = Callable[[Tree], tuple[Array, Metrics]]


class Budget(NamedTuple):
    """Over all hosts."""

    envs: int
    steps_per_game: int


def actor_critic_loss(config: ImpalaConfig, output: Output, batch: Unrolls) -> tuple[Array, Metrics]:
    """V-trace with both ratios clipped at 1, summed over the batch. `output` is [N, T + 1]."""
    valid, actions = ~batch.first[:, LEAD + 1 :], batch.action[:, LEAD:-1, None]
    log_probs, values = output.log_probs[:, :-1], jax.lax.stop_gradient(output.value)
    now, then = (
        jnp.take_along_axis(x, actions, -1)[..., 0] for x in (log_probs, batch.log_probs[:, LEAD:-1])
    )
    ratios = valid * jnp.exp(jnp.minimum(jax.lax.stop_gradient(now) - then, 0))
    rewards = jnp.clip(batch.reward[:, LEAD + 1 :], -1, 1)
    discounts = config.discount * ~batch.terminal[:, LEAD + 1 :]
    advantages = ratios * rl.off_policy_advantages(rewards, discounts, values, ratios, 1.0)

    actor = -(now * advantages).sum()
    critic = jnp.square(values[:, :-1] + advantages - output.value[:, :-1]).sum()
    entropy = -(valid * (jnp.exp(log_probs) * log_probs).sum(-1)).sum()
    metrics = {"actor_loss": actor, "critic_loss": critic, "entropy": entropy}
    return actor + config.value_weight * critic - config.entropy_weight * entropy, metrics


class Impala:
    modes: tuple[str, ...] = ("agnostic",)
    abilities = Abilities(mixed_batches=True, replicated=True)

    def __init__(self, config: BaselinesConfig, budget: Budget, frame: tuple[int, ...]) -> None:
        self.config, self.budget, self.frame = config, budget, frame
        self.network = Network(config.impala.channels, config.impala.hidden)
        self.optimiser = optax.chain(
            optax.clip_by_global_norm(config.impala.clip),
            optax.scale_by_rms(0.99, config.impala.epsilon, eps_in_sqrt=False),
        )
        self.fresh = hosts.share(config.impala.batch)
        self._compiled_act, self._update = jax.jit(self._act), devices.parallel(self.step)

    def stores(self) -> dict[str, int]:
        """The unrolls that this host keeps, by the store's name."""
        envs, sizes = hosts.share(self.budget.envs), self.config.impala
        replayed = min(sizes.memory, self.budget.steps_per_game) // sizes.unroll if sizes.replays else 0
        return {"pending": envs, "recent": max(self.fresh + envs, hosts.share(replayed))}

    def init_weights(self, key: Key) -> tuple[Tree, Tree]:
        """The parameters, and what trains them."""
        params = self.network.init(key, unrolls.views(self.initial_carry(1)))
        return params, {"optimiser": self.optimiser.init(params)}

    def init(self, key: Key) -> AgentState:
        host = {
            name: unrolls.empty(size, self.config.impala.unroll, self.frame)
            for name, size in self.stores().items()
        }
        params, training = jax.jit(self.init_weights)(key)
        return AgentState(params, training, host)

    def initial_carry(self, batch: int) -> Unrolls:
        return unrolls.blank(batch, STACK, self.frame)

    def act(self, params: Tree, carry: Tree, step: Step, task: Task, key: Key) -> tuple[Array, Tree, Output]:
        return self._compiled_act(params, carry, step, task.legal, key)

    def _act(
        self, params: Tree, carry: Unrolls, step: Step, legal: Array, key: Key
    ) -> tuple[Array, Unrolls, Tree]:
        carry = jax.tree.map(lambda x: jnp.roll(x, -1, 1), carry)
        shown = {
            "frame": unrolls.kept(step.frame),
            "reward": step.reward,
            "first": step.first,
            "legal": legal,
        }
        carry = carry._replace(**{name: getattr(carry, name).at[:, -1].set(x) for name, x in shown.items()})
        output = jax.tree.map(lambda x: x[:, 0], self.outputs(params, carry))
        action = rl.sample(output.log_probs, jax.random.uniform(key, step.first.shape))
        return action, carry._replace(action=carry.action.at[:, -1].set(action)), output

    def outputs(self, params: Tree, batch: Unrolls) -> Output:
        """For the rows after the lead. Parameters with a "column" are that column's, beside their "base"."""
        view, apply = unrolls.views(batch), self.network.apply
        result: Tree = apply(params.get("base", params), view)
        if "column" in params:
            result = apply(params["column"], view, result[1])
        return jax.tree.map(lambda x: x.reshape(len(batch.first), -1, *x.shape[1:]), result[0])

    def loss(self, params: Tree, batch: Tree) -> tuple[Array, Metrics]:
        """This device's part of the sum."""
        return actor_critic_loss(self.config.impala, self.outputs(params, batch), batch)

    def descend(
        self, loss: Loss, params: Tree, optimiser: Tree, progress: Array
    ) -> tuple[Tree, Tree, Metrics]:
        gradient, metrics = devices.total(jax.grad(loss, has_aux=True)(params))
        updates, optimiser = self.optimiser.update(gradient, optimiser)
        params = optax.tree.add_scale(params, -self.config.impala.rate * (1 - progress), updates)
        transitions = self.config.impala.batch * self.config.impala.unroll
        metrics = {name: total / transitions for name, total in metrics.items()}
        return params, optimiser, metrics | {"grad_norm": optax.tree.norm(gradient)}

    def step(self, batch: Tree, params: Tree, training: Tree, progress: Array) -> tuple[Tree, Tree, Metrics]:
        params, optimiser, metrics = self.descend(
            lambda params: self.loss(params, batch), params, training["optimiser"], progress
        )
        return params, {"optimiser": optimiser}, metrics

    def begin_game(self, state: AgentState, rng: np.random.Generator) -> AgentState:
        """Called before each game's first rollout is stored. The store "recent" still holds the last game."""
        return state

    def update(
        self, state: AgentState, fresh: Unrolls, progress: float, rng: np.random.Generator, is_new: bool
    ) -> tuple[Tree, Tree, Metrics]:
        return self._update(fresh, state.params, state.training, np.float32(progress))

    def learn(
        self, state: AgentState, rollout: Rollout, task: Task, progress: float, key: Key
    ) -> tuple[AgentState, Metrics]:
        """One update whenever a batch of fresh unrolls is complete, and then its replays."""
        rng, recent, metrics = np.random.default_rng(key), state.host["recent"], Metrics()
        if progress == 0:
            state = self.begin_game(state, rng)
            recent.offered[...] = state.host["pending"].offered[...] = 0
        for new in unrolls.cut(state.host["pending"], rollout, task):
            before = int(recent.offered)
            unrolls.add(recent, new)
            for index in range(before // self.fresh, int(recent.offered) // self.fresh):
                fresh = unrolls.take(recent, index * self.fresh + np.arange(self.fresh))
                params, training, metrics = self.update(state, fresh, progress, rng, is_new=True)
                state = AgentState(params, training, state.host)
                for _ in range(self.config.impala.replays):
                    again = unrolls.sample(recent, self.fresh, hosts.own_generator(rng))
                    params, training, _ = self.update(state, again, progress, rng, is_new=False)
                    state = AgentState(params, training, state.host)
        return state, metrics
