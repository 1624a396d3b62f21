"""The VQ-VAE's networks (Eq. 1): a frame to a 21x21 map, cropped to 20x20, and each patch to one token.

With 16 tokens a patch is 5x5. Where the grid does not divide 20, the map is stretched to fit it.
"""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array

from tokwm_jax.nets.layers import Conv, Dense, embedding_init
from tokwm_jax.tokenizers.config import TokenizerConfig
from tokwm_jax.tokenizers.protocol import to_unit

MAP = 20  # the side of the cropped map


def _patch(config: TokenizerConfig) -> int:
    return math.ceil(MAP / math.isqrt(config.tokens))


def _resized(x: Array, side: int) -> Array:
    return x if x.shape[1] == side else jax.image.resize(x, (len(x), side, side, x.shape[-1]), "linear")


def nearest_codes(vectors: Array, codebook: Array) -> Array:
    """In full float32 on every device: bfloat16 cannot tell close codes apart."""
    products = jnp.matmul(vectors, codebook.T, precision=jax.lax.Precision.HIGHEST)
    return jnp.argmin(jnp.square(codebook).sum(-1) - 2 * products, -1)


class Residual(nn.Module):
    blocks: int
    dtype: Any

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for _ in range(self.blocks):
            h = Conv(x.shape[-1], (3, 3), dtype=self.dtype)(nn.gelu(nn.LayerNorm(dtype=self.dtype)(x)))
            x += Conv(x.shape[-1], (3, 3), dtype=self.dtype)(nn.gelu(h))
        return x


class Encoder(nn.Module):
    """Its stride-2 convolutions have 2x2 kernels and are written as matrix products, whose gradients are
    much faster on CPU."""

    config: TokenizerConfig
    dtype: Any

    @nn.compact
    def __call__(self, frames: Array) -> Array:
        x = 4 * to_unit(frames) - 1  # about zero mean and unit variance: Atari is mostly dark
        for channels in (self.config.channels // 2, self.config.channels):
            x = rearrange(x, "b (h i) (w j) c -> b h w (i j c)", i=2, j=2)
            x = nn.gelu(Dense(channels, dtype=self.dtype)(x))
        x = Residual(self.config.blocks, self.dtype)(x)[:, :-1, :-1]
        patch = _patch(self.config)
        x = _resized(x, patch * math.isqrt(self.config.tokens))
        x = rearrange(x, "b (h i) (w j) c -> b (h w) (i j c)", i=patch, j=patch)
        return Dense(self.config.width, dtype=self.dtype)(x).astype(jnp.float32)


class Decoder(nn.Module):
    config: TokenizerConfig
    dtype: Any

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width, channels, patch = self.config.width, self.config.channels, _patch(self.config)
        if self.config.decoder_context:
            # With the background coming from here, codes are free to describe what moves.
            frame = Dense(4 * width, dtype=self.dtype)(rearrange(x, "b k d -> b 1 (k d)"))
            position = self.param("position", nn.initializers.normal(1.0), (self.config.tokens, 4 * width))
            x = nn.gelu(Dense(4 * width, dtype=self.dtype)(x) + frame + position)
        x = Dense(patch * patch * channels, dtype=self.dtype)(x)
        x = rearrange(
            x, "b (h w) (i j c) -> b (h i) (w j) c", h=math.isqrt(self.config.tokens), i=patch, j=patch
        )
        x = jnp.pad(_resized(x, MAP), [(0, 0), (0, 1), (0, 1), (0, 0)], mode="edge")
        x = Residual(self.config.blocks, self.dtype)(x)
        for outputs in (channels // 2, 3):
            x = Dense(4 * outputs, dtype=self.dtype)(nn.gelu(x))
            x = rearrange(x, "b h w (i j c) -> b (h i) (w j) c", i=2, j=2)
        return x.astype(jnp.float32)


class Autoencoder(nn.Module):
    config: TokenizerConfig
    dtype: Any = jnp.float32

    def setup(self) -> None:
        self.encoder = Encoder(self.config, self.dtype)
        self.decoder = Decoder(self.config, self.dtype)
        shape = (self.config.codes, self.config.width)
        self.codebook = self.param("codebook", embedding_init(self.config.width), shape)

    def __call__(self, frames: Array) -> tuple[Array, Array, Array]:
        """Reconstructions in [0, 1], the encoder's vectors [B, K, width] and their tokens [B, K]."""
        vectors = self.encoder(frames)
        tokens = nearest_codes(vectors, self.codebook)
        straight_through = vectors + jax.lax.stop_gradient(self.codebook[tokens] - vectors)
        return self.decoder(straight_through), vectors, tokens

    def tokenize(self, frames: Array) -> Array:
        return nearest_codes(self.encoder(frames), self.codebook)

    def decode(self, tokens: Array) -> Array:
        return self.decoder(self.codebook[tokens])
