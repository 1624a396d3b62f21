"""The tables of the mixture's router: on different games, and on games that look alike."""

import json
import statistics
from typing import Any

from experiments.benchmark_tables import Table
from experiments.score_tables import RESULTS, cell, means, summaries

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


def look_alikes() -> Table:
    """Who learned from each game's play, and whose turn it is when the agent is scored."""
    rows = []
    for arm in "controls", "rewards":
        seeds, diagnoses = summaries("look_alikes", arm), _diagnoses("look_alikes", arm)
        for label, game in zip("AB", seeds[0]["games"], strict=True):
            own = [seed[game] for seed in diagnoses]
            rows.append(
                [
                    f"`{arm}`",
                    label,
                    "; ".join(str(figures["expert"]) for figures in own),
                    "; ".join(str(figures["experts_opened"]) for figures in own),
                    "; ".join(f"{figures['steps_of_other_experts']:,}" for figures in own),
                    f"{statistics.fmean(figures['routing_accuracy'] for figures in own):.1%}",
                    *(cell(means(seeds, game, score), 1) for score in ("final", "blindfolded", "random")),
                ]
            )
    header = ["Arm", "Game", "Each seed's expert", "Experts opened", "Stray steps"]
    return [*header, "Frames routed rightly", "Final score", "Blindfolded", "Random play"], rows
