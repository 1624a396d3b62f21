"""A progress bar with an ETA on a terminal, and an occasional plain line anywhere else."""

import logging
import sys
from time import monotonic
from typing import Self

from tqdm import tqdm

log = logging.getLogger(__name__)

LINE_SECONDS = 20
BAR = "{desc}: {percentage:3.0f}%|{bar}| {n}/{total}{postfix}"


class Progress:
    def __init__(self, title: str, total: int, done: int = 0, passing: bool = False) -> None:
        """A `passing` one has units of unlike lengths, so it has no ETA. If quick, it leaves no trace."""
        self._passing = passing
        self._title, self._total, self._shown, self._note = title, total, done, ""
        self._began = self._last_line = monotonic()
        # The first unit of work includes compiling, so the rate is measured from its end.
        self._first: tuple[int, float] | None = None
        self._bar = tqdm(
            desc=title,
            total=total,
            initial=done,
            bar_format=BAR,
            dynamic_ncols=True,
            disable=None,
            miniters=0,
            leave=not passing,
        )

    def update(self, done: int, note: str | None = None) -> None:
        self._note = self._note if note is None else note
        now = monotonic()
        if self._first is None and done > self._shown:
            self._first = done, now
        if sys.stderr.isatty():
            self._bar.set_postfix_str(
                self._status(done, now), refresh=done == self._bar.n and not self._passing
            )
            self._bar.update(done - self._bar.n)
        elif self._line_is_due(done, now):
            self._shown, self._last_line = done, now
            log.info("%s: %d/%d, %s", self._title, done, self._total, self._status(done, now))

    def _line_is_due(self, done: int, now: float) -> bool:
        is_time = now - self._last_line >= LINE_SECONDS
        return is_time if self._passing else done > self._shown and (done == self._total or is_time)

    def _status(self, done: int, now: float) -> str:
        parts = [f"{tqdm.format_interval(now - self._began)} spent"]
        if not self._passing and self._first and self._first[0] < done < self._total:
            left = (now - self._first[1]) / (done - self._first[0]) * (self._total - done)
            parts.append(f"ETA {tqdm.format_interval(left)}")
        return ", ".join(filter(None, [*parts, self._note]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()
