"""Copies finished logs into the repository: `python -m experiments.publish runs/studies/atari atari`."""

import shutil
import sys
from pathlib import Path

from experiments.document import RESULTS

FILES = ("config.json", "evaluations.jsonl", "run.json")
DIAGNOSES = ("diagnostics/latest/diagnostics.json", "diagnostics/forgetting.json")  # if they were made


def publish(study: Path, target: Path) -> list[Path]:
    finished = [path.parent for path in sorted(study.glob("*/seed*/run.json"))]
    for run in finished:
        (folder := target / run.relative_to(study)).mkdir(parents=True, exist_ok=True)
        for name in FILES:
            shutil.copyfile(run / name, folder / name)
        for path in filter(Path.exists, (run / name for name in DIAGNOSES)):
            shutil.copyfile(path, folder / path.name)
    return finished


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    print(f"Copied {len(publish(Path(sys.argv[1]), RESULTS / sys.argv[2]))} runs; now run `make docs`")
