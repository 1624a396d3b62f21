"""Refusing, before a run begins, a game that its tokenizer could not read."""

import functools
from collections.abc import Sequence

import numpy as np

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import EnvOptions
from tokwm_jax.envs import games
from tokwm_jax.protocol import collect
from tokwm_jax.runs import agents
from tokwm_jax.runs.config import Config
from tokwm_jax.tokenizers import kinds
from tokwm_jax.tokenizers.protocol import Tracker

SKIPPED, WATCHED, HOLD = 100, 200, 4  # steps. Many games open on a still screen.


def _trial(name: str, frame: tuple[int, int, int]) -> np.ndarray:
    """Random play that is the same in every run, so that no seed is refused where another was not."""
    game, rng = games.load(name, frame), np.random.default_rng(0)
    env, frames = game.make(EnvOptions(1, 0, 0.0, 2 * (SKIPPED + WATCHED), False)), []
    env.reset()
    for _ in range((SKIPPED + WATCHED) // HOLD):
        action = collect.random_actions(game.legal, 1, None, rng, 1)
        frames += [env.step(action).frame[0] for _ in range(HOLD)]
    return np.stack(frames[SKIPPED:])


@functools.cache
def _objection(kind: type[Tracker], name: str, frame: tuple[int, int, int]) -> str | None:
    return kind.objection(_trial(name, frame))


def check(config: Config, names: Sequence[str]) -> None:
    """`names` are the games that it will learn from."""
    if not agents.needs_pretraining(config) or not isinstance(tracker := kinds.make(config), Tracker):
        return
    kind, count = (
        f"tokenizer.kind={config.tokenizer.kind}",
        len({*config.distinct_games, *config.pretraining_games}),
    )
    if count > tracker.most_games:
        raise InputError(f"{kind} takes up to {tracker.most_games} games, and these are {count}")
    for name in dict.fromkeys(names):
        if reason := _objection(type(tracker), name, config.frame):
            raise InputError(f"{kind} cannot read {name}, because {reason}; use tokenizer.kind=patches")
