"""A comparison's figures: curves with seed bands, and the matrices of Tables 5-12 as heatmaps."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tokwm_jax.analysis import plots, study_tables
from tokwm_jax.analysis.aggregate import over_seeds
from tokwm_jax.analysis.arms import Arms
from tokwm_jax.analysis.runs import MODES, RunLogs
from tokwm_jax.analysis.tables import number, printable

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#882255", "#999933", "#555555")


def _curve(runs: list[RunLogs], game: str) -> np.ndarray:
    """Step, mean and standard error over the seeds that have reached it, in the arm's first mode."""
    mode = next((mode for mode in MODES if any(run.select(game, mode) for run in runs)), MODES[0])
    scores: dict[int, list[float]] = {}
    for row in (row for run in runs for row in run.select(game, mode)):
        scores.setdefault(row.step, []).append(row.mean)
    figures = {step: over_seeds(scores[step]) for step in sorted(scores)}
    rows = [(step, figure["mean"], figure["standard_error"] or 0) for step, figure in figures.items()]
    return np.reshape(rows, (-1, 3)).T


def curves(arms: Arms) -> Figure:
    """Time is counted in games, so that arms with different budgets line up."""
    games = list(dict.fromkeys(game for runs in arms.values() for run in runs for game in run.games))
    figure, panels = plots.panels(games, legend_rows=math.ceil(len(arms) / 4))
    looks: dict[str, Any] = dict(zip(arms, itertools.cycle(itertools.product(("-", "--", ":"), COLOURS))))
    for axes, game in zip(panels, games, strict=True):
        plots.shade_training(
            axes, next(run for runs in arms.values() for run in runs if game in run.games), game, 1
        )
        for name, runs in arms.items():
            (step, mean, error), (style, colour) = _curve(runs, game), looks[name]
            time = step / runs[0].config["steps_per_game"]
            axes.plot(time, mean, style, color=colour, linewidth=1.4)
            axes.fill_between(time, mean - error, mean + error, color=colour, alpha=0.15, linewidth=0)
        axes.set(xlabel="games trained (grey: this one)", ylabel="return (band: error over seeds)")
        axes.margins(x=0)
    handles = [Line2D([], [], linestyle=style, color=colour) for style, colour in looks.values()]
    legend = figure.legend(handles, ["arm"] * len(arms), loc="outside lower center", ncols=4, frameon=False)
    for text, name in zip(legend.get_texts(), arms, strict=True):
        # Set afterwards, because a legend hides labels that start with an underscore.
        text.set(text=printable(name), parse_math=False)
    return figure


def heatmaps(comparison: Mapping[str, Any], name: str) -> Figure:
    """`name` is "forgetting" or "transfer". Red is bad in both."""
    shown = list(study_tables.rows_of(comparison))
    columns = min(len(shown), 3)
    rows, side = math.ceil(len(shown) / columns), max(len(arm["sequence"]) for _, arm, _ in shown)
    size = (columns * (1.9 + 0.42 * side) + 1, rows * (1.6 + 0.3 * side))
    figure, letter = Figure(figsize=size, layout="constrained"), study_tables.FIGURES[name]
    for index, (label, arm, figures) in enumerate(shown):
        axes, matrix = figure.add_subplot(rows, columns, index + 1), figures[f"{name}_matrix"]
        cells = np.array(matrix["cells"], float)
        image = axes.imshow(cells, cmap="RdBu_r" if letter == "F" else "RdBu", vmin=-1, vmax=1, aspect="auto")
        for row, column in np.argwhere(~np.isnan(cells)):
            colour = "white" if abs(cells[row, column]) > 0.6 else "black"
            axes.text(column, row, number(cells[row, column]), ha="center", va="center", size=8, color=colour)
        trained = list(map(printable, arm["sequence"]))
        axes.set_xticks(range(len(trained)), trained, rotation=40, ha="right", size=8, parse_math=False)
        axes.set_yticks(range(len(cells)), list(dict.fromkeys(trained)), size=8, parse_math=False)
        axes.set_title(f"{printable(label)}\nmean {number(matrix['mean'])}", size=10, parse_math=False)
    figure.colorbar(
        image, ax=figure.axes, label=f"{letter} on the row's game, from the column's", aspect=20 * rows
    )
    return figure
