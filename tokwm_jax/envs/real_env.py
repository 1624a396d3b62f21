"""A game, as the agent sees it, behind Gymnasium's interface."""

from typing import Any

import gymnasium
import numpy as np

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Env, EnvOptions, Game


class RealEnv(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(self, game: Game, options: EnvOptions, frame: tuple[int, int, int]) -> None:
        self._game, self._options, self._ids = game, options, game.ids
        self._pool: Env | None = None  # None between episodes
        self._frame = np.zeros(frame, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._ids))
        self.observation_space = gymnasium.spaces.Box(0, 255, frame, np.uint8)
        self.render_mode = "rgb_array"

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._pool = self._game.make(self._options._replace(seed=int(self.np_random.integers(2**30))))
        self._frame = self._pool.reset().frame[0]
        return self.render(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if self._pool is None:
            raise gymnasium.error.ResetNeeded("call reset() before an episode's first step()")
        if not self.action_space.contains(action):
            raise InputError(f"{self._game.name} has actions 0 to {len(self._ids) - 1}, got {action!r}")
        self._frame, reward, _, last, terminal = (x[0] for x in self._pool.step(self._ids[[action]]))
        if last:
            self._pool = None
        return self.render(), float(reward), bool(terminal), bool(last and not terminal), {}

    def render(self) -> Any:
        return self._frame.copy()
