"""The four networks, built from one configuration and called with plain parameter trees."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tokwm_jax.core import devices
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.settings import chosen, require_multiple
from tokwm_jax.core.types import NUM_ACTIONS, Key, Tree
from tokwm_jax.method import kernels
from tokwm_jax.nets.changes import Codes
from tokwm_jax.nets.conditioner import Conditioner, ConditionerConfig, Film
from tokwm_jax.nets.grid_model import GridModel
from tokwm_jax.nets.grid_policy import GridPolicy
from tokwm_jax.nets.policy import Decision, Policy, PolicyConfig
from tokwm_jax.nets.sight import Focus, Sight, look
from tokwm_jax.nets.track_networks import TrackModel, TrackPolicy, Trail, trail
from tokwm_jax.nets.transformer import Cache
from tokwm_jax.nets.world_model import ModelConfig, Prediction, WorldModel
from tokwm_jax.tokenizers import kinds
from tokwm_jax.tokenizers.config import TokenizerConfig
from tokwm_jax.tokenizers.protocol import Tokenizer

CACHED_FRAMES = 16  # a CPU tokenizes more than these up to four times slower, as they leave its cache


@dataclasses.dataclass(frozen=True)
class NetworksConfig:
    precision: str = chosen(
        "auto",
        "type of matrix work; auto is Table 14's bfloat16 on GPU and TPU, and float32 on CPU",
        choices=("auto", "float32", "bfloat16"),
    )
    attention: str = chosen(
        "auto",
        "attention kernel; auto is cuDNN's where a trial finds it right and faster, else XLA's",
        choices=("auto", "xla", "cudnn"),
    )
    tokenizer: TokenizerConfig = TokenizerConfig()
    conditioner: ConditionerConfig = ConditionerConfig()
    model: ModelConfig = ModelConfig()
    policy: PolicyConfig = PolicyConfig()

    def check_networks(self) -> None:
        # Rotary positions turn pairs of channels, so a head's size must be even.
        require_multiple("model.width", self.model.width, "twice model.heads", 2 * self.model.heads)
        require_multiple("model.width", self.model.width, "twice policy.heads", 2 * self.policy.heads)
        if self.tokenizer.kind in kinds.KINDS:  # a user's might start JAX, so it is tried later
            self.grid(kinds.make(self))

    def grid(self, tokenizer: Tokenizer) -> tuple[int, int] | None:
        """The tokens' rows and columns, if the networks are those for a grid."""
        if self.model.kind == "grid" and not tokenizer.features:
            raise InputError("model.kind=grid needs tokenizer.kind=patches")
        return tokenizer.grid if tokenizer.features and self.model.kind != "sequence" else None

    def tracked(self, tokenizer: Tokenizer) -> bool:
        """Whether the networks are those for tracks."""
        return tokenizer.tracks and self.model.kind != "sequence"

    def attention_kernel(self) -> str:
        return kernels.choose(self)


