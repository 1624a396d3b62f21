"""Users' own code: modules named in a setting, and Python files named in a command."""

import importlib
import runpy
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from tokwm_jax.core.errors import InputError


def _look_here_too() -> None:
    """`python -m` imports from the current folder, and an installed command does not."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def module(name: str, wanted_for: str) -> ModuleType:
    _look_here_too()
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise InputError(f"{wanted_for}: cannot import {name}: {type(error).__name__}: {error}") from error


def call(path: str | Path, function: str, kind: str) -> Any:
    """What the file's `function()` returns, or None if it has none."""
    if not Path(path).is_file():
        raise InputError(f"the {kind} file {path} does not exist")
    _look_here_too()
    try:
        make = runpy.run_path(str(path)).get(function)
        return make() if make else None
    except (Exception, SystemExit) as error:
        raise InputError(f"the {kind} file {path} failed: {type(error).__name__}: {error}") from error
