"""Families by name, and the settings of them all."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tokwm_jax.core.errors import InputError
from tokwm_jax.models.config import ModelConfig, NetworksConfig, PolicyConfig
from tokwm_jax.models.family import Family
from tokwm_jax.models.grid.family import GridFamily
from tokwm_jax.models.objects.family import ObjectFamily
from tokwm_jax.models.paper.family import PaperFamily
from tokwm_jax.models.tracks.family import TrackFamily
from tokwm_jax.runtime import imports
from tokwm_jax.tokenizers.protocol import Tokenizer

KINDS: dict[str, type[PaperFamily | GridFamily | ObjectFamily | TrackFamily]] = {
    "sequence": PaperFamily,
    "grid": GridFamily,
    "objects": ObjectFamily,
    "tracks": TrackFamily,
}
# To a kind of tokenizer. Any other gets the paper's.
SUITED = {"patches": "grid", "objects": "objects", "tracks": "tracks"}


def kind_of(config: NetworksConfig) -> str:
    return SUITED.get(config.tokenizer.kind, "sequence") if config.model.kind == "auto" else config.model.kind


def _keys(groups: Mapping[str, Any]) -> set[str]:
    return {f"{group}.{field.name}" for group, kind in groups.items() for field in dataclasses.fields(kind)}


def check(config: NetworksConfig, changed: Mapping[str, Any]) -> None:
    """Refuses what the family cannot take, and any `changed` setting that it would not read.

    A value of 0 or false passes, since it asks for none of what the family does not have.
    """
    if (kind := kind_of(config)) not in KINDS:
        return  # a user's family may read any, and is tried later
    KINDS[kind].check(config)
    unread = _keys({"model": ModelConfig, "policy": PolicyConfig}) - _keys(KINDS[kind].settings)
    for key, value in changed.items():
        if key in unread and value:
            readers = " or ".join(name for name, family in KINDS.items() if key in _keys(family.settings))
            raise InputError(f"{key} is a setting of model.kind={readers}, and these networks are {kind}")


def make(config: NetworksConfig, tokenizer: Tokenizer) -> Family:
    """From a run's whole configuration."""
    kind = kind_of(config)
    family = imports.part("model.kind", kind, KINDS, config, tokenizer)
    if not isinstance(family, Family):
        raise InputError(f"model.kind={kind} must return a Family, got {type(family).__name__}")
    return family
