"""Variants of a game, which follow its name, as in `Freeway:mode=1:controls=reversed`."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokwm_jax.core.errors import InputError, unknown
from tokwm_jax.core.types import NUM_ACTIONS, Env, Step

KEYS = ("mode", "difficulty", "controls", "rewards")  # in the order of a canonical name
CONSOLE = ("mode", "difficulty")  # which Atari's own switches set
NORMAL_OR_REVERSED = ("normal", "reversed")

Choices = Mapping[str, tuple[str, ...]]  # the values that each key may take, with the default first

# The pairs of ALE's ids that differ only in left for right, and only in up for down.
_MIRRORS = (
    ((3, 4), (6, 7), (8, 9), (11, 12), (14, 15), (16, 17)),
    ((2, 5), (6, 8), (7, 9), (10, 13), (14, 16), (15, 17)),
)


def split(name: str) -> tuple[str, dict[str, str]]:
    """The game that it is a variant of, and how it varies."""
    base, *parts = re.split(r":(?=[^:]*=)", name)
    options: dict[str, str] = {}
    for part in parts:
        key, _, value = (text.strip().lower() for text in part.partition("="))
        if key in options:
            raise InputError(f"{name} gives {key} twice")
        options[key] = value
    return base, options


def spell(base: str, options: Mapping[str, str], choices: Choices) -> str:
    """One name for each variant: a default is left out."""
    for key, value in options.items():
        if key not in KEYS:
            raise unknown("variant", key, KEYS)
        if key not in choices:
            raise InputError(f"{base} has no variant by {key}")
        if value not in choices[key]:
            raise InputError(f"{base}'s {key} must be one of {', '.join(choices[key])}, got {value!r}")
    changed = [key for key in KEYS if key in options and options[key] != choices[key][0]]
    return base + "".join(f":{key}={options[key]}" for key in changed)


def reversal(legal: np.ndarray) -> np.ndarray:
    """What each id does under reversed controls. An axis is reversed only if every legal action has its
    mirror image, so the legal actions stay the same, and do not give the variant away."""
    result = np.arange(NUM_ACTIONS)
    for pairs in _MIRRORS:
        mirror = np.arange(NUM_ACTIONS)
        for one, other in pairs:
            mirror[one], mirror[other] = other, one
        if np.array_equal(legal[mirror], legal):
            result = mirror[result]
    return result


class Rewired:
    """A pool in which id `a` does `does[a]`, and whose rewards may have the other sign."""

    def __init__(self, pool: Env, does: np.ndarray, reverse_rewards: bool) -> None:
        self._pool, self._does, self._reverse_rewards = pool, does, reverse_rewards

    @property
    def positions(self) -> Any:
        return self._pool.positions  # type: ignore[attr-defined]

    def reset(self) -> Step:
        return self._pool.reset()

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> Step:
        step = self._pool.step(self._does[actions], ids)
        return step._replace(reward=0 - step.reward) if self._reverse_rewards else step
