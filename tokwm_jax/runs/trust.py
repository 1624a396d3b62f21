"""A stored setting may name a module, and importing a module runs it. So a folder's word is not enough."""

from collections.abc import Collection, Iterator
from pathlib import Path

from tokwm_jax.core import settings
from tokwm_jax.core.errors import InputError
from tokwm_jax.envs import games
from tokwm_jax.runs.config import Config


def parts(config: Config) -> Iterator[tuple[str, str, str]]:
    """Each setting's key, the part or game that it names, and the module that this imports."""
    for key, value, field in settings.walk(config):
        if field.metadata["rule"].factory and ":" in value:
            yield key, value, value.partition(":")[0]
        for game in value if field.type == tuple[str, ...] else ():  # every list of names is one of games
            if module := games.module_of(game):
                yield key, game, module


def is_stored(source: str | Path) -> bool:
    """A preset or a Python file is the user's own choice of code."""
    return str(source).endswith(".json")


def named(config: Config, source: str | Path, overrides: Collection[str]) -> set[str]:
    """The parts that the user named, in a configuration made from `source` and overrides of those keys."""
    return {part for key, part, _ in parts(config) if key in overrides or not is_stored(source)}


def check(config: Config, origin: str | Path, trust_code: bool, allowed: Collection[str] = ()) -> None:
    """It must come before anything that builds the configuration's games or parts."""
    strangers = dict.fromkeys(module for _, part, module in parts(config) if part not in allowed)
    if strangers and not trust_code:
        raise InputError(
            f"the settings in {origin} would import {', '.join(map(repr, strangers))}, which runs that code. "
            "If you trust it, give --trust-code, or trust_code=True in Python"
        )
