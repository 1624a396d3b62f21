"""How a book learns from play: colours, what moves, what belongs together, rooms and looks.

Pretraining and online play go through the same steps. A colour, room or look keeps its number and its picture
once it is added, so stored tokens keep their meaning. Each function writes into `book`, which is a library of
one book.
"""

import itertools

import numpy as np

from tokwm_jax.tokenizers.objects import books, parsing, regions, rooms
from tokwm_jax.tokenizers.objects.books import COLOURS, LOOKS, ROOMS, SPRITE, Book
from tokwm_jax.tokenizers.objects.layout import REACH
from tokwm_jax.tokenizers.objects.parsing import Parts, Picture, Things
from tokwm_jax.tokenizers.objects.regions import Boxes

# Frames studied. Each stage needs the one before to have settled.
JOINS_FROM, LOOKS_FROM = 384, 768

MOBILE = 0.015  # the share of its sightings in which a colour must have moved
PRIOR = 10  # sightings' worth of the colour's share over the whole screen, which each height starts from
USUALLY = 0.7  # the share of one colour's regions that touch another's, if the two are joined
RARE = 0.3  # regions a frame, below which all colours that are seldom alone are joined
FIXTURE = 1 / 3  # the share of the frames studied together in which a fixture has the very same place

PAINTED = 4  # one frame in this many paints its room
NEW_ROOM, STEADY = 0.75, 0.85  # likenesses: below the first to every room, and above the second to itself
FINEST, COARSEST = 0.4, 10.0  # squared distances that make a new look, in an empty book and in a full one


def add_colours(book: Book, frames: np.ndarray) -> None:
    """The commonest first. Once there is no room, a new one stands for the nearest that is known."""
    _, colours = regions.find_runs(frames)
    key = books.keys(colours)
    unmet = book.colour_of[0, key] == 0
    new, example, counts = np.unique(key[unmet], return_index=True, return_counts=True)
    for index in np.argsort(-counts, kind="stable")[: COLOURS - book.colours[0]]:
        book.colour_of[0, new[index]] = book.colours[0]
        book.palette[0, book.colours[0]] = colours[unmet][example[index]]
        book.colours[0] += 1
    left = book.colour_of[0, new] == 0
    apart = parsing.distances(colours[unmet][example[left]], book.palette[0, 1:])
    book.colour_of[0, new[left]] = 1 + apart.argmin(1)


def _places(rows: np.ndarray) -> np.ndarray:
    """One number for each colour and box."""
    return np.ravel_multi_index(rows[:, :5].T, (256,) * 5)


def have_moved(now: np.ndarray, before: np.ndarray) -> np.ndarray:
    """For rows of (colour, top, left, bottom, right, area): whether its like has just left a place nearby.

    Both edges must shift one way, which those of a region that is eaten away or covered do not.
    """
    places = _places(now), _places(before)
    fresh, gone = ~np.isin(*places), before[~np.isin(*places[::-1])]
    colour, top, left, bottom, right, area = np.moveaxis(now[fresh, None] - gone, -1, 0)
    near = np.abs([top, left, bottom, right]).max(0, initial=0) <= REACH
    alike = (2 * np.abs(area) <= now[fresh, 5:]) & ((colour == 0) | (area == 0))
    moved = np.zeros(len(now), bool)
    moved[fresh] = (near & alike & ((top * bottom > 0) | (left * right > 0))).any(1)
    return moved


def count_moves(book: Book, seen: Picture, follows: np.ndarray) -> None:
    """`follows` says of each frame whether it comes straight after the one before."""
    runs, colour = seen.runs.take(seen.inked), seen.colour[seen.inked]
    region = regions.label(runs, colour)
    boxes, colour = regions.boxes(runs, region), regions.of_each(region, colour)
    order = np.argsort(boxes.frame, kind="stable")
    order = order[boxes.small[order]]
    rows = np.stack([colour, *boxes[1:]], 1).astype(int)[order]
    frame = boxes.frame[order]
    np.add.at(book.sightings[0], (rows[:, 0], parsing.band(Boxes(*rows.T))), follows[frame])

    # A fixture that is uncovered as its neighbour is covered has not moved.
    _, place, counts = np.unique(_places(rows), return_inverse=True, return_counts=True)
    loose = counts[place] <= FIXTURE * len(follows)
    each = np.split(rows[loose], np.searchsorted(frame[loose], np.arange(1, len(follows))))
    for before, now in itertools.compress(itertools.pairwise(each), follows[1:]):
        np.add.at(book.moves[0], (now[:, 0], parsing.band(Boxes(*now.T))), have_moved(now, before))
    overall = (book.moves.sum(-1, keepdims=True) + 0.5) / (book.sightings.sum(-1, keepdims=True) + 1)
    book.mobile[...] = (book.moves + PRIOR * overall) / (book.sightings + PRIOR) > MOBILE
    book.mobile[0, 0] = False


