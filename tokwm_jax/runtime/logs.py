"""JSONL and TensorBoard logs that can be wound back to a checkpoint."""

import json
import math
import os
import textwrap
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from tokwm_jax.core.errors import RunError
from tokwm_jax.core.types import Metrics
from tokwm_jax.runtime import files
from tokwm_jax.runtime.tracking import Tracker

LABELS = ("step", "game")  # a row's own fields, which no metric may replace
MOST_WAITING = 1000


def checksum(path: Path, rows: int) -> int:
    """Of a journal's first rows, whatever an editor has done to its spaces and line ends."""
    lines = files.read_lines(path)[:rows] if rows else []
    return zlib.crc32("".join("".join(line.split()) for _, line in lines).encode())


class Journal:
    """An append-only JSONL file. A checkpoint stores its number of rows; opening it at that number drops
    the rows that came later, which the resumed run writes again."""

    def __init__(self, path: Path, rows: int = 0) -> None:
        kept = [line for _, line in files.read_lines(path)[:rows]] if path.exists() else []
        files.write_text(path, "".join(line + "\n" for line in kept))
        self.path, self.rows = path, len(kept)

    def write(self, row: Mapping[str, Any]) -> None:
        with self.path.open("ab") as file:
            file.write(json.dumps(row, allow_nan=False).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self.rows += 1


class MetricsLog:
    """Averages scalars between rows, and writes each row to `NAME.jsonl` and `tensorboard/NAME`."""

    def __init__(
        self, folder: Path, name: str, saved: Mapping[str, Any] | None = None, step: int = 0
    ) -> None:
        """`saved` is the `state` that a checkpoint stored at `step`."""
        self.journal = Journal(folder / f"{name}.jsonl", saved["rows"] if saved else 0)
        self._sums: dict[str, tuple[float, int]] = dict(saved["sums"]) if saved else {}
        self._waiting: list[tuple[Metrics, int]] = []
        self.tracker: Tracker | None = None
        board = (folder / "tensorboard" / name).resolve()
        board.mkdir(parents=True, exist_ok=True)
        # Not a SummaryWriter: its thread would lose rows in a kill, and hide a full disk from us.
        self._board = EventsWriter(str(board / "events"))
        # This makes TensorBoard hide all from the checkpoint's step on, since some of that step's scalars
        # may be written again. Those that the checkpoint knew of are put back.
        self._newest: tuple[int, dict[str, float]] = step, {}
        known = (saved or {}).get("plotted")
        self._event(step + (known is None and step > 0), session_log=SessionLog(status=SessionLog.START))
        if known and known[0] == step:
            self.plot(known[1], step)

    def state(self) -> dict[str, Any]:
        self.settle()
        return {"rows": self.journal.rows, "sums": dict(self._sums), "plotted": self._newest}

    def add(self, metrics: Metrics, step: int) -> None:
        """Values on a device stay there until they are needed, so that the host does not wait for them."""
        metrics = {f"agent/{name}" if name in LABELS else name: x for name, x in metrics.items()}
        held = {name: x if isinstance(x, jax.Array) else float(x) for name, x in metrics.items()}
        self._waiting.append((held, step))
        if len(self._waiting) >= MOST_WAITING:
            self.settle()

    def settle(self) -> None:
        """Stops the run at the first value that is not finite, before it can reach a checkpoint."""
        waiting, self._waiting = self._waiting, []
        for metrics, step in jax.device_get(waiting):
            self._take(metrics, step)

    def _take(self, metrics: Metrics, step: int) -> None:
        values = {name: float(value) for name, value in metrics.items()}
        broken = [name for name, value in values.items() if not math.isfinite(value)]
        if broken:
            named = [name for name in broken if "loss" in name] or broken
            raise RunError(
                f"{', '.join(named)} not finite at step {step}; the last good checkpoint is kept. "
                "A new run with a lower learning rate may do better"
            )
        for name, value in values.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + value, count + 1

    def write(self, step: int, **labels: Any) -> dict[str, float]:
        self.settle()
        means = {name: float(f"{total / count:.6g}") for name, (total, count) in sorted(self._sums.items())}
        self._sums.clear()
        self.journal.write({"step": step, **labels, **means})
        self.plot(means, step)
        return means

    def plot(self, scalars: Mapping[str, float], step: int) -> None:
        self._newest = step, (self._newest[1] if self._newest[0] == step else {}) | dict(scalars)
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._event(step, summary=Summary(value=values))
        if self.tracker:
            self.tracker.plot(scalars, step)

    def show(self, name: str, gif: bytes, step: int) -> None:
        image = Summary.Image(encoded_image_string=gif)
        self._event(step, summary=Summary(value=[Summary.Value(tag=name, image=image)]))

    def describe(self, name: str, content: Mapping[str, Any], step: int) -> None:
        """Indented, which Markdown takes for code, so that a user's text stays text."""
        self._event(step, summary=summary.text(name, textwrap.indent(json.dumps(content, indent=2), "    ")))

    def _event(self, step: int, **content: Any) -> None:
        self._board.write_event(Event(wall_time=time.time(), step=step, **content))
        self._board.flush()

    def close(self, finished: bool = True) -> None:
        self._board.close()
        if self.tracker:
            self.tracker.close(finished)

    def __enter__(self) -> "MetricsLog":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.close(finished=failure is None)
