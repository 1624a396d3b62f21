"""Writes a report's figures: each as PNG, as PDF for a page and for a column, and as CSV."""

import functools
import io
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure

from tokwm_jax.analysis import conventions, figure_data, formats, plots, study_plots, study_tables, style
from tokwm_jax.analysis.arms import Arms, Labels


class Chart(NamedTuple):
    name: str
    title: str
    draw: Callable[[float, str], Figure]  # given its width and its stamp
    records: list[list[Any]]


def charts(arms: Arms, comparison: Mapping[str, Any], single: bool) -> Iterator[Chart]:
    called = Labels({name: arm["label"] for name, arm in comparison["arms"].items()}, comparison["games"])
    if single:
        [(name, [run])] = arms.items()
        draw = functools.partial(plots.learning_curves, run, called=called)
        yield Chart("curves", "Learning curves", draw, figure_data.run_records(name, run))
    else:
        draw = functools.partial(study_plots.curves, arms, called=called)
        yield Chart("curves", "Learning curves", draw, figure_data.curve_records(arms))
    shown = [figures for _, arm, figures in study_tables.rows_of(comparison) if len(set(arm["sequence"])) > 1]
    cycles = max((len(figures["by_cycle"]) for figures in shown), default=0)
    for name, title, count in [
        ("forgetting", "Isolated forgetting F", cycles),
        ("transfer", "Zero-shot transfer Z", min(cycles, 1)),
    ]:
        for cycle in range(count):
            yield Chart(
                f"{name}_cycle{cycle + 1}" if cycle else name,
                f"{title}, cycle {cycle + 1}" if count > 1 else title,
                functools.partial(study_plots.heatmaps, comparison, name, cycle=cycle),
                figure_data.matrix_records(comparison, name, cycle),
            )


def write(out: Path, arms: Arms, comparison: Mapping[str, Any], single: bool) -> dict[str, bytes]:
    """Gives the PNGs by title."""
    pictures, stamp = {}, conventions.stamp(comparison)
    with matplotlib.style.context(style.PRINT):
        for name, title, draw, records in charts(arms, comparison, single):
            figure = draw(style.PAGE, stamp)
            figure.savefig(buffer := io.BytesIO(), format="png", dpi=200)
            figure.set_layout_engine("none")  # the PDF keeps that layout
            figure.savefig(out / f"{name}.pdf")
            draw(style.COLUMN, stamp).savefig(out / f"{name}_column.pdf")
            pictures[title] = buffer.getvalue()
            (out / f"{name}.png").write_bytes(pictures[title])
            data = formats.as_csv(conventions.marked(records, comparison))
            (out / f"{name}.csv").write_text(data, encoding="utf-8")
    return pictures
