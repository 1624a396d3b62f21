"""Frames to a GIF, or with the `play` extra to an MP4."""

import importlib.util
import io
import itertools
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.core.types import CONSOLE_SHAPE, FRAME_SHAPE

RATE = 15  # frames a second: Atari's 60, at a frame skip of 4
ZOOM = 4
EXTRA = 'pip install ".[play]" in the clone'
SIDE = ZOOM * FRAME_SHAPE[0]  # whatever the frame's own size, unless it is the console's


def enlarged(frame: np.ndarray) -> np.ndarray:
    height, width = (2 * side for side in frame.shape[:2]) if frame.shape == CONSOLE_SHAPE else (SIDE, SIDE)
    return np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.NEAREST))


def check(path: Path) -> None:
    """Before any playing is done."""
    if path.suffix.lower() not in (".gif", ".mp4") or path.is_dir():
        raise InputError(f"a video is a .gif or .mp4 file, got {path}")
    if path.suffix.lower() == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise InputError(f"an .mp4 needs imageio-ffmpeg: {EXTRA}, or ask for a .gif")


def _encode(path: Path, shape: tuple[int, ...], frames: Iterator[np.ndarray]) -> None:
    """Not through imageio's own writer, which forks: that can deadlock beside JAX's threads."""
    import imageio_ffmpeg

    source = f"-f rawvideo -pix_fmt rgb24 -s {shape[1]}x{shape[0]} -r {RATE} -i -".split()
    command = [
        imageio_ffmpeg.get_ffmpeg_exe(),
        "-v",
        "error",
        "-y",
        *source,
        "-pix_fmt",
        "yuv420p",
        str(path),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
        assert encoder.stdin
        encoder.stdin.writelines(frame.tobytes() for frame in frames)
    if encoder.returncode:
        raise RunError(f"ffmpeg could not write {path}")


def gif(frames: Iterator[np.ndarray]) -> bytes:
    # The octree is many times faster than Pillow's default.
    head, *rest = (Image.fromarray(x).quantize(method=Image.Quantize.FASTOCTREE) for x in frames)
    head.save(
        file := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=70, loop=0
    )  # in tens of ms
    return file.getvalue()


def write(path: Path, frames: Iterator[np.ndarray]) -> None:
    """Replaces `path` only once the video is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    first, partial = next(frames), path.with_stem(path.stem + ".partial").resolve()
    try:
        partial.touch()  # a folder that cannot be written fails here, with a clear message
        if path.suffix.lower() == ".gif":
            partial.write_bytes(gif(itertools.chain([first], frames)))
        else:
            _encode(partial, first.shape, itertools.chain([first], frames))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
