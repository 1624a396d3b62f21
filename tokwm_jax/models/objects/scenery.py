"""Windows on the map of scenery, read and written as bits."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.tokenizers.objects.layout import BITS, CELL, COLUMNS, STRIPS

NEAR = (12, 7)  # cells that an object sees, down and across
MARGIN = (2, 8)  # of empty space around the map, in strips and columns


def doubled(scenery: Array) -> Array:
    """The map within its margin, where each number also has the strip below. So it holds any 16 rows."""
    margin = [(0, 0)] * (scenery.ndim - 2) + [(MARGIN[0], MARGIN[0]), (MARGIN[1], MARGIN[1])]
    padded = jnp.pad(scenery, margin)
    return padded[..., :-1, :] | padded[..., 1:, :] << BITS


def corner(y: Array, x: Array, size: tuple[int, int] = NEAR) -> tuple[Array, Array]:
    """The first row and column of the window around a pixel."""
    return y // CELL[0] - size[0] // 2, x // CELL[1] - size[1] // 2


def columns(strips: Array, row: Array, column: Array, width: int) -> Array:
    """[B, T, N, width]: a window's columns, with its first row in the lowest bit. `strips` are `doubled`."""
    row = row + MARGIN[0] * BITS
    start = row // BITS * strips.shape[-1] + column + MARGIN[1]

    def read(flat: Array, starts: Array) -> Array:
        return jax.vmap(lambda at: jax.lax.dynamic_slice(flat, (at,), (width,)))(starts)

    flat = strips.reshape(*strips.shape[:2], strips.shape[2] * strips.shape[3])
    return jax.vmap(jax.vmap(read))(flat, start) >> (row % BITS)[..., None]


def near(strips: Array, y: Array, x: Array) -> Array:
    """bool [B, T, N, cells]: the scenery around those pixels, a column after another."""
    bits = columns(strips, *corner(y, x), NEAR[1])[..., None] >> np.arange(NEAR[0], dtype=np.int32) & 1
    return bits.reshape(*y.shape, NEAR[0] * NEAR[1]) == 1


def without(scenery: Array, cells: Array, y: Array, x: Array) -> Array:
    """The map [..., strips, columns] less those of the cells [..., cells] that are `near` a pixel [...]."""
    row, column = corner(y, x)
    gone = (cells.reshape(*y.shape, NEAR[1], NEAR[0]) << np.arange(NEAR[0], dtype=np.int32)).sum(-1)
    place = np.arange(COLUMNS) - column[..., None]
    gone = jnp.where(place[..., None, :] == np.arange(NEAR[1])[:, None], gone[..., None], 0).sum(-2)
    lower = (row[..., None] - BITS * np.arange(STRIPS))[..., None]  # than each strip's first row
    up, down = jnp.clip(-lower, 0, BITS), jnp.clip(lower, 0, BITS)
    return scenery & ~(gone[..., None, :] >> up << down)
