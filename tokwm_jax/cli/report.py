"""The `report` command."""

import argparse
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from tokwm_jax.analysis import (
    arms,
    comparison,
    conventions,
    discovery,
    formats,
    metrics,
    published,
    run_records,
    run_report,
    runs,
    study_tables,
    tables,
)
from tokwm_jax.analysis.cora import smoothed
from tokwm_jax.core.errors import InputError
from tokwm_jax.runtime import shipped

log = logging.getLogger(__name__)


def run(options: argparse.Namespace) -> None:
    report(options.runs, options.json, options.out, options.cora, options.label)


def report(
    folders: Sequence[Path],
    as_json: bool = False,
    out: Path | None = None,
    cora: bool = False,
    labels: Sequence[str] = (),
) -> None:
    """One run in detail, or many side by side. The files are the same for both. `labels` are NAME=TEXT."""
    if as_json and out:
        raise InputError("--json writes no files, so it takes no --out")
    read, skipped = _read([published.folder(folder) for folder in folders])
    shown = [smoothed(run) if cora else run for run in read]
    grouped = arms.group(shown)
    compared = comparison.compare(grouped, cora, arms.labels(grouped, labels))
    warnings = compared["warnings"] = compared["warnings"] + skipped
    summaries = [metrics.summarise(run) | {"cora": cora} for run in shown]
    single = len(folders) == 1 and read[0].folder == folders[0]
    if as_json:
        content = summaries[0] | {"warnings": warnings} if single else {"runs": summaries, **compared}
        print(json.dumps(content, indent=2, allow_nan=False))
        return

    cells = study_tables.everything(compared)
    # The headline comes last, so that it stays on a terminal.
    text = (
        run_report.as_text(summaries[0], compared["games"], cora) if single else formats.as_text(cells[::-1])
    )
    print(text, flush=True)
    for warning in warnings:
        log.warning("%s", tables.printable(warning))
    if out is None:
        own = [shipped.writable(x) for x in folders if not published.is_named(x)] or [Path()]
        shared = Path(os.path.commonpath([folder.resolve() for folder in own]))
        out = (own[0] if len(own) == 1 else shared if shared.parent != shared else Path()) / "report"
    out.mkdir(parents=True, exist_ok=True)

    from tokwm_jax.analysis import drawing  # Matplotlib is slow to import

    pictures = drawing.write(out, grouped, compared, single)
    for name, written in {
        "report.txt": text + "".join(f"warning: {tables.printable(warning)}\n" for warning in warnings),
        "report.html": formats.as_html(cells, warnings, pictures, text * single),
        "tables.tex": formats.as_latex(cells),
        "figures.csv": formats.as_csv(conventions.marked(study_tables.records(compared), compared)),
        "runs.csv": formats.as_csv(conventions.marked(run_records.records(grouped, cora), compared)),
    }.items():
        (out / name).write_text(written, encoding="utf-8")
    log.info("Report: %s, with its tables and figures beside it", out / "report.html")


def _read(folders: Sequence[Path]) -> tuple[list[runs.RunLogs], list[str]]:
    """The runs that have evaluations, and a warning for each folder that is left out."""
    found: dict[Path, Path] = {}
    notes = []
    for folder in folders:
        below, left_out = discovery.search(folder)
        notes += left_out
        for path in below or [folder]:
            if (first := found.setdefault(path.resolve(), path)).absolute() != path.absolute():
                notes.append(f"{path} leads back to {first}, and is left out")
    journals = {path: path / "evaluations.jsonl" for path in found.values() if path.is_dir()}
    empty = [path for path, journal in journals.items() if not (journal.exists() and journal.stat().st_size)]
    notes += [f"{path} has no evaluation yet, and is left out" for path in empty]
    # If nothing is left, reading the first says why.
    kept = [path for path in found.values() if path not in empty] or empty
    return list(map(runs.read, kept)), list(dict.fromkeys(notes))
