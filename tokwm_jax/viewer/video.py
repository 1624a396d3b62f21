"""Frames to a GIF, or with the `play` extra to an MP4."""

import importlib.util
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from tokwm_jax.core.errors import InputError

RATE = 15  # frames a second: Atari's 60, at a frame skip of 4
ZOOM = 4
EXTRA = 'pip install ".[play]" in the clone'


def enlarged(frame: np.ndarray) -> np.ndarray:
    return frame.repeat(ZOOM, 0).repeat(ZOOM, 1)


def check(path: Path) -> None:
    """Before any playing is done."""
    if path.suffix.lower() not in (".gif", ".mp4") or path.is_dir():
        raise InputError(f"a video is a .gif or .mp4 file, got {path}")
    if path.suffix.lower() == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise InputError(f"an .mp4 needs imageio-ffmpeg: {EXTRA}, or ask for a .gif")


def write(path: Path, frames: Iterator[np.ndarray]) -> None:
    """Replaces `path` only once the video is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    first, partial = next(frames), path.with_stem(path.stem + ".partial").resolve()
    try:
        partial.touch()  # a folder that cannot be written fails here, with a clear message
        if path.suffix.lower() == ".gif":
            # The octree is many times faster than Pillow's default.
            head, *rest = (
                Image.fromarray(x).quantize(method=Image.Quantize.FASTOCTREE)
                for x in itertools.chain([first], frames)
            )
            head.save(partial, save_all=True, append_images=rest, duration=70, loop=0)  # in steps of 10 ms
        else:
            import imageio_ffmpeg

            writer = imageio_ffmpeg.write_frames(
                str(partial), first.shape[1::-1], fps=RATE, macro_block_size=2
            )
            writer.send(None)
            writer.send(first)
            for frame in frames:
                writer.send(frame)
            writer.close()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
