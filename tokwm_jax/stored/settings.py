"""Stored settings in today's terms.

`meanings.json` says what a stored configuration means by each key that it lacks. A new setting needs an
entry there, with the value under which the code does what it did before. So defaults are free to change.
"""

import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

from tokwm_jax.core.settings import flatten

MEANINGS = flatten(json.loads(resources.files("tokwm_jax.stored").joinpath("meanings.json").read_bytes()))

FIRST_PICTURE_RULE = "0.1.0"  # an `env.picture`, which puts a rendering before a Dict's entry or a stack
SURROUNDINGS = "surroundings"  # a `policy.pooling`, which also reads where sprite tokens lie from each other

# Values that only a stored configuration may hold, each with what to do in its place.
RETIRED = {
    ("env.picture", FIRST_PICTURE_RULE): "name the source: observation, render or a key",
    ("tokenizer.kind", "sprites"): "use objects",
    ("policy.pooling", SURROUNDINGS): "use dense",
}


def translated(stored: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted keys, with what format 1 said in another way or left to be inferred."""
    flat = flatten(stored)
    if flat.pop("policy.surroundings", False) and flat.get("policy.pooling") == "dense":
        flat["policy.pooling"] = SURROUNDINGS
    if "env.picture" not in flat and "gym:" in f"{flat.get('games')}{flat.get('pretrain.games')}":
        flat["env.picture"] = FIRST_PICTURE_RULE
    if (
        "agent" in flat and "preset" not in flat and flat.get("tokenizer.channels") == 4
    ):  # which no other preset had
        flat["preset"] = "smoke"
    spare = flat.pop("adapt.spare", None)
    if spare is not None and flat.get("adapt.mode") == "mixture":  # it was sized by the run's games
        steps = flat["steps_per_game"]
        flat["adapt.experts"] = len({*flat.get("earlier.games", ()), *flat["games"]}) + spare
        flat["adapt.half_life"] = max(steps // 2, 1)
        flat["replay_capacity"] = min(flat["replay_capacity"], steps)
    return flat


def migrated(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting that it meant."""
    return MEANINGS | translated(stored)


def as_asked(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """For a file that holds only some of the settings: its own, and what it meant by others in `asked`."""
    return {key: MEANINGS[key] for key in flatten(asked) if key in MEANINGS} | translated(stored)
