"""Arrays of the kinds that Gymnasium games show, as frames."""

import colorsys
import functools
from typing import Any

import numpy as np
from PIL import Image

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import FRAME_SHAPE


def channels_last(array: np.ndarray) -> np.ndarray | None:
    """[height, width, 1 or 3], or None for an array that is neither grey nor RGB."""
    if array.ndim == 2:
        return array[..., None]
    if array.ndim == 3 and array.shape[2] in (1, 3):
        return array
    return np.moveaxis(array, 0, 2) if array.ndim == 3 and len(array) in (1, 3) else None


def arrange(array: np.ndarray, binary: bool) -> np.ndarray:
    """[height, width, 1 or 3]. Other layers lie on the shortest axis: `binary` planes, or else a stack."""
    layers = array[-1] if array.ndim == 4 else array
    if (picture := channels_last(layers)) is None and layers.ndim == 3:
        layers = np.moveaxis(layers, 0, 2) if len(layers) < layers.shape[2] else layers
        picture = _painted(layers) if binary else layers[..., -1:]
    if picture is None or min(picture.shape[:2]) < 2:
        raise InputError(f"has the shape {array.shape}, which is no picture's")
    return picture


def _painted(planes: np.ndarray) -> np.ndarray:
    """A hue for each plane, from 0 to 1. Where planes overlap, their mean."""
    count = planes.shape[2]
    colours = np.array([colorsys.hsv_to_rgb(index / count, 0.8, 1) for index in range(count)])
    return planes @ colours / np.maximum(planes.sum(2, keepdims=True), 1)


def to_frame(picture: np.ndarray, low: float, high: float) -> np.ndarray:
    """A grey or RGB picture, black at `low` and white at `high`, as uint8 [84, 84, 3]."""
    if (picture.dtype, low, high) != (np.uint8, 0, 255):
        picture = np.rint(np.clip((picture.astype(float) - low) / (high - low or 1), 0, 1) * 255)
    colour = np.broadcast_to(picture, (*picture.shape[:2], 3)).astype(np.uint8)
    return np.asarray(Image.fromarray(colour).resize(FRAME_SHAPE[:2], Image.Resampling.BOX))


@functools.cache
def _shares(size: int, cells: int) -> np.ndarray:
    """[cells, size]: how much of each cell's width each pixel covers."""
    edges, pixels = np.linspace(0, size, cells + 1), np.arange(size)
    overlap = np.minimum(edges[1:, None], pixels + 1) - np.maximum(edges[:-1, None], pixels)
    return (overlap.clip(0) * cells / size).astype(np.float32)


def area_mean(picture: np.ndarray) -> np.ndarray:
    """An RGB picture shrunk as EnvPool shrinks Atari's. Pillow's BOX takes whole pixels or none."""
    down, across = (_shares(size, cells) for size, cells in zip(picture.shape[:2], FRAME_SHAPE, strict=False))
    planes = down @ np.moveaxis(picture, 2, 0).astype(np.float32, order="C") @ across.T
    return np.rint(np.moveaxis(planes, 0, 2)).astype(np.uint8)


def has_colour(frames: np.ndarray) -> bool:
    return bool((frames != frames[..., :1]).any())


def from_rendering(rendering: Any) -> np.ndarray:
    """White is 255, or 1 if that is enough for floats. Transparency is dropped."""
    array = np.asarray(rendering)
    high = 255 if array.dtype.kind in "iu" or (array.dtype.kind == "f" and np.any(array > 1.001)) else 1
    return to_frame(arrange(array[..., :3] if array.ndim == 3 and len(array) > 3 else array, False), 0, high)
