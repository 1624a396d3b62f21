"""A comparison's figures: curves with seed bands, and the matrices of Tables 5-12 as heatmaps."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from tokwm_jax.analysis import figure_data, metrics, plots, study_tables, style
from tokwm_jax.analysis.arms import Arms, Labels, labels
from tokwm_jax.analysis.tables import number

CELL_WIDTH, CELL_HEIGHT = 0.225, 0.14  # the inches that a cell's number needs
TALLEST = 7  # inches of panels that a page holds, with their names and a caption


def curves(arms: Arms, width: float = style.PAGE, stamp: str = "", called: Labels | None = None) -> Figure:
    shown, called = figure_data.drawn(arms), called or labels(arms)
    everyone = [run for runs in shown.values() for run in runs]
    games = list(dict.fromkeys(game for run in everyone for game in run.games))
    figure = plots.panels([called.games[game] for game in games], width)
    kinds = itertools.cycle(itertools.product(("-", "--", ":", "-."), style.COLOURS))
    looks: list[dict[str, Any]] = [
        {"linestyle": dashes, "color": colour, "linewidth": 0.8}
        for dashes, colour in itertools.islice(kinds, len(shown))
    ]
    looks[0] |= {"linewidth": 1.5, "zorder": 3}
    for axes, game in zip(figure.axes, games, strict=True):
        player = next(run for run in everyone if game in run.games)
        plots.shade_training(axes, player, game, range(player.tasks + 1))
        unit = plots.unit_for(axes, everyone, game)
        for runs, look in zip(shown.values(), looks, strict=True):
            points = [(at.games_trained, at.mean, at.half_width) for at in figure_data.curve(runs, game)]
            plots.draw_curve(axes, points, unit, **look)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.margins(x=0)
    names = [called.arms[name] for name in shown]
    style.add_legend(figure, [Line2D([], [], **look) for look in looks], names)
    style.add_footer(figure, "games trained (grey: this one; band: 95% interval)", stamp)
    return figure


class Heatmap(NamedTuple):
    title: str
    games: list[str]
    trained: list[str]
    cells: np.ndarray


def _heatmaps(comparison: Mapping[str, Any], name: str, cycle: int) -> list[Heatmap]:
    """Without the rows and columns in which the sequence allows no cell."""
    found = []
    for label, arm, figures in study_tables.rows_of(comparison):
        sequence, matrix = arm["sequence"], figure_data.matrix(figures, name, cycle)
        games = list(dict.fromkeys(sequence))
        applies = np.array(metrics.applicable(sequence, name, cycle))
        if matrix and applies.any():
            rows, columns = np.flatnonzero(applies.any(1)), np.flatnonzero(applies.any(0))
            cells = np.array(matrix["cells"], float)[np.ix_(rows, columns)]
            called = comparison["games"]
            names = [called[games[row]] for row in rows], [called[sequence[column]] for column in columns]
            found.append(Heatmap(f"{label}: {number(matrix['mean'])}", *names, cells))
    return found


def _draw(axes: Axes, cells: np.ndarray, colours: ScalarMappable, numbered: bool) -> None:
    low, high = colours.get_clim()
    axes.pcolormesh(cells, cmap=colours.cmap, vmin=low, vmax=high)
    axes.invert_yaxis()
    axes.spines[:].set_color("0.7")
    axes.tick_params(length=0)
    for row, column in np.argwhere(~np.isnan(cells)) if numbered else ():
        colour = "white" if abs(cells[row, column]) > 0.6 * high else "black"
        text = number(cells[row, column])
        axes.text(column + 0.5, row + 0.53, text, ha="center", va="center", size=5.5, color=colour)


def heatmaps(
    comparison: Mapping[str, Any], name: str, width: float = style.PAGE, stamp: str = "", cycle: int = 0
) -> Figure:
    """`name` is "forgetting" or "transfer". Red is bad in both, and each title ends in the mean."""
    maps = _heatmaps(comparison, name, cycle)
    ticks = {game: style.wrapped(game, 0.9, 6) for each in maps for game in each.games + each.trained}
    tick_width = max(style.inches(tick, 6) for tick in ticks.values()) + 0.1
    tick_height = max(CELL_HEIGHT, 0.8 * style.height(list(ticks.values())))
    # Panels with the same games name them once, at the figure's edge.
    alike = all((each.games, each.trained) == (maps[0].games, maps[0].trained) for each in maps)
    down, across = np.max([each.cells.shape for each in maps], axis=0).tolist()
    room, gap = width - 0.05 - tick_width * alike, 0.09 + tick_width * (not alike)
    fitting = int(room / (max(across * CELL_WIDTH, 1.1) + gap))
    # Where the page's height forces narrower panels, colours alone show the cells.
    forced = min(math.ceil(len(maps) * (down * tick_height + 0.3) / TALLEST), int(room / (0.6 + gap)))
    rows = math.ceil(len(maps) / max(1, fitting, forced))
    columns = math.ceil(len(maps) / rows)
    panel_width = room / columns - gap
    title_size = 5.5 if forced > fitting else 7  # or wrapped titles take the height that was saved
    titles = [style.wrapped(each.title, panel_width, title_size) for each in maps]
    panel_height = max(down * tick_height, min(0.4 * panel_width, 0.3 * down)) + 0.1
    above = sum(style.height(titles[at : at + columns], title_size) for at in range(0, len(maps), columns))
    # Names stand upright where they cannot lie side by side.
    upright = tick_width > panel_width / across
    below = (tick_width if upright else tick_height) * (1 if alike else rows)
    figure = Figure(figsize=(width, rows * panel_height + above + below + 0.4), layout="constrained")

    limit = max(np.nanmax(np.abs(each.cells), initial=1) for each in maps)  # returns below 0 reach up to 2
    colours = ScalarMappable(Normalize(-limit, limit), "RdBu_r" if name == "forgetting" else "RdBu")
    for index, (each, title) in enumerate(zip(maps, titles, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1, xticks=[], yticks=[])
        _draw(axes, each.cells, colours, numbered=panel_width / across >= CELL_WIDTH)
        axes.set_title(title, parse_math=False, size=title_size)
        if not alike or index % columns == 0:
            names = [ticks[game] for game in each.games]
            axes.set_yticks(np.arange(len(names)) + 0.5, names, parse_math=False)
        if not alike or index // columns == rows - 1:
            names = [ticks[game] for game in each.trained]
            axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90 * upright, parse_math=False)
    figure.colorbar(
        colours, ax=figure.axes, location="bottom", shrink=0.6, aspect=width * 7, fraction=0.5, pad=0.02
    )
    which = f" in cycle {cycle + 1}" if study_tables.cycles_in(comparison) > 1 else ""
    meaning = f"{study_tables.FIGURES[name]}{which} on the row's game, from training on the column's"
    style.add_footer(figure, f"{meaning} (title: mean)", stamp)
    return figure
