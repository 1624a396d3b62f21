"""The tables of the mixture's router."""

import json
import statistics
from typing import Any

from experiments.benchmark_tables import Table
from experiments.score_tables import RESULTS

FORMS = {
    "routing_accuracy": ".2%",
    "frames_to_notice": ".1f",
    "steps_of_other_experts": ",.0f",
    "expert_parameters": ",.0f",
}


def _diagnoses(study: str, arm: str) -> list[dict[str, Any]]:
    """Each seed's figures for each game, on the agent's own play."""
    paths = sorted(RESULTS.glob(f"{study}/{arm}/seed*/diagnostics.json"))
    return [json.loads(path.read_text())["agent"] for path in paths]


def routing() -> Table:
    """As means over seeds."""
    seeds, rows = _diagnoses("minatar", "mixture"), []
    for game in seeds[0]:
        figures = {name: statistics.fmean(seed[game][name] for seed in seeds) for name in FORMS}
        rows.append([game, *(format(figures[name], form) for name, form in FORMS.items())])
    return ["Game", *(f"`{name}`" for name in FORMS)], rows
