"""Patch tokens: each names the nearest picture in a dictionary of small patches. Not part of the paper.

Where the games have few distinct patches, the dictionary holds them all and loses nothing. Otherwise it holds
k-means of what lies in front of each game's background. Spare codes go to patches that are met later.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array
from scipy.cluster.vq import kmeans2, vq

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Key, Tree, Values
from tokwm_jax.tokenizers.config import TokenizingConfig
from tokwm_jax.tokenizers.protocol import Codes, RandomPlay, Tokenizer

FEATURES, PER_PIXEL = 32, 8  # of a code, at most
KNEE = 0.25  # of `squash`
SAME = 1e-4  # the radius of an exact dictionary, as a squared distance; it allows for rounding

FITTED_SHARE = 0.75  # of the codes, at most; the rest are spare
PIXELS = 12_000_000  # of each game's frames, to fit on
POINTS = 40_000  # distinct patches for k-means
COVERED = 0.99  # the share of those that lie within the radius of their code


class Dictionary(NamedTuple):
    """Scene 0 is black, and each pretraining game has one. Code s is an empty patch of scene s."""

    backgrounds: Tree  # [G + 1, *frame], in [0, 1]
    pictures: Tree  # [V, pixels x 3]: `squash` of the difference from the background
    basis: Tree  # from `lift` of a picture to its features
    radius: Tree  # []: a code covers the patches within this squared distance
    fitted: Tree  # int32 []: codes that pretraining made
    used: Tree  # int32 []: those, and the ones added since


def squash(difference: Values) -> Values:
    """Steep near 0, since shrinking a frame leaves thin sprites faint. It keeps -1, 0 and 1."""
    return (1 + KNEE) * difference / (abs(difference) + KNEE)


def unsquash(picture: Values) -> Values:
    return KNEE * picture / (1 + KNEE - abs(picture))


def lift(pictures: np.ndarray) -> np.ndarray:
    """Where the features have room, each pixel also gets waves over its colour. In so small a patch a colour
    names a kind of object, and three numbers would leave kinds hard to tell apart."""
    pixels = rearrange(pictures, "v (p c) -> v p c", c=3)
    waves = np.random.default_rng(0).normal(
        0, 4, (3, max(min(FEATURES // pixels.shape[1], PER_PIXEL) - 3, 0))
    )
    lifted = np.concatenate([pixels, np.sin(unsquash(pixels) @ waves)], -1)
    return lifted.reshape(len(pictures), -1).astype(np.float32)


def principal_basis(lifted: np.ndarray) -> np.ndarray:
    """The leading directions, half whitened, and scaled so that features have a mean square of 1."""
    variance, directions = np.linalg.eigh(lifted.T.astype(float) @ lifted)
    basis = (directions * (variance + 0.01 * variance[-1] + 1e-6) ** -0.25)[:, ::-1][:, :FEATURES]
    return (basis / (np.sqrt(np.square(lifted @ basis).mean()) or 1)).astype(np.float32)


def distinct(patches: np.ndarray) -> np.ndarray:
    """Each patch [N, D] that is not empty, once, in the order of first sight."""
    patches = patches[patches.any(1)]
    return patches[list({patch.tobytes(): row for row, patch in enumerate(patches)}.values())]


def side_of_patch(frame: Sequence[int]) -> int:
    """The one nearest to a twelfth of the frame that tiles it: 1 for MinAtar, and 7 for Atari."""
    sides = [side for side in range(1, frame[0] + 1) if not frame[0] % side and not frame[1] % side]
    return min(sides, key=lambda side: abs(side - frame[0] / 12))


class Patches(Tokenizer):
    extent = ("used",)

    def __init__(self, config: TokenizingConfig) -> None:
        self.frame, self.codes = config.frame, config.tokenizer.codes
        self.side = config.tokenizer.patch or side_of_patch(self.frame)
        height, width, _ = self.frame
        if height % self.side or width % self.side:
            raise InputError(f"tokenizer.patch ({self.side}) must divide the frame's {height} x {width}")
        self.grid = height // self.side, width // self.side
        self.tokens = self.grid[0] * self.grid[1]
        if self.codes < (least := 4 * (len(config.pretraining_games) + 1)):
            raise InputError(
                f"tokenizer.kind=patches needs tokenizer.codes of at least {least} for these games"
            )
        self.features = min(FEATURES, lift(np.zeros((1, self.side**2 * 3))).shape[1])
        self._compiled_cut = jax.jit(self._cut)

    def init(self, key: Key, games: int) -> dict[str, Tree]:
        pictures, count = np.zeros((self.codes, self.side**2 * 3), np.float32), jnp.int32(games + 1)
        basis = jnp.zeros((lift(pictures).shape[1], self.features))
        backgrounds = jnp.zeros((games + 1, *self.frame))
        return Dictionary(backgrounds, jnp.array(pictures), basis, jnp.float32(SAME), count, count)._asdict()

    def _cut(self, backgrounds: Array, frames: Array) -> tuple[Array, Array]:
        """Each frame's scene [B], and its patches [B, K, pixels x 3]."""
        frames, step = frames.astype(jnp.float32) / 255, max(self.side // 2, 1)
        apart = jnp.abs(frames[:, None, ::step, ::step] - backgrounds[:, ::step, ::step])
        scene = apart.sum((2, 3, 4)).argmin(1)
        difference = frames - backgrounds[scene]
        difference = jnp.where(jnp.abs(difference) < 1e-3, 0, difference)  # rounding, which varies by device
        return scene, rearrange(
            squash(difference), "b (h i) (w j) c -> b (h w) (i j c)", i=self.side, j=self.side
        )

    def _distinct(self, backgrounds: np.ndarray, frames: np.ndarray) -> np.ndarray:
        patches = np.asarray(self._compiled_cut(backgrounds, frames)[1])
        return distinct(patches.reshape(-1, patches.shape[-1]))

    def fit(self, play: RandomPlay) -> dict[str, Tree]:
        games = play.sample(min(PIXELS // (self.frame[0] * self.frame[1]), 4 * play.size()))
        scenes = len(games) + 1
        room, radius = int(FITTED_SHARE * self.codes) - scenes, SAME
        backgrounds = np.zeros((scenes, *self.frame), np.float32)
        found = distinct(np.concatenate([self._distinct(backgrounds, frames) for frames in games]))
        if len(found) > room:
            backgrounds[1:] = [np.quantile(frames, 0.5, axis=0, method="lower") / 255 for frames in games]
            # Distinct patches, and as many of each game: a rare sprite counts as much as the sky.
            each = [play.rng.permutation(self._distinct(backgrounds, frames)) for frames in games]
            found = play.rng.permutation(distinct(np.concatenate([x[: POINTS // len(games)] for x in each])))
        if len(found) > room:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # of an empty cluster
                centres = kmeans2(found, found[:room], iter=12)[0]
            found, radius = centres, max(np.quantile(vq(found, centres)[1], COVERED) ** 2, SAME)
        count = np.int32(scenes + len(found))
        pictures = np.pad(found, [(scenes, self.codes - int(count)), (0, 0)])
        basis = principal_basis(lift(pictures[:count]))
        return Dictionary(backgrounds, pictures, basis, np.float32(radius), count, count)._asdict()

    def encode(self, weights: Tree, frames: Array) -> Array:
        """The nearest fitted code, unless it does not cover the patch and a later one does: then the first
        of those. So a patch that is covered keeps its token, whatever is added."""
        book, code = Dictionary(**weights), jnp.arange(self.codes)
        scene, patches = self._cut(book.backgrounds, frames)
        lengths = jnp.square(patches).sum(-1, keepdims=True) + jnp.square(book.pictures).sum(-1)
        distance = lengths - 2 * patches @ book.pictures.T
        # Code 0 stands for all the empty ones.
        fitted = jnp.where(
            (code < book.fitted) & ((code == 0) | (code >= len(book.backgrounds))), distance, jnp.inf
        )
        least = fitted.min(-1, keepdims=True)
        nearest = jnp.where(fitted == least, code, self.codes).min(-1)
        covers = (code >= book.fitted) & (code < book.used) & (distance <= book.radius)
        later = jnp.where(covers, code, self.codes).min(-1)
        tokens = jnp.where((least[..., 0] > book.radius) & (later < self.codes), later, nearest)
        return jnp.where(tokens == 0, scene[:, None], tokens)

    def decode(self, weights: Tree, tokens: Array) -> Array:
        book = Dictionary(**jax.tree.map(jnp.asarray, weights))
        scene = (tokens[..., None] == jnp.arange(len(book.backgrounds))).sum(1).argmax(-1)
        sizes = {"h": self.frame[0] // self.side, "i": self.side, "c": 3}
        front = rearrange(unsquash(book.pictures[tokens]), "b (h w) (i j c) -> b (h i) (w j) c", **sizes)
        return jnp.clip(book.backgrounds[scene] + front, 0, 1)

    def describe(self, weights: Tree) -> Codes:
        book = Dictionary(**jax.device_get(weights))
        return Codes(lift(book.pictures) @ book.basis, np.arange(self.codes) < book.used)

    def novel(self, weights: Tree, frames: Array, tokens: Array) -> Array:
        book = Dictionary(**weights)
        _, patches = self._cut(book.backgrounds, frames)
        return (jnp.square(patches - book.pictures[tokens]).sum(-1) > book.radius).any(-1)

    def has_room(self, weights: Tree, share: float) -> bool:
        book = Dictionary(**weights)
        return self.codes - int(book.used) >= max(int(share * (self.codes - int(book.fitted))), 1)

    def grow(self, weights: Tree, frames: np.ndarray, share: float) -> dict[str, Tree] | None:
        book = Dictionary(**jax.device_get(weights))
        used, most = int(book.used), int(book.fitted + share * (self.codes - book.fitted))
        if used >= most:
            return None
        pictures, patches = book.pictures.copy(), self._distinct(book.backgrounds, frames)
        patches = patches[np.square(vq(patches, pictures[:used])[1]) > book.radius]
        while len(patches) and used < most:
            pictures[used], used = patches[0], used + 1
            patches = patches[np.square(patches - patches[0]).sum(1) > book.radius]
        return book._replace(pictures=pictures, used=np.int32(used))._asdict() if used > book.used else None
