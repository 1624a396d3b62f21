"""Sprite tokens, which `laptop` had in release 0.1.0. Only a pretraining that has begun may still fit them.

Token 0 names the scene: the stored background that explains the frame best. Each other token belongs to one
of that scene's colours, and names its cell.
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
from tokwm_jax.runtime import checkpoint
from tokwm_jax.stored import cells
from tokwm_jax.tokenizers.colours import (
    ABSENT,
    COLOURS,
    MARGIN,
    SIDE,
    SPREAD_FLOOR,
    best_cells,
    choose_colours,
    heat,
)
from tokwm_jax.tokenizers.config import TokenizingConfig
from tokwm_jax.tokenizers.protocol import RandomPlay, Tokenizer, to_unit

CELL = 4  # pixels to a side of a cell
CODES = ABSENT + 1
FRAMES = 400  # of each game, to fit on


class Scenes(NamedTuple):
    """The tokenizer's parameters, with a row for each pretraining game. Colours are in [0, 1]."""

    background: Tree  # [G, 84, 84, 3]
    spread: Tree  # the same shape: the mean distance of frames from the background
    colours: Tree  # [G, K - 1, 3]
    margin: Tree = None  # []: what release 0.1.0 fitted has 0, and so keeps its tokens


def blank(games: int) -> Scenes:
    picture = jnp.ones((games, *FRAME_SHAPE))
    return Scenes(picture, picture, jnp.ones((games, COLOURS, 3)), jnp.float32(MARGIN))


def find_scene(scenes: Scenes, frames: Array) -> Array:
    """The likeliest scene [B], if each pixel is Laplace distributed about the background."""
    frame, background, spread = (
        rearrange(x[:, ::3, ::3], "n h w c -> n (h w c)") for x in (frames, *scenes[:2])
    )
    return (jnp.abs(to_unit(frame)[:, None] - background) / spread + jnp.log(spread)).sum(-1).argmin(-1)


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


def fit(games: Sequence[np.ndarray], rng: np.random.Generator) -> Scenes:
    """From each game's frames, uint8 [N, 84, 84, 3]."""
    scenes = []
    for frames in (game.astype(np.float32) / 255 for game in games):
        background = np.median(frames, 0)
        spread = np.abs(frames - background).mean(0) + SPREAD_FLOOR
        scenes.append(Scenes(background, spread, choose_colours(frames, background, rng)))
    return jax.tree.map(lambda *rows: np.stack(rows), *scenes)._replace(margin=np.float32(MARGIN))


def as_begun(weights: dict[str, Tree], checkpoints: checkpoint.Checkpoints) -> dict[str, Tree]:
    """Any tokenizer's fitted weights. A model that release 0.1.0 began to train goes on with its tokens."""
    if set(weights) != set(Scenes._fields) or not (begun := checkpoints.latest()):
        return weights
    older = weights | {"margin": np.float32(0)}
    return older if begun.facts["tokenizer_sha256"] == checkpoint.digest(older) else weights


class Sprites(Tokenizer):
    tokens, codes = 1 + COLOURS, CODES
    knows_unseen_games = False

    def __init__(self, config: TokenizingConfig) -> None:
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
