"""The tables of `docs/performance.md`, from the benchmarks' JSON in `experiments/results/benchmarks`."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.command import ranged
from tokwm_jax.runs import work
from tokwm_jax.runs.config import resolve

FOLDER = Path(__file__).parent / "results" / "benchmarks"
Table = tuple[list[str], list[list[Any]]]


def read(name: str) -> dict[str, Any]:
    return json.loads((FOLDER / f"{name}.json").read_text())


def _share(row: dict[str, Any]) -> str:
    return ranged(row["matmul_fraction"], ".0%")


def online(*names: str) -> Table:
    rows = [
        [
            found["setup"]["processor"],
            f"`{found['setup']['config']}`, {found['game']}",
            ranged(found["imagined"]["per_s"], ",.0f"),
            _share(found["imagined"]),
        ]
        for found in map(read, names)
    ]
    return ["Processor", "Preset and game", "Imagined steps a second", "Of the matmul rate"], rows


def speedups(*names: str) -> Table:
    rows = [
        [
            result["setup"]["processor"],
            result["rows"]["world model alone"]["batch"],
            f"{result['rollouts_per_s']:,.1f}",
            f"{result['matmul_fraction']:.0%}",
            f"{result['speedup_vs_torch']:.2f}x",
            f"{result['speedup_vs_token_by_token']:.2f}x",
        ]
        for result in map(read, names)
    ]
    header = ["Processor", "Batch", "Rollouts per second", "Of the matmul rate"]
    return [*header, "Against PyTorch, one pass", "Against PyTorch, token by token"], rows


def _machines() -> list[dict[str, Any]]:
    return [read(path.stem) for path in sorted(FOLDER.glob("accelerator-*.json"))]


def _machine(result: dict[str, Any]) -> str:
    setup = result["setup"]
    hardware = (
        f"{setup['processor']}, {setup['cores']} cores" if result["platform"] == "cpu" else setup["device"]
    )
    return f"{hardware}, `{setup['config']}`"


def _across(results: Sequence[dict[str, Any]], cells: Callable[[dict[str, Any]], dict[str, str]]) -> Table:
    """A column for each machine."""
    columns = [cells(result) for result in results or _machines()]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    return ["", *map(_machine, results or _machines())], rows


def accelerator_speed(results: Sequence[dict[str, Any]] = ()) -> Table:
    def cells(result: dict[str, Any]) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, part in result["parts"].items():
            label = name.partition("/")[2]
            if "imagined_steps_per_s" in part:
                rate = f"{part['imagined_steps_per_s']:,.0f} steps/s"
                found[f"Imagination with the policy, batch {label}"] = f"{rate}, {_share(part)}"
            elif "per_s" in part:
                found[f"`{label}`"] = f"{part['ms']['median']:,.1f} ms, {_share(part)}"
            elif "speedup_vs_torch" in part:
                found[f"Against PyTorch, batch {label}"] = f"{part['speedup_vs_torch']:.2f}x"
            elif "host_wait_fraction" in part:
                found["Iteration: the device waits for the host"] = ranged(part["host_wait_fraction"], ".0%")
        return found | {"The whole benchmark": f"{result['seconds'] / 60:.1f} minutes"}

    return _across(results, cells)


def accelerator_checks(results: Sequence[dict[str, Any]] = ()) -> Table:
    def verdict(check: dict[str, Any]) -> str:
        figures = ", ".join(f"{kind} {error}" for kind, error in check.items() if kind != "agrees")
        return figures if check["agrees"] else f"**wrong**: {figures}"

    def cells(result: dict[str, Any]) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, part in result["parts"].items():
            found |= {f"{name}: {label}": verdict(check) for label, check in part.get("checks", {}).items()}
            for outcome in {"error", "skipped"} & set(part):
                found[name] = f"{outcome}: {part[outcome]}"
        return {name: " ".join(text.split()).replace("|", "\\|") for name, text in found.items()}

    return _across(results, cells)


def run_cost() -> Table:
    """An estimate: the matrix work of all updates, at an assumed sustained rate."""
    counted = [work.count(resolve(preset), pretraining=True, online=True) for preset in ("gpu", "paper")]
    totals = [preset.flops or 0 for preset in counted]
    rows = [["Matrix work", *(f"{total / 1e15:,.0f} PFLOP" for total in totals)]]
    rows.append(["At 100 TFLOP/s", *(f"{total / 1e14 / 60:,.1f} minutes" for total in totals)])
    return ["", "`gpu`", "`paper`"], rows
