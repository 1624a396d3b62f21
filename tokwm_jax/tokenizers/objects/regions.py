"""Regions of one colour, for a batch of frames at once. They are found among runs, since Atari has few."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from tokwm_jax.tokenizers.objects.layout import HEIGHT, WIDTH

LARGEST, MOST_AREA = 64, 800  # of a region that may be part of an object: pixels to a side, and in all
GAP = (3, 2)  # the most that two regions lie apart and still touch, down and across


class Runs(NamedTuple):
    """Stretches of one colour within a row of pixels."""

    frame: np.ndarray
    row: np.ndarray
    left: np.ndarray
    length: np.ndarray

    def take(self, index: np.ndarray) -> "Runs":
        return Runs(*(column[index] for column in self))


class Boxes(NamedTuple):
    """Of groups of runs. The edges are inclusive."""

    frame: np.ndarray
    top: np.ndarray
    left: np.ndarray
    bottom: np.ndarray
    right: np.ndarray
    area: np.ndarray

    def take(self, index: np.ndarray) -> "Boxes":
        return Boxes(*(column[index] for column in self))

    @property
    def small(self) -> np.ndarray:
        side = np.maximum(self.bottom - self.top, self.right - self.left)
        return (side < LARGEST) & (self.area <= MOST_AREA)


def find_runs(frames: np.ndarray) -> tuple[Runs, np.ndarray]:
    """All of them, in reading order, and their colours [runs, 3]."""
    channels = frames.reshape(-1)
    begins = np.zeros(len(channels) // 3, bool)
    begins[1 + np.flatnonzero(channels[3:] != channels[:-3]) // 3] = True
    begins[::WIDTH] = True
    start = np.flatnonzero(begins).astype(np.int32)
    line = start // WIDTH
    frame = line // HEIGHT
    length = np.diff(start, append=np.int32(len(begins)))
    return Runs(frame, line - frame * HEIGHT, start - line * WIDTH, length), channels.reshape(-1, 3).take(
        start, 0
    )


def _pairs(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with low[i] <= j < high[i], in the order of i."""
    counts = np.maximum(high - low, 0)
    first = np.arange(len(low)).repeat(counts)
    return first, np.arange(len(first)) + (low - np.cumsum(counts) + counts)[first]


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The group of each of `count` things, given the pairs that are linked. `first` must be sorted."""
    if not len(first):
        return np.arange(count)
    starts = np.searchsorted(first, np.arange(count + 1)).astype(np.int32)
    links = sparse.csr_array((np.ones(len(first)), second.astype(np.int32), starts), (count, count))
    return csgraph.connected_components(links, directed=False)[1]


def label(runs: Runs, colour: np.ndarray) -> np.ndarray:
    """Each run's region. Pixels of one colour belong together if they share an edge or a corner."""
    # On one long line, each colour of each frame has its rows to itself, with a margin between them.
    stride = WIDTH + 2
    sheet = colour.astype(np.int64) * (runs.frame.max(initial=0) + 1) + runs.frame
    order = np.argsort(colour, kind="stable")
    start = ((sheet * (HEIGHT + 1) + runs.row) * stride + runs.left)[order]
    end = start + runs.length[order]
    above = np.searchsorted(end, start - stride), np.searchsorted(start, end - stride, "right")
    region = np.empty(len(order), int)
    region[order] = components(len(order), *_pairs(*above))
    return region


def of_each(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The value that each group's members share."""
    shared = np.zeros(group.max(initial=-1) + 1, values.dtype)
    shared[group] = values
    return shared


def boxes(runs: Runs, group: np.ndarray) -> Boxes:
    frame = of_each(group, runs.frame)
    top, left = np.full((2, len(frame)), HEIGHT, np.int32)
    bottom, right = np.zeros((2, len(frame)), np.int32)
    np.minimum.at(top, group, runs.row)
    np.minimum.at(left, group, runs.left)
    np.maximum.at(bottom, group, runs.row)
    np.maximum.at(right, group, runs.left + runs.length - 1)
    return Boxes(frame, top, left, bottom, right, np.bincount(group, runs.length, len(frame)))


def touching(found: Boxes) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of boxes that touch, once, sorted by its first."""
    page = 2 * HEIGHT * found.frame
    order = np.argsort(page + found.top, kind="stable")
    beyond = np.searchsorted((page + found.top)[order], page + found.bottom + GAP[0], "right")
    first, place = _pairs(np.argsort(order) + 1, beyond)
    second = order[place]
    apart = np.maximum(found.left[first] - found.right[second], found.left[second] - found.right[first])
    return first[apart <= GAP[1]], second[apart <= GAP[1]]
