"""Wall-clock time by phase, summed over all the processes that have worked on a folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from time import monotonic

from tokwm_jax.runtime import files


class Clock:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "seconds.json"
        self.seconds: dict[str, float] = files.read_json(self._path) if self._path.exists() else {}
        self._phase: str | None = None
        self._since = monotonic()

    def _switch(self, phase: str | None) -> None:
        now = monotonic()
        if self._phase:
            self.seconds[self._phase] = self.seconds.get(self._phase, 0.0) + now - self._since
        self._phase, self._since = phase, now

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        outer = self._phase
        self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def save(self) -> None:
        """A kill loses the time since the last save, as it loses the work."""
        self._switch(self._phase)
        files.write_json(self._path, {name: round(spent, 3) for name, spent in self.seconds.items()})
