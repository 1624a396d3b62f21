"""The one thing to run on a new machine: is the arithmetic right, and how fast is each part of a run?

The results are written after each part. A part that fails is recorded, and the others go on.
"""

import argparse
import functools
import re
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import jax

from benchmarks import checks, command, imagination, iteration, training
from benchmarks.command import Result
from benchmarks.workloads import Workloads
from tokwm_jax.core import devices
from tokwm_jax.runs import plan
from tokwm_jax.runs.config import Config
from tokwm_jax.runtime import files

# In the order in which they run. PyTorch comes last, because its compiler is the slowest and least sure.
GROUPS = ("imagination", "cudnn", "bfloat16", "steps", "iteration", "torch")


def parts(config: Config, options: argparse.Namespace) -> dict[str, Callable[[], Result]]:
    """By "GROUP" or "GROUP/PART"."""
    workloads, rounds, usual = Workloads(config), options.rounds, config.imagine.batch
    batches = list(dict.fromkeys([usual, *(options.batches or (max(usual // 4, 1), 4 * usual))]))

    def dream(batch: int) -> Result:
        row = imagination.with_policy(workloads, batch, rounds)
        return row | {"imagined_steps_per_s": round(row["per_s"]["median"] * config.imagine.horizon, 1)}

    def beside_torch(batch: int) -> Result:
        if not imagination.has_torch(workloads):
            return {"skipped": "it needs PyTorch, and the paper's networks"}
        return imagination.model_alone(workloads, batch, rounds, torch=True, token_by_token=False)

    def cudnn() -> Result:
        if not devices.is_ampere_or_later():
            return {"skipped": "it needs an NVIDIA GPU, Ampere or later"}
        return {"checks": checks.cudnn(config)}

    def each(group: str, measure: Callable[..., Result], names: list) -> dict[str, Callable[[], Result]]:
        return {f"{group}/{name}": functools.partial(measure, name) for name in names}

    every = {
        **each("imagination", dream, batches),
        "cudnn": cudnn,
        "bfloat16": lambda: {"checks": checks.bfloat16(config)},
        **each("steps", lambda name: training.time_step(workloads, name, rounds), workloads.timed),
        "iteration": lambda: iteration.measure(workloads, 2 * rounds),
        **each("torch", beside_torch, batches),
    }
    return {name: part for name, part in every.items() if name.partition("/")[0] in options.only}


def summary(config: Config, found: dict[str, Result]) -> Result:
    """The headline figures. One whose part has not run, or has failed, is None."""
    usual = config.imagine.batch
    shares = [
        part["matmul_fraction"]["median"]
        for name, part in found.items()
        if name.startswith("imagination/") and "error" not in part
    ]
    waiting = found.get("iteration", {}).get("host_wait_fraction")

    def wrong(part: Result) -> bool:
        return "error" in part or not all(check["agrees"] for check in part.get("checks", {}).values())

    return {
        "platform": jax.default_backend(),
        "imagined_steps_per_s": found.get(f"imagination/{usual}", {}).get("imagined_steps_per_s"),
        "best_matmul_fraction": max(shares, default=None),
        "speedup_vs_torch": found.get(f"torch/{usual}", {}).get("speedup_vs_torch"),
        "host_wait_fraction": waiting and waiting["median"],
        "seconds": round(sum(part["seconds"] for part in found.values()), 1),
        "failed": [name for name, part in found.items() if wrong(part)],
        "parts": found,
    }


def measure(config: Config, options: argparse.Namespace) -> Result:
    plan.check_batches(config, pretraining=True, online=True)
    device = re.sub(r"\W+", "-", jax.devices()[0].device_kind.lower())
    path: Path = options.out or Path("runs") / f"accelerator-{device}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    # With --only, several short jobs can fill one file.
    earlier = files.read_json(path) if path.exists() and set(options.only) != set(GROUPS) else {}
    found = earlier["parts"] if earlier.get("setup") == options.setup else {}
    for name, part in parts(config, options).items():
        command.note(f"Running {name}")
        began = time.monotonic()
        try:
            found[name] = part()
        except Exception as error:
            command.note(traceback.format_exc())
            found[name] = {"error": f"{type(error).__name__}: {error}"[:500]}
        found[name]["seconds"] = round(time.monotonic() - began, 1)
        files.write_json(path, {"setup": options.setup, **summary(config, found)})
    command.note(f"Written to {path}")
    return summary(config, found)


def describe(result: Result) -> str:
    found, lines = result["parts"], []
    for name, part in found.items():
        if reason := part.get("error") or part.get("skipped"):
            lines.append(f"{name}: {'failed' if 'error' in part else 'skipped'}: {reason}")
        for check, figures in part.get("checks", {}).items():
            lines.append(f"{name}, {check}: " + ", ".join(f"{key} {value}" for key, value in figures.items()))
    timed = {name: part for name, part in found.items() if "per_s" in part}
    timed |= {
        f"{name}: {label}": row for name, part in found.items() for label, row in part.get("rows", {}).items()
    }
    blocks = ["\n".join(lines), command.table(timed) if timed else ""]
    if "ms" in found.get("iteration", {}):
        blocks.append(iteration.describe(found["iteration"]))
    blocks.append("\n".join(f"{name}: {value}" for name, value in result.items() if name != "parts"))
    return "\n\n".join(filter(None, blocks))


if __name__ == "__main__":
    parser = command.parser("accelerator", __doc__, preset="paper")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS, help="run these and no others")
    parser.add_argument(
        "--batches",
        type=command.positive,
        nargs="+",
        help="beside imagine.batch; by default a quarter and 4x",
    )
    parser.add_argument("--out", type=Path, help="the JSON file; by default runs/accelerator-DEVICE.json")
    parser.set_defaults(rounds=3)
    command.main(parser, measure, describe)
