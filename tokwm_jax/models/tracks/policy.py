"""The policy for track tokens: two dense layers over all the sprites."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

from tokwm_jax.models.settings import SharedPolicyConfig
from tokwm_jax.models.tracks.trail import Trail
from tokwm_jax.nets.decisions import Decision, PolicyHeads
from tokwm_jax.nets.layers import Dense


class PolicyTrunk(nn.Module):
    config: SharedPolicyConfig
    dtype: Any

    @nn.compact
    def __call__(self, seen: Trail) -> Array:
        dense = functools.partial(Dense, self.config.hidden, dtype=self.dtype)
        x = dense(name="read")(rearrange(seen.look, "b t s f -> b t (s f)"))
        x += dense(kernel_init=nn.initializers.normal(0.3), name="room")(seen.room)
        # The task module's FiLM has the model's width. Here its channels are used in turn.
        film = jax.tree.map(lambda y: y[..., np.arange(x.shape[-1]) % y.shape[-1]], seen.film)
        x = nn.relu(nn.LayerNorm(name="read_norm")(film(x[:, :, None])[:, :, 0]))
        return nn.relu(dense(name="deep")(x)).astype(jnp.float32)


class TrackPolicy(nn.Module):
    config: SharedPolicyConfig
    dtype: Any

    @nn.compact
    def __call__(
        self, tokens: Array, first: Array, seen: Trail, legal: Array, cache: Any = None
    ) -> tuple[Decision, tuple[()]]:
        x = PolicyTrunk(self.config, self.dtype, name="trunk")(seen)
        return PolicyHeads(self.config.least_log_variance, name="heads")(x, legal), ()
