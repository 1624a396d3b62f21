"""Which expert a frame belongs to, from its tokens alone. Not part of the paper.

Each expert counts the tokens that it has seen at each place. A frame goes to the one that it surprises least.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core.types import Values

UNSEEN = 1e-3  # the chance that an expert leaves for a token that it has never seen at a place
RECENT = 0.5  # the weight of a frame's evidence, against that of the next
HABIT = 0.9  # the same for a rollout, in the usual surprise
TOLERANCE = 2.0  # an expert explains play up to this many times its usual surprise, and its usual novelty


class Memory(NamedTuple):
    counts: Values  # [K, V]
    usual: Values  # []: the surprise of its own play, in nats a frame; 0 until it has seen any
    usual_novelty: Values  # []


def blank(tokens: int, codes: int) -> Memory:
    return Memory(jnp.zeros((tokens, codes)), jnp.zeros(()), jnp.zeros(()))


def surprise(memory: Memory, tokens: Array) -> Array:
    """Of frames [..., K], in nats. It is greatest for a blank memory."""
    places, codes = memory.counts.shape
    share = memory.counts[jnp.arange(places), tokens] / jnp.maximum(memory.counts[0].sum(), 1)
    return -jnp.log((1 - UNSEEN) * share + UNSEEN / codes).sum(-1)


def novelty(memory: Memory, tokens: np.ndarray) -> float:
    """The tokens a frame that it has never seen at their place, in the median environment of [B, T, K].

    A sparse game hardly surprises a busy game's expert, but its few sprites stand in new places.
    """
    counts = np.asarray(memory.counts)
    return float(np.median((counts[np.arange(len(counts)), tokens] == 0).sum(-1).mean(1)))


def weigh(evidence: Array, surprises: Array, first: Array) -> Array:
    """Against each expert, [B, E], one frame later."""
    return jnp.where(first[:, None], 0, RECENT * evidence) + surprises


def observe(memory: Memory, tokens: np.ndarray, found: float) -> Memory:
    """After a rollout's frames [B, T, K], whose surprise was `found`. The first is the greatest, so a young
    expert explains anything until it has seen about fifty rollouts."""
    counts, now = np.array(memory.counts), np.array([found, novelty(memory, tokens)])
    np.add.at(counts, (np.arange(len(counts)), tokens), 1)
    usual = HABIT * np.array(memory[1:]) + (1 - HABIT) * now if memory.usual else now
    return Memory(counts, *usual.astype(np.float32))


def explains(memory: Memory, tokens: np.ndarray, found: float) -> bool:
    """Beyond the tolerance, it allows a frame the surprise of one unseen token, and half of one's novelty."""
    usual, usual_novelty = map(float, memory[1:])
    return (
        usual > 0
        and found <= TOLERANCE * usual + math.log(memory.counts.shape[1] / UNSEEN)
        and novelty(memory, tokens) <= TOLERANCE * usual_novelty + 0.5
    )


def choose(memories: Sequence[Memory], tokens: np.ndarray, found: np.ndarray) -> int:
    """The expert to train, given each one's surprise [E]: the best of those that explain the play, or else a
    blank one, or else the best."""
    able = np.array([explains(memory, tokens, x) for memory, x in zip(memories, found, strict=True)])
    if not able.any() and (blanks := [index for index, x in enumerate(memories) if not x.usual]):
        return blanks[0]
    return int(np.where(able | ~able.any(), found, np.inf).argmin())
