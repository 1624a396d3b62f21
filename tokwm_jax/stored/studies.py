"""A study that an earlier release began goes on with the settings that its runs stored.

So its new seeds and arms can be set beside the old ones, whatever has become of the presets since.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokwm_jax.core.settings import flatten
from tokwm_jax.runtime import files
from tokwm_jax.stored.settings import migrated, translated

Settings = dict[str, Any]  # by dotted keys

_UNKNOWN_ARM = ""
_PRETRAINED = ("tokenizer.", "conditioner.", "model.", "targets.", "pretrain.")


def is_earlier(path: Path) -> bool:
    return path.exists() and files.read_stamped(path)[0] < files.FORMAT


def begun_arms(root: Path) -> dict[str, Settings]:
    """The settings of each arm that an earlier release began or queued, or else of its pretraining."""
    arms: dict[str, Settings] = {}
    for name in "config.json", "sweep.json":
        for path in filter(is_earlier, sorted(root.glob(f"*/seed*/{name}"))):
            arms.setdefault(path.parent.parent.name, migrated(files.read_json(path)))
    if arms:
        return arms
    for path in filter(is_earlier, sorted(root.glob("pretrain/*/sweep.json"))):
        return {_UNKNOWN_ARM: migrated(files.read_json(path))}
    for path in filter(is_earlier, sorted(root.glob("pretrain/*/pretrain/config.json"))):
        stored = files.read_json(path)  # which holds no online setting
        meant = {key: x for key, x in migrated(stored).items() if key.startswith(_PRETRAINED)}
        return {
            _UNKNOWN_ARM: {
                key: x for key, x in (meant | translated(stored)).items() if key != "pretrain.games"
            }
        }
    return {}


def as_begun(
    study: Mapping[str, Any], name: str, begun: Mapping[str, Settings], is_ours: bool
) -> dict[str, Any]:
    """In format 1, all of a study's seeds shared one pretraining."""
    arms = study["arms"]
    if name == "atari" and any(own["tokenizer.kind"] == "sprites" for own in begun.values()):
        # In release 0.1.0, its baselines had the preset's budget.
        arms = {
            arm: {key: x for key, x in own.items() if key != "steps_per_game"} for arm, own in arms.items()
        }
    if is_ours:  # which may have lost an arm since
        arms = arms | {arm: {} for arm in begun if arm not in (*arms, _UNKNOWN_ARM)}
    return {"pretraining_seed": 0, **study, "arms": arms}


def base(begun: Mapping[str, Settings], arms: Mapping[str, Mapping[str, Any]], name: str) -> Settings:
    """What that arm starts from. One that is new takes the plainest begun arm's, less that arm's own."""
    if name in begun or not begun:
        return begun.get(name, {})
    plainest = min(begun, key=lambda other: (other not in arms, len(arms.get(other, ()))))
    owners = [arms[plainest]] if plainest in arms else arms.values()
    own = {key for changes in owners for key in flatten(changes)}
    return {key: value for key, value in begun[plainest].items() if key not in own}
