"""The tables of the Atari studies."""

import statistics

import numpy as np

from experiments.benchmark_tables import Table
from experiments.score_tables import Seeds, against_controls, cell, each_seed, means, starred, summaries
from tokwm_jax.core import scores
from tokwm_jax.core.statistics import above

# What each is called, and where its logs are.
AGENTS = {
    "Dreams (`laptop`)": ("atari", "tokwm"),
    "Real play alone": ("atari", "real"),
    "`tracks`": ("tracks", "tokwm"),
    "CLEAR": ("atari", "clear"),
    "IMPALA": ("atari", "impala"),
}


def dreams(with_seeds: bool) -> Table:
    """Each game just after its training, beside the three controls."""
    ours, real, rows = summaries("atari"), summaries("atari", "real"), []
    for game in ours[0]["games"]:
        own, played = means(ours, game, "just_trained"), means(real, game, "just_trained")
        rows.append([game, *against_controls(ours, game, 0), starred(played, 0, above(own, played))])
        rows[-1] += [each_seed(ours, game, 0)] if with_seeds else []
    header = ["Game", "Dreams", "Floor", "Blindfolded", "Real play alone"]
    return header + (["Each seed's dreams"] if with_seeds else []), rows


def more() -> Table:
    seeds = summaries("atari_more", "dreams")
    rows = [[game, *against_controls(seeds, game), each_seed(seeds, game)] for game in seeds[0]["games"]]
    return ["Game", "Dreams", "Floor", "Blindfolded", "Each seed"], rows


def _of_human(seeds: Seeds, stage: str) -> list[list[float]]:
    """[seeds, games]. An episode that the time limit cut counts with what it had scored by then."""
    games = seeds[0]["games"]
    return [
        [scores.normalised(game, seed["scores"][game][stage]["mean"]) or 0.0 for game in games]
        for seed in seeds
    ]


def finals() -> Table:
    """Each agent after the last game, and its scores on the scale from random play to a human."""
    rows = []
    for label, place in AGENTS.items():
        seeds = summaries(*place)
        games, final = seeds[0]["games"], _of_human(seeds, "final")
        rows.append(
            [
                label,
                str(len(seeds)),
                *(f"{statistics.fmean(means(seeds, game, 'final')):,.0f}" for game in games),
                cell(list(map(statistics.fmean, final)), 2),
                cell(list(map(statistics.median, final)), 2),
                cell(list(map(statistics.fmean, _of_human(seeds, "blindfolded"))), 2),
            ]
        )
    return ["Agent", "Seeds", *games, "Mean", "Median", "Mean, blindfolded"], rows


THREE = {"lora": "One LoRA, one policy", "experts": "An expert for each game"}


def three() -> Table:
    """Each game just after its training, beside its controls, and after the last game."""
    rows = []
    for arm, label in THREE.items():
        seeds = summaries("atari_three", arm)
        for game in seeds[0]["games"]:
            scored = *against_controls(seeds, game, 0), cell(means(seeds, game, "final"), 0)
            rows.append([label, game, *scored, each_seed(seeds, game, 0)])
    header = ["Design", "Game", "Just trained", "Floor", "Blindfolded", "After the last game"]
    return [*header, "Each seed, just trained"], rows


def three_changes() -> Table:
    """The paper's F and Z, beside the mean returns at the start and after each game."""
    rows = []
    for arm, label in THREE.items():
        seeds = summaries("atari_three", arm)
        for mode, told in ("aware", "Yes"), ("agnostic", "No"):
            own = [seed["modes"][mode] for seed in seeds]
            returns = np.mean([seed["returns"] for seed in own], 0)
            courses = ["; ".join(f"{score:,.0f}" for score in game) for game in returns]
            changes = [cell([seed[name] for seed in own], 2) for name in ("forgetting", "transfer")]
            rows.append([label, told, *courses, *changes])
    return ["Design", "Task id", *seeds[0]["games"], "F", "Z"], rows
