"""Pictures that a user recorded, drawn by the rule that draws the live game."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import CONSOLE_SHAPE, FRAME_SHAPE, EnvOptions
from tokwm_jax.envs import games, gym, gym_sources, minatar, pictures

PROCGEN_SCREEN = (64, 64)
ATARI_SCREENS = ((210, 160), (214, 160), (230, 160), (250, 160))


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


def _screen(picture: np.ndarray, game: str, frame: tuple[int, int, int]) -> np.ndarray:
    colour = _colour(picture, game)
    size = colour.shape[:2]
    if size == frame[:2]:
        return colour
    if frame == CONSOLE_SHAPE:
        raise InputError(f"its frames are {list(colour.shape)}, and the agent sees {list(frame)}, unshrunk")
    if game.startswith("procgen:") and size == PROCGEN_SCREEN:
        return pictures.to_frame(colour, 0, 255)
    if ":" not in game and size in ATARI_SCREENS:
        return pictures.area_mean(colour)
    raise InputError(
        f"its frames are {list(colour.shape)}: neither {game}'s own screen nor {list(FRAME_SHAPE)}"
    )


def _is_grey(frames: np.ndarray) -> bool:
    """In a stack of three grey frames, each channel becomes the one before it a step later."""
    stacked = len(frames) > 1 and bool((frames[1:, ..., :2] == frames[:-1, ..., 1:]).all())
    return stacked or not pictures.has_colour(frames)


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

    def __init__(self, game: str, picture: str, frame: tuple[int, int, int]) -> None:
        """`picture` is `env.picture`, and `frame` is the run's."""
        game = games.base(game)
        self._game, self.source = game, "observation"
        self._draw: Callable[[np.ndarray], np.ndarray] = lambda each: _screen(each, game, frame)
        if game.startswith("minatar:"):
            self._draw = lambda each: _minatar(each, game)
        elif game.startswith("gym:"):
            self.source = gym.trial(game.partition(":")[2], picture).source
            self._draw = self._like_gym(picture)
        live = games.load(game, frame).make(EnvOptions(1, 0, 0.0, 2, False, picture)).reset().frame
        self._shape, self._colourful = live.shape[1:], pictures.has_colour(live)

    def _like_gym(self, picture: str) -> Callable[[np.ndarray], np.ndarray]:
        with contextlib.closing(gym.make(self._game.partition(":")[2], self.source == "render")) as env:
            space: Any = env.observation_space
            draw = gym_sources.drawing(env, self.source, gym.is_strict(picture))
            env.reset(seed=0)
            rendering = np.shape(env.render()) if self.source == "render" else None  # type: ignore[arg-type]
        shape = rendering or (space if self.source == "observation" else space[self.source]).shape

        def shown(array: np.ndarray) -> np.ndarray:
            if rendering and array.shape[:2] == rendering[:2]:
                return pictures.from_rendering(array)
            if array.shape == shape:
                return draw(array if self.source == "observation" else {self.source: array})
            if array.shape == FRAME_SHAPE and array.dtype == np.uint8:
                return array
            raise InputError(
                f"its frames are {list(array.shape)}, and the agent sees "
                f"{gym_sources.describe(self.source)}, {list(shape)}"
            )

        return shown

    def frames(self, recorded: np.ndarray, drawn: bool) -> np.ndarray:
        """Those that `evaluate --record` wrote are `drawn` already."""
        if drawn and recorded.shape[1:] == self._shape and recorded.dtype == np.uint8:
            return recorded
        frames = np.stack([self._draw(each) for each in recorded])
        if self._colourful and _is_grey(frames):
            raise InputError(f"its frames are grey, and {self._game} is seen in colour")
        return frames
