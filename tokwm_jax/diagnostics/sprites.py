"""Whether the things that decide a game, such as the player, the ball and the shots, are in the tokens.

They are a few pixels of thousands, so a tokenizer can lose every one and still have a fine pixel error.
"""

import numpy as np
from scipy import ndimage

CONTRAST = 0.2  # a pixel is in front of the background when it lies this far from it, in RGB
LARGEST = 0.04  # of the frame; a larger region is a change of scenery
COMMON = 0.05  # a colour is judged when it has this many sprites a frame
SHADES = 3  # of each channel, that tell colours apart

_WITHIN_FRAME = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])


def kept(frames: np.ndarray, decoded: np.ndarray) -> dict[str, float | None]:
    """The share of sprites that the decoded tokens show: of all, and of the colour that fares worst.

    Both are [N, height, width, 3] in [0, 1]. A sprite is a small region that differs from the median frame.
    It shows if the decoded frame has less than half the squared error there that the median frame has.
    """
    contrast = np.square(frames - np.median(frames, 0)).sum(-1)
    error = np.square(frames - decoded).sum(-1)
    regions, count = ndimage.label(contrast > CONTRAST**2, _WITHIN_FRAME)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(regions.ravel(), values.ravel(), count + 1)[1:]

    small = total(np.ones_like(contrast)) <= LARGEST * contrast[0].size
    shows = (total(error) < total(contrast) / 2)[small]
    if not len(shows):
        return {"sprites_kept": None, "worst_sprites_kept": None}
    colours = np.stack([total(contrast * frames[..., channel]) / total(contrast) for channel in range(3)], 1)
    _, kind, counts = np.unique(
        np.rint(colours[small] * (SHADES - 1)), axis=0, return_inverse=True, return_counts=True
    )
    shares = (np.bincount(kind, shows) / counts)[counts >= COMMON * len(frames)]
    return {
        "sprites_kept": float(shows.mean()),
        "worst_sprites_kept": float(shares.min(initial=shows.mean())),
    }
