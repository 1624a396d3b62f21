"""A study's `grid`: each of its arms, with each combination of some settings' values."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from tokwm_jax.core import limits, settings
from tokwm_jax.core.errors import InputError

Arms = Mapping[str, Mapping[str, Any]]


def _text(value: Any) -> str:
    return "+".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def crossed(arms: Arms, grid: Any) -> dict[str, dict[str, Any]]:
    """Named as `ARM,KEY=VALUE,KEY=VALUE`. An arm whose name is empty adds nothing to it."""
    if not isinstance(grid, Mapping) or not grid:
        raise InputError("grid must be a dict from each setting to a list of its values")
    axes = settings.flatten(grid)
    for key, values in axes.items():
        if not isinstance(values, list | range) or not values:
            raise InputError(f"the grid's {key} must be a list of values, got {values!r}")
        if owners := [name for name, own in arms.items() if key in settings.flatten(own)]:
            raise InputError(f"the arm {owners[0]!r} sets {key}, and so does the grid")
    if len(arms) * math.prod(map(len, axes.values())) > limits.ARMS:
        raise InputError(f"a grid makes at most {limits.ARMS:,} arms")

    result = {}
    for (arm, own), values in itertools.product(arms.items(), itertools.product(*axes.values())):
        chosen = dict(zip(axes, values, strict=True))
        name = ",".join(filter(None, [arm, *(f"{key}={_text(value)}" for key, value in chosen.items())]))
        name = name.replace("/", "_").replace("\\", "_")
        if name in result:
            raise InputError(f"the grid gives {name} twice")
        result[name] = settings.flatten(own) | chosen
    return result
