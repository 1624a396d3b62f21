"""Where each of a game's colours lies in front of its background, on a grid of cells.

A sprite keeps its place however small it is, and of many like sprites only one is seen.
"""

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

from tokwm_jax.core.types import Tree
from tokwm_jax.tokenizers.protocol import to_unit

SIDE = 21  # cells to a side of the grid
ABSENT = SIDE * SIDE  # the cell of a colour that is not on the screen
COLOURS = 15

CONTRAST = 0.1  # a pixel is foreground when it lies this far from the background, in RGB
TOLERANCE = 0.08  # the share of that distance which a colour may leave unexplained
FAINTEST = 0.5  # a colour is absent when no cell's score exceeds this
# Like sprites tie, and rounding differs with the device and the batch's size. So the first cell wins of all
# whose scores lie within this share of the best.
MARGIN = 1e-3

# Fitting, which takes no gradient.
PIXELS = 20_000  # of the foreground, on which the colours are chosen
CANDIDATES = 300  # the commonest colours among those
EXPLAINED = 0.2  # the coverage at which a colour claims a pixel
SPREAD_FLOOR = 0.01


def coverage(pixel: Tree, background: Tree, colour: Tree) -> Array:
    """How much of a pixel a sprite of `colour` covers, or 0 if no such sprite explains it.

    Shrinking a frame blends thin sprites with what lies behind them, so a pixel is modelled as
    background + coverage x (colour - background). The first axis is RGB, and the others broadcast.
    """
    seen, full = ([x[channel] - background[channel] for channel in range(3)] for x in (pixel, colour))

    def dot(a: list[Array], b: list[Array]) -> Array:
        return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]

    energy, along, length = dot(seen, seen), dot(seen, full), dot(full, full) + 1e-6
    share = jnp.clip(along / length, 0, 1)
    unexplained = energy - share * (2 * along - share * length)
    return jnp.where((energy > CONTRAST**2) & (unexplained < TOLERANCE**2 * energy), share, 0)


def heat(frames: Array, backgrounds: Array, colours: Array) -> Array:
    """[B, colours, 42, 42]: how much of each colour lies in each block of 2x2 pixels."""
    colours = rearrange(colours, "b k c -> c b k 1")

    def planes(x: Array) -> Tree:
        """For each corner of the 2x2 blocks, the three channels. The barrier keeps XLA from working this
        layout out again for every colour."""
        x = rearrange(x, "b (h i) (w j) c -> (i j) c b 1 (h w)", i=2, j=2)
        return jax.lax.optimization_barrier([tuple(corner) for corner in x])

    corners = zip(planes(to_unit(frames)), planes(backgrounds), strict=True)
    # Squared, so that a sprite of this very colour outweighs a fainter one of the same hue.
    blocks: Tree = sum(jnp.square(coverage(pixel, behind, colours)) for pixel, behind in corners)
    return rearrange(blocks, "b k (h w) -> b k h w", h=2 * SIDE)


def best_cells(heat: Array, margin: Tree) -> Array:
    """A cell counts its own blocks twice and those around it once, so a sprite's centre wins."""
    distance = np.abs(np.arange(2 * SIDE) - 0.5 - 2 * np.arange(SIDE)[:, None])
    reach = (distance < 1).astype(np.float32) + (distance < 2)
    flat = rearrange(heat, "b k h w -> (b k) h w")
    scores = jnp.einsum("nhj,ih->nij", flat @ reach.T, reach).reshape(len(heat), COLOURS, ABSENT)
    nearly_best = scores.max(-1) * (1 - margin)
    return jnp.where(nearly_best > FAINTEST, (scores >= nearly_best[..., None]).argmax(-1), ABSENT)


def choose_colours(frames: np.ndarray, background: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Greedily, each colour for the foreground that earlier ones leave unexplained.

    A colour's worth is the sum over frames of the root of what it explains. So a small sprite that is
    always there beats a large one that is seldom there.
    """
    frame, row, column = np.nonzero(np.linalg.norm(frames - background, axis=-1) > CONTRAST)
    if not len(frame):
        return np.zeros((COLOURS, 3), np.float32)
    chance = 1 / np.bincount(frame)[frame]  # every frame has the same say
    drawn = rng.choice(len(frame), PIXELS, p=chance / chance.sum())
    frame, row, column = frame[drawn], row[drawn], column[drawn]
    pixels, behind = frames[frame, row, column], np.broadcast_to(background, frames.shape)[frame, row, column]
    colours, counts = np.unique(pixels, axis=0, return_counts=True)
    colours = colours[np.argsort(-counts, kind="stable")[:CANDIDATES]]
    covered = np.asarray(jax.jit(coverage)(pixels.T, behind.T, colours.T[..., None]))
    worth, in_frame = np.sqrt(covered) * (covered > EXPLAINED), np.eye(len(frames), dtype=np.float32)[frame]
    chosen = []
    for _ in range(COLOURS):
        chosen.append(np.sqrt(worth @ in_frame).sum(1).argmax())
        worth[:, covered[chosen[-1]] > EXPLAINED] = 0
    return colours[chosen]
