"""The tables of `docs/tuning.md`, from the logs of runs on tuning seeds."""

import json
import statistics
from pathlib import Path
from typing import Any

from experiments.benchmark_tables import Table
from tokwm_jax.analysis import metrics, runs, tables
from tokwm_jax.core import scores
from tokwm_jax.runtime import imports

FOLDER = Path(__file__).parent / "results"


def _arms(study: str) -> dict[str, dict[str, Any]]:
    """Each arm's one run, in the study's order."""
    defined = imports.call(FOLDER.parent / f"{study}.py", "get_study", "study")
    (seed,) = defined["seeds"]
    return {
        arm: metrics.summarise(runs.read(FOLDER / study / arm / f"seed{seed}")) for arm in defined["arms"]
    }


def learned(study: str) -> Table:
    """Each game's just-trained score, and its controls if they were played."""
    arms = _arms(study)
    first = next(iter(arms.values()))["scores"]
    names = {"just_trained": "", "blindfolded": ", blindfolded", "random": ", random"}
    columns = [(game, name) for game in first for name in names if first[game][name]]
    cell = "{mean:,.0f} ± {standard_error:,.0f}".format_map
    rows = [
        [f"`{arm}`", *(cell(run["scores"][game][name]) for game, name in columns)]
        for arm, run in arms.items()
    ]
    return ["Arm", *(game + names[name] for game, name in columns)], rows


def retained(study: str, digits: int) -> Table:
    """The last column is the mean share of a game's best score: the best possible, or else the best shown."""
    arms, rows, times = _arms(study), [], ("just_trained", "final")
    best = {
        game: max(run["scores"][game][when]["mean"] for run in arms.values() for when in times)
        for game in next(iter(arms.values()))["games"]
    }
    for arm, run in arms.items():
        cells = [
            " → ".join(tables.number(game[when]["mean"], digits) for when in times)
            for game in run["scores"].values()
        ]
        final = statistics.fmean(
            run["scores"][game]["final"]["mean"] / scores.PROBE_BEST.get(game, best[game]) for game in best
        )
        rows.append([f"`{arm}`", *cells, tables.number(final, 2)])
    return ["Arm", *best, "Final"], rows


def prototypes() -> Table:
    folder, rows = FOLDER / "atari_tuning", []
    for name, description in json.loads((folder / "trials.json").read_text()).items():
        run, cells = runs.read(folder / name), []
        for game in dict.fromkeys(run.games):
            own = [row for row in run.select(game, "aware") if row.tasks_done]
            if trained := [row for row in own if run.games[row.tasks_done - 1] == game]:
                row, blind = trained[-1], run.select(game, "blindfolded")
                steps = run.games[: row.tasks_done].count(game) * run.config["steps_per_game"]
                cell = f"{game} after {steps // 1000}k: {row.mean:,.0f} ± {row.error:,.0f}"
                cell += f" ({blind[-1].mean:,.0f})" if blind else ""
                cells.append(cell + f", at the end {own[-1].mean:,.0f}" * (own[-1] != row))
        scored = "{episodes} x {max_steps:,}".format_map(run.config["evaluation"])
        rows.append([f"`{name}`", description, scored, "<br>".join(cells)])
    return ["Trial", "Settings", "Episodes x step limit", "Score (blindfolded)"], rows
