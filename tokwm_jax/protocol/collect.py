"""Playing for training: random play to disk, and the online rollouts."""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from tokwm_jax.core import devices
from tokwm_jax.core.streams import draw_key
from tokwm_jax.core.types import Agent, EnvOptions, Game, Rollout, Step, Task, Tree
from tokwm_jax.runtime import dataset, interrupt
from tokwm_jax.runtime.progress import Progress


def collect_random(
    game: Game, options: EnvOptions, steps: int, folder: Path, rng: np.random.Generator
) -> None:
    def play() -> Iterator[tuple[Step, np.ndarray]]:
        env = game.make(options)
        step = env.reset()
        with Progress(f"Collecting {game.name}", steps) as progress:
            for done in range(options.size, steps + 1, options.size):
                interrupt.check()
                actions = rng.choice(np.flatnonzero(game.legal), options.size)
                yield step, actions
                step = env.step(actions)
                progress.update(done)

    dataset.write(folder, game.name, play())


class Collector:
    """An agent in a pool of training environments.

    An emulator cannot be saved, but its seed and its actions rebuild it. So `actions` is kept, and a
    player made with them is where the earlier one stopped.
    """

    def __init__(self, game: Game, options: EnvOptions, carry: Tree, actions: Tree = ()) -> None:
        self.carry = devices.on_first_device(carry)
        self.actions: list[np.ndarray] = []  # each [B]
        self._env = game.make(options)
        self._scores = np.zeros(options.size)
        self.step = self._env.reset()
        for row in actions:
            interrupt.check()
            self._advance(np.array(row, np.int32))

    def _advance(self, actions: np.ndarray) -> list[float]:
        """Takes a step, and gives the returns of the episodes that it ended."""
        self.step = self._env.step(actions)
        self.actions.append(actions)
        self._scores = np.where(self.step.first, 0, self._scores + self.step.reward)
        return self._scores[self.step.last].tolist()

    def unroll(
        self, agent: Agent, params: Tree, task: Task, length: int, rng: np.random.Generator
    ) -> tuple[Rollout, list[float]]:
        """The next `length` steps, and the returns of the episodes that ended in them."""
        steps, extras, returns = [self.step], [], []
        for _ in range(length):
            actions, self.carry, extra = agent.act(params, self.carry, self.step, task, draw_key(rng))
            returns += self._advance(np.array(actions, np.int32))
            steps.append(self.step)
            extras.append(extra)
        return Rollout(_stack(steps), _stack(self.actions[-length:]), _stack(extras)), returns


def _stack(rows: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves, 1), *rows)
