"""A Transformer's block in the shape of a star. Not part of the paper.

A place mixes with its 3 x 3 neighbours, and one slot attends to all places and is heard by all. So its cost
is linear in the number of tokens.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array

from tokwm_jax.nets.layers import Dense


def around(x: Array) -> Array:
    """[B, T, rows, columns, C] to each place's 3 x 3 neighbourhood, [..., 9 C]. Beyond the frame it is 0."""
    rows, columns = x.shape[2:4]
    x = jnp.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
    return jnp.concatenate([x[:, :, i : i + rows, j : j + columns] for i in range(3) for j in range(3)], -1)


@jax.custom_vjp
def convolve(x: Array, kernel: Array) -> Array:
    """`around(x) @ kernel`, without the copy."""
    frames, window = x.reshape(-1, *x.shape[2:]), kernel.reshape(3, 3, x.shape[-1], -1)
    y = jax.lax.conv_general_dilated(frames, window, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
    return y.reshape(*x.shape[:-1], kernel.shape[1])


def _convolve_gradient(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """JAX's own rule is ten times slower on a CPU."""
    x, kernel = saved
    mirrored = rearrange(kernel.reshape(9, x.shape[-1], -1)[::-1], "place i o -> (place o) i")
    rows = around(x).reshape(-1, len(kernel))
    return convolve(gradient, mirrored), rows.T @ gradient.reshape(-1, kernel.shape[1])


convolve.defvjp(lambda x, kernel: (convolve(x, kernel), (x, kernel)), _convolve_gradient)


def norm(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x.astype(jnp.float32)).mean(-1, keepdims=True) + 1e-3).astype(x.dtype)


class StarBlock(nn.Module):
    """The places [B, T, K, width] have no norm: on a CPU it would cost more than the products."""

    heads: int
    hidden: int
    grid: tuple[int, int] | None  # without one, a place has no neighbours
    dtype: Any

    @nn.compact
    def __call__(self, x: Array, slot: Array) -> tuple[Array, Array]:
        width, heads, hidden = x.shape[-1], self.heads, self.hidden
        dense = functools.partial(Dense, dtype=self.dtype)
        gentle = functools.partial(
            dense, kernel_init=nn.initializers.variance_scaling(0.5, "fan_in", "normal")
        )

        if self.grid:
            # The convolution is a dense layer on each neighbourhood, so that adapters treat it as any other.
            near = dense(width // 2, name="near")(x).reshape(*x.shape[:2], *self.grid, width // 2)
            expand = dense(
                hidden, dot_general=lambda _, kernel, *__, **___: convolve(near, kernel), name="expand"
            )
            expanded = expand(around(near)).reshape(*x.shape[:3], hidden)
        else:
            expanded = dense(hidden, name="expand")(x)
        told = dense(hidden, name="tell")(norm(slot))[:, :, None]
        x += gentle(width, name="contract")(nn.relu(expanded + told))

        query = gentle(heads * width, name="query")(norm(slot)).reshape(*slot.shape[:2], heads, width)
        scores = 0.3 * jnp.einsum("bthd,btkd->bthk", query, x).astype(jnp.float32)
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        attended = weights.astype(x.dtype) @ x / weights.sum(-1, keepdims=True)
        return x, slot + gentle(width, name="output")(attended.reshape(*slot.shape[:2], heads * width))
