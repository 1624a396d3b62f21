"""Small pieces that several networks share."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


def embedding_init(width: int) -> nn.initializers.Initializer:
    """Rows of about unit length."""
    return nn.initializers.normal(width**-0.5)


def embed(count: int, width: int, name: str) -> nn.Embed:
    return nn.Embed(count, width, embedding_init=embedding_init(width), name=name)


class Mlp(nn.Module):
    """Two layers, whose float32 output starts as the constant `start`."""

    outputs: int
    start: float = 0.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.gelu(nn.Dense(x.shape[-1], dtype=self.dtype, name="hidden")(x))
        x = nn.Dense(self.outputs, dtype=self.dtype, kernel_init=nn.initializers.zeros, name="output")(x)
        return self.start + x.astype(jnp.float32)
