"""The actor-critic: an encoder within each frame, pooling, then a causal Transformer across frames."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jax import Array

from tokwm_jax.models.paper.pooling import AttentionPool
from tokwm_jax.models.paper.settings import PaperPolicyConfig
from tokwm_jax.nets import positions
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.decisions import Decision, PolicyHeads
from tokwm_jax.nets.layers import Dense, embedding_init
from tokwm_jax.nets.transformer import Cache, Transformer


class Trunk(nn.Module):
    config: PaperPolicyConfig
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
            if self.relations:
                x = jnp.concatenate([x, self.relations(rearrange(tokens, "b t k -> (b t) k"))], -1)
            x = Dense(config.hidden, dtype=self.dtype, name="read")(rearrange(x, "n k d -> n 1 (k d)"))
            # Most of the input is constant background, which would soon push the units out of range.
            x = nn.gelu(nn.LayerNorm(dtype=self.dtype, name="read_norm")(x))
            x = Dense(width, dtype=self.dtype, name="pool")(x)

        x = rearrange(x.astype(jnp.float32), "(b t) 1 d -> b t 1 d", b=len(tokens))
        temporal = stack(layers=config.temporal_layers, window=config.window, name="temporal")
        x, cache = temporal(x, first, cache)
        return x[:, :, 0].astype(jnp.float32), cache


class Policy(nn.Module):
    config: PaperPolicyConfig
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
        return PolicyHeads(self.config.least_log_variance, name="heads")(x, legal), cache
