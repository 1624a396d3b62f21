"""Weights & Biases, as a second home for what TensorBoard gets of the online stage."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.runtime import files


def library() -> ModuleType:
    try:
        import wandb
    except ImportError as error:
        raise InputError(
            'the setting wandb needs Weights & Biases: pip install "tokwm-jax[wandb]"'
        ) from error
    return wandb


class Tracker:
    def __init__(self, project: str, folder: Path, config: Mapping[str, Any]) -> None:
        """The folder keeps the run's id, so that a resume goes on in the same one."""
        wandb, path = library(), folder / "wandb.json"
        if not path.exists():
            files.write_json(path, {"id": secrets.token_hex(8)})
        name, known = "/".join(folder.resolve().parts[-2:]), files.read_json(path)["id"]
        try:
            self._run = wandb.init(
                project=project, id=known, resume="allow", dir=folder, name=name, config=config
            )
        except wandb.Error as error:
            raise RunError(f"Weights & Biases did not start: {error}") from error
        # Its own step may only rise, and a resume goes back to the checkpoint's.
        self._run.define_metric("*", step_metric="step")

    def plot(self, scalars: Mapping[str, float], step: int) -> None:
        self._run.log({**scalars, "step": step})

    def close(self, finished: bool) -> None:
        """A run that diverged or was stopped shows as failed, until a resume finishes it."""
        self._run.finish(exit_code=0 if finished else 1)
