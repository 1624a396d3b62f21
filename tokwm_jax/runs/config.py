"""From a preset or a Python file, and overrides as people type them, to one checked configuration."""

import dataclasses
import decimal
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from tokwm_jax.baselines.config import BaselinesConfig
from tokwm_jax.core import settings
from tokwm_jax.core.errors import InputError, unknown
from tokwm_jax.envs import games
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.protocol.config import ProtocolConfig
from tokwm_jax.runs import agents
from tokwm_jax.runs.presets import PRESETS
from tokwm_jax.runtime import files, imports

_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


@dataclasses.dataclass(frozen=True)
class Config(BaselinesConfig, MethodConfig, ProtocolConfig):
    @property
    def pretraining_games(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.pretrain.games)) or self.distinct_games


FIELDS = {key: field for key, _, field in settings.walk(Config())}


def get_config(preset: str = "paper") -> ConfigDict:
    """A preset, for a config file to change and return."""
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    # Types are checked by `resolve`, which also takes 1e5 for a count.
    return ConfigDict(dataclasses.asdict(resolve(preset)), type_safe=False)


def resolve(source: str, overrides: Mapping[str, Any] | None = None) -> Config:
    """`source` is a preset's name, a Python file or a stored configuration.

    `overrides` maps dotted keys to values or their text.
    """
    changes = {**_read(source), **(overrides or {})}
    config: Config = settings.replace(Config(), {key: _convert(key, value) for key, value in changes.items()})
    if not config.games:
        raise InputError("games is empty; name at least one")
    config.check_protocol()
    config.check_networks()
    collectors = "pretrain.envs" + " x hosts" * (config.hosts > 1), config.pretrain.envs * config.hosts
    settings.require_multiple("pretrain.steps_per_game", config.pretrain.steps_per_game, *collectors)
    if config.replay_capacity < config.env.count * config.env.unroll:
        raise InputError(
            f"replay_capacity ({config.replay_capacity}) must hold one rollout, "
            f"env.count x env.unroll ({config.env.count * config.env.unroll})"
        )
    return config


def _read(source: str) -> dict[str, Any]:
    if source in PRESETS:
        return PRESETS[source]
    if source.endswith(".json"):
        stored = settings.flatten(files.read_json(Path(source)))
        # A pretraining stores no policy, and the default one may not fit its width.
        if "agent" not in stored and "model.heads" in stored:
            stored.setdefault("policy.heads", stored["model.heads"])
        return stored
    if not source.endswith(".py"):
        if Path(source).suffix or Path(source).exists():
            raise InputError(
                f"--config takes a preset ({', '.join(PRESETS)}) or a .py file, "
                f"or a run's config.json, got {source!r}"
            )
        raise unknown("preset", source, PRESETS)
    made = imports.call(source, "get_config", "config")
    made = made.to_dict() if isinstance(made, ConfigDict) else made
    if not isinstance(made, Mapping):
        raise InputError(
            f"the config file {source} must define get_config(), returning a ConfigDict or a dict"
        )
    return PRESETS["paper"] | settings.flatten(made)


def _convert(key: str, value: Any) -> Any:
    """`value`, or the text of one, as the type of its setting and within its range."""
    if key not in FIELDS:
        if inside := [name for name in FIELDS if name.startswith(key + ".")]:
            raise InputError(f"{key} is a group of settings; set one of them, such as {inside[0]}")
        raise unknown("setting", key, FIELDS)
    kind, text = FIELDS[key].type, str(value).strip()
    if kind is bool:
        if text.lower() not in _TRUTH:
            raise InputError(f"{key} must be true or false, got {value!r}")
        value = _TRUTH[text.lower()]
    elif kind is int or kind is float:
        value = _number(key, text, whole=kind is int)
    elif kind is str:
        value = agents.canonical_name(text) if key == "agent" else text.lower()
    else:
        names = (re.sub(r"^[\s'\"]+|[\s'\"]+$", "", name) for name in text.strip("[]()").split(","))
        value = tuple(games.canonical_name(name) for name in names if name)
    FIELDS[key].metadata["rule"].check(key, value)
    return value


def _number(key: str, text: str, whole: bool) -> int | float:
    try:
        number = decimal.Decimal(text)
        if math.isfinite(number) and not (whole and number != int(number)):
            return int(number) if whole else float(number)
    except (decimal.InvalidOperation, ValueError):
        pass
    raise InputError(f"{key} must be a {'whole' if whole else 'finite'} number, got {text!r}")
