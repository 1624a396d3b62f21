"""Sprite tokens, a tokenizer for small budgets. It is not part of the paper.

Token 0 names the scene: the stored background that explains the frame best. Each other token belongs to one
of that scene's colours, and names the cell of a 21x21 grid where most of it lies in front of the background.
So a sprite keeps its place however small it is, and of many like sprites only one is seen.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange, repeat
from jax import Array

from tokwm_jax.core.types import FRAME_SHAPE, Tree
from tokwm_jax.nets.layers import embedding_init
from tokwm_jax.nets.tokenizer import TOKENS, to_unit

SIDE, CELL = 21, 4  # cells to a side of the grid, and pixels to a side of a cell
ABSENT = SIDE * SIDE  # the token of a colour that is not on the screen
CODES = ABSENT + 1
COLOURS = TOKENS - 1

CONTRAST = 0.1  # a pixel is foreground when it lies this far from the background, in RGB
TOLERANCE = 0.08  # the share of that distance which a colour may leave unexplained
FAINTEST = 0.5  # a colour is absent when no cell's score exceeds this
# Like sprites tie, and rounding differs with the device and the batch's size. So the first cell wins of all
# whose scores lie within this share of the best.
MARGIN = 1e-3


class Scenes(NamedTuple):
    """The tokenizer's parameters, with a row for each pretraining game. Colours are in [0, 1]."""

    background: Tree  # [G, 84, 84, 3]
    spread: Tree  # the same shape: the mean distance of frames from the background
    colours: Tree  # [G, K - 1, 3]
    margin: Tree = None  # []: MARGIN. Release 0.1.0 had none, and what it fitted keeps its tokens.


def blank(games: int) -> Scenes:
    picture = jnp.ones((games, *FRAME_SHAPE))
    return Scenes(picture, picture, jnp.ones((games, COLOURS, 3)), jnp.float32(MARGIN))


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


def find_scene(scenes: Scenes, frames: Array) -> Array:
    """The likeliest scene [B], if each pixel is Laplace distributed about the background."""
    frame, background, spread = (
        rearrange(x[:, ::3, ::3], "n h w c -> n (h w c)") for x in (frames, *scenes[:2])
    )
    return (jnp.abs(to_unit(frame)[:, None] - background) / spread + jnp.log(spread)).sum(-1).argmin(-1)


def tokenize(scenes: Scenes, frames: Array) -> Array:
    scene = find_scene(scenes, frames)
    colours = rearrange(scenes.colours[scene], "b k c -> c b k 1")

    def planes(x: Array) -> Tree:
        """For each corner of the 2x2 blocks, the three channels. The barrier keeps XLA from working this
        layout out again for every colour."""
        x = rearrange(x, "b (h i) (w j) c -> (i j) c b 1 (h w)", i=2, j=2)
        return jax.lax.optimization_barrier([tuple(corner) for corner in x])

    corners = zip(planes(to_unit(frames)), planes(scenes.background[scene]), strict=True)
    # Squared, so that a sprite of this very colour outweighs a fainter one of the same hue.
    heat = sum(jnp.square(coverage(pixel, behind, colours)) for pixel, behind in corners)
    heat = rearrange(heat, "b k (h w) -> (b k) h w", h=2 * SIDE)
    # A cell counts its own blocks twice and those around it once, so a sprite's centre wins.
    distance = np.abs(np.arange(2 * SIDE) - 0.5 - 2 * np.arange(SIDE)[:, None])
    reach = (distance < 1).astype(np.float32) + (distance < 2)
    with jax.default_matmul_precision("highest"):  # a GPU would keep 10 bits
        scores = jnp.einsum("nhj,ih->nij", heat @ reach.T, reach).reshape(len(frames), COLOURS, ABSENT)
    nearly_best = scores.max(-1) * (1 if scenes.margin is None else 1 - scenes.margin)
    cells = jnp.where(nearly_best > FAINTEST, (scores >= nearly_best[..., None]).argmax(-1), ABSENT)
    return jnp.concatenate([scene[:, None], cells], 1)


def decode(scenes: Scenes, tokens: Array) -> Array:
    """The background with each token's cell in its colour. Earlier tokens lie on top."""
    scene = jnp.minimum(tokens[:, 0], len(scenes.colours) - 1)  # a dream may name one that is not there
    here = rearrange(tokens[:, 1:, None] == jnp.arange(ABSENT), "b k (i j) -> b i j k", i=SIDE)
    here = repeat(here, "b i j k -> b (i m) (j n) k", m=CELL, n=CELL)
    painted = jnp.asarray(scenes.colours)[scene[:, None, None], here.argmax(-1)]
    return jnp.where(here.any(-1, keepdims=True), painted, jnp.asarray(scenes.background)[scene])


def cell_features(width: int) -> np.ndarray:
    """[V, width]: waves over the grid, so that near cells get like embeddings. Rows have unit length."""
    rng = np.random.default_rng(0)
    periods = np.geomspace(4 * SIDE, 4, width // 2)
    angles = np.arange(width // 2) * np.pi / 2 + (np.arange(width // 2) % 4 >= 2) * np.pi / 4
    waves = 2 * np.pi / periods * np.stack([np.cos(angles), np.sin(angles)])
    phases = np.stack(np.divmod(np.arange(ABSENT), SIDE), 1) @ waves
    features = np.concatenate([np.cos(phases), np.sin(phases)], 1) * np.sqrt(2)
    return (np.vstack([features, rng.normal(size=width)]) / np.sqrt(width)).astype(np.float32)


def surroundings(tokens: Array) -> Array:
    """[..., K, 66]: where the other sprites lie, seen from each one, whatever their colours.

    For sprite i and each wave w, it is the sum over the others j of exp(i w . (cell j - cell i)).
    """
    waves = [
        (down, right) for down in (0, 1, 2, 3, 5, 8) for right in (-2, -1, 0, 1, 2, 4) if down or right > 0
    ]
    phases = np.stack(np.divmod(np.arange(ABSENT), SIDE), 1) @ np.transpose(waves) * 2 * np.pi / 32
    cells = jnp.asarray(tokens, jnp.int32).at[..., 0].set(ABSENT)
    cos, sin = (
        jnp.asarray(np.pad(f(phases), [(0, 1), (0, 0)]), jnp.float32)[cells] for f in (np.cos, np.sin)
    )
    other_cos, other_sin = (x.sum(-2, keepdims=True) - x for x in (cos, sin))
    return 0.7 * jnp.concatenate([cos * other_cos + sin * other_sin, cos * other_sin - sin * other_cos], -1)


def token_embedding(codes: int, width: int, cells: bool) -> nn.Embed:
    """Learned. For `cells` it starts as `cell_features`, and otherwise at random."""
    start = nn.initializers.constant(cell_features(width)) if cells else embedding_init(width)
    return nn.Embed(codes, width, embedding_init=start, name="tokens")
