"""A study that an earlier release began goes on with the settings that its runs stored.

So its new seeds and arms can be set beside the old ones, whatever has become of the presets since.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokwm_jax.core.settings import flatten
from tokwm_jax.runtime import files
from tokwm_jax.stored.settings import migrated

PRETRAINING_SEED = 0  # in format 1, all of a study's seeds shared one pretraining

Settings = dict[str, Any]  # by dotted keys


def begun_arms(root: Path) -> dict[str, Settings]:
    """The settings of each arm that has a run in an earlier format."""
    arms: dict[str, Settings] = {}
    for path in sorted(root.glob("*/seed*/config.json")):
        version, stored = files.read_stamped(path)
        if version < files.FORMAT:
            arms.setdefault(path.parent.parent.name, migrated(stored))
    return arms


def base(begun: Mapping[str, Settings], arms: Mapping[str, Mapping[str, Any]], name: str) -> Settings:
    """What stands in the preset's place for that arm. One that is new takes the plainest begun arm's."""
    if name in begun or not begun:
        return begun.get(name, {})
    plainest = min(begun, key=lambda other: (other not in arms, len(arms.get(other, ()))))
    own = flatten(arms.get(plainest, {}))
    return {key: value for key, value in begun[plainest].items() if key not in own}
