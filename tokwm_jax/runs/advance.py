"""Status 75 asks for another try, so it is only for a start that got further than the last."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tokwm_jax.core.errors import InputError
from tokwm_jax.runtime import files, interrupt
from tokwm_jax.runtime.checkpoint import Checkpoints

_FINISHED = ("run.json", "pretrain/pretrained", "pretrain/data/*/manifest.json")
_STAGES = ("pretrain/checkpoints/tokenizer", "pretrain/checkpoints/model", "checkpoints/latest")


def position(folder: Path) -> list[Any]:
    """How far the run in `folder` has come, by what it has stored."""
    found: list[Any] = [sorted(folder.glob(pattern)) for pattern in _FINISHED]
    for stage in _STAGES:
        for path in Checkpoints(folder / stage).numbered()[-1:]:
            with contextlib.suppress(InputError):  # the run itself deals with a damaged one
                facts = files.read_json(path / "facts.json")
                found.append([facts.get(name) for name in ("done", "step", "evaluation_rows")])
    return found


@contextlib.contextmanager
def required(folders: Sequence[Path]) -> Iterator[None]:
    before = [position(folder) for folder in folders]
    try:
        yield
    except interrupt.Interrupted as stop:
        if stop.number == interrupt.TIME_UP and before == [position(folder) for folder in folders]:
            raise InputError(
                "--minutes ran out before anything could be saved, and would again. Nothing is lost; give "
                "enough for the start-up, one evaluation and one game's random play"
            ) from stop
        raise
