"""From frames to the things in them.

A part is a small region whose colour, at that height on the screen, has been seen to move. Parts that touch
are one thing if their colours usually touch. All else is scenery.
"""

from typing import NamedTuple

import numpy as np

from tokwm_jax.tokenizers.objects import books, regions
from tokwm_jax.tokenizers.objects.books import BAND, COLOURS, TRAITS, Book
from tokwm_jax.tokenizers.objects.layout import CELL, COLUMNS, HEIGHT, ROWS, WIDTH
from tokwm_jax.tokenizers.objects.regions import Boxes, Runs

CROWD = 64  # this many regions of one colour in a frame are a texture


class Picture(NamedTuple):
    """A batch of frames, as runs."""

    book: np.ndarray  # [B]
    runs: Runs
    colour: np.ndarray  # of each run
    inked: np.ndarray  # whether it is anything but empty space


class Parts(NamedTuple):
    members: np.ndarray  # the runs that lie in one
    part: np.ndarray  # of each of those
    boxes: Boxes
    colour: np.ndarray


class Things(NamedTuple):
    members: np.ndarray  # the runs that lie in one
    thing: np.ndarray  # of each of those
    frame: np.ndarray
    y: np.ndarray
    x: np.ndarray
    traits: np.ndarray  # [things, traits]


def picture(library: Book, frames: np.ndarray, book: np.ndarray, space: np.ndarray) -> Picture:
    """`space` holds two keys of each frame's empty space."""
    runs, colours = regions.find_runs(frames)
    key = books.keys(colours)
    colour = library.colour_of.take(book.take(runs.frame) * books.KEYS + key)
    inked = (key != space[:, 0].take(runs.frame)) & (key != space[:, 1].take(runs.frame))
    return Picture(book, runs, colour, inked)


def band(boxes: Boxes) -> np.ndarray:
    return (boxes.top + boxes.bottom) // (2 * BAND)


def find_parts(library: Book, seen: Picture) -> Parts:
    may_move = library.mobile[seen.book].any(-1)
    members = np.flatnonzero(may_move.take(seen.runs.frame * COLOURS + seen.colour) & seen.inked)
    runs, colour = seen.runs.take(members), seen.colour[members]
    region = regions.label(runs, colour)
    boxes, colour = regions.boxes(runs, region), regions.of_each(region, colour)
    kind = boxes.frame * COLOURS + colour
    mobile = library.mobile[seen.book[boxes.frame], colour, band(boxes)]
    is_part = boxes.small & mobile & (np.bincount(kind)[kind] < CROWD)
    inside = is_part[region]
    return Parts(
        members[inside], (np.cumsum(is_part) - 1)[region[inside]], boxes.take(is_part), colour[is_part]
    )


def find_things(library: Book, seen: Picture, parts: Parts) -> Things:
    first, second = regions.touching(parts.boxes)
    book = seen.book[parts.boxes.frame[first]]
    joined = library.joined[book, parts.colour[first], parts.colour[second]]
    thing = regions.components(len(parts.colour), first[joined], second[joined])[parts.part]
    runs = seen.runs.take(parts.members)
    boxes = regions.boxes(runs, thing)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(thing, values * runs.length, len(boxes.area)) / boxes.area

    y, x = (
        np.floor(mean(place) + 0.5).astype(int) for place in (runs.row, runs.left + (runs.length - 1) / 2)
    )
    height, width = boxes.bottom + 1 - boxes.top, boxes.right + 1 - boxes.left
    colours = library.palette[seen.book[runs.frame], seen.colour[parts.members]]
    # The scales weigh the traits against each other in the distance between looks.
    traits = np.empty((len(y), TRAITS), np.float32)
    for channel in range(3):
        traits[:, channel] = mean(colours[:, channel]) / 32
    traits[:, 3], traits[:, 4] = 1.2 * np.sqrt(height), 1.5 * np.sqrt(width)
    distinct = np.minimum(height * width / 80, 1)  # a few pixels have no outline to speak of
    traits[:, 5:14] = _outline(runs, thing, boxes) * (4.5 * distinct / boxes.area)[:, None]
    traits[:, 14], traits[:, 15] = 0.7 * np.sqrt(boxes.area), np.sqrt(np.bincount(thing))
    return Things(parts.members, thing, boxes.frame, y, x, traits)


def _outline(runs: Runs, thing: np.ndarray, boxes: Boxes) -> np.ndarray:
    """The pixels in each ninth of a thing's box, [things, 9]."""
    height, width = (boxes.bottom + 1 - boxes.top)[thing], (boxes.right + 1 - boxes.left)[thing]
    row = 3 * (runs.row - boxes.top[thing]) // height
    edges = np.arange(4)[:, None] * width / 3 - (runs.left - boxes.left[thing])
    pixels = np.diff(np.minimum(np.maximum(edges, 0), runs.length), axis=0)
    ninth = 9 * thing + 3 * row + np.arange(3)[:, None]
    return np.bincount(ninth.ravel(), pixels.ravel(), 9 * len(boxes.area)).reshape(-1, 9)


def distances(traits: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Squared, [things, looks]."""
    traits, known = traits.astype(float), known.astype(float)
    return np.square(traits).sum(1)[:, None] - 2 * traits @ known.T + np.square(known).sum(1)


def name(library: Book, seen: Picture, things: Things) -> np.ndarray:
    """Each thing's nearest look. It is 0 while its book has none."""
    look, book = np.zeros(len(things.frame), int), seen.book[things.frame]
    for index in set(seen.book.tolist()):
        if (count := library.looks[index]) > 1:
            own = book == index
            look[own] = 1 + distances(things.traits[own], library.traits[index, 1:count]).argmin(1)
    return look


def pixels(seen: Picture, values: np.ndarray) -> np.ndarray:
    """A value for each run, as one for each pixel: [B, height, width]."""
    return values.repeat(seen.runs.length).reshape(-1, HEIGHT, WIDTH)


def cells(seen: Picture, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """bool [B, rows, columns]: the cells that show any scenery, and those whose middle an object hides."""
    scenery, hidden = 1, 2
    kind = seen.inked.astype(np.uint8)
    kind[members] = hidden
    kinds = pixels(seen, kind)
    fours = kinds.view(np.uint32).reshape(-1, ROWS, CELL[0], COLUMNS)  # a cell's width in one number
    filled = (fours[:, :, 0] | fours[:, :, 1]) & 0x01010101 * scenery != 0
    return filled, kinds[:, :: CELL[0], 1 :: CELL[1]] == hidden
