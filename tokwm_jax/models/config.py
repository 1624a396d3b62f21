"""What our families read of a run's whole configuration."""

import abc
import dataclasses
from typing import NamedTuple

from tokwm_jax.core.settings import chosen
from tokwm_jax.models.grid.settings import GridModelConfig, GridPolicyConfig
from tokwm_jax.models.objects.settings import ObjectModelConfig
from tokwm_jax.models.paper.settings import PaperModelConfig, PaperPolicyConfig
from tokwm_jax.nets.conditioner import ConditionerConfig
from tokwm_jax.tokenizers.config import TokenizingConfig


@dataclasses.dataclass(frozen=True)
class ModelConfig(ObjectModelConfig, GridModelConfig, PaperModelConfig):
    """Every family's keys, so that a command can name them."""


@dataclasses.dataclass(frozen=True)
class PolicyConfig(GridPolicyConfig, PaperPolicyConfig):
    """The same for the policy."""


class Batches(NamedTuple):
    updates: int
    rows: int  # of each, on one host
    piece: int  # the most that a device takes at once, or 0


class Workload(NamedTuple):
    """Of one online round."""

    windows: Batches
    dreams: Batches
    horizon: int


@dataclasses.dataclass(frozen=True)
class NetworksConfig(TokenizingConfig):
    attention: str = chosen(
        "auto",
        "attention kernel; auto is cuDNN's where a trial finds it right and faster, else XLA's",
        choices=("auto", "xla", "cudnn"),
    )
    conditioner: ConditionerConfig = ConditionerConfig()
    model: ModelConfig = ModelConfig()
    policy: PolicyConfig = PolicyConfig()

    @property
    @abc.abstractmethod
    def workload(self) -> Workload: ...
