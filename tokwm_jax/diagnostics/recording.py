"""Fresh play for the instruments: no network has trained on it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokwm_jax.core import devices
from tokwm_jax.core.streams import draw_key
from tokwm_jax.core.types import Agent, EnvOptions, Game, Step, Task, Tree
from tokwm_jax.method.pretraining import Part
from tokwm_jax.runtime import dataset, interrupt


class Recording(NamedTuple):
    """Each environment's rows lie together, in order."""

    part: Part
    positions: np.ndarray  # [environments, T, 2]: the player's x and y, NaN where unknown


def record(
    agent: Agent,
    params: Tree,
    game: Game,
    options: EnvOptions,
    task: Task,
    length: int,
    folder: Path,
    rng: np.random.Generator,
) -> Recording:
    """`length` steps in each environment, with the frames stored in `folder`."""
    env, positions = game.make(options), []

    def play() -> Iterator[tuple[Step, np.ndarray]]:
        step, carry = env.reset(), devices.on_first_device(agent.initial_carry(options.size))
        for _ in range(length):
            interrupt.check()
            positions.append(getattr(env, "positions", np.full((options.size, 2), np.nan)).copy())
            actions, carry, _ = agent.act(params, carry, step, task, draw_key(rng))
            yield step, np.asarray(actions)
            step = env.step(np.asarray(actions))

    dataset.write(folder, game.name, play())
    return Recording(Part(dataset.Dataset(folder), np.arange(options.size * length)), np.stack(positions, 1))
