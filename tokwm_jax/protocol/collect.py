"""Playing for training: random play to disk, and the online rollouts."""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from tokwm_jax.core import devices
from tokwm_jax.core.streams import draw_key
from tokwm_jax.core.types import (
    Agent,
    AgentState,
    EnvOptions,
    Game,
    Key,
    Metrics,
    Rollout,
    Step,
    Task,
    Tree,
    abilities,
)
from tokwm_jax.runtime import dataset, interrupt
from tokwm_jax.runtime.progress import Progress

WARM_UP_HOLD = 128  # steps, for `env.warm_up`


def random_actions(
    legal: np.ndarray, count: int, before: np.ndarray | None, rng: np.random.Generator, hold: float
) -> np.ndarray:
    """From the first environment to the last, an action is kept for 1 to `hold` steps on average. That gets
    to places which dithering never does."""
    fresh = rng.choice(np.flatnonzero(legal), count)
    if hold == 1 or before is None:
        return fresh
    changes = rng.random(count) * np.geomspace(1, hold, count) < 1
    return np.where(changes, fresh, before)


def random_play(
    game: Game, options: EnvOptions, steps: int, rng: np.random.Generator, hold: float
) -> Iterator[tuple[Step, np.ndarray]]:
    env = game.make(options)
    step, actions = env.reset(), None
    with Progress(f"Collecting {game.name}", steps) as progress:
        for done in range(options.size, steps + 1, options.size):
            interrupt.check()
            actions = random_actions(game.legal, options.size, actions, rng, hold)
            yield step, actions
            step = env.step(actions)
            progress.update(done)


def collect_random(
    game: Game, options: EnvOptions, steps: int, folder: Path, rng: np.random.Generator, hold: float = 1.0
) -> None:
    dataset.write(folder, game.name, random_play(game, options, steps, rng, hold))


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
        self._returns: list[float] = []  # of the episodes that have ended in this round
        self.step = self._env.reset()
        for row in actions:
            interrupt.check()
            self._advance(np.array(row, np.int32))

    def _advance(self, actions: np.ndarray) -> None:
        self.step = self._env.step(actions)
        self.actions.append(actions)
        self._scores = np.where(self.step.first, 0, self._scores + self.step.reward)
        self._returns += self._scores[self.step.last].tolist()

    def unroll(
        self,
        agent: Agent,
        params: Tree,
        task: Task,
        length: int,
        rng: np.random.Generator,
        whole: bool = True,
        warming_up: bool = False,
    ) -> Rollout:
        """The next `length` steps. Unless `whole`, the last action is chosen and not yet taken."""
        steps, actions, extras, self._returns = [self.step], [], [], []
        for time in range(length):
            chosen, self.carry, extra = agent.act(params, self.carry, self.step, task, draw_key(rng))
            chosen, extra = jax.device_get((chosen, extra))
            if warming_up:
                before = self.actions[-1] if self.actions else None
                chosen = random_actions(task.legal, len(chosen), before, rng, WARM_UP_HOLD)
            actions.append(np.array(chosen, np.int32))
            extras.append(extra)
            if whole or time < length - 1:
                self._advance(actions[-1])
                steps.append(self.step)
        return Rollout(_stack(steps), _stack(actions), _stack(extras))

    def iterate(
        self,
        agent: Agent,
        state: AgentState,
        task: Task,
        length: int,
        progress: float,
        rng: np.random.Generator,
        key: Key,
        warming_up: bool = False,
    ) -> tuple[AgentState, Metrics, list[float]]:
        """One rollout and the agent's updates on it. Also gives the returns of the episodes that ended.

        An agent that can do without the last outcome trains while the emulator works it out. Earlier steps
        cannot overlap, because the next action needs the device.
        """
        overlap = abilities(agent).overlap
        rollout = self.unroll(
            agent, devices.first_copy(state.params), task, length, rng, not overlap, warming_up
        )
        meanwhile = [lambda: self._advance(rollout.actions[:, -1].copy())] if overlap else []
        state, metrics = agent.learn(state, rollout, task, progress, key, *meanwhile)
        return state, metrics, self._returns


def _stack(rows: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves, 1), *rows)
