"""Table 4 and its matrices, for any arms, as `report --json` prints them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tokwm_jax.analysis import completeness, conventions, metrics
from tokwm_jax.analysis.aggregate import interquartile, mean, over_seeds
from tokwm_jax.analysis.arms import Arms, Labels, labels, warnings
from tokwm_jax.analysis.cora import warnings as cora_warnings
from tokwm_jax.analysis.runs import CONTROLS, RunLogs
from tokwm_jax.analysis.tables import MODE_TITLES
from tokwm_jax.core import scores

Ranges = dict[str, tuple[float, float]]  # each game's worst and best mean return

UNTRAINED = ("random", "start", "final")  # the scores of a game that is never trained on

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
    """Only on Atari, and for an arm that bears the name of a row, so that no variant is taken for it."""
    if not set(run.games) <= set(scores.RANDOM_AND_HUMAN):
        return None
    name = name.rpartition("/")[2]
    return QUOTED.get((name, mode)) if run.config.get("agent") == name.replace("no_lora", "tokwm") else None


def _cut_games(arms: Arms) -> list[str]:
    """Those whose just-trained or final score, in any run, is mostly of episodes that a time limit cut."""
    found: dict[str, None] = {}
    for run in (run for runs in arms.values() for run in runs):
        for row in run.evaluations:
            if row.boundary and row.tasks_done and row.mode in run.modes and row.game in run.games:
                just_trained = run.games[(row.tasks_done - 1) % len(run.games)] == row.game
                if (just_trained or not row.tasks_done % len(run.games)) and scores.cut_short(
                    row.game, row.cut
                ):
                    found[row.game] = None
    return list(found)


def _ranges(arms: Arms) -> Ranges:
    """Of the games that have a place in a mean over games."""
    seen: dict[str, list[float]] = {game: [] for runs in arms.values() for run in runs for game in run.games}
    cut = _cut_games(arms)
    for row in (row for runs in arms.values() for run in runs for row in run.evaluations):
        seen.get(row.game, []).append(row.mean)
    return {
        game: (min(means, default=0), max(means, default=0))
        for game, means in seen.items()
        if game not in cut
    }


def _normalised(returns: Mapping[str, float | None], scale: Ranges) -> list[float]:
    """Of the games that have a return and a scale. `scale` is for those without reference scores."""
    found = []
    for game, score in returns.items():
        if score is None or game not in scale:
            continue
        known, (worst, best) = scores.normalised(game, score), scale[game]
        if known is not None:
            found.append(known)
        elif best > worst:
            found.append((score - worst) / (best - worst))
    return found


def _returns(run: RunLogs, found: Mapping[str, Any], cycles: range) -> dict[str, dict[str, float | None]]:
    """Each game's, just after its training in the first of `cycles`, and at the end of the last."""
    rows, length = dict(zip(dict.fromkeys(run.games), found["returns"], strict=True)), len(run.games)
    return {
        "just_trained": {
            game: row[cycles.start * length + run.games.index(game) + 1] for game, row in rows.items()
        },
        "final": {game: row[cycles.stop * length] for game, row in rows.items()},
    }


def _scores(returns: Sequence[Mapping[str, Any]], scale: Ranges, lineages: Sequence[str]) -> dict[str, Any]:
    return {
        when: over_seeds((mean(_normalised(seed[when], scale)) for seed in returns), lineages)
        for when in returns[0]
    }


def _changes(seeds: Sequence[Mapping[str, Any]], name: str, lineages: Sequence[str]) -> dict[str, Any]:
    """F or Z and its matrix, from the cells that every seed has."""
    matrices = np.array([seed[f"{name}_matrix"]["cells"] for seed in seeds], float)
    shared = ~np.isnan(matrices).any(0)
    cells: metrics.Matrix = np.where(shared, matrices.mean(0), np.array(None)).tolist()
    return {
        name: over_seeds((mean(matrix[shared].tolist()) for matrix in matrices), lineages),
        f"{name}_matrix": metrics.margins(cells),
    }


