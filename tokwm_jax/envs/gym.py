"""Gymnasium environments with discrete actions and pictures. Action i has id i, whatever it means there."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from PIL import Image

from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.core.types import FRAME_SHAPE, NUM_ACTIONS, EnvOptions, Step
from tokwm_jax.runtime import imports


def _channels_last(picture: np.ndarray) -> np.ndarray | None:
    """[height, width, 1 or 3], or None for an array that is no picture."""
    if picture.ndim == 2:
        return picture[..., None]
    if picture.ndim == 3 and picture.shape[2] in (1, 3):
        return picture
    return np.moveaxis(picture, 0, 2) if picture.ndim == 3 and len(picture) in (1, 3) else None


def _is_picture(space: gymnasium.Space) -> bool:
    return isinstance(space, Box) and space.is_bounded() and _channels_last(space.low) is not None


def to_frame(picture: Any, low: float = 0, high: float | None = None) -> np.ndarray:
    """Any picture as uint8 [84, 84, 3]. Without `high`, white is 255, or 1 if that is enough for floats."""
    picture = np.asarray(picture)
    high = (255 if picture.dtype.kind in "iu" or np.any(picture > 1.001) else 1) if high is None else high
    arranged = _channels_last(picture[..., :3] if picture.ndim == 3 and len(picture) > 3 else picture)
    if arranged is None or not arranged.size:
        raise InputError(f"expected a grey or colour picture, got an array of shape {picture.shape}")
    if (arranged.dtype, low, high) != (np.uint8, 0, 255):
        arranged = np.rint(np.clip((arranged.astype(float) - low) / (high - low or 1), 0, 1) * 255)
    colour = np.broadcast_to(arranged, (*arranged.shape[:2], 3)).astype(np.uint8)
    return np.asarray(Image.fromarray(colour).resize(FRAME_SHAPE[:2], Image.Resampling.BOX))


def _make(name: str) -> tuple[gymnasium.Env, Callable[[Any], np.ndarray]]:
    """The environment, and what turns its present observation into a frame."""

    def make(**arguments: Any) -> gymnasium.Env:
        try:
            return gymnasium.make(name.rpartition(":")[2], disable_env_checker=True, **arguments)
        except Exception as error:  # the user's own code
            hint = "" if ":" in name else " If a module registers it, write gym:MODULE:ID."
            raise InputError(f"gym:{name} cannot be made: {type(error).__name__}: {error}{hint}") from error

    if ":" in name:
        imports.module(name.rpartition(":")[0], f"gym:{name}")
    env = make()
    actions, space = env.action_space, env.observation_space
    if not isinstance(actions, Discrete) or actions.n > NUM_ACTIONS:
        env.close()
        raise InputError(f"gym:{name} needs Discrete actions, at most {NUM_ACTIONS}; it has {actions}")

    def observed(box: Any, picture: Any) -> np.ndarray:
        return to_frame(picture, float(box.low.min()), float(box.high.max()))

    if _is_picture(space):
        return env, lambda observation: observed(space, observation)
    # Rendering comes before a Dict's entry, which may be a map of symbols, as MiniGrid's is.
    if "rgb_array" in env.metadata.get("render_modes", ()):
        env.close()
        rendering = make(render_mode="rgb_array")
        return rendering, lambda _: to_frame(rendering.render())
    entries = (
        {key: part for key, part in space.items() if _is_picture(part)} if isinstance(space, Dict) else {}
    )
    if len(entries) != 1:
        env.close()
        raise InputError(
            f"gym:{name} has no picture: it renders no rgb_array, and observes {str(space)[:200]}"
        )
    ((key, box),) = entries.items()
    return env, lambda observation: observed(box, observation[key])


def legal_actions(name: str) -> np.ndarray:
    """Also tries the environment once, so that what cannot work is refused before a run begins."""
    env, draw = _make(name)
    space: Any = env.action_space
    try:
        draw(env.reset(seed=0)[0])
        observation, _, _, _, _ = env.step(space.start)
        draw(observation)
    except Exception as error:
        raise InputError(f"gym:{name} fails its first step: {type(error).__name__}: {error}") from error
    finally:
        env.close()
    return np.arange(NUM_ACTIONS) < space.n


class GymPool:
    """Stepped one after another. Sticky actions and lost lives are Atari's, and do not apply."""

    def __init__(self, name: str, options: EnvOptions) -> None:
        self._name, self._max_steps = name, options.max_steps
        self._envs: list[Any] = [_make(name) for _ in range(options.size)]
        self._seeds: list[int | None] = [options.seed + index for index in range(options.size)]
        self._steps: list[int | None] = [None] * options.size  # None between episodes
        for env, _ in self._envs:
            weakref.finalize(self, env.close)

    def _step(self, index: int, action: int) -> tuple[np.ndarray, float, bool, bool, bool]:
        (env, draw), steps = self._envs[index], self._steps[index]
        if steps is None:
            observation, _ = env.reset(seed=self._seeds[index])
            self._seeds[index], self._steps[index] = None, 0
            return draw(observation), 0.0, True, False, False
        observation, reward, terminal, cut, _ = env.step(int(env.action_space.start) + action)
        if not math.isfinite(reward):
            raise RunError(f"gym:{self._name} paid a reward of {reward}")
        last = bool(terminal or cut or steps + 1 >= self._max_steps)
        self._steps[index] = None if last else steps + 1
        return draw(observation), float(reward), False, last, bool(terminal)

    def reset(self) -> Step:
        return self.step(np.zeros(len(self._envs), np.int32))

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> Step:
        indices = range(len(self._envs)) if ids is None else ids.tolist()
        rows = [self._step(*pair) for pair in zip(indices, actions.tolist(), strict=True)]
        frame, reward, *flags = map(np.array, zip(*rows, strict=True))
        return Step(frame, reward.astype(np.float32), *flags)
