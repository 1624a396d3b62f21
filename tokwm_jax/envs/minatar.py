"""MinAtar (Young and Tian, 2019) at its own 10x10, in colour. It is GPL, so it is an optional dependency."""

import math
from typing import Any

import numpy as np

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import NUM_ACTIONS, EnvOptions, Step

GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
TIMED = ("minatar:freeway",)  # only a timer ends these, and no frame shows it
FRAME = (10, 10, 3)

# MinAtar's action for each of ALE's first ids (no-op, fire, up, right, left, down), so that an id means the
# same move in both suites.
ACTIONS = (0, 5, 2, 3, 1, 4)
FULL = tuple(map(ACTIONS.index, range(len(ACTIONS))))  # those ids in MinAtar's order

# A colour for each kind of object; the first is the player. Where objects overlap, the cell has their mean.
# No two sets of up to three have the same mean, so a frame says what MinAtar's own planes do.
COLOURS = np.array(
    [
        (251, 247, 255),
        (255, 59, 31),
        (13, 109, 255),
        (29, 229, 73),
        (255, 211, 7),
        (239, 41, 223),
        (19, 233, 241),
        (163, 97, 11),
        (127, 23, 181),
        (101, 149, 131),
    ]
)


def paint(planes: np.ndarray) -> np.ndarray:
    """bool [..., kinds] to uint8 [..., 3]."""
    total = planes @ COLOURS[: planes.shape[-1]]
    return (total // np.maximum(planes.sum(-1, keepdims=True), 1)).astype(np.uint8)


def _make(name: str) -> Any:
    """With MinAtar's own sticky actions (0.1) and rising difficulty."""
    try:
        import minatar
    except ImportError as error:
        raise InputError(f'minatar:{name} needs MinAtar: pip install "tokwm-jax[minatar]"') from error
    return minatar.Environment(name)


def order(name: str) -> tuple[int, ...]:
    return tuple(ACTIONS.index(action) for action in _make(name).minimal_action_set())


def legal_actions(name: str) -> np.ndarray:
    return np.isin(np.arange(NUM_ACTIONS), order(name))


def kinds(name: str) -> int:
    """Of object, each of which has a plane."""
    return _make(name).state_shape()[2]


class MinAtarPool:
    """`env.sticky` and lost lives are Atari's, and do not apply."""

    def __init__(self, name: str, options: EnvOptions) -> None:
        self._games, self._max_steps = [_make(name) for _ in range(options.size)], options.max_steps
        for index, game in enumerate(self._games):
            game.seed(options.seed + index)
        self._timed = f"minatar:{name}" in TIMED
        self._steps: list[int | None] = [None] * options.size  # None between episodes
        self.positions = np.full((options.size, 2), math.nan)

    def _step(self, index: int, action: int) -> tuple[float, bool, bool, bool]:
        game, steps = self._games[index], self._steps[index]
        if steps is None:
            game.reset()
            self._steps[index] = 0
            return 0.0, True, False, False
        reward, over = game.act(ACTIONS[action])
        last = over or steps + 1 >= self._max_steps
        self._steps[index] = None if last else steps + 1
        return reward, False, last, over and not self._timed

    def reset(self) -> Step:
        return self.step(np.zeros(len(self._games), np.int32))

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> Step:
        indices = list(range(len(self._games))) if ids is None else ids.tolist()
        rows = [self._step(*pair) for pair in zip(indices, actions.tolist(), strict=True)]
        reward, *flags = map(np.array, zip(*rows, strict=True))
        planes = np.stack([self._games[index].state() for index in indices])
        row, column = np.divmod(planes[..., 0].reshape(len(planes), -1).argmax(1), FRAME[1])
        self.positions[indices] = np.stack([column, row], 1)
        return Step(paint(planes), reward.astype(np.float32), *flags)
