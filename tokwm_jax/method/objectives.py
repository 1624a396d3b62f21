"""What the policy learns from. Each objective draws its batch from replay, and gives a loss on the policy."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

from tokwm_jax.core import devices, optim, replay, reward_scale
from tokwm_jax.core.replay import Places, Replay
from tokwm_jax.core.reward_scale import RewardScale
from tokwm_jax.core.types import Key, Metrics, Tree, Values
from tokwm_jax.method import actor_critic, adapters, imagination, real_transitions
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.imagination import Dream, Glances
from tokwm_jax.method.model_learning import Windows, gather_windows
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.policy_config import PolicyLearningConfig
from tokwm_jax.nets.decisions import Decision
from tokwm_jax.runtime import hosts


class Model(NamedTuple):
    """What a policy's update reads and does not change."""

    frozen: Tree
    plastic: Tree
    scale: RewardScale

    @property
    def task_module(self) -> Tree:
        return adapters.task_module(self.frozen, self.plastic)


class Appraisal(NamedTuple):
    value: Array
    metrics: Metrics
    priority: Array | None = None  # [B], new for the places that the objective drew


class Discounted(NamedTuple):
    batch: Any
    discount: Values  # [B], or None where it is `imagine.discount` throughout


def _discounts(config: PolicyLearningConfig, store: Replay, game: np.ndarray) -> np.ndarray | None:
    """Not in the paper. With dozens of rewards in sight, the critic's errors outweigh the next one."""
    if not config.rewards_ahead:
        return None
    pace = hosts.gather(replay.pace(store)).mean(0)
    return np.clip(1 - pace[game] / config.rewards_ahead, 0, config.discount).astype(np.float32)


class Objective(Protocol):
    rows: int  # in its batch, over all hosts

    def sample(
        self, store: Replay, games: np.ndarray, rng: np.random.Generator, batches: int
    ) -> tuple[Places | None, Any]:
        """That many batches end to end, balanced over `games`, and their places if it sets priorities."""

    def prepare(self, batch: Any, model: Model, policy: Tree, key: Key) -> Callable[[Tree], Appraisal]:
        """Does the work that needs no gradient, and gives the loss as a function of the policy."""


