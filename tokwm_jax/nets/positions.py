"""Positions on the grid of tokens, which the paper leaves open.

With a learned vector for each place alone, a Transformer must find out from the data which places are
neighbours, and learn each rule once for every place. A bias by offset tells it, and shares the rule.
Vectors that start as slow waves tell it which way one place lies from another, however far apart.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

GAIN = 8.0  # Adam moves a weight by about its rate, which is too slow for a logit
SLOPE = 2.0  # logits that a head at first loses for each place between a token and where it looks
WAVE_RATE = 0.7  # radians from the grid's centre to its edge, typically
DIRECTIONS = ((0, -1), (0, 1), (-1, 0), (1, 0), (-1, -1), (1, 1), (-1, 1), (1, -1))  # rows, columns


def waves(grid: tuple[int, int], key: Array, shape: tuple[int, int]) -> Array:
    """A first vector for each place, [K, D]: waves in random directions, centred, of about unit length."""
    places = np.stack(np.meshgrid(*(np.linspace(-1, 1, size) for size in grid), indexing="ij"), -1)
    phases = places.reshape(-1, 2) @ (WAVE_RATE * jax.random.normal(key, (2, shape[1] // 2)))
    vectors = jnp.concatenate([jnp.sin(phases), jnp.cos(phases)], 1)
    vectors -= vectors.mean(0)
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(1).mean() + 1e-12)


def relations(grid: tuple[int, int], slots: int) -> np.ndarray:
    """[S, S]: a number for how each key's slot lies from each query's.

    Pairs of places are numbered by their offset, in reading order. Three more numbers follow, for the pairs
    in which the key, the query or both are off the grid, as the action is.
    """
    rows, columns = grid
    row, column = np.divmod(np.arange(slots), columns)
    down = row - row[:, None] + rows - 1
    right = column - column[:, None] + columns - 1
    offsets = (2 * rows - 1) * (2 * columns - 1)
    off_grid = row >= rows
    kind = off_grid + 2 * off_grid[:, None]
    return np.where(kind, offsets + kind - 1, down * (2 * columns - 1) + right)


def initial_bias(grid: tuple[int, int], heads: int, window: int) -> np.ndarray:
    """[heads, window, relations]. Each head looks at one neighbour, and prefers the present to the past."""
    rows, columns = grid
    offsets = np.mgrid[1 - rows : rows, 1 - columns : columns].reshape(2, -1).T
    targets = np.resize(DIRECTIONS, (heads, 2))
    distance = np.abs(offsets - targets[:, None]).sum(-1)
    to_action, from_action = np.ones((heads, 1)), np.zeros((heads, 2))
    in_space = np.concatenate([distance, to_action, from_action], 1)
    return -SLOPE * in_space[:, None] - np.arange(window)[:, None]


class RelativeBias(nn.Module):
    grid: tuple[int, int]
    heads: int
    window: int

    @nn.compact
    def __call__(self, steps_back: Array, slots: int) -> Array:
        """[1, heads, T x S, U x S], given how far each of U key steps lies behind each of T query steps."""
        start = initial_bias(self.grid, self.heads, self.window)
        table = GAIN * self.param("table", lambda _: jnp.asarray(start / GAIN, jnp.float32))
        by_slot = table[:, :, relations(self.grid, slots)]
        by_step = by_slot[:, jnp.clip(steps_back, 0, self.window - 1)]  # the mask hides what is clipped
        return rearrange(by_step, "h t u s r -> 1 h (t s) (u r)")
