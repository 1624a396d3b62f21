"""Scoring an agent: whole games, raw scores, sampled actions, and environments of its own."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from tokwm_jax.core import devices
from tokwm_jax.core.streams import draw_key
from tokwm_jax.core.types import Agent, Env, Step, Task, Tree, abilities
from tokwm_jax.runtime import hosts, interrupt

FOR_BLINDFOLD = 16, 1000  # what is recorded: the first episodes, and their first steps
PATIENCE = 1000  # steps without reward after which a held action's episode is cut: some games never end it


class Played(NamedTuple):
    returns: list[float]
    steps: int


class Match:
    """One episode from each environment of a pool. Taking the first few to finish would favour short ones."""

    def __init__(
        self, env: Env, task: Task, record: tuple[int, int] = (0, 0), blindfold: "Match | None" = None
    ) -> None:
        """`record` is how many episodes to keep frames of, and how many of each. With a `blindfold`, the
        agent sees that match's recordings, over and over, in place of its own screens."""
        self.task, self._env, self._blindfold, self._longest = task, env, blindfold, record[1]
        self.step = Step(*map(np.array, env.reset()))
        self.size = len(self.step.first)
        self.playing, self._returns, self._steps = np.arange(self.size), np.zeros(self.size), 0
        self.frames: list[list[np.ndarray]] = [[] for _ in range(min(self.size, record[0]))]

    @property
    def played(self) -> Played:
        return Played(self._returns.tolist(), self._steps)

    def show(self, time: int, rows: np.ndarray) -> Step:
        """What those players see. One whose episode is over keeps its last screen."""
        if time < self._longest:
            for index in self.playing[self.playing < len(self.frames)]:
                self.frames[index].append(self.step.frame[index].copy())
        if self._blindfold is None or not len(rows):
            return Step(*(field[rows] for field in self.step))
        recordings = [self._blindfold.frames[row % len(self._blindfold.frames)] for row in rows]
        frames = np.stack([frames[time % len(frames)] for frames in recordings])
        first = np.array([time % len(frames) == 0 for frames in recordings])
        never = np.zeros_like(first)
        return Step(frames, np.zeros(len(rows), np.float32), first, never, never)

    def advance(self, actions: np.ndarray) -> None:
        """`actions` has one for each that is still playing."""
        outcome = self._env.step(actions, self.playing)
        for whole, part in zip(self.step, outcome, strict=True):
            whole[self.playing] = part
        self._returns[self.playing] += outcome.reward
        self._steps += len(self.playing)
        self.playing = self.playing[~outcome.last]


def play(agent: Agent, params: Tree, matches: Sequence[Match], rng: np.random.Generator) -> None:
    """Plays the matches out, as one batch if the agent can. A blindfold must follow its recorder."""
    mixed = abilities(agent).mixed_batches
    for together in [matches] if mixed else [[match] for match in matches]:
        _play_together(agent, params, together, rng, mixed)


def _play_together(
    agent: Agent, params: Tree, matches: Sequence[Match], rng: np.random.Generator, mixed: bool
) -> None:
    sizes = [match.size for match in matches]
    starts = np.cumsum([0, *sizes])
    tasks = Task(*(np.repeat(field, sizes, 0) for field in zip(*(m.task for m in matches), strict=True)))
    seats = np.arange(starts[-1])  # the players in the batch, in order
    carry = devices.on_first_device(agent.initial_carry(len(seats)))
    for time in itertools.count():
        interrupt.check()
        playing = np.concatenate([starts[index] + match.playing for index, match in enumerate(matches)])
        if not len(playing):
            return
        if mixed and (size := _batch_size(len(playing))) < len(seats):
            kept = np.sort(np.argsort(~np.isin(seats, playing), kind="stable")[:size])
            seats, carry = seats[kept], _rows(carry, kept)
        rows = np.split(seats, np.searchsorted(seats, starts[1:-1]))
        shown = [match.show(time, rows[index] - starts[index]) for index, match in enumerate(matches)]
        step = Step(*map(np.concatenate, zip(*shown, strict=True)))
        task = Task(*(field[seats] for field in tasks)) if mixed else matches[0].task
        chosen, carry, _ = agent.act(params, carry, step, task, draw_key(rng))
        actions = np.asarray(chosen)
        for start, match in zip(starts, matches, strict=False):
            if len(match.playing):
                match.advance(actions[np.searchsorted(seats, start + match.playing)])


def _batch_size(players: int) -> int:
    """A batch shrinks as episodes end. Each size is compiled, so there are few; and on an accelerator a
    small batch is no quicker."""
    smallest = 8 if jax.default_backend() == "cpu" else 128
    return max(smallest, 2 ** math.ceil(math.log2(players)))


def _rows(carry: Tree, rows: np.ndarray) -> Tree:
    return devices.on_first_device(jax.tree.map(lambda x: x[rows] if x.ndim else x, jax.device_get(carry)))


def play_held(make: Callable[[int], Env], legal: np.ndarray, episodes: int) -> Played:
    """The best single action, held down. `make(size)` gives new environments.

    A trial of every legal action picks it, and fresh episodes score it, so luck in the trial adds nothing.
    """
    ids = np.flatnonzero(legal)
    tried = np.repeat(ids, max(episodes // 8, 1))
    trial = _hold(make(len(tried)), tried)
    totals = hosts.gather(np.reshape(trial.returns, (len(ids), -1)).sum(1)).sum(0)
    played = _hold(make(episodes), np.full(episodes, ids[totals.argmax()]))
    return played._replace(steps=trial.steps + played.steps)


def against_controls(
    agent: Agent,
    params: Tree,
    random: Agent,
    task: Task,
    make: Callable[[int], Env],
    episodes: int,
    rng: np.random.Generator,
) -> dict[str, list[float]]:
    """The returns of the agent and of its three controls. `make(size)` gives new environments."""
    sighted = Match(make(episodes), task, record=FOR_BLINDFOLD)
    blindfolded = Match(make(episodes), task, blindfold=sighted)
    aimless = Match(make(episodes), task)
    play(agent, params, [sighted, blindfolded], rng)
    play(random, {}, [aimless], rng)
    return {
        "agent": sighted.played.returns,
        "blindfolded": blindfolded.played.returns,
        "random": aimless.played.returns,
        "held": play_held(make, task.legal, episodes).returns,
    }


def _hold(env: Env, actions: np.ndarray) -> Played:
    env.reset()
    playing, steps = np.arange(len(actions)), 0
    returns, waited = np.zeros((2, len(actions)))
    while len(playing):
        interrupt.check()
        outcome = env.step(actions[playing], playing)
        returns[playing] += outcome.reward
        waited[playing] = np.where(outcome.reward != 0, 0, waited[playing] + 1)
        steps += len(playing)
        playing = playing[~outcome.last & (waited[playing] < PATIENCE)]
    return Played(returns.tolist(), steps)
