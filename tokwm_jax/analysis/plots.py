"""A run's learning curves."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tokwm_jax.analysis.runs import RunLogs
from tokwm_jax.analysis.tables import MODE_TITLES, printable

COLOURS = {"aware": "#0072B2", "agnostic": "#E69F00"}


def panels(games: Sequence[str], legend_rows: int = 1) -> tuple[Figure, list[Axes]]:
    """A titled panel for each game, and room for a legend below."""
    columns = min(len(games), 3)
    rows = math.ceil(len(games) / columns)
    figure = Figure(
        figsize=(max(4.2 * columns, 7.5), 3 * rows + 0.45 + 0.25 * legend_rows), layout="constrained"
    )
    for index, game in enumerate(games):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(printable(game), parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def shade_training(axes: Axes, run: RunLogs, game: str, width: float) -> None:
    for task in range(run.tasks):
        if run.games[task % len(run.games)] == game:
            axes.axvspan(task * width, (task + 1) * width, color="0.92", linewidth=0, label="being trained")


def learning_curves(run: RunLogs) -> Figure:
    games = list(dict.fromkeys(run.games))
    figure, all_axes = panels(games)
    legend: dict[str, Artist] = {}
    for axes, game in zip(all_axes, games, strict=True):
        _draw_game(axes, run, game)
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    figure.legend(list(legend.values()), list(legend), loc="outside lower center", ncols=6, frameon=False)
    return figure


def _draw_game(axes: Axes, run: RunLogs, game: str) -> None:
    steps = run.config["steps_per_game"]
    shade_training(axes, run, game, steps)
    for mode, colour in COLOURS.items():
        if rows := run.select(game, mode):
            step, mean, error = np.array([(row.step, row.mean, row.error or 0) for row in rows]).T
            style = "o-" if mode == "aware" else ".--"
            axes.plot(step, mean, style, color=colour, markersize=4, label=MODE_TITLES[mode], clip_on=False)
            axes.fill_between(step, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
    for mode, style in {"random": ":", "held": "-."}.items():
        for row in run.select(game, mode)[:1]:
            axes.axhline(row.mean, color="0.3", linestyle=style, linewidth=1, label=mode)
    for row in run.select(game, "blindfolded"):
        axes.errorbar(
            row.step, row.mean, row.error, fmt="x", color="black", label="blindfolded", clip_on=False
        )
    axes.set(xlim=(0, steps * run.tasks), xlabel="online steps", ylabel="return (band: standard error)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
