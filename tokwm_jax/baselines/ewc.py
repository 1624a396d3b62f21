"""Elastic weight consolidation (Kirkpatrick et al., 2017), and its online form (Schwarz et al., 2018)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tokwm_jax.baselines import unrolls
from tokwm_jax.baselines.config import BaselinesConfig
from tokwm_jax.baselines.impala import Budget, Impala
from tokwm_jax.core import devices
from tokwm_jax.core.types import AgentState, Key, Metrics, Tree
from tokwm_jax.runtime import hosts

CORA_BATCH = 32 * 20  # transitions


class Anchor(NamedTuple):
    """The penalty is the sum of fisher x (weights - centre)^2, halved."""

    centre: Tree
    fisher: Tree
    games: Array


def no_anchor(params: Tree) -> Anchor:
    return Anchor(params, optax.tree.zeros_like(params), jnp.zeros(()))


def penalty(anchor: Anchor, params: Tree) -> Array:
    terms = jax.tree.map(lambda f, x, c: f * jnp.square(x - c), anchor.fisher, params, anchor.centre)
    return 0.5 * optax.tree.sum(terms)


def averaged(anchor: Anchor, params: Tree, fisher: Tree) -> Anchor:
    """EWC's mean of one penalty for each game. A sum of parabolas is a parabola, so one anchor has exactly
    the gradient of them all."""
    earlier = optax.tree.scale(anchor.games, anchor.fisher)
    total = optax.tree.add(earlier, fisher)

    def between(old: Array, new: Array, weight: Array, total: Array) -> Array:
        return new + (old - new) * weight / jnp.where(total > 0, total, 1)

    centre = jax.tree.map(between, anchor.centre, params, earlier, total)
    return Anchor(centre, optax.tree.scale(1 / (anchor.games + 1), total), anchor.games + 1)


def decayed(anchor: Anchor, params: Tree, fisher: Tree, decay: float) -> Anchor:
    """Online EWC's: the newest weights, and a running Fisher in which each array has unit length."""

    def unit(x: Array) -> Array:
        x /= jnp.maximum(x.max(), 1e-30)  # the squares of a tiny Fisher would underflow
        return x / jnp.maximum(jnp.linalg.norm(x.ravel()), 1)

    return Anchor(
        params, jax.tree.map(unit, optax.tree.add_scale(fisher, decay, anchor.fisher)), anchor.games + 1
    )


class Ewc(Impala):
    def __init__(self, config: BaselinesConfig, budget: Budget, frame: tuple[int, ...]) -> None:
        super().__init__(config, budget, frame)
        self.weight = config.ewc.weight
        # The loss and the Fisher grow with the batch. Both are put on CORA's scale, so its lambdas hold.
        self.size = config.impala.batch * config.impala.unroll / CORA_BATCH
        self._add_square = devices.parallel(self.add_squared_gradient)

    def merge(self, anchor: Anchor, params: Tree, fisher: Tree) -> Anchor:
        return averaged(anchor, params, fisher)

    def stores(self) -> dict[str, int]:
        stores, steps = super().stores(), min(self.config.ewc.memory, self.budget.steps_per_game)
        return stores | {"recent": max(stores["recent"], hosts.share(steps // self.config.impala.unroll))}

    def init_weights(self, key: Key) -> tuple[Tree, Tree]:
        params, training = super().init_weights(key)
        return params, training | {"anchor": no_anchor(params)}

    def penalised(
        self, loss: tuple[Array, Metrics], anchor: Anchor, params: Tree, progress: Array
    ) -> tuple[Array, Metrics]:
        """Each device adds its share of the penalty."""
        weight = (
            self.weight * self.size * (progress >= self.config.ewc.warm_up) / jax.lax.axis_size(devices.AXIS)
        )
        value = weight * penalty(anchor, params)
        return loss[0] + value, loss[1] | {"penalty_loss": value}

    def step(self, batch: Tree, params: Tree, training: Tree, progress: Array) -> tuple[Tree, Tree, Metrics]:
        def loss(params: Tree) -> tuple[Array, Metrics]:
            return self.penalised(self.loss(params, batch), training["anchor"], params, progress)

        params, optimiser, metrics = self.descend(loss, params, training["optimiser"], progress)
        return params, training | {"optimiser": optimiser}, metrics

    def add_squared_gradient(self, batch: Tree, params: Tree, fisher: Tree) -> Tree:
        def loss(params: Tree) -> Array:
            terms = self.loss(params, batch)[1]
            return terms["actor_loss"] + self.config.impala.value_weight * terms["critic_loss"]

        squares = jax.tree.map(jnp.square, devices.total(jax.grad(loss)(params)))
        return optax.tree.add_scale(fisher, 1 / (self.config.ewc.batches * self.size), squares)

    def consolidate(self, state: AgentState, params: Tree, rng: np.random.Generator) -> Anchor:
        """Anchors `params` by the Fisher of the game that has just ended, if any has."""
        recent, own = state.host["recent"], hosts.own_generator(rng)
        if not recent.offered:
            return state.training["anchor"]
        fisher = devices.replicate(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), params))
        for _ in range(self.config.ewc.batches):
            fisher = self._add_square(unrolls.sample(recent, self.fresh, own), params, fisher)
        parts = devices.first_copy((state.training["anchor"], params, fisher))
        return devices.replicate(jax.jit(self.merge)(*parts))

    def begin_game(self, state: AgentState, rng: np.random.Generator) -> AgentState:
        return state._replace(
            training=state.training | {"anchor": self.consolidate(state, state.params, rng)}
        )


class OnlineEwc(Ewc):
    def __init__(self, config: BaselinesConfig, budget: Budget, frame: tuple[int, ...]) -> None:
        super().__init__(config, budget, frame)
        self.weight = config.ewc.online_weight

    def merge(self, anchor: Anchor, params: Tree, fisher: Tree) -> Anchor:
        return decayed(anchor, params, fisher, self.config.ewc.decay)
