"""The world model's update (Eq. 6-9), in pretraining and online.

Freezing is by structure: the loss is differentiated with respect to the `plastic` tree alone.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core import devices, optim, replay, reward_scale
from tokwm_jax.core.replay import Replay, Rows
from tokwm_jax.core.reward_scale import RewardScale
from tokwm_jax.core.types import Key, Metrics, Tree, Values
from tokwm_jax.method import adapters, losses
from tokwm_jax.method.adapters import Adapter
from tokwm_jax.method.model_config import ModelLearningConfig, TargetsConfig
from tokwm_jax.method.networks import Networks
from tokwm_jax.nets.predictions import Prediction
from tokwm_jax.runtime import hosts

# Of a batch's windows, the share that is drawn to hold a reward, and the share for a termination. Clipping
# and Adam's short memory both shrink a gradient that is rare and large, so the heads would learn that such
# events are rarer than they are. Drawn often and weighted down, they give the same loss in even gradients.
EVENT_SHARE = 0.125

ModelLoss = Callable[[Tree], tuple[Array, Metrics]]  # of the plastic tree


class Windows(NamedTuple):
    """A batch of real experience."""

    rows: Rows  # [B, T]
    game: Values  # int32 [B]
    known: Values  # bool [B]: whether the networks are told the game


class ModelBatch(NamedTuple):
    windows: Windows  # the lead-in, the context, then `window + 1` rows
    weight: Values  # float32 [B]


class ModelState(NamedTuple):
    plastic: Tree
    optimiser: Tree
    scale: RewardScale


def gather_windows(
    networks: Networks, store: Replay, ends: replay.Places, length: int, rng: np.random.Generator
) -> Windows:
    """`length` rows up to each place, after the task module's lead-in. The id is dropped at random."""
    known = rng.random(len(ends.game)) >= networks.config.conditioner.id_dropout
    return Windows(replay.windows(store, ends, networks.lead_in + length), ends.game, known)


def one_in(count: int, batch: Tree) -> Tree:
    """The first rows of a batch: one for each `count`, rounded up."""
    return jax.tree.map(lambda x: x[: math.ceil(len(x) / count)], batch)


