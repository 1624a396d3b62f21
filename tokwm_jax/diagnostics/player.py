"""How long a dream keeps the player whole. Tokens are drawn one by one, so a sprite can split or vanish."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

CANDIDATES = 40  # the commonest colours of what moves
TOLERANCE = 0.2  # a pixel has a colour when it lies this near, in RGB
SCENERY = 0.8  # where a colour shows in this share of the frames, it is not the player's
LEAST_FIT = 0.5


class Avatar(NamedTuple):
    colour: np.ndarray  # [3]
    scenery: np.ndarray  # bool [height, width]

    def pixels(self, frames: np.ndarray) -> np.ndarray:
        return (np.linalg.norm(frames - self.colour, axis=-1) < TOLERANCE) & ~self.scenery

    def sprites(self, frames: np.ndarray) -> np.ndarray:
        """How many there are in each frame [..., height, width, 3]. Gaps of a 28th of it are closed."""
        masks = self.pixels(frames).reshape(-1, *self.scenery.shape)
        reach = len(self.scenery) // 28 + 1
        counts = [ndimage.label(mask)[1] for mask in ndimage.maximum_filter(masks, (1, reach, reach))]
        return np.reshape(counts, frames.shape[:-3])


def find(frames: np.ndarray, positions: np.ndarray) -> Avatar | None:
    """The colour that is one sprite and follows `positions` [N, 2] through frames [N, height, width, 3].

    Its fit is the share of frames with one sprite, times its squared correlation with the position.
    """
    moving = frames[np.linalg.norm(frames - np.median(frames, 0), axis=-1) > TOLERANCE]
    colours, counts = np.unique(np.round(moving * 8) / 8, axis=0, return_counts=True)
    places, nothing = np.indices(frames.shape[1:3])[::-1], np.zeros(frames.shape[1:3], bool)
    best, found = LEAST_FIT, None
    for colour in colours[np.argsort(-counts)[:CANDIDATES]].astype(np.float32):
        player = Avatar(colour, Avatar(colour, nothing).pixels(frames).mean(0) > SCENERY)
        single = player.sprites(frames) == 1
        if single.mean() <= best:
            continue
        masks = player.pixels(frames[single])
        centres = np.einsum("nhw,ahw->an", masks, places) / masks.sum((1, 2))
        for centre, position in zip(centres, positions[single].T, strict=True):
            varies = np.ptp(centre) > 0 and np.ptp(position) > 0  # false for NaN too
            if varies and (fit := single.mean() * np.corrcoef(centre, position)[0, 1] ** 2) > best:
                best, found = fit, player
    return found


def steps_whole(sprites: np.ndarray, running: np.ndarray) -> np.ndarray:
    """Of each row [B, H], the steps before the first that shows no single sprite or is past the episode."""
    return np.cumprod((sprites == 1) & running, 1).sum(1)
