"""Track tokens: the room, and the row and column of each of its game's colours. Not part of the paper.

Each room has its own background. A place is given to the pixel: a player moves a pixel or two in a step,
so in a cell of four the effect of an action shows only some steps later, and a model does not find it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import FRAME_SHAPE, Key, Tree
from tokwm_jax.tokenizers import colours
from tokwm_jax.tokenizers.colours import COLOURS, CONTRAST, MARGIN
from tokwm_jax.tokenizers.config import TokenizingConfig
from tokwm_jax.tokenizers.protocol import RandomPlay, Tokenizer, to_unit

SIDE = 84  # of the frame
ABSENT = SIDE  # both tokens of a sprite that does not show
CODES = SIDE + 1  # so there may be as many rooms

FRAMES = 600  # of each game, to fit on
ROOMS = 8  # of each game, at most
ALIKE = 0.08  # two frames show one room when no more than this share of their pixels differ
RAREST = 0.01  # a room is kept if it has this share of the frames


class Rooms(NamedTuple):
    background: Tree  # uint8 [V, 84, 84, 3]
    spread: Tree  # [V, 28, 28, 3]: the mean distance of frames from it, at every third pixel
    colours: Tree  # [V, COLOURS, 3], alike for a game's rooms, so the player keeps its tokens through a door
    used: Tree  # int32 []: the other rows are spare


def places(tokens: Array) -> Array:
    """From a frame's [..., K] to each sprite's row and column, [..., sprites, 2]."""
    return tokens[..., 1:].reshape(*tokens.shape[:-1], tokens.shape[-1] // 2, 2)


def blank() -> Rooms:
    background = np.zeros((CODES, *FRAME_SHAPE), np.uint8)
    spread = np.ones(background[:, ::3, ::3].shape, np.float32)
    return Rooms(background, spread, np.ones((CODES, COLOURS, 3), np.float32), np.int32(0))


def group(frames: np.ndarray, most: int) -> list[np.ndarray]:
    """Each room's frames, as a mask. Greedily, a room is the frame that most others are like, and those."""
    coarse = frames[:, ::3, ::3].reshape(len(frames), -1, 3).astype(np.float32) / 255
    alike = np.stack([(np.square(coarse - x).sum(-1) > CONTRAST**2).mean(1) <= ALIKE for x in coarse])
    rooms: list[np.ndarray] = []
    while len(rooms) < most and alike.sum(1).max() >= (RAREST * len(frames) if rooms else 1):
        rooms.append(alike[alike.sum(1).argmax()].copy())
        alike[rooms[-1]] = alike[:, rooms[-1]] = False
    return rooms


def add_game(rooms: Rooms, frames: np.ndarray, most: int, rng: np.random.Generator) -> Rooms:
    """With at most that many more rooms, fitted to a game's frames, uint8 [N, 84, 84, 3]."""
    rooms, shown = jax.tree.map(np.array, rooms), [frames[room] for room in group(frames, most)]
    rows = rooms.used + np.arange(len(shown))
    rooms.background[rows] = [np.quantile(x, 0.5, axis=0, method="lower") for x in shown]
    of_row = rows.repeat([len(x) for x in shown])
    front, behind = (x / np.float32(255) for x in (np.concatenate(shown), rooms.background[of_row]))
    apart = np.abs(front - behind)[:, ::3, ::3]
    rooms.spread[rows] = [apart[of_row == row].mean(0) + colours.SPREAD_FLOOR for row in rows]
    rooms.colours[rows] = colours.choose_colours(front, behind, rng)
    return rooms._replace(used=np.int32(rows[-1] + 1))


def find_room(rooms: Rooms, frames: Array) -> Array:
    """The likeliest [B], if each pixel is Laplace distributed about the background."""
    frame, background = (to_unit(x[:, ::3, ::3]).reshape(len(x), -1) for x in (frames, rooms.background))
    spread = rooms.spread.reshape(background.shape)

    def misfit(room: Array) -> Array:
        distance = jnp.dot(jnp.abs(frame - background[room]), 1 / spread[room], precision="highest")
        return distance + jnp.log(spread[room]).sum()

    def in_turn() -> Array:
        blank = jnp.full((CODES, len(frames)), jnp.inf)
        return jax.lax.fori_loop(0, rooms.used, lambda room, found: found.at[room].set(misfit(room)), blank)

    def at_once() -> Array:
        every = jnp.arange(CODES)
        return jnp.where(every[:, None] < rooms.used, jax.vmap(misfit)(every), jnp.inf)

    return jax.lax.platform_dependent(cpu=in_turn, default=at_once).argmin(0)


