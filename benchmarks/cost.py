"""Each training step's matrix work in GFLOP. Nothing runs, so any machine can count any preset."""

import argparse

from benchmarks import command
from benchmarks.command import Result
from tokwm_jax.runs import work
from tokwm_jax.runs.config import Config


def measure(config: Config, options: argparse.Namespace) -> Result:
    return {"gflop": {name: float(f"{flops / 1e9:.7g}") for name, flops in work.step_flops(config).items()}}


def describe(result: Result) -> str:
    lines = [f"{name:<20}{gflop:>14,.3f}" for name, gflop in result["gflop"].items()]
    return "\n".join(lines) or "This agent has no compiled step that the package knows of."


if __name__ == "__main__":
    command.main(command.parser("cost", __doc__), measure, describe)
