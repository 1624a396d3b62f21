"""What a book learns from tokens: which look the actions steer, and which looks follow which."""

import numpy as np

from tokwm_jax.tokenizers.objects import layout, parsing
from tokwm_jax.tokenizers.objects.books import LOOKS, NEWBORNS, SUCCESSORS, WAYS, Book

# Frames studied. Later, a policy's actions follow the ball or the enemy, and would make that the player.
STEERED_UNTIL = 7000
ENOUGH = 4000  # moves, up to which a look borrows those of its likes
SIZE_WEIGHT = 0.3  # against colour, in which looks pool their moves


def _add(counts: np.ndarray, index: tuple[np.ndarray, ...]) -> None:
    """Counts stop at their type's most."""
    places, more = np.unique(np.ravel_multi_index(index, counts.shape), return_counts=True)
    counts.flat[places] = np.minimum(counts.flat[places] + more, np.iinfo(counts.dtype).max)


def control(steering: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """For each look, the mutual information of the action and the way that it moves, in nats.

    A player has many poses, so a rare look borrows counts from those of like colour and size. What chance
    alone would give is taken off.
    """
    own = steering.reshape(len(steering), -1).astype(float)
    where = traits[:, :5] * [1, 1, 1, SIZE_WEIGHT, SIZE_WEIGHT]
    others = (np.exp(-parsing.distances(where, where)) - np.eye(len(own))).clip(0) @ own
    borrowed = (ENOUGH - own.sum(1)).clip(0) / (others.sum(1) + 1e-9)
    counts = (own + borrowed.clip(max=1)[:, None] * others).reshape(steering.shape) + 1e-9
    total = counts.sum((1, 2))
    joint = counts / total[:, None, None]
    actions, ways = joint.sum(2, keepdims=True), joint.sum(1, keepdims=True)
    freedom = (np.count_nonzero(steering.sum((0, 2))) - 1) * (WAYS - 1)
    return ((joint * np.log(joint / actions / ways)).sum((1, 2)) - freedom / total).clip(0)


def _commonest(counts: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The looks and their counts. Those never seen are given as 0."""
    looks = np.argsort(~counts, kind="stable")[..., :most]
    top = np.take_along_axis(counts, looks, -1)
    return np.where(top > 0, looks, 0), top


def observe(book: Book, tokens: np.ndarray, actions: np.ndarray, first: np.ndarray) -> None:
    """From stretches of play [B, T]. It writes into `book`, which is a library of one book."""
    scene, count = layout.split(tokens), book.looks[0]
    goes_on = ~first[:, 1:] & (scene.cut[:, 1:] == 0)
    if not goes_on.any():
        return
    changes = np.bitwise_count(scene.scenery[:, 1:] ^ scene.scenery[:, :-1]).sum((2, 3))[~first[:, 1:]]
    book.churn[0] += max(len(changes) / book.age[0], 0.01) * (changes.mean() - book.churn[0])

    was, now = layout.unpack(scene.words[:, :-1]).look, layout.unpack(scene.words[:, 1:])
    shown = goes_on[..., None] & (now.look > 0) & (now.unseen == 0)
    _add(book.turns[0], (was[shown], now.look[shown]))
    own, others = np.arange(LOOKS), np.where(np.eye(LOOKS, dtype=bool), 0, book.turns[0])
    book.successors[0, :, 0], book.successor_counts[0, :, 0] = own, book.turns[0].diagonal()
    book.successors[0, :, 1:], book.successor_counts[0, :, 1:] = _commonest(others, SUCCESSORS - 1)
    book.newborns[0], book.newborn_counts[0] = _commonest(book.turns[0, 0], NEWBORNS)

    young = book.age[0] <= STEERED_UNTIL
    if young:
        moved = shown & (was > 0)
        action = np.broadcast_to(actions[:, :-1, None], was.shape)
        way = 3 * np.sign(now.dy) + np.sign(now.dx) + WAYS // 2
        _add(book.steering[0], (was[moved], action[moved], way[moved]))
    if count > 1 and (young or not book.control[0, count - 1]):
        book.control[0, 1:count] = control(book.steering[0, 1:count], book.traits[0, 1:count])
