"""The tables of `docs/performance.md`, from the benchmarks' JSON in `experiments/results/benchmarks`."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.command import ranged
from tokwm_jax.runs import work
from tokwm_jax.runs.config import resolve

FOLDER = Path(__file__).parent / "results" / "benchmarks"
Table = tuple[list[str], list[list[Any]]]


def _every(benchmark: str) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in sorted(FOLDER.glob(f"{benchmark}-*.json"))]


def _on_cpu(result: dict[str, Any]) -> bool:
    return result["setup"]["device"] == "cpu"


def _hardware(result: dict[str, Any]) -> str:
    setup = result["setup"]
    cores = "one core" if setup["cores"] == 1 else f"{setup['cores']} cores"
    return f"{setup['processor']}, {cores}" if _on_cpu(result) else setup["device"]


def _share(row: dict[str, Any]) -> str:
    return ranged(row["matmul_fraction"], ".0%")


def _row(result: dict[str, Any], command: str, timed: dict[str, Any], steps: int = 1) -> list[str]:
    """`steps` are the imagined steps in each item that was timed."""
    setup = result["setup"]
    games = f" --config.games={setup['games']}" if "games" in setup else ""
    rates = {name: steps * rate for name, rate in timed["per_s"].items()}
    typed = f"`{command} --config {setup['config']}{games}`"
    return [typed, _hardware(result), ranged(rates, ",.0f"), _share(timed)]


def speed() -> Table:
    """A row for each published timing of imagination on a CPU."""
    rows = []
    for found in filter(_on_cpu, _every("online")):
        rows.append(["A whole iteration", *_row(found, "online", found["imagined"])])
    for found in filter(_on_cpu, _every("imagination")):
        for name, timed in found["rows"].items():
            rows.append([name[0].upper() + name[1:], *_row(found, "imagination", timed, timed["horizon"])])
    header = ["What is timed", "`python -m benchmarks.`", "Processor"]
    return [*header, "Imagined steps a second", "Of the matmul rate"], rows


def accelerator_speed() -> Table:
    """A row for each published timing on an accelerator."""
    rows = []

    def add(result: dict[str, Any], label: str, timed: dict[str, Any], steps: int = 0) -> None:
        """`steps` are the imagined steps in each item that was timed."""
        imagined = f"{steps * timed['per_s']['median']:,.0f}" if steps else ""
        rate = f"{timed['gflop'] / timed['ms']['median']:,.1f}"
        rows.append(
            [_hardware(result), f"`{result['setup']['config']}`", label, ranged(timed["ms"]), imagined, rate]
        )

    for found in itertools.filterfalse(_on_cpu, _every("accelerator")):
        horizon = found["setup"]["horizon"]
        for name, part in found["parts"].items():
            group, _, which = name.partition("/")
            if group == "imagination" and "ms" in part:
                add(found, f"{which} dreams, with the policy", part, horizon)
            elif group == "steps" and "ms" in part:
                add(found, f"`{which}`, on a batch of {part['batch']}", part)
            for rival, timed in part.get("rows", {}).items():
                add(found, f"{which} dreams, {rival}", timed, horizon)
    for found in itertools.filterfalse(_on_cpu, _every("online")):
        add(found, f"A whole iteration in {found['game']}", found["imagined"], steps=1)
    return ["Device", "Preset", "What is timed", "Milliseconds", "Imagined steps a second", "TFLOP/s"], rows


def accelerator_checks(results: Sequence[dict[str, Any]] = ()) -> Table:
    """A column for each machine."""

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

    results = results or _every("accelerator")
    columns = [cells(result) for result in results]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    return ["Check", *(f"{_hardware(result)}, `{result['setup']['config']}`" for result in results)], rows


def run_cost() -> Table:
    """An estimate: the matrix work of all updates, at an assumed sustained rate."""
    counted = [work.count(resolve(preset), pretraining=True, online=True) for preset in ("gpu", "paper")]
    totals = [preset.flops or 0 for preset in counted]
    rows = [["Matrix work", *(f"{total / 1e15:,.0f} PFLOP" for total in totals)]]
    rows.append(["At 100 TFLOP/s", *(f"{total / 1e14 / 60:,.1f} minutes" for total in totals)])
    return ["", "`gpu`", "`paper`"], rows
