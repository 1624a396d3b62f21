"""Fitting the sprite tokenizer (stage 1a, in the place of the VQ-VAE). It takes no gradient."""

from collections.abc import Sequence

import jax
import numpy as np

from tokwm_jax.nets import sprites

FRAMES = 400  # of each game
PIXELS = 20_000  # of their foreground, on which the colours are chosen
CANDIDATES = 300  # the commonest colours among those
EXPLAINED = 0.2  # the coverage at which a colour claims a pixel
SPREAD_FLOOR = 0.01


def choose_colours(frames: np.ndarray, background: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Greedily, each colour for the foreground that earlier ones leave unexplained.

    A colour's worth is the sum over frames of the root of what it explains. So a small sprite that is
    always there beats a large one that is seldom there.
    """
    frame, row, column = np.nonzero(np.linalg.norm(frames - background, axis=-1) > sprites.CONTRAST)
    if not len(frame):
        return np.zeros((sprites.COLOURS, 3), np.float32)
    chance = 1 / np.bincount(frame)[frame]  # every frame has the same say
    drawn = rng.choice(len(frame), PIXELS, p=chance / chance.sum())
    frame, pixels, behind = frame[drawn], frames[frame, row, column][drawn], background[row, column][drawn]
    colours, counts = np.unique(pixels, axis=0, return_counts=True)
    colours = colours[np.argsort(-counts, kind="stable")[:CANDIDATES]]
    covered = np.asarray(jax.jit(sprites.coverage)(pixels.T, behind.T, colours.T[..., None]))
    worth, in_frame = np.sqrt(covered) * (covered > EXPLAINED), np.eye(len(frames), dtype=np.float32)[frame]
    chosen = []
    for _ in range(sprites.COLOURS):
        chosen.append(np.sqrt(worth @ in_frame).sum(1).argmax())
        worth[:, covered[chosen[-1]] > EXPLAINED] = 0
    return colours[chosen]


def fit(games: Sequence[np.ndarray], rng: np.random.Generator) -> sprites.Scenes:
    """From each game's frames, uint8 [N, 84, 84, 3]."""
    scenes = []
    for frames in (game.astype(np.float32) / 255 for game in games):
        background = np.median(frames, 0)
        spread = np.abs(frames - background).mean(0) + SPREAD_FLOOR
        scenes.append(sprites.Scenes(background, spread, choose_colours(frames, background, rng)))
    return jax.tree.map(lambda *rows: np.stack(rows), *scenes)._replace(margin=np.float32(sprites.MARGIN))
