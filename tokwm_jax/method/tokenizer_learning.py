"""The VQ-VAE's update (stage 1a)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array

from tokwm_jax.core import devices, optim
from tokwm_jax.core.settings import chosen, stated
from tokwm_jax.core.types import Key, Metrics, Tree
from tokwm_jax.method.networks import Networks
from tokwm_jax.nets.tokenizer import to_unit

MOVED = 0.05  # a pixel has moved when a channel differs from the frame before by more than this


@dataclasses.dataclass(frozen=True)
class TokenizerLearningConfig:
    epochs: float = stated(100.0, "frames drawn, in multiples of the training set", above=0)
    batch: int = stated(256, "frames in a batch", at_least=1)
    rate: float = stated(3e-4, "learning rate of encoder and decoder", at_least=0)
    weight_decay: float = stated(1e-4, "their weight decay", at_least=0)
    commitment: float = stated(0.1, "weight of the commitment loss", at_least=0)
    codebook: str = chosen(
        "ema", "train the codebook by moving averages, or by gradient", choices=("ema", "gradient")
    )
    ema_decay: float = stated(0.8, "decay of the codebook's moving averages", above=0, below=1)
    codebook_rate: float = stated(1e-4, "learning rate of the codebook, when trained by gradient", at_least=0)
    revive_after: int = chosen(
        20, "updates without use after which a code is moved onto the data; 0 is never", at_least=0
    )
    motion_weight: float = stated(1.0, "weight of moving pixels in the MSE; 1 is plain MSE", above=0)


class TokenizerState(NamedTuple):
    params: Tree
    optimiser: Tree
    usage: Array  # [V] moving average of each code's count in a batch
    idle: Array  # int32 [V] updates since each code was last used


def moving_pixels(frames: Array, earlier: Array) -> Array:
    """bool [B, 84, 84, 1]."""
    return (jnp.abs(to_unit(frames) - to_unit(earlier)) > MOVED).any(-1, keepdims=True)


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
    def __init__(self, networks: Networks, config: TokenizerLearningConfig) -> None:
        self.networks, self.config = networks, config
        coder = (config.rate, config.weight_decay)
        codebook = (config.codebook_rate if config.codebook == "gradient" else 0.0, 0.0)
        groups = {"encoder": coder, "decoder": coder, "codebook": codebook}
        self.optimiser = optim.GroupedAdamW(groups, None, betas=(0.9, 0.999))

    def init(self, key: Key) -> TokenizerState:
        params, codes = self.networks.init_tokenizer(key), self.networks.config.tokenizer.codes
        # Every code starts overdue, so the first batch seeds the codebook from the data.
        idle = jnp.full(codes, self.config.revive_after, jnp.int32)
        return TokenizerState(params, self.optimiser.init(params), jnp.zeros(codes), idle)

    def loss(self, params: Tree, frames: Array, earlier: Array) -> tuple[Array, tuple[Metrics, Tree]]:
        outputs: Tree = self.networks.tokenizer.apply({"params": params}, frames)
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
