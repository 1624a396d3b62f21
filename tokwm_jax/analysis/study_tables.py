"""A comparison's tables, as cells that any format can show."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tokwm_jax.analysis.tables import MODE_TITLES, UNDEFINED, digits_for, number

FIGURES = {
    "just_trained": "Just trained",
    "final": "Final",
    "worst_drop": "Worst drop",
    "forgetting": "F",
    "transfer": "Z",
}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""


def estimate(figure: Mapping[str, Any], digits: int | None = 2) -> str:
    """Mean ± standard error over seeds. With no `digits`, as many as a raw score needs."""
    if figure["mean"] is None:
        return UNDEFINED
    digits = digits_for(figure["mean"]) if digits is None else digits
    return f"{number(figure['mean'], digits)} ± {number(figure['standard_error'], digits)}"


def rows_of(comparison: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """The label, arm and figures of each arm in each of its modes."""
    for name, arm in comparison["arms"].items():
        for mode, figures in arm["modes"].items():
            yield (f"{name}, {MODE_TITLES[mode]}" if len(arm["modes"]) > 1 else name), arm, figures


def headline(comparison: Mapping[str, Any]) -> Table:
    rows = [
        [
            label,
            str(len(arm["seeds"])),
            *(estimate(figures[name]) for name in FIGURES),
            *(figures["quoted"] or "--"),
        ]
        for label, arm, figures in rows_of(comparison)
    ]
    note = (
        "Mean ± standard error over seeds. Scores are normalised and averaged over games: 0 is random and "
        "1 is human on Atari, 1 is the best possible on a probe game, and on any other 0 and 1 are the worst "
        "and best seen here. "
        "The worst drop is any game's largest fall from its just-trained score, on F's scale. An agent that "
        "learns nothing also has F near 0. Quoted figures are the paper's, on Atari, under other protocols "
        "and budgets: they are no like-for-like comparison."
    )
    if seen := [name for name, arm in comparison["arms"].items() if arm["pretrained_on_its_games"]]:
        note += f" Z is not strictly zero-shot for {', '.join(seen)}, whose pretraining saw these games."
    if comparison["cora"]:
        note += " As in CORA, returns are means of 20 evaluations, and an arm's seeds share F's normaliser."
    header = ["Arm", "Seeds", *FIGURES.values(), "Paper's F (quoted)", "Paper's Z (quoted)"]
    return Table("Table 4: scores, forgetting and transfer", header, rows, note)


def cost(comparison: Mapping[str, Any]) -> Table:
    rows = []
    for label, arm, figures in rows_of(comparison):
        steps, iqm = (arm["pretraining_steps"], arm["online_steps"]), figures["final_iqm"]
        interval = " to ".join(map(number, iqm["interval"])) if iqm["interval"] else UNDEFINED
        counts = (number(count, 0) for count in (*steps, None if None in steps else sum(steps)))
        rows.append([label, *counts, number(iqm["mean"]), interval])
    header = ["Arm", "Pretraining steps", "Online steps", "All steps", "Final IQM", "95% interval"]
    note = "The interquartile mean is over seeds and games; its interval is a bootstrap stratified by game."
    return Table("Cost, and the final score's interquartile mean", header, rows, note)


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
    for name, arm in comparison["arms"].items() if when == "just_trained" else ():
        blind = [arm["controls"].get(game, {}).get("blindfolded", {"mean": None}) for game in games]
        if any(figure["mean"] is not None for figure in blind):
            rows.append([f"{name}, blindfolded", *(estimate(figure, None) for figure in blind)])
    for control in ("random", "held"):
        found = [
            [arm["controls"][game][control] for arm in comparison["arms"].values() if game in arm["sequence"]]
            for game in games
        ]
        # The controls depend on the seed and not on the agent, so the arm with most seeds speaks for all.
        best = [max(figures, key=lambda figure: figure["seeds"]) for figures in found]
        if any(figure["seeds"] for figure in best):
            rows.append([f"control: {control}", *(estimate(figure, None) for figure in best)])
    return Table(f"{FIGURES[when]}: mean return", ["Arm", *games], rows)


def everything(comparison: Mapping[str, Any]) -> list[Table]:
    return [
        headline(comparison),
        cost(comparison),
        *(returns(comparison, when) for when in ("just_trained", "final")),
    ]


def records(comparison: Mapping[str, Any]) -> list[list[Any]]:
    """One figure a row, unrounded, under a header."""
    rows: list[list[Any]] = [["arm", "mode", "figure", "game", "mean", "standard_error", "seeds"]]
    for name, arm in comparison["arms"].items():
        for game, controls in arm["controls"].items():
            rows += [
                [name, mode, "return", game, *found.values()]
                for mode, found in controls.items()
                if found["seeds"]
            ]
        for mode, figures in arm["modes"].items():
            rows += [[name, mode, figure, "", *figures[figure].values()] for figure in FIGURES]
            iqm = figures["final_iqm"]
            for suffix, value in zip(
                ("", "_low", "_high"), (iqm["mean"], *(iqm["interval"] or ())), strict=False
            ):
                rows.append([name, mode, f"final_iqm{suffix}", "", value, None, len(arm["seeds"])])
            for game, scores in figures["scores"].items():
                rows += [
                    [name, mode, f"{when}_return", game, *score.values()] for when, score in scores.items()
                ]
            for figure in ("pretraining_steps", "online_steps"):
                rows.append([name, mode, figure, "", arm[figure], None, len(arm["seeds"])])
    return rows
