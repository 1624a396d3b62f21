"""Scoring an agent: whole games, raw scores, sampled actions, and environments of its own."""

import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from tokwm_jax.core import devices, limits
from tokwm_jax.core.streams import draw_key
from tokwm_jax.core.types import Agent, Env, Step, Task, Tree, abilities
from tokwm_jax.runtime import hosts, interrupt
from tokwm_jax.runtime.progress import Progress

BLINDFOLD_EPISODES = 16  # that are recorded for it, whole
FOR_BLINDFOLD = BLINDFOLD_EPISODES, limits.STEPS
TRIAL_EPISODES = 8  # the most that a held action is tried for
PATIENCE = 1000  # steps without reward after which a held action's episode is cut: some games never end it


class Played(NamedTuple):
    returns: list[float]
    steps: int
    unended: list[int]  # each episode's length if the game had not ended it, and otherwise 0

    def cut(self, limit: int) -> list[bool]:
        """For each episode, whether that time limit ended it."""
        return [length >= limit for length in self.unended]


class Tape:
    """An episode's frames, compressed: sixteen whole Atari games would take gigabytes."""

    def __init__(self, like: np.ndarray) -> None:
        self._shape, self._dtype, self._frames = like.shape, like.dtype, list[bytes]()

    def append(self, frame: np.ndarray) -> None:
        self._frames.append(zlib.compress(frame.tobytes(), 1))

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, time: int) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self._frames[time]), self._dtype).reshape(self._shape)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))


class Match:
    """One episode from each environment of a pool. Taking the first few to finish would favour short ones."""

    def __init__(
        self, env: Env, task: Task, record: tuple[int, int] = (0, 0), blindfold: "Match | None" = None
    ) -> None:
        """`record` is how many episodes to keep frames of, and how many of each. With a `blindfold`, the
        agent sees that match's recordings in place of its own screens, each again once it has ended."""
        self.task, self._env, self._blindfold, self._longest = task, env, blindfold, record[1]
        self.step = Step(*map(np.array, env.reset()))
        self.size = len(self.step.first)
        self.playing, self._returns = np.arange(self.size), np.zeros(self.size)
        self._lengths = np.zeros(self.size, int)
        self.frames = [Tape(frame) for frame in self.step.frame[: record[0]]]

    @property
    def played(self) -> Played:
        unended = np.where(self.step.terminal, 0, self._lengths)
        return Played(self._returns.tolist(), int(self._lengths.sum()), unended.tolist())

    def show(self, time: int, rows: np.ndarray) -> Step:
        """What those players see. One whose episode is over keeps its last screen."""
        if time < self._longest:
            for index in self.playing[self.playing < len(self.frames)]:
                self.frames[index].append(self.step.frame[index])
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
        self._lengths[self.playing] += 1
        self.playing = self.playing[~outcome.last]


def play(agent: Agent, params: Tree, matches: Sequence[Match], rng: np.random.Generator) -> None:
    """Plays the matches out, as one batch if the agent can. A blindfold must follow its recorder."""
    mixed = abilities(agent).mixed_batches
    episodes = sum(match.size for match in matches)
    with Progress("Episodes scored", episodes, passing=True) as progress:
        for together in [matches] if mixed else [[match] for match in matches]:
            for time in _play_together(agent, params, together, rng, mixed):
                progress.update(episodes - sum(len(match.playing) for match in matches), f"step {time:,}")


def _play_together(
    agent: Agent, params: Tree, matches: Sequence[Match], rng: np.random.Generator, mixed: bool
) -> Iterator[int]:
    """Yields the count of steps after each."""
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
        yield time + 1


def _batch_size(players: int) -> int:
    """A batch shrinks as episodes end. Each size is compiled, so there are few; and on an accelerator a
    small batch is no quicker."""
    smallest = 8 if jax.default_backend() == "cpu" else 128
    return max(smallest, 2 ** math.ceil(math.log2(players)))


def _rows(carry: Tree, rows: np.ndarray) -> Tree:
    return devices.on_first_device(jax.tree.map(lambda x: x[rows] if x.ndim else x, jax.device_get(carry)))


def play_held(make: Callable[[int], Env], legal: np.ndarray, episodes: int) -> Played:
    """The best single action, held down. `make(size)` gives new environments.

    A trial of the legal actions picks it, and fresh episodes score it, so luck in the trial adds nothing.
    One episode says little: holding UP on MinAtar's Freeway scores anything from 0 to 41. So the trial has
    rounds of two episodes. The better half of the actions go on to the next, with any that tie for the lead.
    """
    ids, steps = np.flatnonzero(legal), 0
    totals = np.zeros(len(ids))
    for _ in range(0, min(episodes, TRIAL_EPISODES), 2):
        if len(ids) == 1:
            break
        trial = _hold(make(2 * len(ids)), np.repeat(ids, 2))
        steps += trial.steps
        totals += hosts.gather(np.reshape(trial.returns, (-1, 2)).sum(1)).sum(0)
        stays = (totals > np.median(totals)) | (totals == totals.max())
        ids, totals = ids[stays], totals[stays]
    played = _hold(make(episodes), np.full(episodes, ids[totals.argmax()]))
    return played._replace(steps=steps + played.steps)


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
    unended = np.zeros(len(actions), int)
    with Progress("Episodes of held actions", len(actions), passing=True) as progress:
        while len(playing):
            interrupt.check()
            outcome = env.step(actions[playing], playing)
            returns[playing] += outcome.reward
            waited[playing] = np.where(outcome.reward != 0, 0, waited[playing] + 1)
            unended[playing] = np.where(outcome.terminal, 0, unended[playing] + 1)
            steps += len(playing)
            playing = playing[~outcome.last & (waited[playing] < PATIENCE)]
            progress.update(len(actions) - len(playing))
    return Played(returns.tolist(), steps, unended.tolist())