class Imagined:
    def __init__(self, config: MethodConfig, networks: Networks, legal: np.ndarray) -> None:
        """`legal` [G, A] is each game's action mask."""
        self.config, self.targets, self.networks, self.legal = config.imagine, config.targets, networks, legal
        self.adapter, self.loss = adapters.make(config), actor_critic.make(config, len(legal))
        self.rows = config.imagine.batch

    def sample(
        self, store: Replay, games: np.ndarray, rng: np.random.Generator, batches: int
    ) -> tuple[Places, Discounted]:
        """The states to imagine from, with their real context."""
        siblings = self.config.siblings
        game = replay.balanced(games, hosts.share(self.rows) // siblings, rng, batches)
        starts = replay.start_places(store, game, self.config.prioritised, rng)
        if self.config.eventful:
            starts = replay.before_events(store, starts, self.config.eventful, 2 * self.config.horizon, rng)
        start = gather_windows(self.networks, store, starts, self.networks.family.context, rng)
        batch = Discounted(start, _discounts(self.config, store, game))
        return jax.tree.map(lambda x: x.repeat(siblings, 0), (starts, batch))

    def review(self, model: Tree, policy: Tree, start: Windows, dream: Dream, legal: Array) -> Decision:
        """The decisions that the policy took in a dream, and its view of the last state: [B, H + 1].

        One pass over all steps, which is cheaper to differentiate than the scan.
        """
        tokens = jnp.concatenate([start.rows.tokens, dream.tokens], 1)
        first = jnp.concatenate([start.rows.first, jnp.zeros(dream.action.shape, bool)], 1)
        actions = jnp.concatenate([start.rows.action[:, :-1], dream.action], 1)
        decision = self.networks.decide_over(
            model, policy, tokens, actions, first, start.game, start.known, legal
        )
        return jax.tree.map(lambda x: x[:, -dream.action.shape[1] - 1 :], decision)

    def _decide_again(self, policy: Tree, glances: Glances, legal: Array, last: Decision) -> Decision:
        """As `review`, from what the dream kept. The last state gives a target only, so it is not redone."""
        horizon, rows = glances.first.shape[:2]

        def decide(part: tuple[Glances, Array]) -> Decision:
            (tokens, first, view, memory), own = part
            return self.networks.decide(policy, tokens, first, view, own, memory)[0]

        steps = jax.tree.map(lambda x: x.reshape(horizon * rows, *x.shape[2:]), glances)
        decided = optim.in_pieces(decide, (steps, jnp.tile(legal, (horizon, 1))), horizon * self.config.piece)
        decided = jax.tree.map(lambda x: rearrange(x, "(h b) 1 ... -> b h ...", h=horizon), decided)
        return jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), decided, last)

    def prepare(self, batch: Discounted, model: Model, policy: Tree, key: Key) -> Callable[[Tree], Appraisal]:
        start, discount = batch
        config, legal = self.config, jnp.asarray(self.legal)[start.game]
        weights = adapters.assemble(self.adapter, model.frozen, model.plastic, start.game, start.known)
        noise = devices.uniform(key, (len(legal), config.horizon, 1 + self.networks.draws))
        noise = noise.at[..., 1:].set(noise[:: config.siblings, :, 1:].repeat(config.siblings, 0))
        dream, glances, last = imagination.play_out(self.networks, weights, policy, start, legal, noise)
        done = self.targets.done_probability(dream.done_logit)

        def decide(policy: Tree) -> Decision:
            if glances is not None:
                return self._decide_again(policy, glances, legal, last)
            review = functools.partial(self.review, model.task_module, policy)
            return optim.in_pieces(lambda part: review(*part), (start, dream, legal), config.piece)

        def loss(policy: Tree) -> Appraisal:
            decision = decide(policy)
            dreams = actor_critic.judge(
                config, decision, dream.action, dream.reward, done, legal, start.game, dream.lost, discount
            )
            value, metrics = self.loss(dreams)
            if shaped := [name for name, x in {"the loss": value, **metrics}.items() if jnp.ndim(x)]:
                raise ValueError(f"{shaped[0]} must be a scalar")
            return Appraisal(value, actor_critic.watched(dreams) | metrics, decision.sigma[:, 0])

        return loss


class Real:
    """Not in the paper: see `real_transitions`."""

    def __init__(self, config: MethodConfig, networks: Networks, legal: np.ndarray) -> None:
        self.config, self.targets, self.networks, self.legal = config.imagine, config.targets, networks, legal
        self.rows = config.imagine.real.batch

    def sample(
        self, store: Replay, games: np.ndarray, rng: np.random.Generator, batches: int
    ) -> tuple[None, Discounted]:
        played = real_transitions.sample(self.networks, self.config.real, store, games, rng, batches)
        return None, Discounted(played, _discounts(self.config, store, played.windows.game))

    def prepare(self, batch: Discounted, model: Model, policy: Tree, key: Key) -> Callable[[Tree], Appraisal]:
        played, discount = batch
        game = played.windows.game
        legal, groups = jnp.asarray(self.legal)[game], actor_critic.groups(self.config, game, len(self.legal))
        divisors = reward_scale.divisors(model.scale, self.targets.scale_floor)[game]

        def loss(policy: Tree) -> Appraisal:
            decision, rows = real_transitions.review(self.networks, model.task_module, policy, played, legal)
            value, metrics = real_transitions.loss(
                self.config, decision, rows, played.log_prob, divisors, legal, groups, discount
            )
            return Appraisal(value, metrics)

        return loss


def make(config: MethodConfig, networks: Networks, legal: np.ndarray) -> list[Objective]:
    """The first sets the priorities."""
    every: list[Objective] = [Imagined(config, networks, legal), Real(config, networks, legal)]
    return [objective for objective in every if objective.rows]
