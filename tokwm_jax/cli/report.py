"""The `report` command."""

import argparse
import io
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokwm_jax.analysis import arms, comparison, formats, metrics, run_report, runs, study_tables, tables
from tokwm_jax.core.errors import InputError

log = logging.getLogger(__name__)


def run(options: argparse.Namespace) -> None:
    report(options.runs, options.json, options.out, options.cora)


def report(
    folders: Sequence[Path], as_json: bool = False, out: Path | None = None, cora: bool = False
) -> None:
    """One run in detail, or many side by side. The files are the same for both."""
    read, skipped = _read(folders)
    shown = [comparison.smoothed(run) if cora else run for run in read]
    summaries, grouped = [metrics.summarise(run) for run in shown], arms.group(shown)
    single = len(folders) == 1 and read[0].folder == folders[0]
    if as_json and out:
        raise InputError("--json writes no files, so it takes no --out")
    if as_json and single:
        print(json.dumps(summaries[0], indent=2, allow_nan=False))
        return
    compared = comparison.compare(grouped, cora)
    compared["warnings"] += skipped
    if as_json:
        print(json.dumps({"runs": summaries, **compared}, indent=2, allow_nan=False))
        return

    cells = study_tables.everything(compared)
    # The headline comes last, so that it stays on a terminal.
    text = run_report.as_text(summaries[0]) if single else formats.as_text(cells[::-1])
    print(text, flush=True)
    warnings = compared["warnings"]
    for warning in [] if single else warnings:
        log.warning("%s", tables.printable(warning))
        text += f"warning: {tables.printable(warning)}\n"
    if out is None:
        shared = Path(os.path.commonpath([folder.resolve() for folder in folders]))
        out = (folders[0] if len(folders) == 1 else shared if shared.parent != shared else Path()) / "report"
    out.mkdir(parents=True, exist_ok=True)
    pictures = _draw(out, shown[0] if single else None, grouped, compared)
    for name, content in {
        "report.txt": text,
        "report.html": formats.as_html(cells, warnings, pictures, text * single),
        "tables.tex": formats.as_latex(cells),
        "figures.csv": formats.as_csv(study_tables.records(compared)),
    }.items():
        (out / name).write_text(content, encoding="utf-8")
    log.info("Report: %s, with its tables and figures beside it", out / "report.html")


def _read(folders: Sequence[Path]) -> tuple[list[runs.RunLogs], list[str]]:
    """The runs that have evaluations, and a warning for each folder that has none."""
    found = {path.resolve(): path for folder in folders for path in arms.find(folder) or [folder]}.values()
    journals = {path: path / "evaluations.jsonl" for path in found if path.is_dir()}
    empty = [path for path, journal in journals.items() if not (journal.exists() and journal.stat().st_size)]
    # If nothing is left, reading the first says why.
    kept = [path for path in found if path not in empty] or empty
    return list(map(runs.read, kept)), [f"{path} has no evaluation yet, and is left out" for path in empty]


def _draw(
    out: Path, run: runs.RunLogs | None, grouped: arms.Arms, compared: dict[str, Any]
) -> dict[str, bytes]:
    """Saves each figure as PNG and PDF, and gives the PNGs by title."""
    from tokwm_jax.analysis import plots, study_plots  # Matplotlib is slow to import

    figures = {
        ("curves", "Learning curves"): plots.learning_curves(run) if run else study_plots.curves(grouped)
    }
    if any(arm["modes"] and len(arm["sequence"]) > 1 for arm in compared["arms"].values()):
        for name, title in {
            "forgetting": "Isolated forgetting F",
            "transfer": "Zero-shot transfer Z",
        }.items():
            figures[name, title] = study_plots.heatmaps(compared, name)
    pictures = {}
    for (name, title), figure in figures.items():
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        figure.set_layout_engine("none")  # the PDF keeps that layout
        figure.savefig(out / f"{name}.pdf")
        pictures[title] = buffer.getvalue()
        (out / f"{name}.png").write_bytes(pictures[title])
    return pictures
