"""What the tokenizer has learned of pictures. Each game has a book, so a new game changes no other's tokens.

Nobody tells it the game. It knows a book by the scenery of its rooms, and opens another when none fits.
"""

from typing import NamedTuple

import numpy as np

from tokwm_jax.core.types import NUM_ACTIONS, Values
from tokwm_jax.tokenizers.objects.layout import HEIGHT, WIDTH

BOOKS = 16  # the first stays blank, for games that have not been met
ROOMS = 12
COLOURS = 128  # the first stands for any that has not been met
LOOKS = 256  # the first is an empty slot's
KEYS = 2**15  # a colour's key is the top five bits of each channel

BAND = 8  # rows of pixels, by which a colour's moves are counted
BANDS = HEIGHT // BAND + 1
SKETCH = np.s_[:, 3::6, 1::8]  # the pixels of a batch of frames by which a room is known
SKETCHED = len(range(3, HEIGHT, 6)) * len(range(1, WIDTH, 8))
SPRITE = (48, 40)  # pixels that are kept of a look, around its centre
TRAITS = 16  # of an object: its mean colour, height and width, outline on a 3 x 3 grid, area and grain
WAYS = 9  # of moving: the signs of a move down and across
SUCCESSORS, NEWBORNS = 8, 32  # the looks among which a dream chooses, for an object and for a birth


class Book(NamedTuple):
    """The tokenizer's weights are these, with a first axis for the books."""

    age: Values  # frames studied; 0 while the book is unopened
    churn: Values  # cells of scenery that change in a usual step

    colours: Values  # how many are in use; `rooms` and `looks` likewise
    colour_of: Values  # by key
    palette: Values  # [colours, 3]
    sightings: Values  # [colours, bands]: small regions seen
    moves: Values  # those that had just moved
    mobile: Values  # bool: whether a small region of that colour, at that height, is part of an object
    contacts: Values  # [colours, colours]: regions of the first that touched one of the second, or no other
    joined: Values  # bool: whether touching regions of two colours are one object

    rooms: Values
    sketch: Values  # [rooms, sketched]: keys, and -1 for empty space
    space: Values  # [rooms]: the key of empty space
    backdrop: Values  # [rooms, height, width]: each pixel's colour when it first showed scenery
    shades: Values  # [rooms, 2, 3]: of empty space, and of a cell that has never been seen filled

    looks: Values
    traits: Values  # [looks, traits]
    sprite: Values  # [looks, *SPRITE]: colours, and 0 around the object
    steering: Values  # [looks, actions, ways]: moves, by the action that led to them
    control: Values  # [looks]: how much the action tells of the move, which is most for the player
    turns: Values  # [looks, looks]: how often the first became the second; row 0 counts births
    successors: Values  # [looks, SUCCESSORS]: itself, and then the commonest of those; 0 pads
    successor_counts: Values
    newborns: Values  # [NEWBORNS]
    newborn_counts: Values


def blank() -> Book:
    def zeros(dtype: type, *shape: int) -> np.ndarray:
        return np.zeros((BOOKS, *shape), dtype)

    return Book(
        age=zeros(np.int32),
        churn=zeros(np.float32),
        colours=zeros(np.int32) + 1,
        colour_of=zeros(np.uint8, KEYS),
        palette=zeros(np.uint8, COLOURS, 3),
        sightings=zeros(np.int32, COLOURS, BANDS),
        moves=zeros(np.int32, COLOURS, BANDS),
        mobile=zeros(bool, COLOURS, BANDS),
        contacts=zeros(np.int32, COLOURS, COLOURS),
        joined=zeros(bool, COLOURS, COLOURS),
        rooms=zeros(np.int32),
        sketch=zeros(np.int16, ROOMS, SKETCHED) - 1,
        space=zeros(np.int16, ROOMS),
        backdrop=zeros(np.uint8, ROOMS, HEIGHT, WIDTH),
        shades=zeros(np.uint8, ROOMS, 2, 3) + np.array([[0], [128]], np.uint8),
        looks=zeros(np.int32) + 1,
        traits=zeros(np.float32, LOOKS, TRAITS),
        sprite=zeros(np.uint8, LOOKS, *SPRITE),
        steering=zeros(np.uint16, LOOKS, NUM_ACTIONS, WAYS),
        control=zeros(np.float32, LOOKS),
        turns=zeros(np.uint16, LOOKS, LOOKS),
        successors=zeros(np.int16, LOOKS, SUCCESSORS),
        successor_counts=zeros(np.uint16, LOOKS, SUCCESSORS),
        newborns=zeros(np.int16, NEWBORNS),
        newborn_counts=zeros(np.uint16, NEWBORNS),
    )


def keys(pixels: np.ndarray) -> np.ndarray:
    """int16 [...] from uint8 [..., 3]."""
    red, green, blue = (pixels[..., channel].astype(np.int16) >> 3 for channel in range(3))
    return red << 10 | green << 5 | blue
