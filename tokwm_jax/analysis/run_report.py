"""One run's figures in detail, as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokwm_jax.analysis import conventions, metrics
from tokwm_jax.analysis.runs import CONTROLS
from tokwm_jax.analysis.tables import MODE_TITLES, number, points, printable, score, table
from tokwm_jax.core import scores


def _change_table(
    title: str, summary: Mapping[str, Any], matrix: Mapping[str, Any], name: str, cycle: int = 0
) -> str:
    """In the layout of Tables 5-12. A dash is no cell of this matrix; n/a is one that has no value."""
    sequence, rows = summary["sequence"], []
    applies = metrics.applicable(sequence, name, cycle)

    def shown(values: Sequence[float | None], flags: Sequence[bool]) -> list[str]:
        return [number(value) if flag else "-" for value, flag in zip(values, flags, strict=True)]

    for game, cells, row_mean, flags in zip(
        summary["games"], matrix["cells"], matrix["row_means"], applies, strict=True
    ):
        rows.append([summary["called"][game], *shown([*cells, row_mean], [*flags, any(flags)])])
    columns = [any(column) for column in zip(*applies, strict=True)]
    rows.append(["Avg", *shown(matrix["column_means"], columns), number(matrix["mean"])])
    return table(title, ["Game \\ trained", *map(summary["called"].get, sequence), "Avg"], rows)


def _mode_tables(summary: Mapping[str, Any], mode: str) -> list[str]:
    figures, name, games = summary["modes"][mode], MODE_TITLES[mode], summary["games"]
    called = summary["called"]
    header = ["Game \\ after", "start", *map(called.get, summary["sequence"] * summary["cycles"])]
    raw = [[called[game], *map(points, row)] for game, row in zip(games, figures["returns"], strict=True)]
    parts = [table(f"Mean return, {name}", header, raw)]
    normalised = [
        [called[game], *map(number, row)]
        for game, row in zip(games, figures["normalised"], strict=True)
        if scores.normalised(game, 0) is not None
    ]
    if normalised:
        scales = set(filter(None, map(scores.scale, games)))
        scales |= (
            {"n/a where a time limit cut most episodes"}
            if set(games) & set(scores.RANDOM_AND_HUMAN)
            else set()
        )
        parts.append(table(f"Normalised score, {name} ({'; '.join(sorted(scales))})", header, normalised))
    if len(games) > 1:
        for cycle, own in enumerate(figures["by_cycle"]):
            which = f", cycle {cycle + 1}" if summary["cycles"] > 1 else ""
            title = f"Isolated forgetting F, {name}{which} (above 0 is forgetting)"
            parts.append(_change_table(title, summary, own["forgetting_matrix"], "forgetting", cycle))
        title = f"Zero-shot transfer Z, {name} (above 0 is transfer)"
        parts.append(_change_table(title, summary, figures["transfer_matrix"], "transfer"))
    return parts


def _means(summary: Mapping[str, Any], cora: bool) -> str:
    rows = [
        [
            MODE_TITLES[mode],
            *(number(cycle["forgetting"]) for cycle in figures["by_cycle"]),
            number(figures["transfer"]),
        ]
        for mode, figures in summary["modes"].items()
    ]
    cycles = [f"F, cycle {cycle + 1}" for cycle in range(summary["cycles"])]
    title = "Means by CORA's convention" if cora else "Means"
    title += " (an agent that learns nothing also has F near 0: read them with the scores)"
    return table(title, ["Mode", *(cycles if len(cycles) > 1 else ["F"]), "Z"], rows)


def as_text(summary: Mapping[str, Any], called: Mapping[str, str], cora: bool = False) -> str:
    """The details first, so that the headline is what stays on a terminal. `called` are the games' labels."""
    summary = {**summary, "called": called}
    budgets = " / ".join(f"{steps:,}" for steps in summary["budgets"] or [summary["steps_per_game"]])
    head = [
        f"Run {summary['folder']}: agent {summary['agent']}, seed {summary['seed']}, "
        f"{budgets} steps per game, {summary['online_steps']:,} in all"
    ]
    head.append(conventions.sentence(cora))
    if summary["smoke"]:
        head.append(conventions.SMOKE)
    if not summary["finished"]:
        head.append(
            f"UNFINISHED: evaluated up to step {summary['last_step']:,}. Means cover the cells that exist."
        )
    elif summary["holes"]:
        head.append("INCOMPLETE: the log lacks a boundary evaluation. Means cover the cells that exist.")
    if pretrained := summary["pretrained"]:
        head.append(f"Pretrained on {pretrained['steps']:,} steps of {', '.join(pretrained['games'])}.")
        if later := summary["pretraining_steps"] - pretrained["steps"]:
            head.append(f"Games added later took {later:,} more steps of random play.")
        if set(pretrained["games"]) & set(summary["games"]):
            head.append("Transfer to a game seen in pretraining is not strictly zero-shot.")
    parts = ["\n".join(map(printable, head)) + "\n"]
    for mode in summary["modes"]:
        parts += _mode_tables(summary, mode)

    if untrained := summary["untrained"]:
        rows = [[called[game], *map(score, found.values())] for game, found in untrained.items()]
        parts.append(
            table("Games never trained on, task-agnostic", ["Game", "random", "start", "final"], rows)
        )
    results = summary["scores"]
    controls = [name for name in CONTROLS if any(game[name] for game in results.values())]
    columns = [*controls, "just_trained", "final"]
    rows = [
        [called[game], *(score(result[column]) for column in columns)] for game, result in results.items()
    ]
    meaning = "CORA's smoothing, but for the controls" if cora else "mean, and standard error over episodes"
    title = f"Scores, {MODE_TITLES[summary['scores_mode']]} ({meaning})"
    parts.append(table(title, ["Game", *(column.replace("_", " ") for column in columns)], rows))
    return "\n".join([*parts, _means(summary, cora)])
