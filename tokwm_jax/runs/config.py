"""From a preset or a Python file, and overrides as people type them, to one checked configuration."""

import contextlib
import dataclasses
import decimal
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from tokwm_jax.core import settings
from tokwm_jax.core.errors import InputError, unknown
from tokwm_jax.envs import games
from tokwm_jax.method import experts
from tokwm_jax.models import families
from tokwm_jax.runs import agents
from tokwm_jax.runs.presets import PRESETS
from tokwm_jax.runtime import files, imports
from tokwm_jax.stored.settings import RETIRED, migrated
from tokwm_jax.tokenizers import kinds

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
class Config(agents.Settings):
    extra: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)  # a user's own settings


EXTRA = "extra."
FIELDS = {key: field for key, _, field in settings.walk(Config())}


def get_config(preset: str = "paper") -> ConfigDict:
    """A preset, for a config file to change and return."""
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    # Types are checked by `resolve`, which also takes 1e5 for a count.
    return ConfigDict(dataclasses.asdict(resolve(preset)), type_safe=False)


def resolve(
    source: str | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    stored: Mapping[str, Any] | None = None,
) -> Config:
    """`source` is a preset's name, a Python file, what such a file returns, or a stored configuration.

    `overrides` maps dotted keys to values or their text. `stored` settings come between the two.
    """
    given, written = _read(source)
    stored = dict(stored or {})
    typed = {key: _parsed(x) if key.startswith(EXTRA) else x for key, x in (overrides or {}).items()}
    changes = given | written | stored | typed
    extra = {
        key.removeprefix(EXTRA): _own(key, x) for key, x in sorted(changes.items()) if key.startswith(EXTRA)
    }
    known = {key: _convert(key, value) for key, value in changes.items() if not key.startswith(EXTRA)}
    config: Config = settings.replace(Config(extra=extra), known)
    # What the user has changed. A preset or a stored run may hold values that the user could not give.
    before = given | stored
    changed = {key: x for key, x in known.items() if x != before.get(key, FIELDS[key].default)}
    changed = {key: x for key, x in changed.items() if key in typed or key in written}
    for key, value in changed.items():
        refuse_retired(key, value)
    if config.budgets and "steps_per_game" in changed and "budgets" not in changed:
        raise InputError("steps_per_game would have no effect, because budgets is set; empty it or change it")
    _check(config)
    families.check(config, changed)
    return config


