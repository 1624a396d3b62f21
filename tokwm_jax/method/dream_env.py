"""The world model as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import EnvOptions, Game, Task
from tokwm_jax.method.simulator import Moment, Simulator


class DreamEnv(gymnasium.Env):
    """`reset` plays the real game for up to `warm_up` steps, with the agent. All after that is dreamed.

    Observations are decoded tokens, and `info["tokens"]` has the tokens. Rewards are the model's expected
    ones, in the game's points. An episode terminates with the model's probability.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(
        self, simulator: Simulator, game: Game, task: Task, options: EnvOptions, warm_up: int, max_steps: int
    ) -> None:
        self._simulator, self._game, self._task = simulator, game, task
        self._options, self._warm_up, self._ids = options, warm_up, game.ids
        self._max_steps = max_steps
        self._moment: Moment | None = None
        self._steps, self._frame = 0, np.zeros(simulator.tokenizer.frame, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._ids))
        self.observation_space = gymnasium.spaces.Box(0, 255, simulator.tokenizer.frame, np.uint8)
        self.render_mode = "rgb_array"

    def _show(self, moment: Moment) -> tuple[np.ndarray, dict[str, Any]]:
        self._moment, self._frame = moment, self._simulator.decode(moment.tokens[None])[0]
        return self._frame.copy(), {"tokens": moment.tokens.copy()}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        rng, simulator, self._steps = self.np_random, self._simulator, 0
        real = self._game.make(self._options._replace(seed=int(rng.integers(2**30))))
        moment = simulator.begin(real.reset().frame[0], self._task)
        for _ in range(rng.integers(self._warm_up + 1)):
            dreamed, forecast = simulator.step(moment, None, rng)
            step = real.step(np.array([forecast.action]))
            if step.last[0]:
                break
            moment = simulator.correct(dreamed, step.frame[0])
        return self._show(moment)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if self._moment is None:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        if not self.action_space.contains(action):
            raise InputError(f"{self._game.name} has actions 0 to {len(self._ids) - 1}, got {action!r}")
        moment, forecast = self._simulator.step(self._moment, self._ids[action], self.np_random)
        frame, info = self._show(moment)
        self._steps += 1
        terminated = bool(self.np_random.random() < forecast.termination)
        info |= {"termination": forecast.termination, "value": forecast.value}
        return frame, forecast.reward, terminated, self._steps >= self._max_steps, info

    def render(self) -> Any:
        return self._frame.copy()
