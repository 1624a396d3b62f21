"""For sprite tokens, which name a cell of a grid: their embeddings, their head, and the policy's features."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.nets.layers import Dense
from tokwm_jax.nets.predictions import TokenHead
from tokwm_jax.stored.settings import SURROUNDINGS
from tokwm_jax.tokenizers.colours import ABSENT, SIDE


def cell_features(width: int) -> np.ndarray:
    """[V, width]: waves over the grid, so that near cells get like embeddings. Rows have unit length."""
    rng = np.random.default_rng(0)
    periods = np.geomspace(4 * SIDE, 4, width // 2)
    angles = np.arange(width // 2) * np.pi / 2 + (np.arange(width // 2) % 4 >= 2) * np.pi / 4
    waves = 2 * np.pi / periods * np.stack([np.cos(angles), np.sin(angles)])
    phases = np.stack(np.divmod(np.arange(ABSENT), SIDE), 1) @ waves
    features = np.concatenate([np.cos(phases), np.sin(phases)], 1) * np.sqrt(2)
    return (np.vstack([features, rng.normal(size=width)]) / np.sqrt(width)).astype(np.float32)


def surroundings(tokens: Array) -> Array:
    """[..., K, 66]: where the other sprites lie, seen from each one, whatever their colours.

    For sprite i and each wave w, it is the sum over the others j of exp(i w . (cell j - cell i)).
    """
    waves = [
        (down, right) for down in (0, 1, 2, 3, 5, 8) for right in (-2, -1, 0, 1, 2, 4) if down or right > 0
    ]
    phases = np.stack(np.divmod(np.arange(ABSENT), SIDE), 1) @ np.transpose(waves) * 2 * np.pi / 32
    cells = jnp.asarray(tokens, jnp.int32).at[..., 0].set(ABSENT)
    cos, sin = (
        jnp.asarray(np.pad(f(phases), [(0, 1), (0, 0)]), jnp.float32)[cells] for f in (np.cos, np.sin)
    )
    other_cos, other_sin = (x.sum(-2, keepdims=True) - x for x in (cos, sin))
    return 0.7 * jnp.concatenate([cos * other_cos + sin * other_sin, cos * other_sin - sin * other_cos], -1)


def relations(pooling: str) -> Callable[[Array], Array] | None:
    """What a policy with that `policy.pooling` reads beside its tokens."""
    return surroundings if pooling == SURROUNDINGS else None


class CellHead(TokenHead):
    """For sprite tokens. A cell's logit is its row's plus its column's, and each of those is one for the
    place plus one for the step to it. So a move that is learned in one place is known everywhere."""

    @nn.compact
    def __call__(self, x: Array, tokens: Array) -> Array:
        def dense(size: int, name: str) -> Array:
            return Dense(size, dtype=self.dtype, name=name)(x).astype(jnp.float32)

        def line(name: str, now: Array) -> Array:
            step, logits = jnp.arange(SIDE) - now[..., None], dense(SIDE + 5, name)
            near = sum(logits[..., index, None] * (step == index - 2) for index in range(5))
            return logits[..., 5:] + jnp.where(tokens[..., None] == ABSENT, 0, 3 * near)

        rows, columns = map(line, ("rows", "columns"), jnp.divmod(tokens.astype(jnp.int32), SIDE))
        # As products, which are faster than a broadcast over so short an axis.
        codes = np.arange(self.codes)
        in_row, in_column = (np.eye(SIDE + 1, dtype=np.float32)[:, at] for at in divmod(codes, SIDE))
        table = np.vstack([in_row, in_column[:-1] * (codes < ABSENT)])
        logits = jnp.concatenate([rows, dense(1, "absent"), columns], -1) @ table
        if self.copy_logit:
            logits += (4 + dense(1, "stay")) * jax.nn.one_hot(tokens, self.codes)
        return logits
