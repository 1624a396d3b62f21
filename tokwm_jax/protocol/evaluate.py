"""Scoring an agent: whole games, raw scores, sampled actions, and environments of its own."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tokwm_jax.core import devices
from tokwm_jax.core.streams import draw_key
from tokwm_jax.core.types import Agent, Env, Step, Task, Tree
from tokwm_jax.runtime import hosts, interrupt

FOR_BLINDFOLD = 16, 1000  # what is recorded: the first episodes, and their first steps
PATIENCE = 1000  # steps without reward after which a held action's episode is cut: some games never end it


class Played(NamedTuple):
    returns: list[float]
    steps: int
    frames: list[list[np.ndarray]]  # the starts of episodes, if recorded


def play_episodes(
    agent: Agent,
    params: Tree,
    env: Env,
    task: Task,
    rng: np.random.Generator,
    record: tuple[int, int] = (0, 0),
    blindfold: list[list[np.ndarray]] | None = None,
) -> Played:
    """One episode from each environment. Taking the first few to finish would favour short ones.

    `record` is how many episodes to keep frames of, and how many of each. With a `blindfold`, the agent
    sees those recordings, over and over, in place of its own screens.
    """
    step = Step(*map(np.array, env.reset()))
    count = len(step.frame)
    carry, playing = devices.on_first_device(agent.initial_carry(count)), np.arange(count)
    returns, steps = np.zeros(count), 0
    frames: list[list[np.ndarray]] = [[] for _ in range(min(count, record[0]))]
    for time in itertools.count():
        interrupt.check()
        if time < record[1]:
            for index in playing[playing < len(frames)]:
                frames[index].append(step.frame[index].copy())
        seen = step if blindfold is None else _recorded_step(blindfold, count, time)
        actions, carry, _ = agent.act(params, carry, seen, task, draw_key(rng))
        outcome = env.step(np.asarray(actions)[playing], playing)
        # The agent keeps its full batch, so that nothing recompiles. Finished rows just go stale.
        step = Step(*map(np.array, step))
        for whole, part in zip(step, outcome, strict=True):
            whole[playing] = part
        returns[playing] += outcome.reward
        steps += len(playing)
        playing = playing[~outcome.last]
        if not len(playing):
            break
    return Played(returns.tolist(), steps, frames)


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
    return Played(returns.tolist(), steps, [])


def _recorded_step(recordings: list[list[np.ndarray]], count: int, time: int) -> Step:
    recordings = list(itertools.islice(itertools.cycle(recordings), count))
    frames = np.stack([frames[time % len(frames)] for frames in recordings])
    first = np.array([time % len(frames) == 0 for frames in recordings])
    never = np.zeros_like(first)
    return Step(frames, np.zeros(len(first), np.float32), first, never, never)
