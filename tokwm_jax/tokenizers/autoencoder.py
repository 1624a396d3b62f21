"""The VQ-VAE's networks (Eq. 1): a frame to a map of features, and each patch of the map to one token.

The paper's 84x84 frame gives a 21x21 map, which is cropped to 20x20. With 16 tokens a patch is then 5x5, and
where the grid does not divide 20, the map is stretched to fit it. A frame of any other size is padded with
black until the patches tile it, and a small one is not shrunk at all.
"""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array

from tokwm_jax.core.types import FRAME_SHAPE
from tokwm_jax.nets.layers import Conv, Dense, embedding_init
from tokwm_jax.tokenizers.config import TokenizerConfig
from tokwm_jax.tokenizers.protocol import to_unit

MAP = 20  # the side of the paper's cropped map


class Layout(NamedTuple):
    """How frames of one size become a square grid of tokens."""

    frame: tuple[int, int]  # rows and columns, as are `patch` and `padded`
    side: int  # of the grid
    strides: tuple[int, int]  # of the two stages
    patch: tuple[int, int]  # of the map
    padded: tuple[int, int]  # the frame as the encoder reads it
    cropped: bool  # whether the map loses its last row and column


def lay_out(frame: tuple[int, ...], tokens: int) -> Layout:
    """A stage halves the map only if that leaves it at least the paper's size."""
    (height, width), side = frame[:2], math.isqrt(tokens)
    if (height, width) == FRAME_SHAPE[:2]:
        patch = math.ceil(MAP / side)
        return Layout((height, width), side, (2, 2), (patch, patch), (height, width), cropped=True)
    first, second = (2 if min(height, width) >= factor * MAP else 1 for factor in (2, 4))
    unit = side * first * second
    rows, columns = math.ceil(height / unit), math.ceil(width / unit)
    padded = rows * unit, columns * unit
    return Layout((height, width), side, (first, second), (rows, columns), padded, cropped=False)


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
    layout: Layout
    dtype: Any

    @nn.compact
    def __call__(self, frames: Array) -> Array:
        layout, channels = self.layout, self.config.channels
        margins = [(0, padded - size) for padded, size in zip(layout.padded, layout.frame, strict=True)]
        frames = jnp.pad(frames, [(0, 0), *margins, (0, 0)])
        x = 4 * to_unit(frames) - 1  # about zero mean and unit variance: Atari is mostly dark
        for stride, outputs in zip(layout.strides, (channels // 2, channels), strict=True):
            x = rearrange(x, "b (h i) (w j) c -> b h w (i j c)", i=stride, j=stride)
            x = nn.gelu(Dense(outputs, dtype=self.dtype)(x))
        x = Residual(self.config.blocks, self.dtype)(x)
        if layout.cropped:
            x = _resized(x[:, :MAP, :MAP], layout.patch[0] * layout.side)
        x = rearrange(x, "b (h i) (w j) c -> b (h w) (i j c)", h=layout.side, w=layout.side)
        return Dense(self.config.width, dtype=self.dtype)(x).astype(jnp.float32)


class Decoder(nn.Module):
    config: TokenizerConfig
    layout: Layout
    dtype: Any

    @nn.compact
    def __call__(self, x: Array) -> Array:
        layout, width, channels = self.layout, self.config.width, self.config.channels
        if self.config.decoder_context:
            # With the background coming from here, codes are free to describe what moves.
            frame = Dense(4 * width, dtype=self.dtype)(rearrange(x, "b k d -> b 1 (k d)"))
            position = self.param("position", nn.initializers.normal(1.0), (self.config.tokens, 4 * width))
            x = nn.gelu(Dense(4 * width, dtype=self.dtype)(x) + frame + position)
        rows, columns = layout.patch
        x = Dense(rows * columns * channels, dtype=self.dtype)(x)
        x = rearrange(x, "b (h w) (i j c) -> b (h i) (w j) c", h=layout.side, i=rows, j=columns)
        if layout.cropped:
            x = jnp.pad(_resized(x, MAP), [(0, 0), (0, 1), (0, 1), (0, 0)], mode="edge")
        x = Residual(self.config.blocks, self.dtype)(x)
        for stride, outputs in zip(layout.strides[::-1], (channels // 2, 3), strict=True):
            x = Dense(stride * stride * outputs, dtype=self.dtype)(nn.gelu(x))
            x = rearrange(x, "b h w (i j c) -> b (h i) (w j) c", i=stride, j=stride)
        return x[:, : layout.frame[0], : layout.frame[1]].astype(jnp.float32)


class Autoencoder(nn.Module):
    config: TokenizerConfig
    frame: tuple[int, int, int]
    dtype: Any = jnp.float32

    def setup(self) -> None:
        layout = lay_out(self.frame, self.config.tokens)
        self.encoder = Encoder(self.config, layout, self.dtype)
        self.decoder = Decoder(self.config, layout, self.dtype)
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
