"""Gymnasium environments with discrete actions and pictures. Action i has id i, whatever it means there."""

import contextlib
import functools
import math
import weakref
from importlib import metadata
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.core.types import NUM_ACTIONS, EnvOptions, Step
from tokwm_jax.envs import gym_sources
from tokwm_jax.runtime import imports
from tokwm_jax.stored.settings import FIRST_PICTURE_RULE

SHOWN, PATIENCE = 8, 200  # a trial's frames: at least, and at most while all are blank
BLANK = 16  # of 255: no colour of a blank picture varies by so much

_OLD = "it has the old Gym interface, and needs Gymnasium's (shimmy converts it)"


class Trial(NamedTuple):
    source: str
    package: str | None  # the game's, with its version
    frames: np.ndarray  # the first, of random play


def make(name: str, rendering: bool = False) -> gymnasium.Env:
    def made(**arguments: Any) -> gymnasium.Env:
        try:
            return gymnasium.make(name.rpartition(":")[2], disable_env_checker=True, **arguments)
        except Exception as error:  # the user's own code
            hint = "" if ":" in name else " If a module registers it, write gym:MODULE:ID."
            raise InputError(f"gym:{name} cannot be made: {type(error).__name__}: {error}{hint}") from error

    if ":" in name:
        imports.module(name.rpartition(":")[0], f"gym:{name}")
    env = made()
    if rendering and env.render_mode != "rgb_array" and gym_sources.renders(env):
        env.close()
        return made(render_mode="rgb_array")
    return env


def is_strict(picture: str) -> bool:
    return picture != FIRST_PICTURE_RULE


def legal_actions(name: str) -> np.ndarray:
    with contextlib.closing(make(name)) as env:
        actions = env.action_space
    if not isinstance(actions, Discrete) or actions.n > NUM_ACTIONS:
        raise InputError(f"gym:{name} needs Discrete actions, at most {NUM_ACTIONS}; it has {actions}")
    return np.arange(NUM_ACTIONS) < actions.n


class _Episodes:
    """One environment, which starts anew on the step after an episode's last."""

    def __init__(self, name: str, source: str, strict: bool, seed: int, max_steps: int) -> None:
        self.env: Any = make(name, source == "render")
        weakref.finalize(self, self.env.close)
        self._draw = gym_sources.drawing(self.env, source, strict)
        self._name, self._max_steps = name, max_steps
        self._seed: int | None = seed
        self._steps: int | None = None  # None between episodes

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, bool]:
        if self._steps is None:
            start = self.env.reset(seed=self._seed)
            if not isinstance(start, tuple) or len(start) != 2:
                raise RunError(f"gym:{self._name} gives no (observation, info) at a reset: {_OLD}")
            self._seed, self._steps = None, 0
            return self._draw(start[0]), 0.0, True, False, False
        result = self.env.step(int(self.env.action_space.start) + action)
        if len(result) == 4:
            raise RunError(f"gym:{self._name} gives four values at a step: {_OLD}")
        observation, paid, terminal, cut, _ = result
        reward = np.asarray(paid)
        if reward.size != 1 or reward.dtype.kind not in "biuf" or not math.isfinite(reward.item()):
            raise RunError(f"gym:{self._name} paid a reward of {paid}, which is not one finite number")
        last = bool(terminal or cut or self._steps + 1 >= self._max_steps)
        self._steps = None if last else self._steps + 1
        return self._draw(observation), float(reward.item()), False, last, bool(terminal)


def _first_frames(name: str, source: str, strict: bool) -> np.ndarray:
    game, rng, frames = _Episodes(name, source, strict, 0, PATIENCE), np.random.default_rng(0), []
    for _ in range(PATIENCE):
        frames.append(game.step(int(rng.integers(game.env.action_space.n)))[0])
        spread = np.ptp([frames[0], frames[-1]], axis=(0, 1, 2)).max()
        if len(frames) >= SHOWN and (spread >= BLANK or not strict):
            return np.array(frames[-SHOWN:])
    raise InputError(f"is blank once scaled by its bounds, through {PATIENCE} steps")


@functools.cache
def trial(name: str, picture: str) -> Trial:
    """Finds the first source that shows something. What cannot work is refused here, before a run begins."""
    legal_actions(name)
    with contextlib.closing(make(name)) as env:
        module = type(env.unwrapped).__module__.partition(".")[0]
        try:
            sources = gym_sources.candidates(env, picture)
        except InputError as error:
            raise InputError(f"gym:{name}: {error}") from error
    packages = metadata.packages_distributions().get(module)
    package, faults = f"{packages[0]} {metadata.version(packages[0])}" if packages else None, []
    for source in sources:
        try:
            return Trial(source, package, _first_frames(name, source, is_strict(picture)))
        except InputError as error:
            faults.append(f"{gym_sources.describe(source)} {error}")
            if isinstance(error, gym_sources.OutOfBounds):
                break
        except RunError as error:
            raise InputError(str(error)) from error
        except Exception as error:  # the user's own code
            raise InputError(f"gym:{name} fails its first steps: {type(error).__name__}: {error}") from error
    raise InputError(f"gym:{name} has no picture: {'; '.join(faults)}")


class GymPool:
    """Stepped one after another. Sticky actions and lost lives are Atari's, and do not apply."""

    def __init__(self, name: str, options: EnvOptions) -> None:
        self._name, self._source = name, trial(name, options.picture).source
        strict, seeds = (
            is_strict(options.picture),
            range(options.seed, options.seed + options.size),
        )
        self._games = [_Episodes(name, self._source, strict, seed, options.max_steps) for seed in seeds]

    def reset(self) -> Step:
        return self.step(np.zeros(len(self._games), np.int32))

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> Step:
        indices = range(len(self._games)) if ids is None else ids.tolist()
        try:
            rows = [self._games[index].step(x) for index, x in zip(indices, actions.tolist(), strict=True)]
        except InputError as error:
            raise RunError(f"gym:{self._name}: {gym_sources.describe(self._source)} {error}") from error
        frame, reward, *flags = map(np.array, zip(*rows, strict=True))
        return Step(frame, reward.astype(np.float32), *flags)
