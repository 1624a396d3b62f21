"""A tokenizer from outside the package: k-means on the frame's tiles, with no network at all.

    tokwm continual --config probe --config.tokenizer.kind=examples.own_tokenizer:make \
        --config.extra.side=4 --workdir runs/tiles

It is fitted to the distinct tiles, so a rare sprite counts as much as the sky.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from einops import rearrange
from scipy.cluster.vq import kmeans2

from tokwm_jax import Tokenizer


class Tiles(Tokenizer):
    def __init__(self, side: int, codes: int, frame: tuple[int, int, int]) -> None:
        self.tokens, self.codes, self.grid = side * side, codes, (side, side)
        self.side, self.pixels, self.frame = side, frame[0] // side, frame

    def tiles(self, frames: Any) -> Any:
        return rearrange(frames / 255, "b (h i) (w j) c -> b (h w) (i j c)", h=self.side, w=self.side)

    def init(self, key: Any, games: int) -> dict[str, Any]:
        return {"centres": jnp.zeros((self.codes, self.pixels**2 * 3))}

    def fit(self, play: Any) -> dict[str, Any]:
        seen = self.tiles(np.concatenate(play.sample(100)))
        distinct = np.array(list({tile.tobytes(): tile for frame in seen for tile in frame}.values()))
        start = play.rng.permutation(distinct)[: self.codes]
        centres = kmeans2(distinct, start)[0] if len(distinct) > self.codes else start
        # Spare codes lie far outside the range of colours, so that none is ever nearest.
        return {"centres": np.pad(centres, [(0, self.codes - len(centres)), (0, 0)], constant_values=9)}

    def encode(self, weights: Any, frames: Any) -> Any:
        centres = weights["centres"]
        return jnp.argmin(jnp.square(centres).sum(-1) - 2 * self.tiles(frames) @ centres.T, -1)

    def decode(self, weights: Any, tokens: Any) -> Any:
        tiles, sizes = jnp.clip(weights["centres"], 0, 1)[tokens], {"h": self.side, "i": self.pixels, "c": 3}
        return rearrange(tiles, "b (h w) (i j c) -> b (h i) (w j) c", **sizes)


def make(config: Any) -> Tokenizer:
    return Tiles(config.extra.get("side", 6), config.tokenizer.codes, config.frame)
