"""How well, and after how many frames, the inferred task vector tells the games apart."""

import jax
import numpy as np
from jax import Array

from tokwm_jax.core import replay
from tokwm_jax.core.types import Tree
from tokwm_jax.method.networks import Networks

SAMPLES = 256  # of each game


def nearest_centre_accuracy(fitted: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """For each game, the share of `tested` vectors [G, N, D] nearest to its own mean of `fitted` ones."""
    distances = np.square(tested[:, :, None] - fitted.mean(1)).sum(-1)
    return (distances.argmin(-1) == np.arange(len(tested))[:, None]).mean(1)


def identify(networks: Networks, model: Tree, store: replay.Replay) -> np.ndarray:
    """Accuracy [G, history] from 1 frame up to the full history. The centres come from the first half of
    each game's rows, and the tests from the second."""
    games, history = len(store.written), networks.config.conditioner.history

    @jax.jit
    def infer(params: Tree, tokens: Array, first: Array) -> Tree:
        nobody = np.zeros(len(tokens), int)
        arguments = (tokens, first, nobody, nobody.astype(bool))
        return networks.conditioner.apply({"params": params}, *arguments, method="task_vector")

    # Drawn at random, because even spacing could lock onto a game's own rhythm.
    drawn = np.random.default_rng(0).integers(store.written[:, None], size=(games, SAMPLES))
    time = np.sort(drawn).ravel()
    places = replay.Places(np.repeat(np.arange(games), SAMPLES), np.zeros_like(time), time)
    rows, accuracy = replay.windows(store, places, history), []
    gist = networks.tokenizer.gist(rows.tokens)
    for seen in range(1, history + 1):
        first = rows.first | (np.arange(history) == history - seen)  # hides the frames before
        vectors = np.asarray(infer(model["conditioner"], gist, first)).reshape(games, SAMPLES, -1)
        accuracy.append(nearest_centre_accuracy(*np.split(vectors, 2, 1)))
    return np.stack(accuracy, 1)
