"""The settings that the networks for objects add."""

import dataclasses

from tokwm_jax.core.settings import chosen
from tokwm_jax.models.settings import SharedModelConfig
from tokwm_jax.tokenizers.objects.layout import SLOTS


@dataclasses.dataclass(frozen=True)
class ObjectModelConfig(SharedModelConfig):
    active: int = chosen(
        12, "objects of a frame that the networks read; in a dream the others wait", at_least=2, at_most=SLOTS
    )
