"""JSONL and TensorBoard logs that can be wound back to a checkpoint."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX import SummaryWriter

from tokwm_jax.core.errors import RunError
from tokwm_jax.core.types import Metrics


class Journal:
    """An append-only JSONL file. A checkpoint stores its `size`; opening it at that size drops the rows
    that came later, which the resumed run writes again."""

    def __init__(self, path: Path, size: int = 0) -> None:
        self.path = path
        path.touch()
        if path.stat().st_size < size:
            raise RunError(f"{path} is shorter than when the run was saved; restore it from a copy")
        os.truncate(path, size)

    def write(self, row: Mapping[str, Any]) -> None:
        with self.path.open("ab") as file:
            file.write(json.dumps(row, allow_nan=False).encode() + b"\n")

    def size(self) -> int:
        """Bytes so far, all of them on disk."""
        with self.path.open("ab") as file:
            os.fsync(file.fileno())
            return file.tell()


class MetricsLog:
    """Averages scalars between rows, and writes each row to `NAME.jsonl` and `tensorboard/NAME`."""

    def __init__(self, folder: Path, name: str, size: int = 0, step: int = 0) -> None:
        self.journal = Journal(folder / f"{name}.jsonl", size)
        board = (folder / "tensorboard" / name).resolve()
        self._board = SummaryWriter(str(board), purge_step=step + 1 if step else None)
        self._pending: dict[str, list[float]] = defaultdict(list)

    def add(self, metrics: Metrics, step: int) -> None:
        """Stops the run at the first value that is not finite, before it can reach a checkpoint."""
        values = {name: float(value) for name, value in metrics.items()}
        broken = [name for name, value in values.items() if not math.isfinite(value)]
        if broken:
            named = [name for name in broken if "loss" in name] or broken
            raise RunError(
                f"{', '.join(named)} not finite at step {step}; the last good checkpoint is kept. "
                "A lower learning rate may help"
            )
        for name, value in values.items():
            self._pending[name].append(value)

    def write(self, step: int, **labels: Any) -> dict[str, float]:
        means = {name: float(f"{np.mean(values):.6g}") for name, values in sorted(self._pending.items())}
        self._pending.clear()
        self.journal.write({"step": step, **labels, **means})
        self.plot(means, step)
        return means

    def plot(self, scalars: Mapping[str, float], step: int) -> None:
        for name, value in scalars.items():
            self._board.add_scalar(name, value, step)

    def close(self) -> None:
        self._board.close()
