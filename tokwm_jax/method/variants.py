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
    visit: int  # steps in one visit to a game
    most: int  # steps in all visits to any one game


def make(config: MethodConfig, games: Sequence[Game], weights: Weights, schedule: Schedule) -> Dreaming:
    if experts.count(config, len(games)):
        return experts.Experts(config, games, weights, schedule.envs, schedule.visit)
    kind = Rehearsing if config.rehearsal.starts else WorldModelAgent
    return kind(config, games, weights, schedule.envs, schedule.most)
