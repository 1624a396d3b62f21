"""How the world model's imagination grows with the batch, and with the horizon up to ten times the usual."""

import argparse

import jax

from benchmarks import command, timing
from benchmarks.command import Result
from benchmarks.workloads import Workloads, compiled
from tokwm_jax.core import devices
from tokwm_jax.runs.config import Config


def measure(config: Config, options: argparse.Namespace) -> Result:
    workloads, dtype = Workloads(config), devices.compute_dtype(config.precision)
    usual, horizon = options.batch or config.imagine.batch, config.imagine.horizon
    batches = options.batches or sorted({1, max(usual // 16, 1), max(usual // 4, 1), usual, 4 * usual})
    sizes = [(batch, horizon) for batch in batches] + [(usual, times * horizon) for times in (1, 3, 10)]
    rows = {}
    for size in dict.fromkeys(sizes):
        name = "batch {}, horizon {}".format(*size)
        command.note(f"Timing {name}")
        step = workloads.step("model_alone", *size)
        work = workloads.work("model_alone", *size)
        row = timing.measure(compiled(step), step.batch, work, dtype, options.rounds)
        after, _ = jax.eval_shape(step.function, *step.arguments)
        cache = sum(ring.size * ring.dtype.itemsize for ring in jax.tree.leaves(after.state.rings))
        rows[name] = row | {"horizon": size[1], "cache_mb": round(cache / 1e6, 1)}
    return {"rows": rows}


if __name__ == "__main__":
    parser = command.parser("scaling", __doc__)
    parser.add_argument("--batches", type=command.positive, nargs="+", help="for the growth with the batch")
    parser.add_argument("--batch", type=command.positive, help="for the growth with the horizon")
    command.main(parser, measure, lambda result: command.table(result["rows"]))
