"""How the world model's imagination grows with the batch and with the horizon, up to ten times the usual."""

import argparse
from collections.abc import Iterable

import jax

from benchmarks import command, timing
from benchmarks.command import Result
from benchmarks.workloads import Workloads, compiled
from tokwm_jax.core import devices
from tokwm_jax.runs.config import Config

Size = tuple[int, int]  # batch and horizon
TIMES = 10


def _name(size: Size) -> str:
    return "batch {}, horizon {}".format(*size)


def _row(workloads: Workloads, size: Size, rounds: int) -> Result:
    command.note(f"Timing {_name(size)}")
    step, work = workloads.step("model_alone", *size), workloads.work("model_alone", *size)
    after, _ = jax.eval_shape(step.function, *step.arguments)
    cache = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(after.state))
    dtype = devices.compute_dtype(workloads.config.precision)
    row = timing.measure(compiled(step), step.batch, work, dtype, rounds)
    return row | {"horizon": size[1], "cache_mb": round(cache / 1e6, 1)}


def grown(workloads: Workloads, batch: int | None, rounds: int, others: Iterable[Size] = ()) -> Result:
    """Rows for those other sizes, the usual one and ten times each of its sides, and what those two cost."""
    usual = batch or workloads.config.imagine.batch, workloads.config.imagine.horizon
    larger = {"batch": (TIMES * usual[0], usual[1]), "horizon": (usual[0], TIMES * usual[1])}
    rows = {size: _row(workloads, size, rounds) for size in sorted({usual, *larger.values(), *others})}
    growth = {
        side: {
            "time": round(rows[size]["ms"]["median"] / rows[usual]["ms"]["median"], 1),
            "memory": round(rows[size]["peak_mb"] / rows[usual]["peak_mb"], 1),
        }
        for side, size in larger.items()
    }
    return {"rows": {_name(size): row for size, row in rows.items()}, "growth": growth}


def measure(config: Config, options: argparse.Namespace) -> Result:
    usual, horizon = options.batch or config.imagine.batch, config.imagine.horizon
    batches = options.batches or (1, max(usual // 16, 1), max(usual // 4, 1), 4 * usual)
    others = [(usual, 3 * horizon), *((batch, horizon) for batch in batches)]
    return grown(Workloads(config), usual, options.rounds, others)


def describe_growth(result: Result) -> list[str]:
    return [
        f"Ten times the {side} takes {cost['time']} times as long, in {cost['memory']} times the memory"
        for side, cost in result.get("growth", {}).items()
    ]


def describe(result: Result) -> str:
    return "\n".join([command.table(result["rows"]), "", *describe_growth(result)])


if __name__ == "__main__":
    parser = command.parser("scaling", __doc__)
    parser.add_argument("--batches", type=command.positive, nargs="+", help="other batches to time")
    parser.add_argument("--batch", type=command.positive, help="the usual batch; by default imagine.batch")
    command.main(parser, measure, describe)
