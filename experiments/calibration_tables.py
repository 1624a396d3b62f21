"""The tables of the runs in `experiments/results/calibration`: one seed of each CPU preset."""

import json
from pathlib import Path
from typing import Any

from experiments.benchmark_tables import Table

FOLDER = Path(__file__).parent / "results" / "calibration"


def _read(preset: str, name: str) -> dict[str, Any]:
    return json.loads((FOLDER / preset / "seed0" / f"{name}.json").read_text())


def rates() -> Table:
    def ratio(figures: dict[str, Any], head: str) -> str:
        real = figures[f"{head}_rate_real"]
        return f"{figures[f'{head}_rate_predicted'] / real:.2f}" if real else "never happens"

    rows = []
    for preset in "probe", "laptop":
        found = _read(preset, "diagnostics")
        for game, own in found["agent"].items():
            ratios = [
                ratio(figures, head)
                for figures in (own, found["random"][game])
                for head in ("reward", "done")
            ]
            rows.append([game, *ratios, round(own["done_rate_real"] * own["transitions"])])
    header = [
        "Rewards, own play",
        "Terminations, own play",
        "Rewards, random play",
        "Terminations, random play",
    ]
    return ["Game", *header, "Terminations seen in own play"], rows


def seconds() -> Table:
    phases, rows = ("pretraining", "training", "evaluation"), []
    for preset in "quick", "laptop":
        spent = _read(preset, "run")["seconds"]
        share = spent["evaluation"] / sum(spent.values())
        rows.append([f"`{preset}`", *(f"{spent[phase] / 60:.1f}" for phase in phases), f"{share:.0%}"])
    return ["Preset", *(f"{phase.capitalize()}, minutes" for phase in phases), "Evaluation's share"], rows
