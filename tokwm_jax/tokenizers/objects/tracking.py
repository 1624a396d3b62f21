"""From a frame and the tokens of the one before to its own, so that each object keeps its slot."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from tokwm_jax.tokenizers.objects import layout, parsing, rooms
from tokwm_jax.tokenizers.objects.books import Book
from tokwm_jax.tokenizers.objects.layout import CELL, REACH, SLOTS, Objects, Scene, Sighting

TOO_UNLIKE = 40.0  # the cost, in pixels, at which a thing is no longer taken for a slot's object
RECOLOURED = 14.0  # the most that another colour adds, since some sprites run through many
NEAR = 14  # pixels, within which an object is held to have cleared a cell
LOCAL = 60  # more cells than this do not change by an object's touch
CUT = 300  # cells that a cut fills or empties on balance, or changes beyond three times the usual number

# Shares of `Book.control`. A thing may be the player if it has these of its frame's most and of its book's.
CONTROL_IN_FRAME, CONTROL_IN_BOOK = 0.7, 0.3


class Found(NamedTuple):
    """Each frame's things, [B, most]. A look of 0 pads."""

    look: np.ndarray
    y: np.ndarray
    x: np.ndarray


def _by_frame(things: parsing.Things, look: np.ndarray, frames: int) -> Found:
    order = np.argsort(things.frame, kind="stable")
    frame = things.frame[order]
    place = np.arange(len(frame)) - np.searchsorted(frame, frame)
    found = np.zeros((3, frames, place.max(initial=0) + 1), np.int32)
    found[:, frame, place] = look[order], things.y[order], things.x[order]
    return Found(*found)


def _costs(library: Book, book: np.ndarray, before: Objects, found: Found) -> np.ndarray:
    """Of taking each thing for each slot's object, [B, slots, things]."""
    cost = np.full((*before.look.shape, found.look.shape[1]), TOO_UNLIKE, np.float32)
    down, across = found.y[:, None] - before.y[..., None], found.x[:, None] - before.x[..., None]
    both = (before.look > 0)[..., None] & (found.look > 0)[:, None]
    pair = frame, slot, thing = np.nonzero(both & (np.abs(down) <= REACH) & (np.abs(across) <= REACH))
    own = frame, slot
    was, now = (
        library.traits[book[frame], look, :5] for look in (before.look[own], found.look[frame, thing])
    )
    apart = np.abs(down[pair] - before.dy[own] / 2) + np.abs(across[pair] - before.dx[own] / 2)
    unlike = 3 * np.abs(was - now)
    colour, size = np.minimum(unlike[:, :3].sum(1), RECOLOURED), unlike[:, 3:].sum(1)
    cost[pair] = np.minimum(apart + colour + size + before.unseen[own], TOO_UNLIKE)

    # The first slot takes the nearest thing that may be the player, before any other slot and however far.
    # One that has long been idle comes last, since it may be a second player's, or an ornament.
    control = library.control[book[:, None], found.look]
    least = np.maximum(CONTROL_IN_FRAME * control.max(1), CONTROL_IN_BOOK * library.control[book].max(1))
    may_be = control > least[:, None]
    idle = ((down == 0) & (across == 0) & (before.still == layout.LONG_STILL)[..., None]).any(1)
    far = cost[:, 0] + 0.01 * (np.abs(down[:, 0]) + np.abs(across[:, 0]))
    nearest = np.where(may_be, far + 2 * TOO_UNLIKE * idle, np.inf)
    frames = np.flatnonzero(may_be.any(1))
    cost[frames, 0] = cost[frames, :, nearest[frames].argmin(1)] = TOO_UNLIKE
    cost[frames, 0, nearest[frames].argmin(1)] = 0
    return cost


def match(library: Book, book: np.ndarray, before: Objects, found: Found) -> Sighting:
    """What no slot takes is born into an empty one, the nearest to the player first."""
    # By its root, one long move costs less than a row of like objects that each take their neighbour's place.
    costs, limit = np.sqrt(_costs(library, book, before, found)), np.sqrt(np.float32(TOO_UNLIKE))
    taken = np.full(before.look.shape, -1)
    for frame, cost in enumerate(costs):
        things, slots = linear_sum_assignment(cost.T)
        alike = cost[slots, things] < limit
        taken[frame, slots[alike]] = things[alike]

    left = (found.look > 0) & ~(taken[..., None] == np.arange(found.look.shape[1])).any(1)
    for frame in np.flatnonzero(left.any(1)).tolist():
        new, empty = np.flatnonzero(left[frame]), 1 + np.flatnonzero(before.look[frame, 1:] == 0)
        far = np.abs(found.y[frame, new] - before.y[frame, 0]) + np.abs(
            found.x[frame, new] - before.x[frame, 0]
        )
        taken[frame, empty[: len(new)]] = new[np.argsort(far, kind="stable")][: len(empty)]
    rows = np.arange(len(taken))[:, None]
    return Sighting(taken >= 0, *(column[rows, taken] for column in found))


def _who_cleared(before: Objects, gone: np.ndarray) -> np.ndarray:
    """bool [B, slots]: the nearest object to each cell that has gone, if it is near."""
    frame, row, column = np.unravel_index(np.flatnonzero(gone), gone.shape)
    down, across = before.y[frame] - CELL[0] * row[:, None], before.x[frame] - CELL[1] * column[:, None] - 1
    far = np.where(before.look[frame] > 0, np.abs(down) + np.abs(across), NEAR)
    near, cleared = far.min(1) < NEAR, np.zeros((len(gone), SLOTS), bool)
    cleared[frame[near], far.argmin(1)[near]] = True
    return cleared


def follow(library: Book, frames: np.ndarray, tokens: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Tokens [B, K] of the frames, given those before. At a `first` only the book and room carry on."""
    earlier, sketch = layout.split(tokens), rooms.sketch(frames)
    book = rooms.recognise(library, sketch, earlier.book, first)
    room = rooms.find(library, sketch, book, earlier.room)
    goes_on = ~first & (book == earlier.book)

    seen = parsing.picture(library, frames, book, rooms.space(library, sketch, book, room))
    things = parsing.find_things(library, seen, parsing.find_parts(library, seen))
    look = parsing.name(library, seen, things)
    members = things.members[look[things.thing] > 0]
    filled, hidden = parsing.cells(seen, members)

    remembered = earlier.scenery * goes_on[:, None, None]
    scenery = layout.from_cells(filled, np) | layout.from_cells(hidden, np) & remembered
    changes = np.bitwise_count(scenery ^ remembered).sum((1, 2))
    gone = layout.to_cells(remembered & ~scenery * (changes <= LOCAL)[:, None, None], np)
    growth = np.bitwise_count(scenery).sum((1, 2), int) - np.bitwise_count(remembered).sum((1, 2), int)
    cut = goes_on & ((changes > CUT + 3 * library.churn[book]) | (np.abs(growth) > CUT))

    before = layout.unpack(earlier.words * goes_on[:, None, None])
    sighting = match(library, book, before, _by_frame(things, look, len(frames)))
    words = layout.advance(before, sighting, _who_cleared(before, gone), np)
    return layout.join(Scene(book, room, cut, words, scenery), np)
