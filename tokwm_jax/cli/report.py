"""The `report` command."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokwm_jax.analysis import metrics, runs, tables

log = logging.getLogger(__name__)


def report(folders: Sequence[Path], as_json: bool = False, out: Path | None = None) -> None:
    read = [runs.read(folder) for folder in folders]
    summaries = [metrics.summarise(run) for run in read]
    if as_json:
        print(json.dumps(summaries[0] if len(read) == 1 else {"runs": summaries}, indent=2, allow_nan=False))
        return

    from tokwm_jax.analysis import plots  # Matplotlib is slow to import

    for index, (run, summary) in enumerate(zip(read, summaries, strict=True)):
        text = tables.run_report(summary)
        print(text, flush=True)
        target = (
            run.folder / "report"
            if out is None
            else out
            if len(read) == 1
            else out / f"{index + 1}_{run.folder.name}"
        )
        target.mkdir(parents=True, exist_ok=True)
        (target / "report.txt").write_text(text, encoding="utf-8")
        plots.learning_curves(run).savefig(target / "curves.png", dpi=110)
        log.info("Learning curves: %s", target / "curves.png")


def figures_table(title: str, games: Mapping[str, Mapping[str, Any]]) -> str:
    names = next(iter(games.values()))
    rows = [
        [name, *("n/a" if game[name] is None else f"{game[name]:.4g}" for game in games.values())]
        for name in names
    ]
    return tables.table(title, ["", *games], rows)
