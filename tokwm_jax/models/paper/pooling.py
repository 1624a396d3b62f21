"""Table 13's pooling: one learned query attends to a frame's tokens."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array


class Projection(nn.Module):
    """The kernel [*inputs, *outputs] and the bias of a dense layer."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @nn.compact
    def __call__(self) -> tuple[Array, Array]:
        def init(key: Array) -> Array:
            flat = nn.initializers.lecun_normal()(key, (math.prod(self.inputs), math.prod(self.outputs)))
            return flat.reshape(*self.inputs, *self.outputs)

        return self.param("kernel", init), self.param("bias", nn.initializers.zeros, self.outputs)


class AttentionPool(nn.Module):
    """Multi-head attention with a single query that all frames share.

    So the keys' projection can be applied to the query, and the values' after the weighted mean. That is the
    same function, and no token is projected at all.
    """

    heads: int
    dtype: Any

    @nn.compact
    def __call__(self, query: Array, x: Array) -> Array:
        """From a query [D] and tokens [N, K, D] to [N, D]."""
        whole, split = (len(query),), (self.heads, len(query) // self.heads)
        to_query, query_bias = Projection(whole, split, name="query")()
        to_key, _ = Projection(whole, split, name="key")()  # its bias moves all scores alike
        to_value, value_bias = Projection(whole, split, name="value")()
        to_output, output_bias = Projection(split, whole, name="out")()

        asked = jnp.einsum("d,dhe->he", query, to_query) + query_bias
        direction = jnp.einsum("dhe,he->dh", to_key, asked) / math.sqrt(split[1])
        x = x.astype(self.dtype)
        scores = (x @ direction.astype(self.dtype)).astype(jnp.float32).mT
        means = jax.nn.softmax(scores).astype(self.dtype) @ x
        values = jnp.einsum("nhd,dhe->nhe", means, to_value.astype(self.dtype)) + value_bias
        pooled = jnp.einsum("nhe,hed->nd", values.astype(self.dtype), to_output.astype(self.dtype))
        return pooled + output_bias
