"""What a world model predicts, and the paper's head for a frame's tokens."""

from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from tokwm_jax.core import rl
from tokwm_jax.nets.layers import Dense


class NextFrame(Protocol):
    """A distribution over each step's next frame. It must be a tree of arrays, as a NamedTuple is."""

    @property
    def logits(self) -> Array:
        """Each token's own chances, [B, T, K, V]."""

    def surprise(self, tokens: Array) -> Array:
        """Each token's cross-entropy, [B, T, K]."""

    def sample(self, uniform: Array, temperature: float) -> Array:
        """Tokens [B, T, K], drawn by as many numbers in [0, 1), or by as many as its family's `draws`."""


class Logits(NamedTuple):
    """The next frame, with a logit for every code in every place."""

    logits: Array  # [B, T, K, V]
    present: Array | None = None  # [B, T, K]: the tokens before it, if they are to change together

    def surprise(self, tokens: Array) -> Array:
        """Each token's cross-entropy, [B, T, K]."""
        return optax.softmax_cross_entropy_with_integer_labels(self.logits, tokens)

    def sample(self, uniform: Array, temperature: float) -> Array:
        if self.present is None:
            return rl.sample(self.logits / temperature, uniform)
        return sample_together(self.logits / temperature, self.present, uniform[..., :1])


def sample_together(logits: Array, present: Array, uniform: Array) -> Array:
    """Draws a frame's tokens [..., K] with one number [..., 1], each from its own softmax.

    A token stays while the number is below its chance of staying. So a sprite that may or may not move
    leaves one place just when it enters the next. Separate draws would double it or lose it half the time.
    """
    highest = logits.max(-1, keepdims=True)
    staying = jnp.exp(jnp.take_along_axis(logits, present[..., None], -1) - highest)[..., 0]
    changing = jnp.where(present[..., None] == jnp.arange(logits.shape[-1]), 0, jnp.exp(logits - highest))
    stay = staying / (staying + changing.sum(-1))
    beyond = (uniform - stay) / jnp.maximum(1 - stay, 1e-9)  # uniform again, where the token changes
    other = rl.sample_by_mass(changing, jnp.clip(beyond, 0, 1))
    return jnp.where(uniform < stay, present, other)


class Prediction(NamedTuple):
    """The outcome of each step's action."""

    frame: NextFrame
    reward: Array  # [B, T], scaled
    done_logit: Array  # [B, T], of the focal loss: see `losses.done_probability`
    lost: Array | None = None  # [B, T]: the chance that the game goes where the model cannot follow it
    own: Any = None  # for its family's `outcome_loss`

    @property
    def token_logits(self) -> Array:
        return self.frame.logits


class TokenHead(nn.Module):
    codes: int
    copy_logit: bool
    dtype: Any

    @nn.compact
    def __call__(self, x: Array, tokens: Array) -> Array:
        logits = Dense(self.codes, dtype=self.dtype, name="logits")(x).astype(jnp.float32)
        if self.copy_logit:
            stay = Dense(1, dtype=self.dtype, bias_init=nn.initializers.constant(4.0), name="stay")(x)
            logits += stay * jax.nn.one_hot(tokens, self.codes)
        return logits