class ModelLearner:
    def __init__(
        self,
        networks: Networks,
        config: ModelLearningConfig,
        targets: TargetsConfig,
        adapter: Adapter = adapters.FULL,
    ) -> None:
        self.networks, self.config, self.targets, self.adapter = networks, config, targets, adapter
        self.optimiser = optim.GroupedAdamW(
            {
                "trunk": (config.trunk_rate, config.weight_decay),
                "token_head": (config.token_head_rate, config.weight_decay),
                "reward_head": (config.heads_rate, 0.0),
                "done_head": (config.heads_rate, 0.0),
                "conditioner": (config.conditioner_rate, 0.0),
                **dict.fromkeys(networks.family.own_parts, (config.heads_rate, 0.0)),
            },
            config.clip,
            kind=config.optimiser,
        )

    def sample(
        self, store: Replay, games: np.ndarray, rng: np.random.Generator, batches: int = 1
    ) -> ModelBatch:
        """Windows of H transitions, balanced over `games`.

        One more row goes before them, unscored. In play the model always has an earlier frame, and so a
        velocity; without that row the first transition would have none.
        """
        window = self.networks.config.model.window
        game = replay.balanced(games, hosts.share(self.config.batch), rng, batches)
        ends, weight = replay.eventful_places(store, game, window, EVENT_SHARE, rng)
        unscored = 1 if window > 1 else 0
        return ModelBatch(gather_windows(self.networks, store, ends, unscored + window + 1, rng), weight)

    def predict(
        self, model: Tree, scale: RewardScale, batch: Windows, dropout_keys: Array | None = None
    ) -> tuple[Prediction, Rows]:
        """Predictions for each window, and the rows that they predict, with rewards scaled.

        A row that is `first` follows from no action, and must be masked out.
        """
        rows, start = batch.rows, self.networks.lead_in
        view = self.networks.see(model, rows.tokens[:, :-1], rows.first[:, :-1], batch.game, batch.known)
        given = jax.tree.map(lambda x: x[:, start:-1], rows)
        outcome = jax.tree.map(lambda x: x[:, start + 1 :], rows)
        opening = self.networks.family.opening(rows.action[:, :start])
        prediction, _ = self.networks.predict(
            model, given.tokens, given.action, given.first, view, opening, dropout_keys
        )
        divisor = reward_scale.divisors(scale, self.targets.scale_floor)[batch.game, None]
        return prediction, outcome._replace(reward=outcome.reward / divisor)

    def terms(self, prediction: Prediction, outcome: Rows) -> Metrics:
        """Of the H scored transitions: [B, H]."""
        window = self.networks.config.model.window
        return {name: term[:, -window:] for name, term in self.all_terms(prediction, outcome).items()}

    def all_terms(self, prediction: Prediction, outcome: Rows) -> Metrics:
        """The parts of Eq. 9, and what the log sets beside them, for each transition."""
        targets = self.targets
        reward_loss = losses.reward_loss(prediction.reward, outcome.reward, targets.huber_delta)
        more = self.networks.family.outcome_loss(prediction, outcome)
        return {
            "token_loss": losses.token_loss(prediction.frame, outcome.tokens),
            "reward_loss": reward_loss if more is None else reward_loss + more,
            "done_loss": losses.done_loss(
                prediction.done_logit, outcome.terminal, targets.focal_alpha, targets.focal_gamma
            ),
            "reward_rate_predicted": prediction.reward,
            "reward_rate_real": outcome.reward,
            "done_rate_predicted": targets.done_probability(prediction.done_logit),
            "done_rate_real": outcome.terminal.astype(jnp.float32),
        }

    def own_loss(self, model: Tree, batch: Windows) -> tuple[Array, Metrics]:
        """The family's."""
        see = functools.partial(self.networks.see, model, game=batch.game, known=batch.known)
        return self.networks.family.own_loss(model, see, batch.rows)

    def weighted(self, means: Metrics) -> Array:
        """Eq. 9."""
        heads = (
            self.config.reward_weight * means["reward_loss"] + self.config.done_weight * means["done_loss"]
        )
        return self.networks.family.token_weight * means["token_loss"] + heads

    def loss(self, terms: Metrics, weights: Array) -> tuple[Array, Metrics]:
        means = {name: devices.masked_mean(term, weights) for name, term in terms.items()}
        return self.weighted(means), means

    def step(
        self,
        batch: ModelBatch,
        state: ModelState,
        frozen: Tree,
        key: Key,
        rate_factor: float | Array = 1.0,
        also: ModelLoss | None = None,
    ) -> tuple[ModelState, Metrics]:
        windows, rows = batch.windows, batch.windows.rows
        # The padding that `replay.windows` repeats is `first`, and so are rows that no action earned.
        earned = jnp.where(rows.first, 0, rows.reward)
        scale = reward_scale.update(state.scale, earned, windows.game, self.targets.scale_decay)
        weights = jnp.where(rows.first[:, -self.networks.config.model.window :], 0, batch.weight[:, None])
        given = windows, devices.row_keys(key, len(weights))

        def loss(plastic: Tree) -> tuple[Array, tuple[Metrics, None]]:
            def forward(part: tuple[Windows, Array]) -> Metrics:
                own, keys = part
                model = adapters.assemble(self.adapter, frozen, plastic, own.game, own.known)
                return self.terms(*self.predict(model, scale, own, keys))

            terms = optim.in_pieces(forward, given, self.config.piece)
            value, metrics = self.loss(terms, weights)
            few = one_in(self.networks.family.own_loss_every, windows)
            model = adapters.assemble(self.adapter, frozen, plastic, few.game, few.known)
            more, figures = self.own_loss(model, few)
            value, metrics = value + more, metrics | figures
            if also:
                more, figures = also(plastic)
                value, metrics = value + more, metrics | figures
            return value, (metrics, None)

        plastic, optimiser, metrics, _ = self.optimiser.descend(
            loss, state.plastic, state.optimiser, rate_factor
        )
        return ModelState(plastic, optimiser, scale), metrics
