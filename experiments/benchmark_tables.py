"""The tables of `docs/performance.md`, from the benchmarks' JSON in `experiments/results/benchmarks`."""

import json
import math
from pathlib import Path
from typing import Any

from benchmarks.command import ranged
from tokwm_jax.runs.config import resolve

FOLDER = Path(__file__).parent / "results" / "benchmarks"
Table = tuple[list[str], list[list[Any]]]

SMALL = {
    f"`{preset}`, {label}": f"{preset}-{cores}"
    for preset in ("probe", "quick")
    for label, cores in (("1 core", "core1"), ("2 cores", "core2"))
}


def read(name: str) -> dict[str, Any]:
    return json.loads((FOLDER / f"{name}.json").read_text())


def _share(row: dict[str, Any]) -> str:
    return ranged(row["matmul_fraction"], ".0%")


def imagination(*names: str) -> Table:
    rows = [
        [label, row["batch"], ranged(row["per_s"], ",.2f"), _share(row), row.get("peak_mb", "")]
        for name in names
        for label, row in read(name)["rows"].items()
    ]
    return ["", "Batch", "Rollouts per second", "Of the matmul rate", "Peak MB"], rows


def speedups(*names: str) -> Table:
    rows = [
        [
            result["rows"]["world model alone"]["batch"],
            f"{result['rollouts_per_s']:,.1f}",
            f"{result['matmul_fraction']:.0%}",
            f"{result['speedup_vs_torch']:.2f}x",
            f"{result['speedup_vs_token_by_token']:.2f}x",
        ]
        for result in map(read, names)
    ]
    header = ["Batch", "Rollouts per second", "Of the matmul rate"]
    return [*header, "Against PyTorch, one pass", "Against PyTorch, token by token"], rows


def scaling(name: str) -> Table:
    rows = [
        [
            row["batch"],
            row["horizon"],
            ranged(row["ms"]),
            f"{row['ms']['median'] / row['batch'] / row['horizon']:.3g}",
            row["cache_mb"],
            row["peak_mb"],
        ]
        for row in sorted(read(name)["rows"].values(), key=lambda row: (row["horizon"], row["batch"]))
    ]
    return ["Batch", "Horizon", "Time, ms", "ms per imagined frame", "Cache MB", "Peak MB"], rows


def small_steps() -> Table:
    columns = [
        read(f"imagination-{name}")["rows"] | read(f"training-{name}")["rows"] for name in SMALL.values()
    ]

    def cell(row: dict[str, Any]) -> str:
        return f"{row['ms']['median']:.1f} ms, {row['matmul_fraction']['median']:.0%}"

    return ["Step", *SMALL], [[step, *(cell(column[step]) for column in columns)] for step in columns[0]]


def small_iteration() -> Table:
    columns = [read(f"training-{name}")["iteration"] for name in SMALL.values()]
    rows = [
        [phase, *(f"{column['ms'][phase]['median']:.1f}" for column in columns)] for phase in columns[0]["ms"]
    ]
    rows.append(
        [
            "(steps collected per second)",
            *(f"{column['collected_per_s']['median']:,.0f}" for column in columns),
        ]
    )
    return ["Phase, ms", *SMALL], rows


def paper_cost() -> Table:
    """An estimate: the matrix work of all updates, at assumed sustained rates."""
    config, gflop = resolve("paper"), read("flops-paper")["gflop"]
    frames = config.pretrain.steps_per_game * len(config.games) * (1 - config.pretrain.validation_share)
    rollouts = config.total_steps // (config.env.count * config.env.unroll)
    counts = {
        "tokenizer_update": math.ceil(
            config.pretrain.tokenizer.epochs * frames / config.pretrain.tokenizer.batch
        ),
        "pretraining_update": config.pretrain.model.updates,
        "model_update": rollouts * config.adapt.updates,
        "policy_update": rollouts * config.imagine.updates,
    }
    totals = {step: count * gflop[step] / 1e6 for step, count in counts.items()}

    def hours(petaflop: float) -> list[str]:
        return [f"{petaflop:,.0f}", *(f"{petaflop * 1e3 / rate / 3600:.2f}" for rate in (30, 100))]

    rows = [
        [step, f"{count:,}", f"{gflop[step]:,.0f}", *hours(totals[step])] for step, count in counts.items()
    ]
    header = ["Step", "Calls", "GFLOP each", "PFLOP in all", "Hours at 30 TFLOP/s", "Hours at 100 TFLOP/s"]
    return header, [*rows, ["all", "", "", *hours(sum(totals.values()))]]
