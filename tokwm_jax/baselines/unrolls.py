"""The baselines' experience: the driver's rollouts cut into unrolls of one length, and stores of those.

An unroll is LEAD rows that only fill the first frame stack, T rows with an action, and the last outcome.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange

from tokwm_jax.baselines.network import STACK, View
from tokwm_jax.core.types import FRAME_SHAPE, NUM_ACTIONS, Rollout, Task, Tree, Values

LEAD = STACK - 1


class Unrolls(NamedTuple):
    """[N, rows], by the convention in `types`."""

    frame: Tree  # uint8, as `kept`
    reward: Tree
    first: Tree
    terminal: Tree
    action: Tree
    legal: Tree  # [..., A]
    log_probs: Tree  # [..., A]: of the policy that chose the action
    value: Tree  # by that policy's critic


class Store(NamedTuple):
    """Written in place."""

    unrolls: Unrolls
    offered: np.ndarray  # int64 []: all that it was ever given


def grey(frames: Values) -> Values:
    """Luma, in integers, so that the host and a device agree exactly."""
    red, green, blue = (frames[..., channel].astype(np.uint16) for channel in range(3))
    return ((77 * red + 150 * green + 29 * blue) >> 8).astype(np.uint8)


def kept(frames: Values) -> Values:
    """Grey, as in CORA. Smaller frames keep their colour, which is all that tells their objects apart."""
    return grey(frames) if frames.shape[-3:] == FRAME_SHAPE else frames


def blank(count: int, rows: int, frame: tuple[int, ...] = FRAME_SHAPE) -> Unrolls:
    kinds = [
        (kept(np.zeros(frame, np.uint8)).shape, np.uint8),
        ((), np.float32),
        ((), bool),
        ((), bool),
        ((), np.int32),
    ]
    kinds += [((NUM_ACTIONS,), bool), ((NUM_ACTIONS,), np.float32), ((), np.float32)]
    return Unrolls(*(np.zeros((count, rows, *shape), dtype) for shape, dtype in kinds))


def empty(capacity: int, length: int, frame: tuple[int, ...] = FRAME_SHAPE) -> Store:
    return Store(blank(capacity, LEAD + length + 1, frame), np.zeros((), np.int64))


def views(unrolls: Unrolls) -> View:
    """Of the rows after the lead, as one batch. Frames from before an episode's start are black."""
    rows, inside, stack = unrolls.first.shape[1], jnp.ones_like(unrolls.first[:, LEAD:]), []
    frames = unrolls.frame.reshape(*unrolls.frame.shape[:4], -1)
    for back in range(STACK):
        stack.append(jnp.where(inside[..., None, None, None], frames[:, LEAD - back : rows - back], 0))
        inside &= ~unrolls.first[:, LEAD - back : rows - back]
    action = jnp.where(unrolls.first[:, LEAD:], -1, unrolls.action[:, LEAD - 1 : -1])
    view = View(jnp.concatenate(stack, -1), unrolls.reward[:, LEAD:], action, unrolls.legal[:, LEAD:])
    return jax.tree.map(lambda x: rearrange(x, "n t ... -> (n t) ..."), view)


def cut(pending: Store, rollout: Rollout, task: Task) -> list[Unrolls]:
    """Adds `rollout` to the unrolls in the making, one for each environment, and gives those completed."""
    steps, (unrolls, count), completed = rollout.steps, pending, []
    shown = (kept(steps.frame), steps.reward, steps.first, steps.terminal)
    chosen = (rollout.actions, *rollout.extras)
    length = unrolls.first.shape[1] - LEAD - 1
    for time in range(rollout.actions.shape[1]):
        row = LEAD + count % length
        for field, new in zip(unrolls[:4], shown, strict=True):
            field[:, row : row + 2] = new[:, time : time + 2]
        for field, new in zip((unrolls.action, unrolls.log_probs, unrolls.value), chosen, strict=True):
            field[:, row] = new[:, time]
        unrolls.legal[:, row : row + 2] = task.legal
        count += 1
        if count % length == 0:
            completed.append(jax.tree.map(np.copy, unrolls))
            for field in unrolls:
                field[:, :LEAD] = field[:, -LEAD - 1 : -1]
    return completed


def add(store: Store, new: Unrolls, rng: np.random.Generator | None = None) -> None:
    """Keeps the newest. With `rng`, it is a reservoir: every unroll ever offered is as likely to be kept."""
    capacity, count = len(store.unrolls.first), store.offered
    for index in range(len(new.first)):
        slot = count % capacity if rng is None or count < capacity else rng.integers(count + 1)
        count += 1
        if slot < capacity:
            for field, value in zip(store.unrolls, new, strict=True):
                field[slot] = value[index]


def take(store: Store, indices: np.ndarray) -> Unrolls:
    return Unrolls(*(field[indices % len(field)] for field in store.unrolls))


def sample(store: Store, size: int, rng: np.random.Generator) -> Unrolls:
    return take(store, rng.integers(min(int(store.offered), len(store.unrolls.first)), size=size))
