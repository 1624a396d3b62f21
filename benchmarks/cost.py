"""Each training step's matrix work in GFLOP. Nothing runs, so any machine can count any preset."""

import argparse

from benchmarks import command
from benchmarks.command import Result
from benchmarks.training import STEPS
from benchmarks.workloads import Workloads
from tokwm_jax.runs.config import Config


def measure(config: Config, options: argparse.Namespace) -> Result:
    workloads = Workloads(config)
    return {"gflop": {name: round(workloads.work(name).flops / 1e9, 3) for name in STEPS}}


def describe(result: Result) -> str:
    return "\n".join(f"{name:<20}{gflop:>14,.3f}" for name, gflop in result["gflop"].items())


if __name__ == "__main__":
    command.main(command.parser("cost", __doc__), measure, describe)
