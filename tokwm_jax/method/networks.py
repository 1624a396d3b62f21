"""The four networks, built from one configuration and called with plain parameter trees."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import NUM_ACTIONS, Key, Tree, Values
from tokwm_jax.models import families
from tokwm_jax.models.config import NetworksConfig
from tokwm_jax.models.family import Recurrence, View
from tokwm_jax.nets.conditioner import Conditioner, Film
from tokwm_jax.nets.decisions import Decision
from tokwm_jax.nets.predictions import Prediction
from tokwm_jax.tokenizers import kinds
from tokwm_jax.tokenizers.protocol import Tracker

CACHED_FRAMES = 16  # a CPU tokenizes more than these up to four times slower, as they leave its cache


class Networks:
    """A `model` tree holds the world model's parameters, the task module's under "conditioner", and any
    parts that are the family's own."""

    def __init__(self, config: NetworksConfig, games: int) -> None:
        self.config, self.games, self.tokenizer = config, games, kinds.make(config)
        self.tracker = self.tokenizer if isinstance(self.tokenizer, Tracker) else None
        gist_codes = self.tokenizer.gist_size[1]
        self.conditioner = Conditioner(config.conditioner, games, gist_codes, config.model.width)
        self.family = families.make(config, self.tokenizer)
        # The frames before a window that only `see` reads. A tracker needs one, in order to read the next.
        self.lead_in = max(config.conditioner.history - 1, self.family.lead_in, int(bool(self.tracker)))
        self.draws = self.family.draws or self.tokenizer.tokens  # random numbers for a dreamed frame

    def tokenize(self, tokenizer: Tree, frames: Array) -> Array:
        """Each frame by itself."""
        if self.tracker:
            return self.tracker.encode(tokenizer, frames)
        if len(frames) <= CACHED_FRAMES or jax.default_backend() != "cpu":
            return self._tokenize(tokenizer, frames)
        padded = jnp.pad(frames, [(0, -len(frames) % CACHED_FRAMES)] + [(0, 0)] * 3)
        parts = padded.reshape(-1, CACHED_FRAMES, *frames.shape[1:])
        tokens = jax.lax.map(functools.partial(self._tokenize, tokenizer), parts)
        return tokens.reshape(len(padded), -1)[: len(frames)]

    def _tokenize(self, tokenizer: Tree, frames: Array) -> Array:
        with jax.default_matmul_precision("highest"):  # a GPU would keep 10 bits, and give other tokens
            return self.tokenizer.encode(tokenizer, frames).astype(jnp.int32)

    def tokenize_after(self, tokenizer: Tree, frames: Values, first: Values, earlier: Values) -> Array:
        """Frames [B, *frame] that follow those whose tokens are `earlier`, [B, T, K]."""
        if self.tracker:
            return self.tracker.follow_along(tokenizer, frames[:, None], first[:, None], earlier)[:, 0]
        return self.tokenize(tokenizer, frames)

    def decode(self, tokenizer: Tree, tokens: Array) -> Array:
        return self.tokenizer.decode(tokenizer, tokens)

    def tokenize_any(self, tokenizer: Tree, frames: Values) -> Array:
        """For users: uint8 [..., height, width, 3] to [..., K]. A tracker follows [B, T] through time."""
        frames, shape = jnp.asarray(frames), self.config.frame
        if frames.dtype != jnp.uint8 or frames.shape[-3:] != shape or not frames.size:
            found = f"{frames.dtype} {list(frames.shape)}"
            raise InputError(f"frames must be uint8 [..., {str(shape)[1:-1]}], got {found}")
        if self.tracker and frames.ndim == 5:
            return self.tracker.follow_along(tokenizer, frames, np.zeros(frames.shape[:2], bool))
        return self.tokenize(tokenizer, frames.reshape(-1, *shape)).reshape(*frames.shape[:-3], -1)

    def decode_any(self, tokenizer: Tree, tokens: Array) -> Array:
        """The reverse."""
        tokens, count = jnp.asarray(tokens), self.tokenizer.tokens
        if tokens.shape[-1:] != (count,) or not tokens.size:
            raise InputError(f"tokens must be [..., {count}], got {list(tokens.shape)}")
        frames = self.decode(tokenizer, tokens.reshape(-1, count))
        return (
            jnp.rint(frames.clip(0, 1) * 255)
            .astype(jnp.uint8)
            .reshape(*tokens.shape[:-1], *self.config.frame)
        )

    def see(self, model: Tree, tokens: Array, first: Array, game: Array, known: Array) -> View:
        """What `predict` and `decide` are given of all but the first `lead_in` frames."""
        start = self.lead_in + 1 - self.config.conditioner.history
        recent = self.tokenizer.gist(tokens[:, start:]), first[:, start:]
        film: Any = self.conditioner.apply({"params": model["conditioner"]}, *recent, game, known)
        return self.family.see(model, film, tokens, first)

    def predict(
        self,
        model: Tree,
        tokens: Array,
        actions: Array,
        first: Array,
        view: View,
        state: Recurrence = None,
        dropout_keys: Array | None = None,
    ) -> tuple[Prediction, Recurrence]:
        result: Any = self.family.world_model.apply(
            {"params": model}, tokens, actions, first, view, state, dropout_keys
        )
        return result

    def decide(
        self, policy: Tree, tokens: Array, first: Array, view: View, legal: Array, state: Recurrence = None
    ) -> tuple[Decision, Recurrence]:
        result: Any = self.family.policy.apply({"params": policy}, tokens, first, view, legal, state)
        return result

    def decide_over(
        self,
        model: Tree,
        policy: Tree,
        tokens: Array,
        actions: Array,
        first: Array,
        game: Array,
        known: Array,
        legal: Array,
    ) -> Decision:
        """In one pass, for all but the first `lead_in` of the frames. The actions lie between the frames."""
        view, start = self.see(model, tokens, first, game, known), self.lead_in
        state = self.family.recall(None, actions[:, max(start - 1, 0) :])
        return self.decide(policy, tokens[:, start:], first[:, start:], view, legal, state)[0]

    def init_tokenizer(self, key: Key) -> Tree:
        return self.tokenizer.init(key, self.games)

    def init_model(self, key: Key) -> Tree:
        conditioner_key, model_key = jax.random.split(key)
        first = jnp.ones((1, self.config.conditioner.history), bool)
        history = jnp.zeros((*first.shape, self.tokenizer.gist_size[0]), int)
        conditioner = self.conditioner.init(conditioner_key, history, first, jnp.zeros(1, int), first[:, 0])
        tokens, first, view, _ = self._blank_inputs(1)
        actions = jnp.zeros((1, 1), int)
        opening = self.family.opening(actions)
        model = self.family.world_model.init(model_key, tokens, actions, first, view, opening, None)
        return {**model["params"], "conditioner": conditioner["params"], **self.family.init_own(model_key)}

    def init_policy(self, key: Key) -> Tree:
        return self.family.policy.init(key, *self._blank_inputs(1), None)["params"]

    def policy_state_shapes(self, batch: int) -> Recurrence:
        def example() -> Recurrence:
            return self.decide(self.init_policy(jax.random.key(0)), *self._blank_inputs(batch))[1]

        return jax.eval_shape(example)

    def model_state_shapes(self, batch: int) -> Recurrence:
        def example() -> Recurrence:
            tokens, first, view, _ = self._blank_inputs(batch)
            model, actions = self.init_model(jax.random.key(0)), tokens[..., 0]
            return self.predict(model, tokens, actions, first, view, self.family.opening(actions))[1]

        return jax.eval_shape(example)

    def _blank_inputs(self, batch: int) -> tuple[Array, Array, View, Array]:
        """The policy's arguments for one step, where only their shapes matter."""
        ones = jnp.ones((batch, 1, self.config.model.width))
        tokens = jnp.zeros((batch, self.lead_in + 1, self.tokenizer.tokens), int)
        first, legal = jnp.ones(tokens.shape[:2], bool), jnp.ones((batch, NUM_ACTIONS), bool)
        view = self.family.see(self.family.init_own(jax.random.key(0)), Film(ones, ones), tokens, first)
        return tokens[:, -1:], first[:, -1:], view, legal
