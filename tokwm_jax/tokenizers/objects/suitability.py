"""Whether a game's screen is a few flat colours that stand still behind what moves."""

import itertools

import numpy as np

from tokwm_jax.tokenizers.objects import books
from tokwm_jax.tokenizers.objects.layout import HEIGHT, WIDTH

MOST_COLOURS = 2 * books.COLOURS  # the rarer half are drawn as their nearest
PAIRS = 15  # of frames, that are searched for a shift
SHIFT = 8  # pixels, the most each way
BAND = 10  # rows of pixels
GAIN = 5  # pixels more that match in a band once it is shifted
SCROLLING = 8  # bands that shift together. Hills at the foot of the screen take up to 6.


def shifted_bands(before: np.ndarray, after: np.ndarray) -> int:
    """The most bands that one shift explains better than none does. Both are keys [height, width]."""

    def matches(down: int, across: int) -> np.ndarray:
        same = np.roll(before, (down, across), (0, 1)) == after
        return np.count_nonzero(same.reshape(HEIGHT // BAND, BAND * WIDTH), axis=1)

    unshifted, shifts = matches(0, 0), itertools.product(range(-SHIFT, SHIFT + 1), repeat=2)
    return max(int((matches(*shift) >= unshifted + GAIN).sum()) for shift in shifts)


def objection(frames: np.ndarray) -> str | None:
    """From a stretch of play [T, height, width, 3]."""
    keys = books.keys(frames)
    if (colours := np.count_nonzero(np.bincount(keys.ravel()))) > MOST_COLOURS:
        return f"it shows {colours} colours"
    times = np.linspace(1, len(keys) - 1, PAIRS).astype(int)
    if np.median([shifted_bands(keys[time - 1], keys[time]) for time in times]) >= SCROLLING:
        return "its screen scrolls"
    return None
