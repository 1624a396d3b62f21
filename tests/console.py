"""A game on the console's screen, whose every sprite lies at a known place."""

import functools

import numpy as np

from tokwm_jax.core.types import CONSOLE_SHAPE
from tokwm_jax.tokenizers.objects.tokenizer import ObjectTracker
from tokwm_jax.tokenizers.protocol import Stretches

TRACKER = ObjectTracker(None)
STEPS = np.array([[0, 0], [-3, 0], [3, 0], [0, -3], [0, 3]])  # of the player, by action
WALLS = ((200, 80, 80), (80, 80, 200))


def screen(player, enemy, game=0, eaten=(), space=(0, 0, 0)):
    """The player is 9 x 7 around its place. The enemy is 9 x 5, in two colours. Pellets lie along row 100."""
    frame = np.full(CONSOLE_SHAPE, space, np.uint8)
    frame[:20] = frame[190:] = WALLS[game]
    for pellet in set(range(8)) - set(eaten):
        frame[100:102, 16 * pellet + 16 : 16 * pellet + 20] = WALLS[game]
    (y, x), (row, column) = player, enemy
    frame[row - 4 : row, column - 2 : column + 3] = 40, 200, 40
    frame[row : row + 5, column - 2 : column + 3] = 40, 200, 200
    frame[y - 4 : y + 5, x - 3 : x + 4] = 240, 240, 40
    return frame


def stretches(game, count, length, rng):
    """The player stays below the pellets, and the enemy flies above them."""
    actions = rng.integers(len(STEPS), size=(count, length))
    moved = np.cumsum(STEPS[actions], 1) - STEPS[actions]
    player = np.clip(rng.integers([125, 30], [165, 130], (count, 1, 2)) + moved, [110, 5], [180, 154])
    enemy = rng.integers([30, 10], [80, 100], (count, 1, 2)) + np.arange(length)[:, None] * [0, 2]
    frames = [
        [screen(*places, game) for places in zip(*own, strict=True)]
        for own in zip(player, enemy, strict=True)
    ]
    return Stretches(np.array(frames), actions, np.tile(np.arange(length) == 0, (count, 1)))


def after_playing(weights, game, rollouts=8):
    """As an online run lets it learn."""
    rng = np.random.default_rng(game)
    for turn in range(rollouts):
        play = stretches(game, 24, 8, rng)
        tokens = TRACKER.follow_along(weights, play.frames, play.first)
        weights = weights | TRACKER.study(weights, play, tokens, turn)
    return weights


@functools.cache
def learned():
    return after_playing(TRACKER.init(None, 1), 0)


def tokens_of(*frames, weights=None):
    """[T, K], of one episode."""
    return TRACKER.follow_along(weights or learned(), np.array([frames]), np.arange(len(frames))[None] == 0)[
        0
    ]
