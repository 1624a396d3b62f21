"""What the method asks of a tokenizer. Ours and a user's come through this one door."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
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


class Stretches(NamedTuple):
    """Of play, [B, T]."""

    frames: np.ndarray  # uint8 [B, T, *frame]
    actions: np.ndarray  # chosen on each frame
    first: np.ndarray


class RandomPlay(Protocol):
    """The training part of pretraining's data, and the random streams to fit it with."""

    games: int
    key: Key
    rng: np.random.Generator

    def sample(self, count: int) -> list[np.ndarray]:
        """That many frames of each game, uint8 [count, *frame]. Every host gets the same."""

    def stretches(self, game: int, count: int, length: int) -> Stretches:
        """From places drawn at random, a quarter of them the starts of episodes. Every host gets the same."""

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

    @property
    def gist_size(self) -> tuple[int, int]:
        """The tokens in a `gist`, and their codes."""
        return self.tokens, self.codes

    def gist(self, tokens: Values) -> Values:
        """What the task module and the router read of frames [..., K], in order to tell games apart."""
        return tokens

    def spelled(self, tokens: np.ndarray) -> np.ndarray:
        """Tokens that each say one thing, for the diagnostic that looks in them for the player's place."""
        return tokens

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


class Tracker(Tokenizer):
    """A tokenizer that runs on the host, and reads each frame in the light of the one before.

    All that it carries from frame to frame is in the tokens. Before any frame, they are all 0.
    """

    most_games: int

    @staticmethod
    @abc.abstractmethod
    def objection(frames: np.ndarray) -> str | None:
        """Why it could not read the game that showed these frames [T, *frame], if it could not."""

    @abc.abstractmethod
    def follow(self, weights: Tree, frames: np.ndarray, before: np.ndarray, first: np.ndarray) -> np.ndarray:
        """int32 [B, K], from frames [B, *frame], the tokens before them, and whether an episode begins."""

    @abc.abstractmethod
    def study(self, weights: Tree, play: Stretches, tokens: np.ndarray, turn: int) -> dict[str, Tree]:
        """The weights that change after a game's rollout number `turn`. Old tokens keep their meaning."""

    def follow_along(self, weights: Tree, frames: Values, first: Values, earlier: Values = None) -> Values:
        """Tokens [B, T, K] of frames [B, T, *frame], after any `earlier` [B, T', K]. It can be traced."""
        shape = (*frames.shape[:2], self.tokens)
        earlier = np.zeros((len(frames), 1, self.tokens), np.int32) if earlier is None else earlier

        def in_turn(*given: Tree) -> np.ndarray:
            weights, frames, first, earlier = jax.device_get(given)
            tokens = [earlier[:, -1].astype(np.int32)]
            for time in range(shape[1]):
                tokens.append(self.follow(weights, frames[:, time], tokens[-1], first[:, time]))
            return np.stack(tokens[1:], 1)

        given = weights, frames, first, earlier
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(given)):
            result = jax.ShapeDtypeStruct(shape, np.int32)
            return jax.pure_callback(in_turn, result, *jax.lax.stop_gradient(given), vmap_method="sequential")
        return in_turn(*given)

    def encode(self, weights: Tree, frames: Array) -> Array:
        """Each frame as if it began an episode."""
        return self.follow_along(weights, frames[:, None], np.ones((len(frames), 1), bool))[:, 0]


def to_unit(frames: Array) -> Array:
    return frames.astype(jnp.float32) / 255


def moving_pixels(frames: Array, earlier: Array) -> Array:
    """bool [B, height, width, 1]."""
    return (jnp.abs(to_unit(frames) - to_unit(earlier)) > MOVED).any(-1, keepdims=True)
