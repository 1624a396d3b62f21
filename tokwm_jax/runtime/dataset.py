"""One game's random play on disk. Frames are compressed one by one and read on demand, so a data set
need not fit in memory."""

import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import FRAME_SHAPE, Step
from tokwm_jax.runtime import files

ROW = np.dtype(
    [
        ("offset", "<i8"),  # of the frame in frames.bin
        ("bytes", "<i4"),
        ("action", "i1"),
        ("reward", "<f4"),
        ("first", "?"),
        ("last", "?"),
        ("terminal", "?"),
    ]
)
# On one thread, unpacking a batch takes several times as long as a GPU takes to learn from it.
THREADS = 4
_READERS = ThreadPoolExecutor(THREADS)


def write(folder: Path, name: str, play: Iterable[tuple[Step, np.ndarray]]) -> None:
    """Stores a pool's steps and actions. Each environment's rows end up together, in order."""
    table = []
    with files.new_folder(folder) as partial, (partial / "frames.bin").open("wb") as frames:
        for step, actions in play:
            rows = np.zeros(len(actions), ROW)
            for row, frame in zip(rows, step.frame, strict=True):
                row["offset"] = frames.tell()
                row["bytes"] = frames.write(zlib.compress(frame.tobytes(), 1))
            rows["action"] = actions
            for field in ("reward", "first", "last", "terminal"):
                rows[field] = getattr(step, field)
            table.append(rows)
        np.save(partial / "rows.npy", np.stack(table, 1).ravel())
        files.write_json(partial / "manifest.json", {"game": name, "frame": step.frame.shape[1:]})


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        manifest = files.read_json(folder / "manifest.json")
        self.name: str = manifest["game"]
        self._shape = manifest.get("frame", FRAME_SHAPE)
        try:
            self.rows = np.load(folder / "rows.npy", allow_pickle=False)
            self._frames = np.memmap(folder / "frames.bin", np.uint8, mode="r")
        except (FileNotFoundError, EOFError, ValueError) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"the data in {self.folder} is damaged ({error}); delete it to collect it again")

    def frames(self, indices: np.ndarray) -> np.ndarray:
        """uint8 [len(indices), *frame]."""
        return np.concatenate(list(_READERS.map(self._unpack, np.array_split(indices, THREADS))))

    def _unpack(self, indices: np.ndarray) -> np.ndarray:
        places = self.rows[["offset", "bytes"]][indices].tolist()
        try:
            raw = b"".join(zlib.decompress(self._frames[at : at + size].data) for at, size in places)
        except zlib.error as error:
            raise self._damaged(error) from error
        return np.frombuffer(raw, np.uint8).reshape(-1, *self._shape)

    def earlier(self, indices: np.ndarray) -> np.ndarray:
        """The row before each, or the row itself at an episode's start."""
        return indices - ~self.rows["first"][indices]

    def split(self, share: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Training and validation rows, by whole episodes: neighbouring frames are near copies."""
        episode = np.cumsum(self.rows["first"]) - 1
        order = rng.permutation(episode[-1] + 1)
        # The fewest episodes that make up `share` of the rows, but never all of them.
        enough = np.searchsorted(np.cumsum(np.bincount(episode)[order]), share * len(episode)) + 1
        held_out = np.isin(episode, order[: min(enough, len(order) - 1)])
        return np.flatnonzero(~held_out), np.flatnonzero(held_out)
