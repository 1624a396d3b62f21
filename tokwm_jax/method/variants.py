"""Which of the method's agents a configuration asks for."""

from collections.abc import Sequence
from typing import NamedTuple

from tokwm_jax.core.types import Game
from tokwm_jax.method import experts
from tokwm_jax.method.agent import WorldModelAgent
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.experts import Dreaming
from tokwm_jax.method.pretrained import Weights
from tokwm_jax.method.rehearsal import Rehearsing


class Schedule(NamedTuple):
    envs: int  # over all hosts
    visit: int  # steps in the longest visit to a game
    most: int  # steps in all visits to any one game
    total: int  # steps in the run


def make(config: MethodConfig, games: Sequence[Game], weights: Weights, schedule: Schedule) -> Dreaming:
    if experts.count(config, len(games)):
        # The mixture's replay has room for the whole run, so that its size says nothing of a game's length.
        steps = schedule.total if config.adapt.mode == "mixture" else schedule.visit
        return experts.Experts(config, games, weights, schedule.envs, steps)
    kind = Rehearsing if config.rehearsal.starts else WorldModelAgent
    return kind(config, games, weights, schedule.envs, schedule.most)