def count_contacts(book: Book, parts: Parts) -> None:
    first, second = regions.touching(parts.boxes)
    met = np.zeros((len(parts.colour), COLOURS), np.int32)
    met[np.arange(len(met)), parts.colour] = met[first, parts.colour[second]] = met[
        second, parts.colour[first]
    ] = 1
    met[:, 0] = met.sum(1) == 1
    for colour in np.unique(parts.colour):
        book.contacts[0, colour] += met[parts.colour == colour].sum(0)
    sightings, alone = book.contacts[0].diagonal(), book.contacts[0, :, 0]
    usually = book.contacts[0] > USUALLY * sightings[:, None]
    # A sprite that runs through many colours shows each pair too seldom for that.
    fragment = (alone <= (1 - USUALLY) * sightings) & (sightings < RARE * book.age[0])
    book.joined[0] = usually | usually.T | np.outer(fragment, fragment) | np.eye(COLOURS, dtype=bool)


def add_room(book: Book, stretch: np.ndarray) -> None:
    """If these frames end in a room that is new. A flash is no room, so it must last through them."""
    count, (began, seen) = book.rooms[0], rooms.sketch(stretch[[0, -1]])
    shares = np.bincount(seen, minlength=books.KEYS)
    shares[book.space[0, 0]] *= 2 if count else 1  # walls may fill more of one room than its space does
    ink, space = np.argsort(shares, kind="stable")[-2:].astype(np.int16)
    sketch = np.where(seen == space, -1, seen).astype(np.int16)
    is_new = rooms.likeness(seen, book.sketch[0], book.space[0]).max() < NEW_ROOM
    if count < ROOMS and is_new and (not count or rooms.likeness(began, sketch, space) > STEADY):
        book.sketch[0, count], book.space[0, count] = sketch, space
        book.shades[0, count] = book.palette[0, book.colour_of[0, [space, ink]]]
        book.rooms[0] += 1


def paint(book: Book, seen: Picture, things: Things, sketch: np.ndarray, room: np.ndarray) -> None:
    """Gives each room's backdrop the pixels of scenery that it lacks, where no object lies over them."""
    fits = rooms.likeness(sketch, book.sketch[0, room], book.space[0, room]) >= rooms.KNOWN
    covered = np.isin(np.arange(len(seen.colour)), things.members, kind="table") | ~seen.inked
    colours = parsing.pixels(seen, np.where(covered, 0, seen.colour))
    for frame in np.flatnonzero(fits)[::PAINTED]:
        backdrop = book.backdrop[0, room[frame]]
        np.copyto(backdrop, colours[frame], where=backdrop == 0)


def add_looks(book: Book, seen: Picture, things: Things) -> None:
    """The bar for a new look rises as the book fills, so that there is room for what a later level shows."""
    known = book.traits[0, 1 : book.looks[0]]
    nearest = parsing.distances(things.traits, known).min(1, initial=np.inf)
    while (look := book.looks[0]) < LOOKS:
        unlike = np.flatnonzero(nearest > FINEST * (COARSEST / FINEST) ** (look / LOOKS))
        if not len(unlike):
            return
        # The most typical of them, so that a sprite's picture is not that of a collision.
        some = unlike[:256]
        thing = some[(parsing.distances(things.traits[some], things.traits[unlike]) < FINEST).sum(1).argmax()]
        book.traits[0, look], book.sprite[0, look] = things.traits[thing], _sprite(seen, things, thing)
        book.looks[0] += 1
        nearest = np.minimum(nearest, parsing.distances(things.traits, things.traits[[thing]])[:, 0])


def _sprite(seen: Picture, things: Things, thing: int) -> np.ndarray:
    sprite, members = np.zeros(SPRITE, np.uint8), things.members[things.thing == thing]
    runs = seen.runs.take(members)
    rows, lefts = runs.row - things.y[thing] + SPRITE[0] // 2, runs.left - things.x[thing] + SPRITE[1] // 2
    for row, left, length, colour in zip(rows, lefts, runs.length, seen.colour[members], strict=True):
        if 0 <= row < SPRITE[0]:
            sprite[row, max(left, 0) : max(left + length, 0)] = colour
    return sprite


def study(book: Book, stretches: np.ndarray, first: np.ndarray) -> None:
    """From frames [B, T, height, width, 3], and which of them begin an episode."""
    frames, follows = stretches.reshape(-1, *stretches.shape[2:]), ~first & (np.arange(first.shape[1]) > 0)
    add_colours(book, frames)
    for stretch in stretches:
        add_room(book, stretch)
    sketch, zeros = rooms.sketch(frames), np.zeros(len(frames), np.int32)
    room = rooms.find(book, sketch, zeros, zeros)
    seen = parsing.picture(book, frames, zeros, rooms.space(book, sketch, zeros, room))
    count_moves(book, seen, follows.ravel())
    if book.age[0] >= JOINS_FROM:
        parts = parsing.find_parts(book, seen)
        count_contacts(book, parts)
    if book.age[0] >= LOOKS_FROM:
        things = parsing.find_things(book, seen, parts)
        paint(book, seen, things, sketch, room)
        add_looks(book, seen, things)
    book.age[0] += len(frames)
