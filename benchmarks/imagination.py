"""Imagined rollouts per second on one device, against its matmul rate and, where installed, PyTorch."""

import argparse
import importlib.util

import jax
import numpy as np

from benchmarks import command, timing
from benchmarks.command import Result
from benchmarks.workloads import Workloads
from tokwm_jax.core import devices
from tokwm_jax.runs.config import Config

OURS = "world model alone"
RIVALS = {"speedup_vs_torch": "PyTorch one pass", "speedup_vs_token_by_token": "PyTorch token by token"}


def measure(config: Config, options: argparse.Namespace) -> Result:
    workloads, dtype = Workloads(config), devices.compute_dtype(config.precision)
    step, work = workloads.model_alone(options.batch), workloads.work("model_alone", options.batch)
    runs: Result = {}
    checked: Result = {}
    if not options.no_torch and jax.default_backend() != "tpu" and importlib.util.find_spec("torch"):
        from benchmarks import torch_rivals

        runs, checked = torch_rivals.prepare(workloads, step)
    command.note("Compiling and timing")
    ours = step.compile()
    seconds, limits = timing.in_turns(
        {OURS: ours.run} | runs, timing.Limit(work.largest, dtype), options.rounds
    )
    rows = {name: timing.figures(seconds[name], limits, step.batch, work) for name in seconds}
    rows[OURS]["peak_mb"] = round(ours.memory / 1e6, 1)
    result = {
        "rollouts_per_s": rows[OURS]["per_s"]["median"],
        "matmul_fraction": rows[OURS]["matmul_fraction"]["median"],
    }
    for key, rival in RIVALS.items():
        if forms := [seconds[name] for name in runs if name.startswith(rival)]:
            result[key] = timing.spread(min(forms, key=np.median) / seconds[OURS])["median"]

    # The same limit: the product that fills the cache is larger, but a CPU is slower on it.
    full = workloads.with_policy(step.batch)
    work = workloads.work("with_policy", step.batch)._replace(largest=work.largest)
    rows["with the policy"] = timing.measure(full.compile(), step.batch, work, dtype, options.rounds)
    return result | checked | {"rows": rows}


def describe(result: Result) -> str:
    lines = [command.table(result["rows"]), ""]
    lines += [f"{result[key]:.2f} times the best {rival}" for key, rival in RIVALS.items() if key in result]
    if "torch" in result:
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
    command.main(parser, measure, describe)