class Networks:
    """A `model` tree holds the world model's parameters, and the task module's under "conditioner".

    For a grid it also holds the `Focus` under "focus", and under "codes" the `Codes`, which nothing trains.
    """

    def __init__(self, config: NetworksConfig, games: int) -> None:
        dtype: Any = devices.compute_dtype(config.precision)
        self.config, self.games, self.tokenizer = config, games, kinds.make(config)
        tokenizer, flash = self.tokenizer, config.attention_kernel() == "cudnn"
        self.conditioner = Conditioner(config.conditioner, games, tokenizer.codes, config.model.width)
        self.grid, film_actions = config.grid(tokenizer), config.conditioner.film_actions
        self.tracks = config.tracked(tokenizer)
        self.own_past = bool(self.grid) or self.tracks  # each token carries it, so no frame is cached
        self.world_model: nn.Module
        self.policy: nn.Module
        if self.grid:
            self.world_model = GridModel(config.model, self.grid, film_actions, dtype)
            self.policy = GridPolicy(config.policy, self.grid, dtype)
        elif self.tracks:
            self.world_model = TrackModel(config.model, dtype)
            self.policy = TrackPolicy(config.policy, dtype)
        else:
            parts = tokenizer.embedding, tokenizer.head
            self.world_model = WorldModel(config.model, *parts, film_actions, dtype, flash, tokenizer.grid)
            self.policy = Policy(
                config.policy, tokenizer.embedding, tokenizer.relations, dtype, flash, tokenizer.grid
            )
        # The frames before a window that only `film` reads.
        self.lead_in = max(config.conditioner.history, config.model.history if self.own_past else 1) - 1

    def tokenize(self, tokenizer: Tree, frames: Array) -> Array:
        if len(frames) <= CACHED_FRAMES or jax.default_backend() != "cpu":
            return self._tokenize(tokenizer, frames)
        padded = jnp.pad(frames, [(0, -len(frames) % CACHED_FRAMES)] + [(0, 0)] * 3)
        parts = padded.reshape(-1, CACHED_FRAMES, *frames.shape[1:])
        tokens = jax.lax.map(functools.partial(self._tokenize, tokenizer), parts)
        return tokens.reshape(len(padded), -1)[: len(frames)]

    def _tokenize(self, tokenizer: Tree, frames: Array) -> Array:
        with jax.default_matmul_precision("highest"):  # a GPU would keep 10 bits, and give other tokens
            return self.tokenizer.encode(tokenizer, frames).astype(jnp.int32)

    def decode(self, tokenizer: Tree, tokens: Array) -> Array:
        return self.tokenizer.decode(tokenizer, tokens)

    def film(self, model: Tree, tokens: Array, first: Array, game: Array, known: Array) -> Any:
        """What `predict` and `decide` take for all but the first `lead_in` frames: `Film` and their past."""
        recent = (x[:, self.lead_in + 1 - self.config.conditioner.history :] for x in (tokens, first))
        film: Any = self.conditioner.apply({"params": model["conditioner"]}, *recent, game, known)
        return self._seen(film, model, tokens, first)

    def _seen(self, film: Film, model: Tree, tokens: Array, first: Array) -> Film | Sight | Trail:
        if self.tracks:
            return trail(film, tokens, first, self.lead_in, self.config.model.history)
        if not self.grid:
            return film
        codes = Codes(**model["codes"])
        scores: Any = Focus().apply({"params": model["focus"]}, codes, tokens[:, self.lead_in :])
        return Sight(film, look(codes, tokens, first, self.lead_in, self.config.model.history), codes, scores)

    def opening(self, actions: Array) -> Any:
        """The model's cache before a sequence, given the actions [B, lead_in] that led to it."""
        return actions[:, -1] if self.own_past else None

    def fixed(self, tokenizer: Tree) -> dict[str, Tree]:
        """The part of a `model` tree that follows from the tokenizer's weights."""
        return {"codes": self.tokenizer.describe(tokenizer)._asdict()} if self.grid else {}

    def predict(
        self,
        model: Tree,
        tokens: Array,
        actions: Array,
        first: Array,
        film: Film,
        cache: Cache | None = None,
        dropout_keys: Array | None = None,
    ) -> tuple[Prediction, Cache]:
        result: Any = self.world_model.apply(
            {"params": model}, tokens, actions, first, film, cache, dropout_keys
        )
        return result

    def decide(
        self, policy: Tree, tokens: Array, first: Array, film: Film, legal: Array, cache: Cache | None = None
    ) -> tuple[Decision, Cache]:
        result: Any = self.policy.apply({"params": policy}, tokens, first, film, legal, cache)
        return result

    def decide_over(
        self, model: Tree, policy: Tree, tokens: Array, first: Array, game: Array, known: Array, legal: Array
    ) -> Decision:
        """In one pass, for all but the first `lead_in` of the frames."""
        film = self.film(model, tokens, first, game, known)
        return self.decide(policy, tokens[:, self.lead_in :], first[:, self.lead_in :], film, legal)[0]

    def init_tokenizer(self, key: Key) -> Tree:
        return self.tokenizer.init(key, self.games)

    def init_model(self, key: Key) -> Tree:
        conditioner_key, model_key = jax.random.split(key)
        first = jnp.ones((1, self.config.conditioner.history), bool)
        history = jnp.zeros((*first.shape, self.tokenizer.tokens), int)
        conditioner = self.conditioner.init(conditioner_key, history, first, jnp.zeros(1, int), first[:, 0])
        tokens, first, film, _ = self._blank_inputs(1)
        actions = jnp.zeros((1, 1), int)
        model = self.world_model.init(model_key, tokens, actions, first, film, self.opening(actions))
        return {**model["params"], "conditioner": conditioner["params"], **self._init_sight(model_key)}

    def _init_sight(self, key: Key) -> dict[str, Tree]:
        if not self.grid:
            return {}
        count = self.tokenizer.codes
        codes = Codes(jnp.zeros((count, self.tokenizer.features)), jnp.ones(count, bool))
        return {"codes": codes._asdict(), "focus": Focus().init(key, codes, jnp.zeros(1, int))["params"]}

    def init_policy(self, key: Key) -> Tree:
        return self.policy.init(key, *self._blank_inputs(1))["params"]

    def policy_cache_shapes(self, batch: int) -> Cache:
        def example() -> Cache:
            return self.decide(self.init_policy(jax.random.key(0)), *self._blank_inputs(batch))[1]

        return jax.eval_shape(example)

    def model_cache_shapes(self, batch: int) -> Cache:
        def example() -> Cache:
            tokens, first, film, _ = self._blank_inputs(batch)
            model, actions = self.init_model(jax.random.key(0)), tokens[..., 0]
            return self.predict(model, tokens, actions, first, film, self.opening(actions))[1]

        return jax.eval_shape(example)

    def _blank_inputs(self, batch: int) -> tuple[Array, Array, Any, Array]:
        """The policy's arguments for one step, where only their shapes matter."""
        ones = jnp.ones((batch, 1, self.config.model.width))
        tokens = jnp.zeros((batch, self.lead_in + 1, self.tokenizer.tokens), int)
        first, legal = jnp.ones(tokens.shape[:2], bool), jnp.ones((batch, NUM_ACTIONS), bool)
        film = self._seen(Film(ones, ones), self._init_sight(jax.random.key(0)), tokens, first)
        return tokens[:, -1:], first[:, -1:], film, legal
