"""Whether the tokens still say where the player is."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

FOLDS = 4


def read_out(tokens: np.ndarray, position: np.ndarray) -> float | None:
    """R squared of a ridge regression from one-hot tokens [E, T, K] to `position` [E, T].

    Each environment is predicted by a fit that has not seen it, because neighbouring frames are near
    copies. 1 is exact and 0 is no better than the mean. None if the position is unknown or never changes.
    """
    envs, length, slots = tokens.shape
    target = position.ravel().astype(float)
    if not target.var() > 0:
        return None
    columns = (tokens.astype(np.int64) * slots + np.arange(slots)).ravel()
    features = sparse.csr_array((np.ones(tokens.size), columns, np.arange(0, tokens.size + 1, slots)))
    fold, predicted = np.repeat(np.arange(envs) % FOLDS, length), np.zeros_like(target)
    for held_out in (fold == index for index in np.unique(fold)):
        mean = target[~held_out].mean()
        weights = lsqr(features[~held_out], target[~held_out] - mean, damp=1.0)[0]
        predicted[held_out] = mean + features[held_out] @ weights
    return float(1 - np.square(predicted - target).mean() / target.var())
