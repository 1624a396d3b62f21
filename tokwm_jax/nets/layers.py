"""Small pieces that several networks share."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_vjp
def product(x: Array, kernel: Array) -> Array:
    return x @ kernel


def _product_gradient(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """JAX's own rule forms the kernel's gradient transposed, for which a CPU first copies `gradient`."""
    x, kernel = saved
    rows, flat = x.reshape(-1, len(kernel)), gradient.reshape(-1, kernel.shape[1])
    if 2 * kernel.shape[1] <= len(kernel):
        return gradient @ kernel.T, jax.lax.optimization_barrier(flat.T @ rows).T
    return gradient @ kernel.T, rows.T @ flat


product.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _product_gradient)


def _keep_bias(x: Array, kernel: Array, bias: Array, dtype: Any) -> tuple[Array, Array, Array]:
    """A bias stays in float32. Its gradient is a sum over the batch, which bfloat16 can get wrong by half."""
    return x.astype(dtype or kernel.dtype), kernel.astype(dtype or kernel.dtype), bias


class Conv(nn.Conv):
    promote_dtype: Any = _keep_bias

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return super().__call__(x).astype(self.dtype or jnp.float32)


class Dense(nn.Dense):
    """With a low-rank term for each row of the batch, if an adapter has put one beside its kernel."""

    dot_general: Any = lambda x, kernel, *_, **__: product(x, kernel)
    promote_dtype: Any = _keep_bias

    @nn.compact
    def __call__(self, x: Array) -> Array:
        y = super().__call__(x).astype(self.dtype or jnp.float32)
        if not self.has_variable("params", "down"):
            return y
        down, up = (self.variables["params"][name].astype(y.dtype) for name in ("down", "up"))
        return y + jnp.einsum("b...r,bro->b...o", jnp.einsum("b...i,bir->b...r", x.astype(y.dtype), down), up)


class LayerNorm(nn.LayerNorm):
    """On a matrix of rows. With more axes, XLA's CPU backend takes twice as long."""

    def __call__(self, x: Array) -> Array:  # type: ignore[override]
        return super().__call__(x.reshape(-1, x.shape[-1])).reshape(x.shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def clamp(x: Array, low: float, high: float) -> Array:
    """`clip`, but beyond a bound it still passes a gradient whose descent leads back inside."""
    return jnp.clip(x, low, high)


def _clamp_gradient(low: float, high: float, x: Array, gradient: Array) -> tuple[Array]:
    outwards = ((x <= low) & (gradient > 0)) | ((x >= high) & (gradient < 0))
    return (jnp.where(outwards, 0, gradient),)


clamp.defvjp(lambda x, low, high: (jnp.clip(x, low, high), x), _clamp_gradient)


def squash(x: Array) -> Array:
    """Into (-1, 1), more gently than tanh."""
    return x / (1 + jnp.abs(x))


def embedding_init(width: int) -> nn.initializers.Initializer:
    """Rows of about unit length."""
    return nn.initializers.normal(width**-0.5)


def embed(count: int, width: int, name: str) -> nn.Embed:
    return nn.Embed(count, width, embedding_init=embedding_init(width), name=name)


class Mlp(nn.Module):
    """Two layers, whose float32 output starts as the constant `start`, or at random if that is None.

    One that feeds another must start at random: with a zero input, that one's zero layer never moves.
    """

    outputs: int
    start: float | None = 0.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.gelu(Dense(x.shape[-1], dtype=self.dtype, name="hidden")(x))
        init = nn.initializers.lecun_normal() if self.start is None else nn.initializers.zeros
        x = Dense(self.outputs, dtype=self.dtype, kernel_init=init, name="output")(x)
        return (self.start or 0.0) + x.astype(jnp.float32)
