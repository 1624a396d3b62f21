"""Each training step on its own, and a whole online iteration, split by phase, in the first game."""

import argparse

import jax

from benchmarks import command, iteration, timing
from benchmarks.command import Result
from benchmarks.workloads import Workloads, compiled
from tokwm_jax.core import devices
from tokwm_jax.runs import plan
from tokwm_jax.runs.config import Config

STEPS = ("act", "tokenize", "tokenizer_update", "pretraining_update", "model_update", "policy_update")


def time_step(workloads: Workloads, name: str, rounds: int) -> Result:
    step, work = workloads.step(name), workloads.work(name)
    if step.parallel:  # the limit is one device's
        work = work._replace(flops=work.flops // jax.device_count())
    dtype = devices.compute_dtype(workloads.config.precision)
    return timing.measure(compiled(step), step.batch, work, dtype, rounds)


def measure(config: Config, options: argparse.Namespace) -> Result:
    plan.check_batches(config, pretraining=True, online=True)
    workloads = Workloads(config)
    result: Result = {"rows": {}}
    for name in options.only:
        command.note(f"Timing {name}")
        if name == "iteration":
            result[name] = iteration.measure(workloads, 10 * options.rounds)
        elif name in workloads.timed:
            result["rows"][name] = time_step(workloads, name, options.rounds)
    return result


def describe(result: Result) -> str:
    parts = [command.table(result["rows"])] if result["rows"] else []
    if whole := result.get("iteration"):
        parts.append(iteration.describe(whole))
    return "\n\n".join(parts)


if __name__ == "__main__":
    parser = command.parser("training", __doc__)
    every = (*STEPS, "iteration")
    parser.add_argument("--only", nargs="+", choices=every, default=every, help="time these and no others")
    command.main(parser, measure, describe)
