"""The world model for tokens that tile the frame and have pictures. The action is the star's slot."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tokwm_jax.core.types import NUM_ACTIONS
from tokwm_jax.models.grid.changes import TokenChanges
from tokwm_jax.models.grid.settings import GridModelConfig
from tokwm_jax.models.grid.sight import Sight
from tokwm_jax.nets.layers import Dense, Mlp
from tokwm_jax.nets.predictions import Prediction
from tokwm_jax.nets.star import StarBlock, norm
from tokwm_jax.tokenizers.protocol import Codes


class Trunk(nn.Module):
    config: GridModelConfig
    grid: tuple[int, int]
    film_actions: bool
    dtype: Any

    @nn.compact
    def __call__(self, sight: Sight, actions: Array, before: Array) -> tuple[Array, Array]:
        dense = functools.partial(Dense, self.config.width, dtype=self.dtype)
        x = sight.film(dense(name="tokens")(sight.look))
        x += self.param("slots", nn.initializers.normal(0.3), x.shape[2:])
        both = jnp.concatenate([jax.nn.one_hot(each, NUM_ACTIONS) for each in (actions, before)], -1)
        slot = dense(kernel_init=nn.initializers.normal(0.7), name="actions")(both)
        # Attention averages, so it cannot count, and a game's pace may follow how many enemies are left.
        counts = Dense(2 * self.config.width, dtype=self.dtype, name="count")(norm(sight.look.sum(2) / 4))
        slot += dense(name="counts")(nn.relu(counts))
        if self.film_actions:
            slot = sight.film(slot[:, :, None])[:, :, 0]
        for layer in range(self.config.layers):
            block = StarBlock(
                self.config.heads, self.config.hidden, self.grid, self.dtype, name=f"block{layer}"
            )
            x, slot = block(x, slot)
        return x, norm(slot)


class Table(nn.Module):
    """A vector for each code. It is named as a kernel, so that LoRA adapts it."""

    @nn.compact
    def __call__(self, like: Array) -> Array:
        return self.param("kernel", nn.initializers.zeros, like.shape)


class ChangeHead(nn.Module):
    """A code's key comes from its picture, so a code that is added later starts near those like it."""

    dtype: Any

    @nn.compact
    def __call__(self, x: Array, tokens: Array, codes: Codes) -> TokenChanges:
        size = x.shape[-1] // 2
        keys = nn.Dense(size, name="keys")(codes.features)
        keys = 0.3 * keys + Table(name="own")(keys)
        query = Dense(size, dtype=self.dtype, name="query")(x)
        change = Dense(1, dtype=self.dtype, kernel_init=nn.initializers.zeros, name="change")(x)
        change_logit = 2 * change[..., 0].astype(jnp.float32) - 3  # at first, one token in twenty changes
        return TokenChanges(tokens, change_logit, query, keys.T.astype(self.dtype), codes.used)


class GridModel(nn.Module):
    config: GridModelConfig
    grid: tuple[int, int]
    film_actions: bool
    dtype: Any

    @nn.compact
    def __call__(
        self, tokens: Array, actions: Array, first: Array, sight: Sight, cache: Array, _: Array | None = None
    ) -> tuple[Prediction, Array]:
        """Its cache is the action before, [B], which a sticky game may repeat. It has no dropout."""
        taken = jnp.concatenate([cache[:, None], actions], 1).astype(jnp.int32)
        trunk = Trunk(self.config, self.grid, self.film_actions, self.dtype, name="trunk")
        x, slot = trunk(sight, actions, jnp.where(first, 0, taken[:, :-1]))
        changes = ChangeHead(self.dtype, name="token_head")(x, tokens, sight.codes)
        reward = Mlp(1, dtype=self.dtype, name="reward_head")(slot)
        done = Mlp(1, start=-2.0, dtype=self.dtype, name="done_head")(slot)
        return Prediction(changes, reward[..., 0], done[..., 0]), taken[:, -1]