def centres(heat: Array, cell: Array) -> Array:
    """[..., 2]: the pixel at the centre of the heat [..., 42, 42] that lies in or next to a cell."""
    side = heat.shape[-1]
    blocks = 2 * jnp.stack(jnp.divmod(cell, colours.SIDE), -1)[..., None] + jnp.arange(-1, 3)
    rows, columns = blocks[..., 0, :, None], blocks[..., 1, None, :]
    picked = (rows * side + columns).reshape(*cell.shape, -1)
    near = jnp.take_along_axis(heat.reshape(*cell.shape, -1), picked, -1, mode="clip")
    inside = (jnp.minimum(rows, columns) >= 0) & (jnp.maximum(rows, columns) < side)
    near = near.reshape(inside.shape) * inside
    mass = jnp.stack([near.sum(-1), near.sum(-2)], -2)
    block = (mass * blocks).sum(-1) / jnp.maximum(mass.sum(-1), 1e-6)
    return (2 * block + 1.37).astype(jnp.int32)  # and not 1.5, at which a symmetric sprite would tie


class Tracks(Tokenizer):
    tokens, codes = 1 + 2 * COLOURS, CODES
    knows_unseen_games, meets_games, extent = False, True, ("used",)

    def __init__(self, config: TokenizingConfig) -> None:
        if len(config.pretraining_games) > CODES:
            raise InputError(f"tokenizer.kind=tracks can pretrain on at most {CODES} games")

    def init(self, key: Key, games: int) -> dict[str, Tree]:
        return jax.tree.map(jnp.asarray, blank())._asdict()

    def fit(self, play: RandomPlay) -> dict[str, Tree]:
        rooms, games = blank(), play.sample(FRAMES)
        for frames in games:
            rooms = add_game(rooms, frames, min(ROOMS, CODES // len(games)), play.rng)
        return rooms._asdict()

    def meet(self, weights: Tree, frames: np.ndarray, rng: np.random.Generator) -> dict[str, Tree]:
        if not (spare := CODES - int(weights["used"])):
            raise InputError(
                f"tokenizer.kind=tracks has filled its {CODES} rooms, and can take no more games"
            )
        return add_game(Rooms(**weights), rng.permutation(frames)[:FRAMES], min(ROOMS, spare), rng)._asdict()

    def encode(self, weights: Tree, frames: Array) -> Array:
        rooms = Rooms(**jax.tree.map(jnp.asarray, weights))
        room = find_room(rooms, frames)
        heat = jax.lax.cond(  # without a branch around it, XLA works the heat out again for each reader
            rooms.used > 0,
            colours.heat,
            lambda *_: jnp.zeros((len(frames), COLOURS, SIDE // 2, SIDE // 2)),
            frames,
            to_unit(rooms.background[room]),
            rooms.colours[room],
        )
        cell = colours.best_cells(heat, MARGIN)
        found = jnp.where(cell[..., None] == colours.ABSENT, ABSENT, centres(heat, cell))
        return jnp.concatenate([room[:, None], found.reshape(len(frames), -1)], 1)

    def decode(self, weights: Tree, tokens: Array) -> Array:
        """The background with a square at each place, in its colour. Earlier tokens lie on top."""
        rooms, found = Rooms(**jax.tree.map(jnp.asarray, weights)), places(tokens)
        room = jnp.minimum(tokens[:, 0], rooms.used - 1)  # a dream may name one that is not there
        near = (jnp.abs(jnp.arange(SIDE) + 0.5 - found[..., None]) < 2) & (found[..., None] != ABSENT)
        here = near[:, :, 0, :, None] & near[:, :, 1, None, :]
        painted = rooms.colours[room[:, None, None], here.argmax(1)]
        return jnp.where(here.any(1)[..., None], painted, to_unit(rooms.background[room]))
