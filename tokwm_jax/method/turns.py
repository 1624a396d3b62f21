"""Whose turn it is to learn, when nobody says which game is being played. Not part of the paper.

An expert keeps its turn while the play looks like its game and its model is not refuted. Otherwise the
experts whose games look alike are tried one by one, and if none fits, a blank one is opened. That one
is their twin: they share one memory of pictures from then on, and only their models tell them apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokwm_jax.core import replay
from tokwm_jax.method import router, surprise
from tokwm_jax.method.router import Memory

TRIAL = 32  # rollouts that an earlier expert only watches when it is called back, in case that was wrong
YOUTH = 100  # rollouts in which a new expert's model is still learning the rules, and cannot be refuted


class Turn(NamedTuple):
    """Of the expert that is learning. Written in place."""

    replay: replay.Replay
    expert: np.ndarray  # int64 []
    first_tried: np.ndarray  # int64 []: the expert with which the search among look-alikes began
    trial: np.ndarray  # int64 []: rollouts that it has still to watch
    doubts: np.ndarray  # float64, like `surprise.LIMITS`


def before_any(store: replay.Replay) -> Turn:
    return Turn(store, np.array(-1), np.array(0), np.array(0), np.zeros(surprise.LIMITS.shape))


def begin(turn: Turn, expert: int, trial: int) -> None:
    replay.clear(turn.replay)
    turn.expert[...], turn.trial[...], turn.doubts[...] = expert, trial, 0


def choose(
    turn: Turn, memories: Sequence[Memory], tokens: np.ndarray, found: np.ndarray
) -> tuple[int, int | None]:
    """The expert for a rollout's frames, whose surprise to each is `found`. If it is opened in the place
    of one that was refuted, also gives that one."""
    alike, present = router.candidates(memories, tokens, found), int(turn.expert)
    if present not in alike:
        chosen = alike[0] if alike else router.unopened(memories, found)
        turn.first_tried[...] = chosen
        return chosen, None
    if not turn.trial:
        turn.first_tried[...] = present
    if (turn.doubts < surprise.LIMITS).all():
        return present, None

    def place(index: int) -> int:
        return (index - int(turn.first_tried)) % len(memories)

    if untried := [index for index in alike if place(index) > place(present)]:
        return min(untried, key=place), None
    turn.doubts[...] = 0
    blank = router.unopened(memories, found)
    return (present, None) if memories[blank].usual else (blank, present)
