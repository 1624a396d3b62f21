"""What the method asks of a tokenizer. Ours and a user's come through this one door."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core.types import FRAME_SHAPE, Key, Metrics, Tree, Values
from tokwm_jax.nets.layers import embed
from tokwm_jax.nets.predictions import TokenHead

MOVED = 0.05  # a pixel has moved when a channel differs from the frame before by more than this

Update = Callable[[Tree, int, np.random.Generator], tuple[Tree, Metrics]]  # state, updates done, generator


class Codes(NamedTuple):
    """What a tokenizer says of its codes. No gradient trains it."""

    features: Values  # float32 [V, F], made from each code's picture
    used: Values  # bool [V]


class RandomPlay(Protocol):
    """The training part of pretraining's data, and the random streams to fit it with."""

    key: Key
    rng: np.random.Generator

    def sample(self, count: int) -> list[np.ndarray]:
        """That many frames of each game, uint8 [count, *frame]. Every host gets the same."""

    def size(self) -> int:
        """Frames in all, over all hosts."""

    def batch(self, count: int, rng: np.random.Generator, earlier: bool) -> tuple[np.ndarray, np.ndarray]:
        """This host's share of a balanced batch. Then the frames before those, or else the same again."""

    def train(self, state: Tree, update: Update, updates: int) -> Tree:
        """Runs the updates with logs and checkpoints, and goes on from the newest."""


class Tokenizer(abc.ABC):
    """It holds no weights. `init`, `encode` and `decode` are traced by JAX."""

    tokens: int  # K, in a frame
    codes: int  # V
    grid: tuple[int, int] | None = None  # rows and columns, if the tokens tile the frame in reading order
    frame: tuple[int, int, int] = FRAME_SHAPE  # the shape that it takes; the games' is `config.frame`

    knows_unseen_games = True  # whether it can encode a game that it was not fitted on
    meets_games = False  # if not, whether `meet` can fit it to one more
    learner: Any = None  # where gradient steps fit it: the `init` and `step` whose cost is counted
    features = 0  # that `describe` gives each code; the networks for a grid need some
    extent: tuple[str, ...] = ()  # the weights that say how far it has grown: set back, they undo `grow`

    @abc.abstractmethod
    def init(self, key: Key, games: int) -> dict[str, Tree]:
        """Weights of the names, shapes and types that `fit` gives for that many games."""

    @abc.abstractmethod
    def fit(self, play: RandomPlay) -> dict[str, Tree]:
        """The weights. A resumed pretraining calls it again, so all randomness must come from `play`."""

    @abc.abstractmethod
    def encode(self, weights: Tree, frames: Array) -> Array:
        """uint8 [B, *frame] to whole numbers [B, K] below V."""

    @abc.abstractmethod
    def decode(self, weights: Tree, tokens: Array) -> Array:
        """[B, K] to floats [B, *frame] in [0, 1]."""

    def embedding(self, width: int, name: str) -> nn.Module:
        """A module from tokens [..., K] to [..., K, width], for the model and for the policy."""
        return embed(self.codes, width, name)

    def head(self, copy_logit: bool, dtype: Any, name: str) -> nn.Module:
        """A module from the model's outputs [B, T, K, width] and the present tokens to the next logits."""
        return TokenHead(self.codes, copy_logit, dtype, name=name)

    def describe(self, weights: Tree) -> Codes:
        """Features of each code, on the host."""
        raise NotImplementedError

    def meet(self, weights: Tree, frames: np.ndarray, rng: np.random.Generator) -> dict[str, Tree]:
        """Weights of the same shapes that also know the game whose random play these frames show."""
        raise NotImplementedError

    def novel(self, weights: Tree, frames: Array, tokens: Array) -> Array:
        """bool [B]: whether a frame holds something that its tokens do not cover."""
        return jnp.zeros(len(frames), bool)

    def has_room(self, weights: Tree, share: float) -> bool:
        """Whether that `share` of the spare codes is still free."""
        return True

    def grow(self, weights: Tree, frames: np.ndarray, share: float) -> dict[str, Tree] | None:
        """Weights with codes for what is novel, within `share` of the spare ones. None if it adds none."""
        return None


def to_unit(frames: Array) -> Array:
    return frames.astype(jnp.float32) / 255


def moving_pixels(frames: Array, earlier: Array) -> Array:
    """bool [B, height, width, 1]."""
    return (jnp.abs(to_unit(frames) - to_unit(earlier)) > MOVED).any(-1, keepdims=True)
