"""A progress bar with an ETA on a terminal, and an occasional plain line anywhere else."""

import logging
import sys
import time
from typing import Self

from tqdm import tqdm

log = logging.getLogger(__name__)

LINE_SECONDS = 30


class Progress:
    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._title, self._total, self._start, self._note = title, total, done, ""
        self._began = self._last_line = time.monotonic()
        self._bar = tqdm(
            desc=title, total=total, initial=done, smoothing=0, dynamic_ncols=True, disable=None, unit=""
        )

    def update(self, done: int, note: str | None = None) -> None:
        self._note = self._note if note is None else note
        now = time.monotonic()
        if sys.stderr.isatty():
            self._bar.set_postfix_str(self._note, refresh=False)
            self._bar.update(done - self._bar.n)
        elif done > self._start and (done == self._total or now - self._last_line >= LINE_SECONDS):
            self._last_line, spent = now, now - self._began
            left = spent * (self._total - done) / (done - self._start)
            times = f"{tqdm.format_interval(spent)} spent, ETA {tqdm.format_interval(left)}"
            log.info(
                "%s: %d/%d, %s%s", self._title, done, self._total, times, self._note and f", {self._note}"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()
