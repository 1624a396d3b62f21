"""What the networks for a grid are given of a frame. Each place carries its own recent past, so they attend
within one frame and keep no cache of earlier ones."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.nets.conditioner import Film
from tokwm_jax.nets.transformer import episode_ages
from tokwm_jax.tokenizers.protocol import Codes


class Sight(NamedTuple):
    film: Film
    look: Array  # [B, T, K, 2 F + history - 1]
    codes: Codes
    scores: Array  # [B, T, K]: of each place, as the player's
    player: Array  # [B, T]: the first place with the highest score


class Focus(nn.Module):
    """Scores each code by how much actions change the places that show it: see `focus_loss`."""

    @nn.compact
    def __call__(self, codes: Codes, tokens: Array) -> Array:
        hidden = nn.relu(nn.Dense(32, name="hidden")(codes.features))
        scores = nn.Dense(1, kernel_init=nn.initializers.zeros, name="output")(hidden)[:, 0]
        return (scores + self.param("own", nn.initializers.zeros, scores.shape))[tokens]


def highest(scores: Array) -> Array:
    """`argmax` over the last axis, as two reductions that a CPU is quicker at."""
    places = np.arange(scores.shape[-1], dtype=np.float32)
    return jnp.where(scores == scores.max(-1, keepdims=True), places, places[-1]).min(-1).astype(int)


def focus_loss(scores: Array, acted: Array, idle: Array) -> Array:
    """Cross-entropy of the places' scores [..., K] against what an action does there: how far it moves the
    chance of a change from that under no action. Those two are logits, and take no gradient."""
    effect = jax.lax.stop_gradient(jnp.abs(jax.nn.sigmoid(acted) - jax.nn.sigmoid(idle)))
    return -(effect * jax.nn.log_softmax(scores)).sum(-1)


def look(codes: Codes, tokens: Array, first: Array, lead_in: int, history: int) -> Array:
    """For all but the first `lead_in` frames: each token's features, how they differ from the frame before,
    and in which of the last `history - 1` steps it changed. The last is what shows a hidden timer."""
    length, age = tokens.shape[1] - lead_in, episode_ages(first)[:, lead_in:, None, None]
    features = codes.features[tokens[:, lead_in - 1 :]]
    motion = jnp.where(age > 0, features[:, 1:] - features[:, :-1], 0)
    changed = tokens[:, 1:] != tokens[:, :-1]
    changes = jnp.stack([changed[:, lead_in - 1 - ago :][:, :length] for ago in range(history - 1)], -1)
    changes = jnp.where(np.arange(history - 1) < age, 2.0 * changes, -0.5)  # -0.5 is before the episode
    # Joined as a matrix, which is how the dense layers read it; otherwise XLA joins them twice.
    rows = jnp.concatenate([x.reshape(-1, x.shape[-1]) for x in (features[:, 1:], motion, changes)], 1)
    return rows.reshape(*changes.shape[:3], rows.shape[1])
