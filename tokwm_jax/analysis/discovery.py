"""Finding the runs below a folder, and naming what looks like a run and cannot be read as one."""

import re
from collections import deque
from pathlib import Path


def is_seed(folder: Path) -> bool:
    return bool(re.fullmatch(r"seed\d+", folder.name))


def _looks_like_a_run(folder: Path, entries: list[Path]) -> bool:
    names = {entry.name for entry in entries}
    holds_others = any(entry.is_dir() and entry.name != "pretrain" for entry in entries)
    return bool(names & {"evaluations.jsonl", "run.json"}) or (is_seed(folder) and not holds_others)


def search(root: Path) -> tuple[list[Path], list[str]]:
    """`root` if it is a run, or else the runs below it; and a warning for each place that is left out."""
    if (root / "config.json").exists():
        return [root], []
    found, notes, waiting = [], [], deque([root] if root.is_dir() else [])
    visited: dict[Path, Path] = {}
    while waiting:
        folder = waiting.popleft()
        if not folder.exists():
            notes.append(f"{folder} is a link that leads nowhere, and is left out")
            continue
        if (real := folder.resolve()) in visited or real in root.resolve().parents:
            notes.append(f"{folder} leads back to {visited.get(real, real)}, and is left out")
            continue
        visited[real] = folder
        try:
            entries = sorted(folder.iterdir())
        except PermissionError:
            notes.append(f"{folder} may not be read, and is left out")
            continue
        if (folder / "config.json").exists():
            if folder.name != "pretrain":
                found.append(folder)
            continue
        if _looks_like_a_run(folder, entries):
            notes.append(f"{folder} has no config.json, and is left out")
            entries = [entry for entry in entries if entry.name != "hosts"]  # its other hosts are no runs
        # Links wait until last, so that a folder is known by its own name where it has one.
        waiting.extend(entry for entry in entries if entry.is_symlink() and not entry.is_file())
        waiting.extendleft(entry for entry in entries if entry.is_dir() and not entry.is_symlink())
    return sorted(found), sorted(notes)
