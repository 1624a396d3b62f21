"""Games by name."""

import functools
from collections.abc import Iterable

from tokwm_jax.core.errors import unknown
from tokwm_jax.core.types import Game
from tokwm_jax.envs import atari, gym, probe

PROBES = tuple(f"probe:{name}" for name in probe.BACKGROUNDS)


def canonical_name(typed: str) -> str:
    """The one spelling that configs, logs and id embeddings use."""
    lower = typed.strip().lower()
    if lower in PROBES:
        return lower
    if lower.startswith("gym:") and typed.strip()[4:].strip():
        return "gym:" + typed.strip()[4:].strip()
    if ":" in lower or lower in probe.BACKGROUNDS:
        raise unknown("game", typed, (*PROBES, "gym:ID"), spelled="probe:" + lower.rpartition(":")[2])
    return atari.canonical_name(typed)


def load(name: str) -> Game:
    """The game with this canonical name."""
    if name in PROBES:
        short = name.removeprefix("probe:")
        return Game(name, probe.legal_actions(short), functools.partial(probe.ProbePool, short))
    if name.startswith("gym:"):
        return Game(name, gym.legal_actions(name[4:]), functools.partial(gym.GymPool, name[4:]))
    return Game(name, atari.legal_actions(name), functools.partial(atari.AtariPool, name))


def check(names: Iterable[str]) -> None:
    """Tries those that can fail although their name is right."""
    for name in dict.fromkeys(names):
        if name.startswith("gym:"):
            load(name)
