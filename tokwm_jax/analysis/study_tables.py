"""A comparison's tables, as cells that any format can show."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tokwm_jax.analysis import conventions
from tokwm_jax.analysis.aggregate import FEWEST_FOR_IQM, half_width, mean
from tokwm_jax.analysis.arms import precedence
from tokwm_jax.analysis.tables import MODE_TITLES, UNDEFINED, digits_for, number
from tokwm_jax.core import scores

FIGURES = {
    "just_trained": "Just trained",
    "final": "Final",
    "worst_drop": "Worst drop",
    "forgetting": "F",
    "transfer": "Z",
}
BY_CYCLE = ("just_trained", "final", "worst_drop", "forgetting")
ERRORS = "Mean ± Student's 95% interval over seeds, where there are several."
QUOTED = ["Paper's F (quoted)", "Paper's Z (quoted)"]


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    key: str = ""  # by which LaTeX refers to it


def estimate(figure: Mapping[str, Any], digits: int | None = 2) -> str:
    """Mean ± its interval over seeds. With no `digits`, as many as a raw score needs."""
    if figure["mean"] is None:
        return UNDEFINED
    digits = digits_for(figure["mean"]) if digits is None else digits
    error = half_width(figure)
    return number(figure["mean"], digits) + ("" if error is None else f" ± {number(error, digits)}")


def arms_of(comparison: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    return sorted(comparison["arms"].items(), key=lambda pair: precedence(pair[0], pair[1]["agent"]))


def rows_of(comparison: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """The label, arm and figures of each arm in each of its modes."""
    for _, arm in arms_of(comparison):
        for mode, figures in arm["modes"].items():
            which = f", {MODE_TITLES[mode]}" if len(arm["modes"]) > 1 else ""
            yield arm["label"] + which, arm, figures


def cycles_in(comparison: Mapping[str, Any]) -> int:
    return max((len(figures["by_cycle"]) for _, _, figures in rows_of(comparison)), default=0)


def _scales(comparison: Mapping[str, Any]) -> str:
    others = "0 and 1 are the worst and best seen here on a game without reference scores"
    games = [game for arm in comparison["arms"].values() for game in arm["sequence"]]
    return "; ".join(sorted({scores.scale(game) or others for game in games}))


def _omissions(comparison: Mapping[str, Any]) -> str:
    return "".join(f" Note: {omission}." for omission in comparison["omissions"])


def blindfolded(arm: Mapping[str, Any]) -> str:
    """Only if every game has both a blindfolded score and reference scores."""
    found = [
        None if (blind := own["blindfolded"]["mean"]) is None else scores.normalised(game, blind)
        for game, own in arm["controls"].items()
    ]
    return "-" if None in found else number(mean(found))


def ranking(comparison: Mapping[str, Any]) -> Table:
    """A row for each arm, in its first mode, with the best final score on top."""
    arms = [(arm, next(iter(arm["modes"].values()))) for _, arm in arms_of(comparison) if arm["modes"]]
    arms.sort(key=lambda pair: math.inf if (final := pair[1]["final"]["mean"]) is None else -final)
    rows = []
    for arm, figures in arms:
        steps, seconds = arm["pretraining_steps"], arm["training_seconds"]
        rows.append(
            [
                arm["label"],
                str(arm["independent_seeds"]),
                estimate(figures["final"]),
                estimate(arm["modes"]["agnostic"]["final"]) if "agnostic" in arm["modes"] else "-",
                estimate(figures["just_trained"]),
                "-" if comparison["omissions"] else blindfolded(arm),
                estimate(figures["forgetting"]),
                number(None if steps is None else steps + arm["online_steps"], 0),
                "-" if seconds is None else number(seconds / 60, 1),
            ]
        )
    header = [
        "Arm",
        "Seeds",
        "Final",
        "Final, no id",
        "Just trained",
        "Blindfolded",
        "F",
        "Real steps",
        "Minutes",
    ]
    note = (
        f"{ERRORS} Scores are normalised and averaged over games: {_scales(comparison)}. Final is after the "
        "last game, and just trained is after each game's own training. An arm that can use the task id is "
        "given it, except under 'no id'. A blindfolded agent sees recordings in the place of its screen. "
        "F above 0 is forgetting. Minutes are those of online training, on whatever machine ran it."
    )
    return Table("Scores, the best first", header, rows, note + _omissions(comparison), "ranking")


def headline(comparison: Mapping[str, Any]) -> Table:
    rows = [
        [
            label,
            str(arm["independent_seeds"]),
            *(estimate(figures[name]) for name in FIGURES),
            *(figures["quoted"] or "--"),
        ]
        for label, arm, figures in rows_of(comparison)
    ]
    note = (
        f"{ERRORS} Scores are normalised and averaged over games: {_scales(comparison)}. "
        "The worst drop is any game's largest fall from its just-trained score, on F's scale. An agent that "
        "learns nothing also has F near 0."
    )
    if any(figures["quoted"] for _, _, figures in rows_of(comparison)):
        note += " Quoted figures are the paper's, under other protocols and budgets: they are no"
        note += " like-for-like comparison, and their ± is the paper's own."
    if seen := [arm["label"] for _, arm in arms_of(comparison) if arm["pretrained_on_its_games"]]:
        note += f" Z is not strictly zero-shot for {', '.join(seen)}, whose pretraining saw these games."
    if cycles_in(comparison) > 1:
        note += " Just trained, F and Z are of the first cycle."
    header = ["Arm", "Seeds", *FIGURES.values(), *QUOTED]
    note += _omissions(comparison)
    return Table("Table 4: scores, forgetting and transfer", header, rows, note, "headline")


def by_cycle(comparison: Mapping[str, Any]) -> Table:
    rows = [
        [label, str(cycle), *(estimate(own[name]) for name in BY_CYCLE)]
        for label, _, figures in rows_of(comparison)
        for cycle, own in enumerate(figures["by_cycle"], 1)
    ]
    note = (
        f"{ERRORS} Final is at the cycle's end, and a drop is from the game's latest training. After the "
        f"first cycle, F covers every game but the one being trained.{_omissions(comparison)}"
    )
    return Table("Each cycle", ["Arm", "Cycle", *(FIGURES[name] for name in BY_CYCLE)], rows, note, "cycles")


def cost(comparison: Mapping[str, Any]) -> Table:
    rows = []
    for label, arm, figures in rows_of(comparison):
        steps, iqm = (arm["pretraining_steps"], arm["online_steps"]), figures["final_iqm"]
        interval = " to ".join(map(number, iqm["interval"])) if iqm["interval"] else "-"
        counts = (number(count, 0) for count in (*steps, None if None in steps else sum(steps)))
        rows.append([label, *counts, number(iqm["mean"]), interval])
    header = ["Arm", "Pretraining steps", "Online steps", "All steps", "Final IQM", "95% interval"]
    note = (
        f"The interquartile mean is over seeds and games, and has an interval from {FEWEST_FOR_IQM} seeds on."
    )
    note += _omissions(comparison)
    return Table("Cost, and the final score's interquartile mean", header, rows, note, "cost")


def returns(comparison: Mapping[str, Any], when: str) -> Table:
    games = list(dict.fromkeys(game for arm in comparison["arms"].values() for game in arm["sequence"]))
    rows = [
        [
            label,
            *(
                estimate(figures["scores"][game][when], None) if game in arm["sequence"] else "-"
                for game in games
            ),
        ]
        for label, arm, figures in rows_of(comparison)
    ]
    for _, arm in arms_of(comparison) if when == "just_trained" else ():
        blind = [arm["controls"].get(game, {}).get("blindfolded", {"mean": None}) for game in games]
        if any(figure["mean"] is not None for figure in blind):
            rows.append([f"{arm['label']}, blindfolded", *(estimate(figure, None) for figure in blind)])
    for control in ("random", "held"):
        found = [
            [arm["controls"][game][control] for arm in comparison["arms"].values() if game in arm["sequence"]]
            for game in games
        ]
        # The controls depend on the seed and not on the agent, so the arm with most seeds speaks for all.
        best = [max(figures, key=lambda figure: figure["seeds"]) for figures in found]
        if any(figure["seeds"] for figure in best):
            rows.append([f"control: {control}", *(estimate(figure, None) for figure in best)])
    return Table(
        f"{FIGURES[when]}: mean return", ["Arm", *map(comparison["games"].get, games)], rows, ERRORS, when
    )


def untrained(comparison: Mapping[str, Any]) -> Table:
    rows = [
        [arm["label"], comparison["games"][game], *(estimate(figure, None) for figure in found.values())]
        for _, arm in arms_of(comparison)
        for game, found in arm["untrained"].items()
    ]
    header, note = ["Arm", "Game", "Random", "Start", "Final"], f"{ERRORS} There is no task id."
    return Table("Games never trained on: mean return", header, rows, note, "untrained")


def _without(table: Table, optional: Sequence[str]) -> Table:
    """Drops those of the `optional` columns that hold nothing."""
    kept = [
        index
        for index, name in enumerate(table.header)
        if name not in optional or any(row[index] != "-" for row in table.rows)
    ]
    header, *rows = ([row[index] for index in kept] for row in (table.header, *table.rows))
    return table._replace(header=header, rows=rows)


def everything(comparison: Mapping[str, Any]) -> list[Table]:
    """A table may be copied out alone, so each says if it is smoothed or a smoke test's."""
    first, cora = _without(headline(comparison), QUOTED), comparison["cora"]
    shown = [
        _without(ranking(comparison), ["Final, no id", "Blindfolded", "Minutes"]),
        first,
        *([by_cycle(comparison)] if cycles_in(comparison) > 1 else []),
        _without(cost(comparison), ["95% interval"]),
        *(returns(comparison, when) for when in ("just_trained", "final")),
        *(table for table in [untrained(comparison)] if table.rows),
    ]
    return [
        table._replace(
            note=table.note
            + (f" {conventions.sentence(cora)}" if cora or table is first else "")
            + (f" {conventions.SMOKE}" if comparison["smoke"] else "")
        )
        for table in shown
    ]