def values(source: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted keys, with nothing converted or checked."""
    given, written = _read(source)
    return given | written | dict(overrides)


def refuse_retired(key: str, value: Any) -> None:
    if (key, value) in RETIRED:
        raise InputError(f"{key}={value} is only for what an earlier release stored; {RETIRED[key, value]}")


def _check(config: Config) -> None:
    """What no setting's own range says."""
    if not config.games:
        raise InputError("games is empty; name at least one")
    config.check_protocol()
    _ = config.frame  # which refuses games of several sizes
    if config.tokenizer.kind in kinds.KINDS and config.agent not in agents.WITHOUT_TOKENS:
        kinds.make(config)  # a user's might start JAX, so it is tried later
    if not config.imagine.batch and not config.imagine.real.batch:
        raise InputError(
            "imagine.batch and imagine.real.batch are both 0, so the policy has nothing to learn from"
        )
    if config.env.warm_up and (not agents.has_world_model(config) or config.imagine.real.batch):
        raise InputError("env.warm_up replaces the agent's actions, so its policy must learn in dreams alone")
    if config.rehearsal.starts and experts.count(config, 1):
        raise InputError(
            f"adapt.mode={config.adapt.mode} freezes earlier games, so it takes no rehearsal.starts"
        )
    if config.adapt.mode == "mixture" and config.adapt.experts < len(config.distinct_games):
        raise InputError(
            f"adapt.experts ({config.adapt.experts}) is fewer than the {len(config.distinct_games)} games, "
            "so some would have to share one; raise it"
        )
    collectors = "pretrain.envs x hosts" if config.hosts > 1 else "pretrain.envs"
    settings.require_multiple(
        "pretrain.steps_per_game",
        config.pretrain.steps_per_game,
        collectors,
        config.pretrain.envs * config.hosts,
    )
    if config.replay_capacity < config.env.count * config.env.unroll:
        raise InputError(
            f"replay_capacity ({config.replay_capacity}) must hold one rollout, "
            f"env.count x env.unroll ({config.env.count * config.env.unroll})"
        )


def _read(source: str | Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings of a preset or a stored run, and then those that a user's Python sets on top of them."""
    if isinstance(source, str) and source.endswith(".json"):
        return _read_stored(Path(source)), {}
    if not isinstance(source, str):
        written = settings.flatten(source)
    elif source in PRESETS:
        written = {"preset": source}
    else:
        written = settings.flatten(_call_file(source))
    preset = written.get("preset", "paper")
    if not isinstance(preset, str) or preset not in PRESETS:
        raise unknown("preset", str(preset), PRESETS)
    return PRESETS[preset] | {"preset": preset}, written


def _read_stored(path: Path) -> dict[str, Any]:
    stored = files.read_json(path)
    flat = migrated(stored)
    # A pretraining stores no policy and no sequence, and the usual ones may not fit it.
    if "agent" not in stored and "model" in stored:
        flat |= dict.fromkeys(("env.count", "steps_per_game"), flat["hosts"])
        flat |= {"policy.heads": flat["model.heads"], "games": flat["pretrain.games"] or flat["games"]}
    return flat


def _call_file(source: str) -> Mapping[str, Any]:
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
    return made


def _convert(key: str, value: Any) -> Any:
    """`value`, or the text of one, as the type of its setting and within its range."""
    if key not in FIELDS:
        if inside := [name for name in (*FIELDS, EXTRA + "NAME") if name.startswith(key + ".")]:
            raise InputError(f"{key} is a group of settings; set one of them, such as {inside[0]}")
        raise unknown("setting", key, FIELDS)
    kind, text = FIELDS[key].type, str(value).strip()
    if key == "steps_per_game" and "," in text:
        raise InputError(f"{key} must be a whole number, got {text!r}; `budgets` takes one for each game")
    if kind is bool:
        if text.lower() not in _TRUTH:
            raise InputError(f"{key} must be true or false, got {value!r}")
        value = _TRUTH[text.lower()]
    elif kind is int or kind is float:
        value = _number(key, text, whole=kind is int)
    elif kind is str:
        value = _name(key, text)
    else:
        names = (re.sub(r"^[\s'\"]+|[\s'\"]+$", "", name) for name in text.strip("[]()").split(","))
        if kind == tuple[int, ...]:
            counts = tuple(_number(key, name, whole=True) for name in names if name)
            for count in counts:
                FIELDS[key].metadata["rule"].check(key, count)
            return counts
        value = tuple(games.canonical_name(name) for name in names if name)
    if (key, value) not in RETIRED:
        FIELDS[key].metadata["rule"].check(key, value)
    return value


def _name(key: str, text: str) -> str:
    """`module:factory` keeps its letter case. Nothing is imported yet."""
    if ":" in text and FIELDS[key].metadata["rule"].factory:
        if not all(part.isidentifier() for side in text.split(":", 1) for part in side.split(".")):
            raise InputError(f"{key}: a part of your own is named module:factory, got {text!r}")
        return text
    if FIELDS[key].metadata["rule"].cased:
        return text
    if key == "env.picture":  # a key of an observation keeps its letter case too
        return text.lower() if text.lower() in ("auto", "observation", "render") else text
    if key != "agent":
        return text.lower()
    if (name := text.lower().replace("-", "_")) not in agents.NAMES:
        raise unknown("agent", text, agents.NAMES)
    return name


def _parsed(value: Any) -> Any:
    """A user's own setting as it was typed: a truth value, a finite number, a JSON list, or else the text."""
    if not isinstance(value, str):
        return value
    if value.strip().lower() in ("true", "false"):
        return value.strip().lower() == "true"
    if value.startswith("[") or value == "null":
        with contextlib.suppress(ValueError):
            return json.loads(value)
    for kind in int, float:
        with contextlib.suppress(ValueError, OverflowError):
            if math.isfinite(number := kind(value)):
                return number
    return value


def _own(key: str, value: Any) -> Any:
    """As it will come back from `config.json`."""
    if key == EXTRA:
        raise InputError("a setting of your own needs a name, as in --config.extra.NAME=VALUE")
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{key} must be text, a finite number, true, false or a list, got {value!r}"
        ) from error


def _number(key: str, text: str, whole: bool) -> int | float:
    try:
        number = decimal.Decimal(text)
        if math.isfinite(number) and not (whole and number != int(number)):
            return int(number) if whole else float(number)
    except (decimal.InvalidOperation, ValueError):
        pass
    raise InputError(f"{key} must be a {'whole' if whole else 'finite'} number, got {text!r}")
