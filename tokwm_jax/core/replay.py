"""Token replay: one ring for each game, so that a new game never pushes out an old one.

Rows follow the convention in `types`. A window may hold several episodes; `first` marks the cuts.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokwm_jax.core.types import Values


class Rows(NamedTuple):
    tokens: Values  # int16 [..., K]
    action: Values  # int8
    reward: Values  # float32, raw
    first: Values
    last: Values
    terminal: Values


class Replay(NamedTuple):
    """Written in place."""

    rows: Rows  # [G, environments, capacity]
    priority: np.ndarray  # float32 [G, environments, capacity]
    log_prob: np.ndarray  # the same shape: of each action, when it was chosen
    written: np.ndarray  # int64 [G]: rows ever added to each environment's stream


class Places(NamedTuple):
    """Rows of a replay, [B]. `time` counts from the start of a stream, not of the ring."""

    game: np.ndarray
    env: np.ndarray
    time: np.ndarray


def empty(games: int, envs: int, capacity: int, tokens: int) -> Replay:
    shape = (games, envs, capacity)
    scalars = (np.zeros(shape, dtype) for dtype in (np.int8, np.float32, bool, bool, bool))
    rows = Rows(np.zeros((*shape, tokens), np.int16), *scalars)
    return Replay(rows, np.zeros(shape, np.float32), np.zeros(shape, np.float32), np.zeros(games, np.int64))


def add(replay: Replay, game: int, rows: Rows, priority: Values = 1.0, log_prob: Values = 0.0) -> None:
    """Appends rows [environments, T]."""
    length, capacity = rows.action.shape[1], replay.priority.shape[2]
    slots = (replay.written[game] + np.arange(length)) % capacity
    stores = (*replay.rows, replay.priority, replay.log_prob)
    for store, new in zip(stores, (*rows, priority, log_prob), strict=True):
        store[game][:, slots] = new
    replay.written[game] += length


def clear(replay: Replay) -> None:
    """Rows that were never written are left alone, and so take no memory."""
    used = np.flatnonzero(replay.written)
    for store in (*replay.rows, *replay[1:]):
        store[used] = 0


def balanced(
    games: Sequence[int] | np.ndarray, count: int, rng: np.random.Generator, batches: int = 1
) -> np.ndarray:
    """Batches of `count` game indices, end to end. In each, the shares differ by one at most."""
    return np.concatenate([np.resize(rng.permutation(games), count) for _ in range(batches)], dtype=np.int32)


def favouring(replay: Replay, game: int, share: float) -> np.ndarray:
    """The games that have rows, for `balanced`, with `game` repeated until it has at least `share`."""
    games = np.flatnonzero(replay.written)
    copies = math.ceil(round(share / (1 - share) * (len(games) - 1), 6))
    return np.repeat(games, np.where(games == game, max(copies, 1), 1))


def pace(replay: Replay) -> np.ndarray:
    """[G]: the share of each game's stored rows that bring a reward. An unbroken run of them counts once."""
    paid = replay.rows.reward != 0
    begins = np.count_nonzero(paid & ~np.roll(paid, 1, -1), axis=(1, 2))
    return begins / (paid.shape[1] * np.clip(replay.written, 1, paid.shape[2]))


def uniform_places(replay: Replay, game: np.ndarray, rng: np.random.Generator) -> Places:
    """Any stored row of each of the games [B]."""
    _, envs, capacity = replay.priority.shape
    written = replay.written[game]
    time = rng.integers(np.maximum(written - capacity, 0), written)
    return Places(game, rng.integers(envs, size=len(game)), time)


def eventful_places(
    replay: Replay, game: np.ndarray, reach: int, share: float, rng: np.random.Generator
) -> tuple[Places, np.ndarray]:
    """Ends of windows, of which `share` hold a reward in their last `reach` rows, and as many a
    termination. Also gives the weights [B] under which they stand for a uniform draw."""
    _, envs, capacity = replay.priority.shape
    env, time = np.zeros((2, len(game)), np.int64)
    weight = np.zeros(len(game), np.float32)
    for index in np.unique(game):
        written, chosen = replay.written[index], game == index
        stored, count = min(written, capacity), chosen.sum()
        kinds = replay.rows.reward[index, :, :stored] != 0, replay.rows.terminal[index, :, :stored]
        events = [kind for kind in kinds if kind.any()]
        drawn, source = rng.integers(envs * stored, size=count), rng.random(count)
        for number, kind in enumerate(events):
            forced = (number * share <= source) & (source < (number + 1) * share)
            drawn[forced] = rng.choice(np.flatnonzero(kind), forced.sum())
        # The event may lie anywhere in its window, or the place in a window would betray it.
        stream, slot = drawn // stored, (drawn % stored + rng.integers(reach, size=count)) % stored
        inside = stream[:, None], (slot[:, None] - np.arange(reach)) % stored
        boost = sum(kind[inside].mean(1) * kind.size / np.count_nonzero(kind) for kind in events)
        weight[chosen] = 1 / (1 - share * len(events) + share * boost)
        env[chosen], time[chosen] = stream, written - 1 - (written - 1 - slot) % capacity
    return Places(game, env, time), weight


