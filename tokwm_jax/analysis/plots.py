"""A run's learning curves, and the panels that a study's share with them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from tokwm_jax.analysis import style
from tokwm_jax.analysis.arms import Labels
from tokwm_jax.analysis.runs import RunLogs
from tokwm_jax.analysis.tables import HUGE, MODE_TITLES

COLOURS = dict(zip(MODE_TITLES, style.COLOURS, strict=False))


def panels(games: Sequence[str], width: float) -> Figure:
    """A titled panel for each game."""
    most = max(int(width / 1.6), 1)
    rows = math.ceil(len(games) / most)
    columns = math.ceil(len(games) / rows)
    titles = [style.wrapped(game, width / columns - 0.7) for game in games]
    tall = min(0.62 * width / columns, 1.6) + 0.1 + style.height(titles)
    figure = Figure(figsize=(width, rows * tall), layout="constrained")
    for index, title in enumerate(titles):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(title, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    figure.supylabel("return")
    return figure


def unit_for(axes: Axes, runs: Iterable[RunLogs], game: str) -> float:
    """What to divide a game's returns by: Matplotlib's own sums overflow near the largest float."""
    rows = (row for run in runs for row in run.evaluations if row.game == game)
    if (largest := max((abs(score) for row in rows for score in row.returns), default=0)) < HUGE:
        return 1
    unit = 10.0 ** int(math.log10(largest))
    axes.set_ylabel(f"in units of {unit:.0e}")
    return unit


def draw_curve(
    axes: Axes, points: Sequence[tuple[float, float, float | None]], unit: float, **look: Any
) -> None:
    """`points` are a time, a mean and its error."""
    scaled = [(time, mean / unit, (error or 0) / unit) for time, mean, error in points]
    time, mean, error = np.reshape(scaled, (-1, 3)).T
    axes.plot(time, mean, **look)
    axes.fill_between(time, mean - error, mean + error, color=look["color"], alpha=0.15, linewidth=0)


def shade_training(axes: Axes, run: RunLogs, game: str, edges: Sequence[float]) -> None:
    for task in range(run.tasks):
        if run.games[task % len(run.games)] == game:
            axes.axvspan(edges[task], edges[task + 1], color="0.92", linewidth=0, label="being trained")


def learning_curves(
    run: RunLogs, width: float = style.PAGE, stamp: str = "", called: Labels | None = None
) -> Figure:
    games = list(dict.fromkeys(run.games))
    figure = panels([called.games[game] for game in games] if called else games, width)
    legend: dict[str, Artist] = {}
    for axes, game in zip(figure.axes, games, strict=True):
        _draw_game(axes, run, game)
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    style.add_legend(figure, list(legend.values()), list(legend))
    style.add_footer(figure, "online steps (band: standard error over episodes)", stamp)
    return figure


def _draw_game(axes: Axes, run: RunLogs, game: str) -> None:
    steps, unit = run.boundaries, unit_for(axes, [run], game)
    shade_training(axes, run, game, steps)
    for mode, colour in COLOURS.items():
        if points := [(row.step, row.mean, row.error) for row in run.select(game, mode)]:
            look = {"linestyle": "-" if mode == "aware" else "--", "linewidth": 1, "clip_on": False}
            draw_curve(axes, points, unit, color=colour, marker="o", ms=2, label=MODE_TITLES[mode], **look)
    for mode, dashes in {"random": ":", "held": "-."}.items():
        for row in run.select(game, mode)[:1]:
            axes.axhline(row.mean / unit, color="0.3", linestyle=dashes, linewidth=0.7, label=mode)
    for row in run.select(game, "blindfolded"):
        mean, error = row.mean / unit, (row.error or 0) / unit
        axes.errorbar(
            row.step, mean, error, fmt="kx", ms=4, linewidth=0.7, label="blindfolded", clip_on=False
        )
    axes.set_xlim(0, steps[-1])
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
