"""Users' own code: modules named in a setting, and Python files named in a command."""

import contextlib
import importlib
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from tokwm_jax.core.errors import InputError, unknown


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


def factory(name: str, wanted_for: str) -> Callable[..., Any]:
    """What `module:factory` names."""
    place, _, path = name.partition(":")
    found: Any = module(place, wanted_for)
    for step in path.split("."):
        if not hasattr(found, step):
            raise unknown(f"name in module {place}:", step, [x for x in dir(found) if x[0] != "_"])
        found = getattr(found, step)
    return found


@contextlib.contextmanager
def blamed(who: str) -> Iterator[None]:
    """A failure of a user's own code becomes one line that names it."""
    try:
        yield
    except Exception as error:
        reason = str(error).strip().split("\n\n")[0][:400]
        raise InputError(f"{who} failed: {type(error).__name__}: {reason}") from error


def part(key: str, name: str, ours: Mapping[str, Callable[..., Any]], *arguments: Any) -> Any:
    """The part that the setting `key` names: one of `ours`, or a user's `module:factory`."""
    if name in ours:
        return ours[name](*arguments)
    make = factory(name, f"{key}={name}")
    with blamed(f"{key}={name}"):
        return make(*arguments)
