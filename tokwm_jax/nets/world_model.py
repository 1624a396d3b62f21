"""The world model. A time step is a frame's tokens and the action; one pass predicts the whole next frame."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from tokwm_jax.core import limits, rl
from tokwm_jax.core.settings import chosen, stated
from tokwm_jax.core.types import NUM_ACTIONS
from tokwm_jax.nets.changes import Changes
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.layers import Dense, Mlp, embed, embedding_init
from tokwm_jax.nets.moves import Moves
from tokwm_jax.nets.transformer import Cache, Transformer


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    kind: str = chosen(
        "auto",
        "the paper's networks, or those for a grid of pictured tokens; auto suits the tokenizer",
        choices=("auto", "sequence", "grid"),
    )
    width: int = stated(512, "width d of the world model, the task vector and the policy", at_least=2)
    layers: int = stated(6, "Transformer layers", at_least=1, at_most=limits.LAYERS)
    heads: int = stated(8, "attention heads", at_least=1)
    hidden: int = stated(2048, "feed-forward size", at_least=1)
    window: int = stated(8, "steps in a training window (H_pre) and in attention's reach", at_least=1)
    history: int = chosen(2, "frames whose changes each place of a grid remembers", at_least=2)
    temperature: float = chosen(1.0, "at which a dream's tokens are drawn", above=0)
    dropout: float = stated(0.2, "dropout on each residual branch, in training", at_least=0, below=1)
    action_everywhere: bool = chosen(False, "add the action's embedding to every token")
    copy_logit: bool = chosen(False, "give each token a learned extra logit for staying as it is")
    relative_bias: bool = chosen(
        False, "where tokens tile the frame, attention has a learned bias for each offset"
    )
    local_reward: bool = chosen(False, "the reward head reads each token and sums, and not the action's slot")
    change_together: bool = chosen(
        False, "in a dream, one random number decides for all of a frame's tokens whether they change"
    )


class Logits(NamedTuple):
    """The next frame, with a logit for every code in every place. `Changes` has the same methods."""

    logits: Array  # [B, T, K, V]
    present: Array | None = None  # [B, T, K]: the tokens before it, if they are to change together

    def surprise(self, tokens: Array) -> Array:
        """Each token's cross-entropy, [B, T, K]."""
        return optax.softmax_cross_entropy_with_integer_labels(self.logits, tokens)

    def sample(self, uniform: Array, temperature: float) -> Array:
        if self.present is None:
            return rl.sample(self.logits / temperature, uniform)
        return sample_together(self.logits / temperature, self.present, uniform[..., :1])


def sample_together(logits: Array, present: Array, uniform: Array) -> Array:
    """Draws a frame's tokens [..., K] with one number [..., 1], each from its own softmax.

    A token stays while the number is below its chance of staying. So a sprite that may or may not move
    leaves one place just when it enters the next. Separate draws would double it or lose it half the time.
    """
    highest = logits.max(-1, keepdims=True)
    staying = jnp.exp(jnp.take_along_axis(logits, present[..., None], -1) - highest)[..., 0]
    changing = jnp.where(present[..., None] == jnp.arange(logits.shape[-1]), 0, jnp.exp(logits - highest))
    stay = staying / (staying + changing.sum(-1))
    beyond = (uniform - stay) / jnp.maximum(1 - stay, 1e-9)  # uniform again, where the token changes
    other = rl.sample_by_mass(changing, jnp.clip(beyond, 0, 1))
    return jnp.where(uniform < stay, present, other)


class Prediction(NamedTuple):
    """The outcome of each step's action."""

    frame: Logits | Changes | Moves
    reward: Array  # [B, T], scaled
    done_logit: Array  # [B, T], of the focal loss: see `losses.done_probability`

    @property
    def token_logits(self) -> Array:
        return self.frame.logits


class Trunk(nn.Module):
    config: ModelConfig
    embedding: Callable[[int, str], nn.Module]
    film_actions: bool
    dtype: Any
    flash: bool
    grid: tuple[int, int] | None

    @nn.compact
    def __call__(
        self,
        tokens: Array,
        actions: Array,
        first: Array,
        film: Film,
        cache: Cache | None,
        dropout_keys: Array | None,
    ) -> tuple[Array, Cache]:
        config = self.config
        frame = film(self.embedding(config.width, "tokens")(tokens))
        action = embed(NUM_ACTIONS, config.width, "actions")(actions[..., None])
        if self.film_actions:
            action = film(action)
        if config.action_everywhere:
            frame += action
        x = jnp.concatenate([frame, action], 2)
        x += self.param("slots", embedding_init(config.width), x.shape[2:])
        transformer = Transformer(
            config.layers,
            config.heads,
            config.hidden,
            config.window,
            config.dropout,
            self.dtype,
            self.flash,
            self.grid if config.relative_bias else None,
            name="stack",
        )
        return transformer(x, first, cache, dropout_keys)


class WorldModel(nn.Module):
    """The top-level names of its parameters are the rows of Tables 2 and 3."""

    config: ModelConfig
    embedding: Callable[[int, str], nn.Module]  # both are the tokenizer's
    head: Callable[[bool, Any, str], nn.Module]
    film_actions: bool = True
    dtype: Any = jnp.float32
    flash: bool = False
    grid: tuple[int, int] | None = None

    @nn.compact
    def __call__(
        self,
        tokens: Array,
        actions: Array,
        first: Array,
        film: Film,
        cache: Cache | None = None,
        dropout_keys: Array | None = None,
    ) -> tuple[Prediction, Cache]:
        trunk = Trunk(
            self.config, self.embedding, self.film_actions, self.dtype, self.flash, self.grid, name="trunk"
        )
        x, cache = trunk(tokens, actions, first, film, cache, dropout_keys)
        frame, action = x[:, :, :-1], x[:, :, -1]

        logits = self.head(self.config.copy_logit, self.dtype, "token_head")(frame, tokens)
        reward_head = Mlp(1, dtype=self.dtype, name="reward_head")
        if self.config.local_reward:
            reward = reward_head(frame).sum(2) / math.sqrt(frame.shape[2])
        else:
            reward = reward_head(action)
        # Episodes rarely end, so the done head starts near a hazard of 0.001.
        done = Mlp(1, start=-3.0, dtype=self.dtype, name="done_head")(action)
        present = tokens if self.config.change_together else None
        return Prediction(Logits(logits, present), reward[..., 0], done[..., 0]), cache


class TokenHead(nn.Module):
    codes: int
    copy_logit: bool
    dtype: Any

    @nn.compact
    def __call__(self, x: Array, tokens: Array) -> Array:
        logits = Dense(self.codes, dtype=self.dtype, name="logits")(x).astype(jnp.float32)
        if self.copy_logit:
            stay = Dense(1, dtype=self.dtype, bias_init=nn.initializers.constant(4.0), name="stay")(x)
            logits += stay * jax.nn.one_hot(tokens, self.codes)
        return logits
