"""Small pieces that several networks share."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_vjp
def _product(x: Array, kernel: Array) -> Array:
    return x @ kernel


def _product_gradient(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """JAX's own rule forms the kernel's gradient transposed, for which a CPU first copies `gradient`."""
    x, kernel = saved
    return gradient @ kernel.T, x.reshape(-1, len(kernel)).T @ gradient.reshape(-1, kernel.shape[1])


_product.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _product_gradient)

Dense = functools.partial(nn.Dense, dot_general=lambda x, kernel, *_, **__: _product(x, kernel))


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
        x = nn.gelu(Dense(x.shape[-1], dtype=self.dtype, name="hidden")(x))
        x = Dense(self.outputs, dtype=self.dtype, kernel_init=nn.initializers.zeros, name="output")(x)
        return self.start + x.astype(jnp.float32)
