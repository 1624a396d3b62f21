"""The actor-critic: an encoder within each frame, pooling, then a causal Transformer across frames."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jax import Array

from tokwm_jax.core import limits, rl
from tokwm_jax.core.settings import chosen, stated
from tokwm_jax.core.types import NUM_ACTIONS
from tokwm_jax.nets import positions
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.layers import Dense, clamp, embedding_init
from tokwm_jax.nets.pooling import AttentionPool
from tokwm_jax.nets.transformer import Cache, Transformer

TEMPERATURE_RANGE = (0.5, 4.0)
MOST_LOG_VARIANCE = 5.0


@dataclasses.dataclass(frozen=True)
class PolicyConfig:
    frame_layers: int = stated(2, "layers of the per-frame encoder", at_least=0, at_most=limits.LAYERS)
    temporal_layers: int = stated(6, "layers of the causal stack", at_least=0, at_most=limits.LAYERS)
    heads: int = stated(8, "attention heads", at_least=1)
    hidden: int = stated(2048, "feed-forward size", at_least=1)
    pooling: str = stated(
        "attention", "a learned query, or a dense layer over all tokens", choices=("attention", "dense")
    )
    surroundings: bool = chosen(False, "dense pooling also reads where the sprites lie from each other")
    relative_bias: bool = chosen(
        False, "where tokens tile the frame, the per-frame encoder has a learned bias for each offset"
    )
    smooth_places: bool = chosen(False, "the places' embeddings start as slow waves, and not at random")
    least_log_variance: float = chosen(
        -5.0, "where the critic's log-variance is clamped from below", below=MOST_LOG_VARIANCE
    )
    window: int = chosen(8, "frames in the causal stack's reach", at_least=1)
    reach: int = chosen(4, "on a grid: how many places it sees each way from the player", at_least=0)
    channels: int = chosen(8, "on a grid: what it reads of each such place", at_least=1)


class Decision(NamedTuple):
    log_probs: Array  # [B, T, A]
    value: Array  # [B, T], the mean, in scaled rewards
    log_variance: Array  # [B, T]

    @property
    def sigma(self) -> Array:
        return jnp.exp(self.log_variance / 2)


def temperature(log_temperature: Array) -> Array:
    return jnp.exp(clamp(log_temperature, *map(math.log, TEMPERATURE_RANGE)))


class Trunk(nn.Module):
    config: PolicyConfig
    embedding: Callable[[int, str], nn.Module]
    relations: Callable[[Array], Array] | None
    dtype: Any
    flash: bool
    grid: tuple[int, int] | None

    @nn.compact
    def __call__(self, tokens: Array, first: Array, film: Film, cache: Cache | None) -> tuple[Array, Cache]:
        config, width = self.config, film.scale.shape[-1]
        x = film(self.embedding(width, "tokens")(tokens))
        init: Callable[..., Array] = embedding_init(width)
        if config.smooth_places and self.grid:
            init = functools.partial(positions.waves, self.grid)
        x += self.param("slots", init, x.shape[2:])

        x = rearrange(x, "b t k d -> (b t) 1 k d")
        stack = functools.partial(
            Transformer, heads=config.heads, hidden=config.hidden, dtype=self.dtype, flash=self.flash
        )
        grid = self.grid if config.relative_bias else None
        encoder = stack(layers=config.frame_layers, window=1, grid=grid, name="frame")
        x = encoder(x, jnp.ones(x.shape[:2], bool))[0][:, 0]
        if config.pooling == "attention":
            query = self.param("query", nn.initializers.normal(1.0), (width,))
            x = AttentionPool(config.heads, self.dtype, name="pool")(query, x)[:, None]
        else:
            if config.surroundings and self.relations:
                x = jnp.concatenate([x, self.relations(rearrange(tokens, "b t k -> (b t) k"))], -1)
            x = Dense(config.hidden, dtype=self.dtype, name="read")(rearrange(x, "n k d -> n 1 (k d)"))
            # Most of the input is constant background, which would soon push the units out of range.
            x = nn.gelu(nn.LayerNorm(dtype=self.dtype, name="read_norm")(x))
            x = Dense(width, dtype=self.dtype, name="pool")(x)

        x = rearrange(x.astype(jnp.float32), "(b t) 1 d -> b t 1 d", b=len(tokens))
        temporal = stack(layers=config.temporal_layers, window=config.window, name="temporal")
        x, cache = temporal(x, first, cache)
        return x[:, :, 0].astype(jnp.float32), cache


class Heads(nn.Module):
    least_log_variance: float = PolicyConfig.least_log_variance

    @nn.compact
    def __call__(self, x: Array, legal: Array) -> Decision:
        near_zero = nn.initializers.variance_scaling(1e-4, "fan_in", "normal")
        logits = Dense(NUM_ACTIONS, kernel_init=near_zero, name="actor")(x)
        logits /= temperature(self.param("log_temperature", nn.initializers.zeros, ()))  # Eq. 4
        critic = Dense(2, kernel_init=near_zero, name="critic")(x)
        log_variance = clamp(critic[..., 1], self.least_log_variance, MOST_LOG_VARIANCE)
        return Decision(rl.masked_log_probs(logits, legal[:, None]), critic[..., 0], log_variance)


class Policy(nn.Module):
    config: PolicyConfig
    embedding: Callable[[int, str], nn.Module]  # both are the tokenizer's
    relations: Callable[[Array], Array] | None = None
    dtype: Any = jnp.float32
    flash: bool = False
    grid: tuple[int, int] | None = None

    @nn.compact
    def __call__(
        self, tokens: Array, first: Array, film: Film, legal: Array, cache: Cache | None = None
    ) -> tuple[Decision, Cache]:
        """Tokens are [B, T, K] and `legal` is [B, A]."""
        trunk = Trunk(
            self.config, self.embedding, self.relations, self.dtype, self.flash, self.grid, name="trunk"
        )
        x, cache = trunk(tokens, first, film, cache)
        return Heads(self.config.least_log_variance, name="heads")(x, legal), cache
