"""Timing in turns. A shared machine's speed drifts, so every ratio is taken within one round."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from benchmarks.workloads import Compiled
from tokwm_jax.runs.flops import MatrixWork, Product

TURN_SECONDS = 0.2  # a quick call is repeated for this long, and its median is the turn's time
CHAINED = 16


def turn(run: Callable[[], Any]) -> float:
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


class Limit:
    """This device's rate on one matrix product, in FLOP/s.

    It is the better of the product alone and a chain of it and its mirror image, because on a GPU one
    product takes less time than calling it.
    """

    def __init__(self, product: Product, dtype: Any) -> None:
        _, rows, inner, columns = product
        rng = np.random.default_rng(0)
        shapes = (rows, inner), (inner, columns), (columns, inner)
        x, *kernels = (rng.standard_normal(shape, np.float32) for shape in shapes)
        arrays = [x, *(kernel * len(kernel) ** -0.5 for kernel in kernels)]
        self._arrays = jax.device_put([array.astype(dtype) for array in arrays])
        self._flops = product.flops
        self.rate()

    @staticmethod
    @functools.partial(jax.jit, static_argnums=0)
    def _chain(length: int, x: Array, *kernels: Array) -> Array:
        for index in range(length):
            x = x @ kernels[index % 2]
        return x

    def rate(self) -> float:
        def run(length: int) -> None:
            self._chain(length, *self._arrays).block_until_ready()

        return max(length * self._flops / turn(functools.partial(run, length)) for length in (1, CHAINED))


def in_turns(
    runs: Mapping[str, Callable[[], Any]], limit: Limit, rounds: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each run's seconds in each round, after a warm-up, and each round's limit.

    The limit is timed between all turns. All runs share its median, so their shares rank as their times do.
    """
    for run in runs.values():
        run()
    times, rates = [], [limit.rate()]
    for _ in range(rounds):
        for run in runs.values():
            times.append(turn(run))
            rates.append(limit.rate())
    limits = [np.median(rates[start : start + len(runs) + 1]) for start in range(0, len(times), len(runs))]
    return dict(zip(runs, np.reshape(times, (rounds, -1)).T, strict=True)), np.array(limits)


def spread(values: Sequence[float] | np.ndarray) -> dict[str, float]:
    figures = {"median": np.median(values), "least": np.min(values), "most": np.max(values)}
    return {name: float(f"{value:.4g}") for name, value in figures.items()}


def figures(seconds: np.ndarray, limit: np.ndarray, batch: int, work: MatrixWork) -> dict[str, Any]:
    return {
        "batch": batch,
        "gflop": float(f"{work.flops / 1e9:.5g}"),
        "ms": spread(seconds * 1e3),
        "per_s": spread(batch / seconds),
        "matmul_fraction": spread(work.flops / seconds / limit),
        "matmul": list(work.largest[1:]),
        "matmul_gflop_per_s": spread(limit / 1e9),
    }


def measure(step: Compiled, batch: int, work: MatrixWork, dtype: Any, rounds: int) -> dict[str, Any]:
    seconds, limits = in_turns({"step": step.run}, Limit(work.largest, dtype), rounds)
    return figures(seconds["step"], limits, batch, work) | {"peak_mb": round(step.memory / 1e6, 1)}
