"""The settings that the networks for a grid add."""

import dataclasses

from tokwm_jax.core.settings import chosen
from tokwm_jax.models.settings import SharedModelConfig, SharedPolicyConfig


@dataclasses.dataclass(frozen=True)
class GridModelConfig(SharedModelConfig):
    history: int = chosen(2, "frames that each place of a grid, or each track, remembers", at_least=2)


@dataclasses.dataclass(frozen=True)
class GridPolicyConfig(SharedPolicyConfig):
    reach: int = chosen(4, "on a grid: how many places it sees each way from the player", at_least=0)
    channels: int = chosen(8, "on a grid: what it reads of each such place", at_least=1)
