"""The next frame as changes to the present one: whether each token changes, and if so, to what.

Most tokens stay as they are, and those cost one logit each. Only the others are scored against every code.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tokwm_jax.core import rl

SHARES = (1 / 16, 1 / 7, 1 / 3, 1)  # of a batch's tokens: a CPU scores the least that holds all changes


def _everywhere(function: Callable[..., Array], changed: Array, *rows: Array) -> Array:
    return jnp.where(changed, function(*rows), 0)


def _gathered(function: Callable[..., Array], changed: Array, *rows: Array) -> Array:
    """The changed rows are brought together, so the cost follows their number."""
    rank, sizes = jnp.cumsum(changed) - 1, [math.ceil(share * len(changed)) for share in SHARES]

    def within(size: int, *rows: Array) -> Array:
        destination = jnp.where(changed, rank, size)  # an unchanged row's lies beyond the end
        order = jnp.full(size, len(changed)).at[destination].set(jnp.arange(len(changed)), mode="drop")
        results = function(*(x.at[order].get(mode="clip") for x in rows))
        return jnp.zeros(len(changed), results.dtype).at[order].set(results, mode="drop")

    branches = [functools.partial(within, size) for size in sizes]
    return jax.lax.switch((rank[-1] >= np.array(sizes)).sum(), branches, *rows)


def where_changed(function: Callable[..., Array], changed: Array, *rows: Array) -> Array:
    """`function(*rows)` where `changed`, and 0 elsewhere.

    The rows' shapes begin with that of `changed`. `function` maps N rows to N numbers. An accelerator scores
    every row, since it would have to wait for the host in order to choose a size.
    """
    flat = [x.reshape(changed.size, *x.shape[changed.ndim :]) for x in (changed, *rows)]
    sparse = jax.checkpoint(functools.partial(_gathered, function))  # or every size would keep activations
    dense = functools.partial(_everywhere, function)
    return jax.lax.platform_dependent(*flat, cpu=sparse, default=dense).reshape(changed.shape)


class TokenChanges(NamedTuple):
    present: Array  # [B, T, K]
    change_logit: Array  # [B, T, K]
    query: Array  # [B, T, K, Q]
    keys: Array  # [Q, V]
    used: Array  # bool [V]

    def _new_logits(self, query: Array, present: Array) -> Array:
        other = self.used & (jnp.arange(len(self.used)) != present[..., None])
        return jnp.where(other, (query @ self.keys).astype(jnp.float32), -1e9)

    @property
    def logits(self) -> Array:
        """[B, T, K, V], which training and imagination never form."""
        new = jax.nn.log_softmax(self._new_logits(self.query, self.present))
        stays, logit = jnp.arange(len(self.used)) == self.present[..., None], self.change_logit[..., None]
        return jnp.where(stays, jax.nn.log_sigmoid(-logit), jax.nn.log_sigmoid(logit) + new)

    def surprise(self, tokens: Array) -> Array:
        """Each token's cross-entropy, [B, T, K]."""

        def which(query: Array, present: Array, tokens: Array) -> Array:
            logits = self._new_logits(query, present)
            true = jnp.where(jnp.arange(len(self.used)) == tokens[:, None], logits, 0).sum(-1)
            return jax.nn.logsumexp(logits, -1) - true

        changed = tokens != self.present
        whether = optax.sigmoid_binary_cross_entropy(self.change_logit, changed)
        return whether + where_changed(which, changed, self.query, self.present, tokens)

    def sample(self, uniform: Array, temperature: float) -> Array:
        """One number in [0, 1) draws both: how far it lies below the chance of a change picks the code."""

        def which(query: Array, present: Array, uniform: Array) -> Array:
            return rl.sample(self._new_logits(query / temperature, present), uniform)

        chance = jax.nn.sigmoid(self.change_logit / temperature)
        changed = uniform < chance
        drawn = where_changed(which, changed, self.query, self.present, uniform / jnp.maximum(chance, 1e-30))
        return jnp.where(changed, drawn, self.present)
