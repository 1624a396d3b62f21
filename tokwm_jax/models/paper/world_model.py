"""The world model. A time step is a frame's tokens and the action; one pass predicts the whole next frame."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tokwm_jax.core.types import NUM_ACTIONS
from tokwm_jax.models.paper.settings import PaperModelConfig
from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.layers import Mlp, embed, embedding_init
from tokwm_jax.nets.predictions import Logits, Prediction
from tokwm_jax.nets.transformer import Cache, Transformer


class Trunk(nn.Module):
    config: PaperModelConfig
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

    config: PaperModelConfig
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
