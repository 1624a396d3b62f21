"""Counts what passes between the host and the device."""

import collections
import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np


@contextlib.contextmanager
def _fetches(counts: collections.Counter[str]) -> Iterator[None]:
    """One `device_get` waits once, however many arrays it brings. NumPy waits for each."""
    depth = 0

    def counting(function: Callable[..., Any], together: bool) -> Callable[..., Any]:
        def counted(given: Any, *rest: Any, **named: Any) -> Any:
            nonlocal depth
            arrays = sum(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(given))
            counts["blocking_transfers"] += 0 if depth else min(arrays, 1) if together else arrays
            depth += 1
            try:
                return function(given, *rest, **named)
            finally:
                depth -= 1

        return counted

    with contextlib.ExitStack() as patches:
        for module, name in (jax, "device_get"), (np, "array"), (np, "asarray"), (np, "stack"):
            patches.enter_context(
                mock.patch.object(module, name, counting(getattr(module, name), module is jax))
            )
        yield


def count(run: Callable[[], Any]) -> dict[str, int]:
    """The compiled calls that `run` dispatches, by the profiler, and the times that it waits for a result."""
    counts = collections.Counter({"dispatches": 0, "blocking_transfers": 0})
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder), _fetches(counts):
            run()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
        events = (event.name for plane in profile.planes for line in plane.lines for event in line.events)
        counts["dispatches"] = sum(name == "ParseArguments" for name in events)  # each call begins with one
    return dict(counts)
