"""Which expert some play belongs to. Not part of the paper.

Each expert counts the tokens that it has seen at each place, and a frame goes to the one that it surprises
least. Between experts whose games look alike, their world models decide: see `surprise`.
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
LEEWAY = 1.0  # nats by which a model may trail its rivals on a transition, only for being less well trained
# A model also misses frames of its own game, where the play is new to it or an action sticks. It hardly ever
# forecasts a reward of the wrong sign, so one of those outweighs several frames.
SHOCK = np.array([5.0, 30.0])  # nats beyond the leeway: the most that a frame counts against it, and a reward
# An expert that acts wrongly may never meet what would refute it, so one surprise must not hand it the play.
LEAD = 10.0  # nats: by which the one that the pictures favour must trail a rival before that one acts


class Memory(NamedTuple):
    counts: Values  # [K, V]
    usual: Values  # []: the surprise of its own play, in nats a frame; 0 until it has seen any
    usual_novelty: Values  # []
    usual_motion: Values = 0.0  # []: its model's surprise at a transition; 0 until that is known


def blank(tokens: int, codes: int) -> Memory:
    return Memory(jnp.zeros((tokens, codes)), jnp.zeros(()), jnp.zeros(()), jnp.zeros(()))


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


class Standing(NamedTuple):
    """Of each expert, [B, E]."""

    evidence: Values  # against it, from recent pictures
    rivals: Values  # bool: whether the pictures cannot tell it from the best. None is, if only one would be.
    misfit: Values  # by how much its model has trailed its rivals', in this episode


def level(batch: int, experts: int) -> Standing:
    """Before any frame."""
    nothing = np.zeros((batch, experts), np.float32)
    return Standing(nothing, nothing.astype(bool), nothing)


def route(
    before: Standing, pictures: Array, models: Array, first: Array, begun: Array
) -> tuple[Standing, Array]:
    """One frame later, and the expert to act on it [B].

    `pictures` [B, E] are the frame's surprises. `models` [B, E, 2] are those of the transition to it, at the
    frame and at the reward, and are read only for rivals. Nothing outlasts an episode, since the next may
    be of another game.
    """
    evidence = jnp.where(first[:, None], 0, RECENT * before.evidence) + pictures
    of_the_begun = jnp.where(begun, evidence, jnp.inf)
    alike = begun & (evidence <= TOLERANCE * of_the_begun.min(1, keepdims=True))
    rivals = alike & (alike.sum(1, keepdims=True) > 1)

    best_model = jnp.where(before.rivals[..., None], models, jnp.inf).min(1, keepdims=True)
    blame = jnp.where(before.rivals, jnp.clip(models - best_model - LEEWAY, 0, SHOCK).sum(-1), 0)
    misfit = jnp.where(first[:, None], 0, before.misfit + blame)
    # Twins tie on pictures, which favours the oldest.
    favourite = of_the_begun.argmin(1, keepdims=True)
    handicap = LEAD * (jnp.arange(len(begun)) != favourite)
    return Standing(evidence, rivals, misfit), jnp.where(alike, misfit + handicap, jnp.inf).argmin(1)


def observe(memory: Memory, tokens: np.ndarray, found: float) -> Memory:
    """After a rollout's frames [B, T, K], whose surprise was `found`. The first is the greatest, so a young
    expert explains anything until it has seen about fifty rollouts."""
    counts, now = np.array(memory.counts), np.array([found, novelty(memory, tokens)])
    np.add.at(counts, (np.arange(len(counts)), tokens), 1)
    before = np.array([memory.usual, memory.usual_novelty])
    usual = (HABIT * before + (1 - HABIT) * now if memory.usual else now).astype(np.float32)
    return memory._replace(counts=counts, usual=usual[0], usual_novelty=usual[1])


def observe_motion(memory: Memory, found: float) -> Memory:
    usual = HABIT * memory.usual_motion + (1 - HABIT) * found if memory.usual_motion else found
    return memory._replace(usual_motion=np.float32(usual))


def explains(memory: Memory, tokens: np.ndarray, found: float) -> bool:
    """Beyond the tolerance, it allows a frame the surprise of one unseen token, and half of one's novelty."""
    usual, usual_novelty = float(memory.usual), float(memory.usual_novelty)
    return (
        usual > 0
        and found <= TOLERANCE * usual + math.log(memory.counts.shape[1] / UNSEEN)
        and novelty(memory, tokens) <= TOLERANCE * usual_novelty + 0.5
    )


def twins(memories: Sequence[Memory], index: int) -> list[int]:
    """The experts that share this one's counts of tokens, itself included. Each has its own usual figures,
    since one game's play may be far more varied than another's."""
    own = memories[index]
    return [
        other
        for other, memory in enumerate(memories)
        if other == index or (own.usual and (memory.counts == own.counts).all())
    ]


def candidates(memories: Sequence[Memory], tokens: np.ndarray, found: np.ndarray) -> list[int]:
    """Given each expert's surprise [E], the best of those that explain the play, and its twins."""
    able = np.array([explains(memory, tokens, x) for memory, x in zip(memories, found, strict=True)])
    return twins(memories, int(np.where(able, found, np.inf).argmin())) if able.any() else []


def unopened(memories: Sequence[Memory], found: np.ndarray) -> int:
    """A blank expert, or if none is left, the one that the play surprises least."""
    blanks = [index for index, memory in enumerate(memories) if not memory.usual]
    return blanks[0] if blanks else int(found.argmin())
