"""The next frame as changes to the present one: whether each token changes, and if so, to what.

Most tokens stay as they are, and those cost one logit each. Only the others are scored against every code.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tokwm_jax.core import rl
from tokwm_jax.core.types import Tree

PARTS = 24  # into which a batch's tokens are cut; one that holds no change is skipped


def where_changed(function: Callable[..., Array], changed: Array, *rows: Array) -> Array:
    """`function(*rows)` where `changed`, and 0 elsewhere, at a cost that follows the number of changes.

    The rows' shapes begin with that of `changed`. `function` maps N rows to N numbers.
    """
    size, flat = math.ceil(changed.size / PARTS), changed.ravel()
    rank = jnp.cumsum(flat) - 1
    destination = jnp.where(flat, rank, PARTS * size)  # an unchanged token's lies beyond the end
    order = jnp.zeros(PARTS * size, int).at[destination].set(jnp.arange(flat.size), mode="drop")
    parts = [x.reshape(flat.size, *x.shape[changed.ndim :])[order.reshape(PARTS, size)] for x in rows]
    like = jax.eval_shape(function, *(x[0] for x in parts))

    @jax.checkpoint  # or the skipped parts would keep activations too
    def part(given: Tree) -> Array:
        start, own = given
        return jax.lax.cond(start <= rank[-1], function, lambda *_: jnp.zeros_like(like), *own)

    results = jax.lax.map(part, (size * jnp.arange(PARTS), parts))
    return jnp.where(flat, results.ravel()[rank], 0).reshape(changed.shape)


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
