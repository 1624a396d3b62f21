"""Pictures that a user recorded, drawn by the rule that draws the live game."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import FRAME_SHAPE, EnvOptions
from tokwm_jax.envs import games, gym, gym_sources, minatar, pictures

PROCGEN_SCREEN = (64, 64)


def _colour(picture: np.ndarray, game: str) -> np.ndarray:
    """uint8 [height, width, 3], from RGB or RGBA with the channels first or last."""
    if picture.dtype != np.uint8:
        raise InputError(f"frames must be uint8 pictures, and are {picture.dtype}")
    if picture.ndim == 3 and picture.shape[2] == 4 and (picture[..., 3] == 255).all():
        return picture[..., :3]
    arranged = pictures.channels_last(picture)
    if arranged is None or arranged.shape[2] != 3:
        raise InputError(
            f"its frames are {list(picture.shape)}, so grey or stacked, and {game} is seen one colour frame "
            "at a time"
        )
    return arranged


def _screen(picture: np.ndarray, game: str) -> np.ndarray:
    colour = _colour(picture, game)
    if game.startswith("procgen:") and colour.shape[:2] == PROCGEN_SCREEN:
        return pictures.to_frame(colour, 0, 255)
    if min(colour.shape[:2]) < FRAME_SHAPE[0]:
        raise InputError(f"its frames are {list(colour.shape)}, and {game} is seen at {list(FRAME_SHAPE)}")
    return pictures.area_mean(colour)


def _minatar(picture: np.ndarray, game: str) -> np.ndarray:
    planes = (*minatar.FRAME[:2], minatar.kinds(game.partition(":")[2]))
    if picture.shape == planes and np.isin(picture, (0, 1)).all():
        return minatar.paint(picture.astype(bool))
    if picture.shape != minatar.FRAME or picture.dtype != np.uint8:
        raise InputError(
            f"frames must be MinAtar's planes {list(planes)} or uint8 {list(minatar.FRAME)}, "
            f"and are {picture.dtype} {list(picture.shape)}"
        )
    return picture


class Painter:
    """Draws one game's recorded episodes."""

    def __init__(self, game: str, picture: str) -> None:
        """`picture` is `env.picture`."""
        self._game, self.source = game, "observation"
        self._draw: Callable[[np.ndarray], np.ndarray] = lambda each: _screen(each, game)
        if game.startswith("minatar:"):
            self._draw = lambda each: _minatar(each, game)
        elif game.startswith("gym:"):
            self.source = gym.trial(game.partition(":")[2], picture).source
            self._draw = self._like_gym(picture)
        live = games.load(game).make(EnvOptions(1, 0, 0.0, 2, False, picture)).reset().frame
        self._shape, self._colourful = live.shape[1:], pictures.has_colour(live)

    def _like_gym(self, picture: str) -> Callable[[np.ndarray], np.ndarray]:
        if self.source == "render":
            return pictures.from_rendering
        with contextlib.closing(gym.make(self._game.partition(":")[2])) as env:
            draw, space = gym_sources.drawing(env, self.source, gym.is_strict(picture)), env.observation_space
        box: Any = space if self.source == "observation" else space[self.source]  # type: ignore[index]

        def observed(array: np.ndarray) -> np.ndarray:
            if array.shape == box.shape:
                return draw(array if box is space else {self.source: array})
            if array.shape == FRAME_SHAPE and array.dtype == np.uint8:
                return array
            raise InputError(f"its frames are {list(array.shape)}, and {self._game} shows {list(box.shape)}")

        return observed

    def frames(self, recorded: np.ndarray, drawn: bool) -> np.ndarray:
        """Those that `evaluate --record` wrote are `drawn` already."""
        if drawn and recorded.shape[1:] == self._shape and recorded.dtype == np.uint8:
            return recorded
        frames = np.stack([self._draw(each) for each in recorded])
        if self._colourful and not pictures.has_colour(frames):
            raise InputError(f"its frames are grey, and {self._game} is seen in colour")
        return frames
