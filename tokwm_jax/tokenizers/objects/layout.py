"""What a frame's tokens hold, and how an object ages. The tracker and the dream both keep these rules.

Fields are packed into tokens of 15 bits, so that a step of replay takes under 1,000 bytes. Each function
takes `library`, which is `np` on the host and `jnp` in a network.
"""

from types import ModuleType
from typing import NamedTuple

from tokwm_jax.core.types import CONSOLE_SHAPE, Values

HEIGHT, WIDTH = CONSOLE_SHAPE[:2]
BITS = 15

CELL = (2, 4)  # pixels to a cell of scenery, down and across
ROWS, COLUMNS = HEIGHT // CELL[0], WIDTH // CELL[1]
STRIPS = ROWS // BITS  # a token of scenery is a strip of 15 cells, from its lowest bit down the screen

SLOTS = 48  # the first is the player's
REACH = 30  # the longest move, in pixels
MEMORY = 3  # steps for which an object that does not show keeps its slot
LONG_STILL = 15  # the most that `Objects.still` counts


class Objects(NamedTuple):
    """Each is [..., slots]. An empty slot is 0 throughout."""

    look: Values  # which of its book's pictures it is nearest to, from 1
    y: Values  # of its centre of mass
    x: Values
    dy: Values  # its last move
    dx: Values
    dy2: Values  # the move before
    dx2: Values
    dy3: Values
    dx3: Values
    unseen: Values  # steps since it last showed
    still: Values  # steps since it last moved
    age: Values
    cleared: Values  # whether scenery beside it has just gone
    changed: Values  # whether its look has just changed


# The fields in each of an object's tokens, and their bits. A value beyond its field's range is clipped.
WORDS = (
    {"y": 8, "dy": 6, "cleared": 1},
    {"x": 8, "dx": 6, "changed": 1},
    {"look": 8, "unseen": 2, "age": 2, "dy3": 3},
    {"still": 4, "dy2": 4, "dx2": 4, "dx3": 3},
)
SIGNED = ("dy", "dx", "dy2", "dx2", "dy3", "dx3")
HEAD = 3
TOKENS = HEAD + len(WORDS) * SLOTS + STRIPS * COLUMNS


class Scene(NamedTuple):
    """A frame's tokens, by part."""

    book: Values  # [...]: which game's pictures these are; 0 is a game that has not been met
    room: Values  # [...]: which of the book's colourings the scenery has
    cut: Values  # [...]: whether much of the scenery has just changed at once
    words: Values  # [..., slots, 4]
    scenery: Values  # [..., strips, columns]: a bit for each cell that is not empty space


def split(tokens: Values) -> Scene:
    batch, border = tokens.shape[:-1], HEAD + len(WORDS) * SLOTS
    words = tokens[..., HEAD:border].reshape(*batch, SLOTS, len(WORDS))
    scenery = tokens[..., border:].reshape(*batch, STRIPS, COLUMNS)
    return Scene(tokens[..., 0], tokens[..., 1], tokens[..., 2], words, scenery)


def join(scene: Scene, library: ModuleType) -> Values:
    batch = scene.book.shape
    head = library.stack([scene.book, scene.room, scene.cut], -1)
    words = scene.words.reshape(*batch, SLOTS * len(WORDS))
    scenery = scene.scenery.reshape(*batch, STRIPS * COLUMNS)
    return library.concatenate([head, words, scenery], -1).astype("int32")


def unpack(words: Values) -> Objects:
    fields = {}
    for index, word in enumerate(WORDS):
        rest = words[..., index]
        for name, bits in word.items():
            value = rest & (2**bits - 1)
            sign = 2 ** (bits - 1)
            fields[name] = (value ^ sign) - sign if name in SIGNED else value  # two's complement
            rest = rest >> bits
    return Objects(**fields)


def pack(objects: Objects, library: ModuleType) -> Values:
    words = []
    for word in WORDS:
        total, shift = 0, 0
        for name, bits in word.items():
            most = 2 ** (bits - 1) - 1 if name in SIGNED else 2**bits - 1
            value = library.minimum(library.maximum(getattr(objects, name), -most), most)
            total = total | (value.astype("int32") & (2**bits - 1)) << shift
            shift += bits
        words.append(total)
    return library.stack(words, -1)


class Sighting(NamedTuple):
    """Of each slot's object in the next frame. The rest counts only where it has `shown`."""

    shown: Values
    look: Values
    y: Values
    x: Values


def advance(before: Objects, seen: Sighting, cleared: Values, library: ModuleType) -> Values:
    """The words of those objects one step later. One that shows in an empty slot is born."""
    look, y, x = (library.where(seen.shown, new, old) for new, old in zip(seen[1:], before, strict=False))
    lived = before.look > 0
    dy, dx = lived * (y - before.y), lived * (x - before.x)
    unseen = library.where(seen.shown, 0, before.unseen + 1)
    after = Objects(
        look,
        y,
        x,
        dy,
        dx,
        dy2=before.dy,
        dx2=before.dx,
        dy3=before.dy2,
        dx3=before.dx2,
        unseen=unseen,
        still=library.where(lived & (dy == 0) & (dx == 0), before.still + 1, 0),
        age=library.where(lived, before.age + 1, 0),
        cleared=cleared,
        changed=lived & (look != before.look),
    )
    is_player = library.arange(look.shape[-1]) == 0  # its place is kept, since the policy looks out from it
    kept = (look > 0) & ((unseen <= MEMORY) | is_player)
    return library.where(kept[..., None], pack(after, library), 0)


def to_cells(scenery: Values, library: ModuleType) -> Values:
    """bool [..., rows, columns]."""
    bits = scenery[..., None, :] >> library.arange(BITS, dtype="int32")[:, None] & 1
    return bits.reshape(*scenery.shape[:-2], ROWS, COLUMNS) == 1


def from_cells(cells: Values, library: ModuleType) -> Values:
    strips = cells.reshape(*cells.shape[:-2], STRIPS, BITS, COLUMNS).astype("int16")
    return (strips << library.arange(BITS, dtype="int16")[:, None]).sum(-2, dtype="int16")
