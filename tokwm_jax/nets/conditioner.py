"""The task module: a task vector (Eq. 2) and the FiLM that it sets (Eq. 3)."""

import dataclasses
import functools
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tokwm_jax.core.settings import chosen
from tokwm_jax.nets.layers import Mlp, embed
from tokwm_jax.nets.transformer import episode_ages


@dataclasses.dataclass(frozen=True)
class ConditionerConfig:
    id_share: float = chosen(0.5, "alpha of Eq. 2 when the id is given; without it, 0", at_least=0, at_most=1)
    history: int = chosen(4, "frames from which the task is inferred", at_least=1)
    id_dropout: float = chosen(
        0.5, "share of training windows without the id; 1 never uses an id", at_least=0, at_most=1
    )
    film_actions: bool = chosen(True, "FiLM also modulates action embeddings")


class Film(NamedTuple):
    scale: Array  # [B, T, D]
    shift: Array

    def __call__(self, embeddings: Array) -> Array:
        """Eq. 3 on [B, T, S, D]."""
        return self.scale[:, :, None] * embeddings + self.shift[:, :, None]


class Conditioner(nn.Module):
    """Takes `history - 1` more frames than it answers for. So every answer rests on the same length of
    history, whether it is for training, acting or imagining."""

    config: ConditionerConfig
    games: int
    codes: int
    width: int

    def setup(self) -> None:
        self.ids = embed(self.games, self.width, "ids")
        self.tokens = embed(self.codes, self.width, "tokens")
        self.infer = Mlp(self.width, start=None)
        self.scale = Mlp(self.width, start=1.0)
        self.shift = Mlp(self.width)

    def _frames(self, tokens: Array) -> Array:
        """The sum of each frame's embeddings. Where the codes are few, counting them first is less work."""
        if self.codes > tokens.shape[-1]:
            return self.tokens(tokens).sum(2)
        counts = jax.vmap(jax.vmap(functools.partial(jnp.bincount, length=self.codes)))(tokens)
        with jax.named_scope("elementwise"):
            return jnp.matmul(counts.astype(jnp.float32), self.tokens.embedding, precision="highest")

    def task_vector(self, tokens: Array, first: Array, game: Array, known: Array) -> Array:
        """Eq. 2, [B, T, D], from tokens [B, history - 1 + T, K]. `game` and `known` are [B]."""
        chex.assert_shape(first, tokens.shape[:2])
        history = self.config.history
        time = jnp.arange(tokens.shape[1])
        offset = time[history - 1 :, None] - time
        seen = (offset >= 0) & (offset < history) & (offset <= episode_ages(first)[:, history - 1 :, None])
        frames = self._frames(tokens)
        inferred = self.infer(jnp.einsum("btu,bud->btd", seen / seen.sum(-1, keepdims=True), frames))
        alpha = jnp.where(known, self.config.id_share, 0.0)[:, None, None]
        return alpha * self.ids(game)[:, None] + (1 - alpha) * inferred

    def __call__(self, tokens: Array, first: Array, game: Array, known: Array) -> Film:
        vector = self.task_vector(tokens, first, game, known)
        return Film(self.scale(vector), self.shift(vector))