def _fields(figure: Mapping[str, Any]) -> list[Any]:
    return [figure["mean"], figure["standard_error"], figure["seeds"], *(figure["interval"] or (None, None))]


def records(comparison: Mapping[str, Any]) -> list[list[Any]]:
    """One figure a row, unrounded, under a header."""
    rows: list[list[Any]] = [
        ["arm", "mode", "figure", "game", "mean", "standard_error", "seeds", "low", "high"]
    ]
    for name, arm in arms_of(comparison):
        for game, controls in arm["controls"].items():
            rows += [
                [name, mode, "return", game, *_fields(found)]
                for mode, found in controls.items()
                if found["seeds"]
            ]
        for game, found in arm["untrained"].items():
            rows += [[name, "untrained", f"{when}_return", game, *_fields(x)] for when, x in found.items()]
        for mode, figures in arm["modes"].items():
            rows += [[name, mode, figure, "", *_fields(figures[figure])] for figure in FIGURES]
            for cycle, own in enumerate(figures["by_cycle"] if cycles_in(comparison) > 1 else (), 1):
                rows += [
                    [name, mode, f"{figure}_cycle{cycle}", "", *_fields(own[figure])] for figure in BY_CYCLE
                ]
            iqm = figures["final_iqm"]
            for suffix, value in zip(
                ("", "_low", "_high"), (iqm["mean"], *(iqm["interval"] or ())), strict=False
            ):
                rows.append(
                    [name, mode, f"final_iqm{suffix}", "", value, None, len(arm["seeds"]), None, None]
                )
            for game, own in figures["scores"].items():
                rows += [[name, mode, f"{when}_return", game, *_fields(score)] for when, score in own.items()]
            for figure in ("pretraining_steps", "online_steps"):
                rows.append([name, mode, figure, "", arm[figure], None, len(arm["seeds"]), None, None])
    return rows
