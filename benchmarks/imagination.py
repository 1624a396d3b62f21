"""Imagined rollouts per second on one device, against its matmul rate and, where installed, PyTorch."""

import argparse
import importlib.util

import jax
import numpy as np

from benchmarks import command, scaling, timing
from benchmarks.command import Result
from benchmarks.workloads import Workloads, compiled
from tokwm_jax.core import devices
from tokwm_jax.models.paper.family import PaperFamily
from tokwm_jax.runs.config import Config

OURS = "world model alone"
RIVALS = {"speedup_vs_torch": "PyTorch one pass", "speedup_vs_token_by_token": "PyTorch token by token"}


def has_torch(workloads: Workloads) -> bool:
    """Only the paper's networks have a rival."""
    is_papers = isinstance(workloads.networks.family, PaperFamily)
    return is_papers and jax.default_backend() != "tpu" and importlib.util.find_spec("torch") is not None


def model_alone(
    workloads: Workloads, batch: int | None, rounds: int, torch: bool, token_by_token: bool = True
) -> Result:
    step, work = workloads.step("model_alone", batch), workloads.work("model_alone", batch)
    dtype = devices.compute_dtype(workloads.config.precision)
    runs: Result = {}
    checked: Result = {}
    if torch:
        from benchmarks import torch_rivals

        runs, checked = torch_rivals.prepare(workloads, step, token_by_token)
        checked["matmul_vs_torch"] = torch_rivals.product_ratio(work.largest, dtype)
    command.note("Compiling and timing")
    ours, limit = compiled(step), timing.Limit(work.largest, dtype)
    seconds, limits = timing.in_turns({OURS: ours.run} | runs, limit, rounds)
    rows = {name: timing.figures(seconds[name], limits, step.batch, work) for name in seconds}
    rows[OURS]["peak_mb"] = round(ours.memory / 1e6, 1)
    result = {
        "rollouts_per_s": rows[OURS]["per_s"]["median"],
        "matmul_fraction": rows[OURS]["matmul_fraction"]["median"],
    }
    for key, rival in RIVALS.items():
        if forms := [seconds[name] for name in runs if name.startswith(rival)]:
            result[key] = timing.spread(min(forms, key=np.median) / seconds[OURS])["median"]
    return result | checked | {"rows": rows}


def with_policy(workloads: Workloads, batch: int | None, rounds: int) -> Result:
    # The model's own limit: the product that fills the cache is larger, but a CPU is slower on it.
    work = workloads.work("with_policy", batch)._replace(largest=workloads.work("model_alone", batch).largest)
    step, dtype = workloads.step("with_policy", batch), devices.compute_dtype(workloads.config.precision)
    return timing.measure(compiled(step), step.batch, work, dtype, rounds)


def measure(config: Config, options: argparse.Namespace) -> Result:
    workloads = Workloads(config)
    torch = has_torch(workloads) and not options.no_torch
    result = model_alone(workloads, options.batch, options.rounds, torch)
    result["rows"]["with the policy"] = with_policy(workloads, options.batch, options.rounds)
    for row in result["rows"].values():
        row["horizon"] = config.imagine.horizon
    if not options.no_growth:
        result["growth"] = scaling.grown(workloads, options.batch, rounds=1)["growth"]
    return result


def describe(result: Result) -> str:
    lines = [command.table(result["rows"]), "", *scaling.describe_growth(result)]
    lines += [f"{result[key]:.2f} times the best {rival}" for key, rival in RIVALS.items() if key in result]
    if "torch" in result:
        lines.append(
            f"{result['matmul_vs_torch']:.2f} times PyTorch's rate on the largest matrix product alone"
        )
        lines.append(
            f"Logits differ from PyTorch {result['torch']}'s by {result['logit_error']:.1e} of their norm"
        )
    return "\n".join(lines).strip()


if __name__ == "__main__":
    parser = command.parser("imagination", __doc__)
    parser.add_argument("--batch", type=command.positive, help="rollouts at once; by default imagine.batch")
    parser.add_argument(
        "--no-torch", action="store_true", help="skip PyTorch, which takes minutes to compile"
    )
    parser.add_argument("--no-growth", action="store_true", help="skip ten times the batch and the horizon")
    command.main(parser, measure, describe)
