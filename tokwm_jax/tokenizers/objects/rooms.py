"""Which book and room a frame shows, from a sketch of it."""

import numpy as np

from tokwm_jax.tokenizers.objects import books
from tokwm_jax.tokenizers.objects.books import ROOMS, SKETCH, Book

KNOWN = 0.3  # the likeness at which a frame is taken for a book's
FLASH = 0.35  # the share of a room's empty space that a flash fills, in a colour that its scenery lacks


def sketch(frames: np.ndarray) -> np.ndarray:
    """Keys [B, sketched]."""
    return books.keys(frames[SKETCH]).reshape(len(frames), -1)


def likeness(seen: np.ndarray, room: np.ndarray, space: np.ndarray) -> np.ndarray:
    """The share of a room's or a frame's scenery, whichever has more, that the two have in common.

    Empty space does not count, or all games on black would be alike. The arguments broadcast.
    """

    def count(marks: np.ndarray) -> np.ndarray:
        return marks.view(np.uint8).sum(-1, dtype=np.uint16)

    filled = np.maximum(count(room >= 0), count(seen != space[..., None]))
    return count(seen == room) / np.maximum(filled, 1)


def recognise(library: Book, seen: np.ndarray, before: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Each frame's book. The game can only change between episodes, and stays if no other is recognised."""
    book = before.copy()
    for index in np.flatnonzero(first | (before == 0)):
        alike = likeness(seen[index], library.sketch, library.space).max(1)
        if alike.max() >= KNOWN:
            book[index] = alike.argmax()
    return book


def find(library: Book, seen: np.ndarray, book: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Each frame's room in its book. Of those that fit about as well, it stays in the one `before`."""
    most = max(library.rooms[book].max(), 1)
    alike = likeness(seen[:, None], library.sketch[book, :most], library.space[book, :most])
    stays = 0.05 * (np.arange(ROOMS) == before[:, None])
    return np.where(np.arange(most) < library.rooms[book, None], alike + stays[:, :most], -1).argmax(1)


def space(library: Book, seen: np.ndarray, book: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Two keys [B, 2] of each frame's empty space: its room's, and that of any flash which lights it up.

    In a game that has not been met, they are both the commonest.
    """
    usual, sketches = library.space[book, room], library.sketch[book, room]
    found, lit = np.stack([usual, usual], 1), (sketches < 0) & (seen != usual[:, None])
    least = FLASH * (sketches < 0).sum(1)
    for index in np.flatnonzero(lit.sum(1) > least):
        counts = np.bincount(seen[index, lit[index]])
        if counts.max() > least[index] and (sketches[index] == counts.argmax()).mean() < 0.01:
            found[index, 1] = counts.argmax()
    for index in np.flatnonzero(library.rooms[book] == 0):
        found[index] = np.bincount(seen[index]).argmax()
    return found