def start_places(replay: Replay, game: np.ndarray, prioritised: float, rng: np.random.Generator) -> Places:
    """Rows to imagine from, which no episode's end is. Each is drawn, with probability `prioritised`,
    in proportion to priority within its game, and otherwise uniformly."""
    capacity = replay.priority.shape[2]
    if not prioritised:  # no need to read the whole replay
        places = uniform_places(replay, game, rng)
        while (ended := replay.rows.last[game, places.env, places.time % capacity]).any():
            _, places.env[ended], places.time[ended] = uniform_places(replay, game[ended], rng)
        return places
    env, time = np.zeros((2, len(game)), np.int64)
    for index in np.unique(game):
        written, chosen = replay.written[index], game == index
        stored = min(written, capacity)
        running = ~replay.rows.last[index, :, :stored].ravel()
        priority = replay.priority[index, :, :stored].ravel().astype(np.float64) * running
        chance = prioritised * priority / priority.sum() + (1 - prioritised) * running / running.sum()
        env[chosen], slot = np.divmod(rng.choice(len(chance), chosen.sum(), p=chance), stored)
        time[chosen] = written - 1 - (written - 1 - slot) % capacity
    return Places(game, env, time)


def before_events(
    replay: Replay, starts: Places, share: float, reach: int, rng: np.random.Generator
) -> Places:
    """Moves `share` of the starts to within `reach` rows before an event: half to a reward, half to a
    termination. One stays where its game has no such event, or where it would land on an episode's end."""
    capacity, env, time = replay.priority.shape[2], starts.env.copy(), starts.time.copy()
    kind = np.where(rng.random(len(env)) < share, rng.integers(2, size=len(env)), -1)
    for index in np.unique(starts.game):
        written = replay.written[index]
        for number, happened in enumerate((replay.rows.reward[index] != 0, replay.rows.terminal[index])):
            if len(events := np.flatnonzero(happened)):
                moved = np.flatnonzero((starts.game == index) & (kind == number))
                stream, slot = np.divmod(rng.choice(events, len(moved)), capacity)
                earlier = (
                    written - 1 - (written - 1 - slot) % capacity - rng.integers(1, reach + 1, len(moved))
                )
                fit = (earlier >= max(written - capacity, 0)) & ~replay.rows.last[
                    index, stream, earlier % capacity
                ]
                env[moved[fit]], time[moved[fit]] = stream[fit], earlier[fit]
    return Places(starts.game, env, time)


def windows(replay: Replay, ends: Places, length: int) -> Rows:
    """The `length` rows up to and including each place, as `Rows` [B, length].

    Where a window reaches behind the oldest row, that row is repeated, each time as `first`. Nothing
    attends to the repeats or learns from them.
    """
    capacity = replay.priority.shape[2]
    oldest = np.maximum(replay.written[ends.game] - capacity, 0)[:, None]
    time = np.maximum(ends.time[:, None] + np.arange(1 - length, 1), oldest)
    rows = Rows(*(store[ends.game[:, None], ends.env[:, None], time % capacity] for store in replay.rows))
    return rows._replace(first=rows.first | (time == oldest))


def log_probs(replay: Replay, ends: Places, length: int) -> np.ndarray:
    """Of the actions in those `windows`."""
    time = ends.time[:, None] + np.arange(1 - length, 1)
    return replay.log_prob[ends.game[:, None], ends.env[:, None], time % replay.log_prob.shape[2]]


def set_priority(replay: Replay, places: Places, priority: np.ndarray) -> None:
    replay.priority[places.game, places.env, places.time % replay.priority.shape[2]] = priority
