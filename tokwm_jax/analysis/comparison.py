"""Table 4 and its matrices, for any arms, as `report --json` prints them."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from tokwm_jax.analysis import metrics
from tokwm_jax.analysis.aggregate import interquartile, over_seeds
from tokwm_jax.analysis.arms import Arms, warnings
from tokwm_jax.analysis.runs import CONTROLS, MODES, RunLogs
from tokwm_jax.core import scores

CORA_WINDOW = 20
Ranges = dict[str, tuple[float, float]]  # each game's worst and best mean return

# F and Z as the paper prints them: Table 4, and the means of Tables 6, 8, 10 and 12 for no_lora.
QUOTED = {
    ("impala", "agnostic"): ("0.23 ± 0.01", "0.01 ± 0.00"),
    ("ewc", "agnostic"): ("0.03 ± 0.03", "0.01 ± 0.02"),
    ("online_ewc", "agnostic"): ("0.16 ± 0.01", "0.00 ± 0.00"),
    ("progress_compress", "agnostic"): ("0.18 ± 0.01", "0.00 ± 0.01"),
    ("clear", "agnostic"): ("0.07 ± 0.01", "0.00 ± 0.00"),
    ("tokwm", "aware"): ("-0.08 ± 0.01", "0.02 ± 0.01"),
    ("tokwm", "agnostic"): ("0.00 ± 0.01", "-0.06 ± 0.01"),
    ("no_lora", "aware"): ("-0.01", "-0.08"),
    ("no_lora", "agnostic"): ("-0.04", "-0.03"),
}


def quoted(name: str, run: RunLogs, mode: str) -> tuple[str, str] | None:
    """Only for an arm that bears the name of a row, so that a variant is not taken for the method."""
    name = name.rpartition("/")[2]
    return QUOTED.get((name, mode)) if run.config.get("agent") == name.replace("no_lora", "tokwm") else None


def smoothed(run: RunLogs) -> RunLogs:
    """CORA's returns: each is the mean of its game's and mode's last 20 evaluations."""
    rows = []
    for row in run.evaluations:
        recent = [other.mean for other in run.select(row.game, row.mode) if other.step <= row.step]
        rows.append(
            row._replace(returns=[statistics.fmean(recent[-CORA_WINDOW:])]) if row.mode in MODES else row
        )
    return run._replace(evaluations=rows)


def _figures(
    run: RunLogs, summary: dict[str, Any], mode: str, peers: Sequence[RunLogs], scale: Ranges
) -> Any:
    """One finished run's. `scale` is for the games that have no reference scores."""
    found, games = summary["modes"][mode], summary["games"]
    raw: dict[str, dict[str, float | None]] = {"just_trained": {}, "final": {}}
    drops = []
    for game, row in zip(games, found["returns"], strict=True):
        trained, *later = row[run.games.index(game) + 1 :]
        raw["just_trained"][game], raw["final"][game] = trained, row[-1]
        if trained is not None and (peak := metrics.peak(peers, game, mode)):
            drops += [(trained - score) / peak for score in later if score is not None]

    def normalised(game: str, score: float | None) -> float | None:
        if score is None:
            return None
        known, (worst, best) = scores.normalised(game, score), scale[game]
        return (score - worst) / (best - worst) if known is None and best > worst else known

    columns = {name: [normalised(*pair) for pair in scored.items()] for name, scored in raw.items()}
    return {
        **{name: metrics.mean(column) for name, column in columns.items()},
        **{name: found[name] for name in ("forgetting", "transfer")},
        "worst_drop": max(drops, default=None),
        "raw": raw,
        "finals": [score for score in columns["final"] if score is not None],
    }


def _mode(runs: Sequence[RunLogs], mode: str, scale: Ranges, pooled: bool) -> dict[str, Any]:
    peers = [runs if pooled else [run] for run in runs]
    summaries = list(map(metrics.summarise, runs, peers))
    figures = [
        _figures(run, summary, mode, own, scale)
        for run, summary, own in zip(runs, summaries, peers, strict=True)
    ]
    names = ("just_trained", "final", "worst_drop", "forgetting", "transfer")
    result: dict[str, Any] = {name: over_seeds(each[name] for each in figures) for name in names}
    result["final_iqm"] = interquartile(np.array([each["finals"] for each in figures]))
    result["scores"] = {
        game: {name: over_seeds(each["raw"][name][game] for each in figures) for name in names[:2]}
        for game in summaries[0]["games"]
    }
    for name in ("forgetting_matrix", "transfer_matrix"):
        matrices = [summary["modes"][mode][name]["cells"] for summary in summaries]
        cells = [list(map(metrics.mean, zip(*rows, strict=True))) for rows in zip(*matrices, strict=True)]
        result[name] = metrics.margins(cells)
    return result


def compare(arms: Arms, cora: bool = False) -> dict[str, Any]:
    """With `cora`, the runs are `smoothed` ones, and an arm's seeds share the normaliser of F and Z."""
    seen: dict[str, list[float]] = {game: [] for runs in arms.values() for run in runs for game in run.games}
    for row in (row for runs in arms.values() for run in runs for row in run.evaluations):
        seen[row.game].append(row.mean)
    scale = {game: (min(means, default=0), max(means, default=0)) for game, means in seen.items()}
    results, notes = {}, list(warnings(arms))
    for name, runs in arms.items():
        counted: list[RunLogs] = []
        summaries: list[dict[str, Any]] = []
        for run in runs:
            summary = metrics.summarise(run)
            modes = set(summary["modes"])
            if not summary["finished"]:
                notes.append(f"{run.folder} is unfinished, at step {summary['last_step']:,}, and is left out")
            elif counted and (run.games, modes) != (counted[0].games, set(summaries[0]["modes"])):
                notes.append(
                    f"{run.folder} has other games or modes than the rest of {name}, and is left out"
                )
            else:
                counted.append(run)
                summaries.append(summary)
        first = (counted or runs)[0]
        unstated = None if first.config.get("agent") == "tokwm" else 0
        results[name] = {
            "agent": first.config.get("agent"),
            "seeds": [run.config.get("seed") for run in counted],
            "sequence": first.games,
            "online_steps": first.config["steps_per_game"] * first.tasks,
            "pretraining_steps": first.pretrained["steps"] if first.pretrained else unstated,
            "pretrained_on_its_games": bool(
                first.pretrained and set(first.pretrained["games"]) & set(first.games)
            ),
            "controls": {
                game: {
                    control: over_seeds(
                        (each["scores"][game][control] or {}).get("mean") for each in summaries
                    )
                    for control in CONTROLS
                }
                for game in first.games
            },
            "modes": {
                mode: _mode(counted, mode, scale, cora) | {"quoted": quoted(name, first, mode)}
                for mode in (summaries[0]["modes"] if counted else ())
            },
        }
    return {"cora": cora, "arms": results, "warnings": notes}
