"""When to save, and stopping at a safe point when a scheduler or a person asks."""

import contextlib
import logging
import signal
import time
from collections.abc import Callable, Iterator
from types import FrameType

log = logging.getLogger(__name__)

_received: list[int] = []  # signals are process-wide, and so is this


class Interrupted(Exception):
    """A signal asked the run to stop."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number = number


@contextlib.contextmanager
def deferred_signals() -> Iterator[None]:
    """Holds SIGTERM, SIGUSR1 and Ctrl-C until the next `check`. A second Ctrl-C does not wait."""

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in _received:
            raise KeyboardInterrupt
        _received.append(number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGINT") if hasattr(signal, name)]
    earlier = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        _received.clear()
        for number, handler in earlier.items():
            signal.signal(number, handler)


def check() -> None:
    """Raises `Interrupted` if a signal has come. Call it wherever dropping the work in hand is safe."""
    if _received:
        raise Interrupted(_received[0])


@contextlib.contextmanager
def saving(save: Callable[[], None], seconds: float) -> Iterator[Callable[[], None]]:
    """Calls `save` on a timer and when the run is interrupted.

    Yields a function to call between units of work. A unit may `check` too, as long as it has not yet
    changed what `save` stores.
    """
    due = time.monotonic() + seconds

    def safe_point() -> None:
        nonlocal due
        check()
        if time.monotonic() >= due:
            save()
            due = time.monotonic() + seconds

    try:
        yield safe_point
    except Interrupted:
        log.info("Saving before stopping")
        save()
        raise