def _mode(runs: Sequence[RunLogs], mode: str, scale: Ranges, pooled: bool) -> dict[str, Any]:
    """`runs` are alike, as `completeness.counted` gives them."""
    seeds = [metrics.summarise_mode(run, mode, runs if pooled else [run]) for run in runs]
    lineages = [run.lineage for run in runs]
    cycles = range(runs[0].config["cycles"])
    returns = [_returns(runs[0], seed, cycles) for seed in seeds]
    by_cycle = []
    for cycle in cycles:
        own = [seed["by_cycle"][cycle] for seed in seeds]
        by_cycle.append(
            _scores([_returns(runs[0], seed, cycles[cycle : cycle + 1]) for seed in seeds], scale, lineages)
            | {"worst_drop": over_seeds((seed["worst_drop"] for seed in own), lineages)}
            | _changes(own, "forgetting", lineages)
        )
    return {
        **_scores(returns, scale, lineages),
        "worst_drop": over_seeds((seed["worst_drop"] for seed in seeds), lineages),
        **_changes(seeds, "forgetting", lineages),
        **_changes(seeds, "transfer", lineages),
        "final_iqm": interquartile(
            np.array([_normalised(seed["final"], scale) for seed in returns]), lineages
        ),
        "scores": {
            game: {when: over_seeds((seed[when][game] for seed in returns), lineages) for when in returns[0]}
            for game in returns[0]["final"]
        },
        "by_cycle": by_cycle,
    }


def _arm(name: str, first: RunLogs, runs: Sequence[RunLogs], scale: Ranges, cora: bool) -> dict[str, Any]:
    results = [metrics.summarise(run)["scores"] for run in runs]
    untrained = {game: [metrics.untrained_scores(run, game) for run in runs] for game in first.untrained}
    lineages = [run.lineage for run in runs]
    return {
        "agent": first.config.get("agent"),
        "seeds": [run.config.get("seed") for run in runs],
        "independent_seeds": len(set(lineages)),
        "sequence": first.games,
        "online_steps": first.boundaries[-1],
        "pretraining_steps": first.offline_steps,
        "training_seconds": mean(run.training_seconds for run in runs),
        "pretrained_on_its_games": bool(
            first.pretrained and set(first.pretrained["games"]) & set(first.games)
        ),
        "controls": {
            game: {
                control: over_seeds(((seed[game][control] or {}).get("mean") for seed in results), lineages)
                for control in CONTROLS
            }
            for game in first.games
        },
        "untrained": {
            game: {
                when: over_seeds(((seed[when] or {}).get("mean") for seed in seeds), lineages)
                for when in UNTRAINED
            }
            for game, seeds in untrained.items()
        },
        "modes": {
            mode: _mode(runs, mode, scale, cora) | {"quoted": quoted(name, first, mode)}
            for mode in (first.modes if runs else ())
        },
    }


def _omissions(arms: Arms, scale: Ranges, pooled: bool, called: Mapping[str, str]) -> Iterator[str]:
    """The games that a mean over games leaves out, for want of anything to divide by."""
    for game in dict.fromkeys(game for runs in arms.values() for run in runs for game in run.games):
        players = {name: runs for name, runs in arms.items() if runs and game in runs[0].games}
        worst, best = scale.get(game, (0, 0))
        if worst == best and scores.normalised(game, 0) is None:
            yield (
                f"every evaluation of {game} ties at {best:g}, so it has no scale, and the scores averaged "
                "over games leave it out"
            )
        unscored = [
            called[name] + (f" ({MODE_TITLES[mode]})" if len(runs[0].modes) > 1 else "")
            for name, runs in players.items()
            for mode in runs[0].modes
            if len(set(runs[0].games)) > 1
            and not all(metrics.peak(runs if pooled else [run], game, mode) for run in runs)
        ]
        if unscored:
            yield (
                f"{game} scores 0 throughout a run of {', '.join(unscored)}, so it has no normaliser there, "
                "and F and Z leave it out of every seed"
            )


def compare(arms: Arms, cora: bool = False, called: Labels | None = None) -> dict[str, Any]:
    """With `cora`, the runs are smoothed ones, and an arm's seeds share the normaliser of F and Z."""
    (counted, left_out), scale, called = completeness.counted(arms), _ranges(arms), called or labels(arms)
    results = {
        name: _arm(name, (counted[name] or runs)[0], counted[name], scale, cora)
        | {"label": called.arms[name], "smoke": any(run.is_smoke for run in runs)}
        for name, runs in arms.items()
    }
    omissions = [
        f"a time limit cut most episodes of {game}, so it has no human-normalised score, and the scores "
        "averaged over games leave it out"
        for game in _cut_games(arms)
    ]
    omissions += _omissions(counted, scale, cora, called.arms)
    notes = [*warnings(arms), *left_out, *omissions, *(cora_warnings(arms) if cora else ())]
    if tests := [name for name, arm in results.items() if arm["smoke"]]:
        notes.insert(0, f"the settings of {', '.join(tests)} are a smoke test's. {conventions.SMOKE}")
    return {
        "cora": cora,
        "smoke": bool(tests),
        "arms": results,
        "games": called.games,
        "omissions": omissions,
        "warnings": notes,
    }
