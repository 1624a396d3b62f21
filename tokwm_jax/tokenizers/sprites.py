"""Sprite tokens, a tokenizer for small budgets. It is not part of the paper.

Token 0 names the scene: the stored background that explains the frame best. Each other token belongs to one
of that scene's colours, and names the cell of a 21x21 grid where most of it lies in front of the background.
So a sprite keeps its place however small it is, and of many like sprites only one is seen.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange, repeat
from jax import Array

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import FRAME_SHAPE, Key, Tree
from tokwm_jax.tokenizers import cells
from tokwm_jax.tokenizers.cells import ABSENT, SIDE
from tokwm_jax.tokenizers.protocol import RandomPlay, Tokenizer, to_unit

CELL = 4  # pixels to a side of a cell
CODES = ABSENT + 1
COLOURS = 15

CONTRAST = 0.1  # a pixel is foreground when it lies this far from the background, in RGB
TOLERANCE = 0.08  # the share of that distance which a colour may leave unexplained
FAINTEST = 0.5  # a colour is absent when no cell's score exceeds this
# Like sprites tie, and rounding differs with the device and the batch's size. So the first cell wins of all
# whose scores lie within this share of the best.
MARGIN = 1e-3

# Fitting, which takes no gradient.
FRAMES = 400  # of each game
PIXELS = 20_000  # of their foreground, on which the colours are chosen
CANDIDATES = 300  # the commonest colours among those
EXPLAINED = 0.2  # the coverage at which a colour claims a pixel
SPREAD_FLOOR = 0.01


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
    nearly_best = scores.max(-1) * (1 if margin is None else 1 - margin)
    return jnp.where(nearly_best > FAINTEST, (scores >= nearly_best[..., None]).argmax(-1), ABSENT)


def tokenize(scenes: Scenes, frames: Array) -> Array:
    scene = find_scene(scenes, frames)
    places = best_cells(heat(frames, scenes.background[scene], scenes.colours[scene]), scenes.margin)
    return jnp.concatenate([scene[:, None], places], 1)


def decode(scenes: Scenes, tokens: Array) -> Array:
    """The background with each token's cell in its colour. Earlier tokens lie on top."""
    scene = jnp.minimum(tokens[:, 0], len(scenes.colours) - 1)  # a dream may name one that is not there
    here = rearrange(tokens[:, 1:, None] == jnp.arange(ABSENT), "b k (i j) -> b i j k", i=SIDE)
    here = repeat(here, "b i j k -> b (i m) (j n) k", m=CELL, n=CELL)
    painted = jnp.asarray(scenes.colours)[scene[:, None, None], here.argmax(-1)]
    return jnp.where(here.any(-1, keepdims=True), painted, jnp.asarray(scenes.background)[scene])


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


def fit(games: Sequence[np.ndarray], rng: np.random.Generator) -> Scenes:
    """From each game's frames, uint8 [N, 84, 84, 3]."""
    scenes = []
    for frames in (game.astype(np.float32) / 255 for game in games):
        background = np.median(frames, 0)
        spread = np.abs(frames - background).mean(0) + SPREAD_FLOOR
        scenes.append(Scenes(background, spread, choose_colours(frames, background, rng)))
    return jax.tree.map(lambda *rows: np.stack(rows), *scenes)._replace(margin=np.float32(MARGIN))


class Sprites(Tokenizer):
    tokens, codes = 1 + COLOURS, CODES
    knows_unseen_games, newer_weights = False, ("margin",)

    def __init__(self, config: Any) -> None:
        self.relations = cells.surroundings
        for name, needed in ("codes", self.codes), ("tokens", self.tokens):
            if getattr(config.tokenizer, name) != needed:
                raise InputError(f"tokenizer.kind=sprites needs tokenizer.{name}={needed}")

    def init(self, key: Key, games: int) -> dict[str, Tree]:
        return blank(games)._asdict()

    def fit(self, play: RandomPlay) -> dict[str, Tree]:
        return fit(play.sample(FRAMES), play.rng)._asdict()

    def encode(self, weights: Tree, frames: Array) -> Array:
        return tokenize(Scenes(**weights), frames)

    def decode(self, weights: Tree, tokens: Array) -> Array:
        return decode(Scenes(**weights), tokens)

    def embedding(self, width: int, name: str) -> nn.Module:
        start = nn.initializers.constant(cells.cell_features(width))
        return nn.Embed(self.codes, width, embedding_init=start, name=name)

    def head(self, copy_logit: bool, dtype: Any, name: str) -> nn.Module:
        return cells.CellHead(self.codes, copy_logit, dtype, name=name)
