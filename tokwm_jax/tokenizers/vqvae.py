"""The paper's tokenizer, a VQ-VAE, and its training (stage 1a)."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

from tokwm_jax.core import devices, optim, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Key, Metrics, Tree
from tokwm_jax.tokenizers.autoencoder import Autoencoder
from tokwm_jax.tokenizers.config import TokenizerLearningConfig, TokenizingConfig
from tokwm_jax.tokenizers.protocol import RandomPlay, Tokenizer, moving_pixels, to_unit


class TokenizerState(NamedTuple):
    params: Tree
    optimiser: Tree
    usage: Array  # [V] moving average of each code's count in a batch
    idle: Array  # int32 [V] updates since each code was last used


def ema_codebook(
    codebook: Array, usage: Array, counts: Array, sums: Array, decay: float
) -> tuple[Array, Array]:
    """Van den Oord et al.'s moving k-means. The averaged sum is `usage * codebook`, so it is not stored."""
    new_usage = decay * usage + (1 - decay) * counts
    moved = (decay * usage[:, None] * codebook + (1 - decay) * sums) / jnp.maximum(new_usage, 1e-12)[:, None]
    return jnp.where(counts[:, None] > 0, moved, codebook), new_usage


def revive(codebook: Array, dead: Array, vectors: Array, errors: Array, key: Key) -> Array:
    """Moves dead codes onto encoder outputs [N, width], more likely the worse those are quantised."""
    drawn = jax.random.choice(key, len(vectors), (len(codebook),), p=errors + 1e-12)
    return jnp.where(dead[:, None], vectors[drawn], codebook)


class TokenizerLearner:
    def __init__(self, network: Autoencoder, config: TokenizerLearningConfig) -> None:
        self.network, self.config = network, config
        coder = (config.rate, config.weight_decay)
        codebook = (config.codebook_rate if config.codebook == "gradient" else 0.0, 0.0)
        groups = {"encoder": coder, "decoder": coder, "codebook": codebook}
        self.optimiser = optim.GroupedAdamW(groups, None, betas=(0.9, 0.999))

    def init(self, key: Key) -> TokenizerState:
        params = self.network.init(key, jnp.zeros((1, *self.network.frame), jnp.uint8))["params"]
        codes = self.network.config.codes
        # Every code starts overdue, so the first batch seeds the codebook from the data.
        idle = jnp.full(codes, self.config.revive_after, jnp.int32)
        return TokenizerState(params, self.optimiser.init(params), jnp.zeros(codes), idle)

    def loss(self, params: Tree, frames: Array, earlier: Array) -> tuple[Array, tuple[Metrics, Tree]]:
        outputs: Tree = self.network.apply({"params": params}, frames)
        reconstruction, vectors, tokens = outputs
        squared = jnp.square(reconstruction - to_unit(frames))
        weights = jnp.where(moving_pixels(frames, earlier), self.config.motion_weight, 1.0)
        codes = params["codebook"][tokens]
        commitment = jnp.square(vectors - jax.lax.stop_gradient(codes)).mean()
        value = (weights * squared).mean() + self.config.commitment * commitment
        if self.config.codebook == "gradient":
            value += jnp.square(jax.lax.stop_gradient(vectors) - codes).mean()
        return value, ({"pixel_loss": squared.mean(), "commitment_loss": commitment}, (vectors, tokens))

    def step(
        self, batch: tuple[Array, Array], state: TokenizerState, key: Key
    ) -> tuple[TokenizerState, Metrics]:
        """The batch is frames, and the frames just before them."""
        config, codes = self.config, len(state.usage)
        params, optimiser, metrics, encoded = self.optimiser.descend(
            lambda params: self.loss(params, *batch), state.params, state.optimiser
        )
        own = [rearrange(x, "b k ... -> (b k) ...") for x in encoded]
        vectors, tokens = map(devices.gather, own)
        counts, codebook, usage = jnp.bincount(tokens, length=codes), params["codebook"], state.usage
        if config.codebook == "ema":
            # A GPU adds these in no fixed order, so devices that each summed the whole would drift apart.
            sums = devices.total(jax.ops.segment_sum(own[0], own[1], codes))
            codebook, usage = ema_codebook(codebook, usage, counts, sums, config.ema_decay)
        idle = jnp.where(counts > 0, 0, state.idle + 1)
        if config.revive_after:
            dead = idle >= config.revive_after
            codebook = revive(codebook, dead, vectors, jnp.square(vectors - codebook[tokens]).sum(-1), key)
            usage, idle = jnp.where(dead, 0, usage), jnp.where(dead, 0, idle)
        metrics["codes_in_batch"] = (counts > 0).sum()
        return TokenizerState({**params, "codebook": codebook}, optimiser, usage, idle), metrics


class VqVae(Tokenizer):
    def __init__(self, config: TokenizingConfig) -> None:
        self.config, side = config, math.isqrt(config.tokenizer.tokens)
        self.tokens, self.codes, self.grid = config.tokenizer.tokens, config.tokenizer.codes, (side, side)
        self.frame = config.frame
        if side * side != self.tokens:
            raise InputError(f"tokenizer.tokens must be a square, such as 4, 16 or 64, got {self.tokens}")

    @property
    def network(self) -> Autoencoder:
        """Made on use: the type depends on the device, and reading the settings must not start JAX."""
        return Autoencoder(self.config.tokenizer, self.frame, devices.compute_dtype(self.config.precision))

    @property
    def learner(self) -> TokenizerLearner:
        return TokenizerLearner(self.network, self.config.tokenizer_learning)

    def init(self, key: Key, games: int) -> dict[str, Tree]:
        return self.learner.init(key).params

    def fit(self, play: RandomPlay) -> dict[str, Tree]:
        learner = self.learner
        config, step = learner.config, devices.parallel(learner.step)

        def update(state: TokenizerState, done: int, rng: np.random.Generator) -> tuple[Tree, Metrics]:
            batch = play.batch(config.batch, rng, earlier=config.motion_weight != 1)
            return step(batch, state, streams.draw_key(rng))

        updates = math.ceil(config.epochs * play.size() / config.batch)
        return play.train(jax.jit(learner.init)(play.key), update, updates).params

    def encode(self, weights: Tree, frames: Array) -> Array:
        # In float32 whatever the precision: with fewer bits, the nearest code would depend on the device.
        network = Autoencoder(self.config.tokenizer, self.frame)
        tokens: Any = network.apply({"params": weights}, frames, method="tokenize")
        return tokens

    def decode(self, weights: Tree, tokens: Array) -> Array:
        frames: Any = self.network.apply({"params": weights}, tokens, method="decode")
        return frames
