"""Watches a long run for leaks.

    python -m benchmarks.soak --workdir runs/soak > soak.jsonl

The `smoke` networks play two Atari games for 480,000 steps. Each output row is the state of the
process at one evaluation.
"""

import argparse
import contextlib
import json
import logging
import sys
import time
from typing import Any

import jax
import psutil

from tokwm_jax.cli import train
from tokwm_jax.cli.main import build_parser
from tokwm_jax.runs.config import resolve


class Watcher(logging.Handler):
    """Takes a reading when the driver reports the first score of an evaluation."""

    def __init__(self) -> None:
        super().__init__()
        self.output, self.began, self.compilations = sys.stdout, time.monotonic(), 0
        self.seen: set[int] = set()

    def count(self, event: str, duration_secs: float, **details: Any) -> None:
        # Lowering comes before every compilation, even one that the persistent cache then answers.
        self.compilations += event.endswith("jaxpr_to_mlir_module_duration")

    def emit(self, record: logging.LogRecord) -> None:
        step = getattr(record, "step", None)
        if step is None or step in self.seen:
            return
        self.seen.add(step)
        process = psutil.Process()
        reading = {
            "step": step,
            "seconds": round(time.monotonic() - self.began),
            "memory_mb": round(process.memory_info().rss / 1e6),
            "open_files": process.num_fds(),
            "threads": process.num_threads(),
            "compilations": self.compilations,
        }
        print(json.dumps(reading), file=self.output, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    workdir = parser.parse_args().workdir
    laptop, cycles = resolve("laptop"), 2
    steps = 120_000
    overrides = {
        "games": ("Krull", "MsPacman"),
        "cycles": cycles,
        "steps_per_game": steps,
        "env.count": laptop.env.count,
        "env.renew_every": steps // 3,
        "replay_capacity": steps // 2,
        "evaluation.every": steps // 4,
        "log_every": laptop.log_every,
        "save_seconds": 15,
    }
    watcher, log = Watcher(), logging.getLogger("tokwm_jax")
    log.addHandler(watcher)
    log.setLevel(logging.INFO)
    jax.monitoring.register_event_duration_secs_listener(watcher.count)
    options = build_parser().parse_args(["continual", "--config", "smoke", "--workdir", workdir])
    with contextlib.redirect_stdout(sys.stderr):
        train.run(options, {key: str(value) for key, value in overrides.items()})


if __name__ == "__main__":
    main()
