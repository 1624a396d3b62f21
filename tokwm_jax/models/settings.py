"""The settings that every family reads. Each family's folder adds its own."""

import dataclasses

from tokwm_jax.core import limits
from tokwm_jax.core.settings import chosen, stated
from tokwm_jax.nets.decisions import MOST_LOG_VARIANCE


@dataclasses.dataclass(frozen=True)
class SharedModelConfig:
    kind: str = chosen(
        "auto",
        "the family of networks, where sequence is the paper's; auto suits the tokenizer",
        choices=("auto", "sequence", "grid", "objects", "tracks"),
        factory=True,
    )
    width: int = stated(512, "width d of the world model, the task vector and the policy", at_least=2)
    layers: int = stated(6, "Transformer layers", at_least=1, at_most=limits.LAYERS)
    heads: int = stated(8, "attention heads", at_least=1)
    hidden: int = stated(2048, "feed-forward size", at_least=1)
    window: int = stated(8, "steps in a training window (H_pre) and in attention's reach", at_least=1)
    temperature: float = chosen(1.0, "at which a dream's tokens are drawn", above=0)


@dataclasses.dataclass(frozen=True)
class SharedPolicyConfig:
    hidden: int = stated(2048, "feed-forward size", at_least=1)
    least_log_variance: float = chosen(
        -1.5, "where the critic's log-variance is clamped from below", below=MOST_LOG_VARIANCE
    )
