"""What the networks are told of each look. It follows from the tokenizer, and no gradient trains it."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from tokwm_jax.core.types import Tree, Values
from tokwm_jax.tokenizers.objects.books import BOOKS, LOOKS, TRAITS

MARKS = 10  # random numbers of each look's own, by which a dense layer can tell it from its likes
FEATURES = TRAITS + MARKS
USUAL_TRAITS = np.array([4, 4, 4, 3, 3] + [0.5] * 9 + [4, 3], np.float32)
NEVER = -1e4  # a logit


class Looks(NamedTuple):
    """By book. A bias is the logarithm of how common that choice has been."""

    features: Values  # [books, looks, features]
    successors: Values  # [books, looks, choices]
    successor_bias: Values
    newborns: Values  # [books, choices]
    newborn_bias: Values


@functools.cache
def _marks() -> np.ndarray:
    # Stored models rest on these numbers, and NumPy keeps only this generator's stream fixed.
    return 0.7 * np.random.RandomState(0).standard_normal((BOOKS, LOOKS, MARKS)).astype(np.float32)


def _bias(looks: np.ndarray, counts: np.ndarray) -> np.ndarray:
    counts = counts.astype(np.float32) + 0.5
    return np.where(looks > 0, np.log(counts / counts.sum(-1, keepdims=True)), np.float32(NEVER))


def describe(tokenizer: Tree) -> Looks:
    names = "traits", "successors", "successor_counts", "newborns", "newborn_counts"
    traits, successors, turns, newborns, births = jax.device_get([tokenizer[name] for name in names])
    successors = successors.astype(np.int32)
    successors[..., 0] = np.arange(LOOKS)  # a look that was added a moment ago has no record yet
    features = np.concatenate([(traits - USUAL_TRAITS) / 2, _marks()], -1)
    return Looks(
        features, successors, _bias(successors, turns), newborns.astype(np.int32), _bias(newborns, births)
    )
