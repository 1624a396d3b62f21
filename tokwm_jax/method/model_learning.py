"""The world model's update (Eq. 6-9), in pretraining and online.

Freezing is by structure: the loss is differentiated with respect to the `plastic` tree alone.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core import devices, optim, replay, reward_scale
from tokwm_jax.core.replay import Replay, Rows
from tokwm_jax.core.reward_scale import RewardScale
from tokwm_jax.core.settings import chosen, stated
from tokwm_jax.core.types import Key, Metrics, Tree
from tokwm_jax.method import losses
from tokwm_jax.method.networks import Networks
from tokwm_jax.nets import lora
from tokwm_jax.nets.world_model import Prediction
from tokwm_jax.runtime import hosts

ADAPTED = ("trunk", "token_head")  # frozen online, and reached through LoRA


@dataclasses.dataclass(frozen=True)
class TargetsConfig:
    """What the reward and done heads' outputs mean. The same in both stages."""

    huber_delta: float = chosen(1.0, "delta of Eq. 7", above=0)
    focal_alpha: float = chosen(0.25, "alpha of Eq. 8", above=0, below=1)
    focal_gamma: float = chosen(2.0, "gamma of Eq. 8", at_least=0)
    scale_decay: float = chosen(
        0.999, "decay of a game's reward scale, per non-zero reward trained on", above=0, below=1
    )
    scale_floor: float = chosen(0.01, "smallest reward scale", above=0)

    def done_probability(self, logit: Array) -> Array:
        return losses.done_probability(logit, self.focal_alpha, self.focal_gamma)


@dataclasses.dataclass(frozen=True)
class ModelLearningConfig:
    """Table 14's online values."""

    batch: int = stated(32, "windows in a batch", at_least=1)
    trunk_rate: float = stated(1e-4, "learning rate of the trunk, or its adapters", at_least=0)
    token_head_rate: float = stated(1e-4, "learning rate of the token head, or its adapter", at_least=0)
    heads_rate: float = stated(1e-5, "learning rate of the reward and done heads", at_least=0)
    conditioner_rate: float = stated(1e-4, "learning rate of the task module", at_least=0)
    weight_decay: float = stated(1e-2, "weight decay of the trunk and token head", at_least=0)
    clip: float = stated(1.0, "largest gradient norm", above=0)
    reward_weight: float = stated(10.0, "lambda_r of Eq. 9", at_least=0)
    done_weight: float = stated(50.0, "lambda_d of Eq. 9", at_least=0)


class Windows(NamedTuple):
    """A batch of real experience."""

    rows: Rows  # [B, T]
    game: np.ndarray  # int32 [B]
    known: np.ndarray  # bool [B]: whether the networks are told the game


class ModelState(NamedTuple):
    plastic: Tree
    optimiser: Tree
    scale: RewardScale


def split(model: Tree, mode: str, rank: int, key: Key) -> tuple[Tree, Tree]:
    """Table 3, as frozen and plastic trees. A name that is in both has its adapters in the plastic one."""
    frozen = {} if mode == "full" else {name: model[name] for name in ADAPTED}
    plastic = {name: part for name, part in model.items() if name not in frozen}
    return frozen, plastic | (lora.init(frozen, rank, key) if mode == "lora" else {})


def assemble(frozen: Tree, plastic: Tree, lora_alpha: float) -> Tree:
    """The model that `split` took apart, with its adapters merged in."""
    return plastic | lora.merge(frozen, plastic, lora_alpha)


def gather_windows(
    networks: Networks, store: Replay, ends: replay.Places, length: int, rng: np.random.Generator
) -> Windows:
    """`length` rows up to each place, after the task module's lead-in. The id is dropped at random."""
    known = rng.random(len(ends.game)) >= networks.config.conditioner.id_dropout
    return Windows(replay.windows(store, ends, networks.lead_in + length), ends.game, known)


class ModelLearner:
    def __init__(
        self, networks: Networks, config: ModelLearningConfig, targets: TargetsConfig, lora_alpha: float = 0.0
    ) -> None:
        self.networks, self.config, self.targets, self.lora_alpha = networks, config, targets, lora_alpha
        self.optimiser = optim.GroupedAdamW(
            {
                "trunk": (config.trunk_rate, config.weight_decay),
                "token_head": (config.token_head_rate, config.weight_decay),
                "reward_head": (config.heads_rate, 0.0),
                "done_head": (config.heads_rate, 0.0),
                "conditioner": (config.conditioner_rate, 0.0),
            },
            config.clip,
        )
        self.update = devices.parallel(self.step)

    def sample(self, store: Replay, games: np.ndarray, rng: np.random.Generator) -> Windows:
        """Windows of H + 1 rows, balanced over `games`."""
        ends = replay.uniform_places(store, replay.balanced(games, hosts.share(self.config.batch), rng), rng)
        return gather_windows(self.networks, store, ends, self.networks.config.model.window + 1, rng)

    def predict(
        self, model: Tree, scale: RewardScale, batch: Tree, dropout_key: Key | None = None
    ) -> tuple[Prediction, Rows]:
        """Predictions for each window, and the rows that they predict, with rewards scaled.

        A row that is `first` follows from no action, and must be masked out.
        """
        rows, start = batch.rows, self.networks.lead_in
        film = self.networks.film(model, rows.tokens[:, :-1], rows.first[:, :-1], batch.game, batch.known)
        given = jax.tree.map(lambda x: x[:, start:-1], rows)
        outcome = jax.tree.map(lambda x: x[:, start + 1 :], rows)
        prediction, _ = self.networks.predict(
            model, given.tokens, given.action, given.first, film, None, dropout_key
        )
        divisor = reward_scale.divisors(scale, self.targets.scale_floor)[batch.game, None]
        return prediction, outcome._replace(reward=outcome.reward / divisor)

    def loss(self, prediction: Prediction, outcome: Tree) -> tuple[Array, Metrics]:
        """Eq. 9."""
        targets = self.targets
        terms = {
            "token_loss": losses.token_loss(prediction.token_logits, outcome.tokens),
            "reward_loss": losses.reward_loss(prediction.reward, outcome.reward, targets.huber_delta),
            "done_loss": losses.done_loss(
                prediction.done_logit, outcome.terminal, targets.focal_alpha, targets.focal_gamma
            ),
            "done_rate_predicted": targets.done_probability(prediction.done_logit),
            "done_rate_real": outcome.terminal.astype(jnp.float32),
        }
        means = {name: devices.masked_mean(term, ~outcome.first) for name, term in terms.items()}
        weighted = (
            self.config.reward_weight * means["reward_loss"] + self.config.done_weight * means["done_loss"]
        )
        return means["token_loss"] + weighted, means

    def step(self, batch: Tree, state: ModelState, frozen: Tree, key: Key) -> tuple[ModelState, Metrics]:
        # The padding that `replay.windows` repeats is `first`, and so are rows that no action earned.
        earned = jnp.where(batch.rows.first, 0, batch.rows.reward)
        scale = reward_scale.update(state.scale, earned, batch.game, self.targets.scale_decay)

        def loss(plastic: Tree) -> tuple[Array, tuple[Metrics, None]]:
            model = assemble(frozen, plastic, self.lora_alpha)
            value, metrics = self.loss(*self.predict(model, scale, batch, devices.own_key(key)))
            return value, (metrics, None)

        plastic, optimiser, metrics, _ = self.optimiser.descend(loss, state.plastic, state.optimiser)
        return ModelState(plastic, optimiser, scale), metrics
