"""The settings that only the paper's networks read."""

import dataclasses

from tokwm_jax.core import limits
from tokwm_jax.core.settings import chosen, stated
from tokwm_jax.models.settings import SharedModelConfig, SharedPolicyConfig


@dataclasses.dataclass(frozen=True)
class PaperModelConfig(SharedModelConfig):
    dropout: float = stated(0.2, "dropout on each residual branch, in training", at_least=0, below=1)
    action_everywhere: bool = chosen(True, "add the action's embedding to every token")
    copy_logit: bool = chosen(True, "give each token a learned extra logit for staying as it is")
    relative_bias: bool = chosen(
        True, "where tokens tile the frame, attention has a learned bias for each offset"
    )
    local_reward: bool = chosen(False, "the reward head reads each token and sums, and not the action's slot")
    change_together: bool = chosen(
        True, "in a dream, one random number decides for all of a frame's tokens whether they change"
    )


@dataclasses.dataclass(frozen=True)
class PaperPolicyConfig(SharedPolicyConfig):
    frame_layers: int = stated(2, "layers of the per-frame encoder", at_least=0, at_most=limits.LAYERS)
    temporal_layers: int = stated(6, "layers of the causal stack", at_least=0, at_most=limits.LAYERS)
    heads: int = stated(8, "attention heads", at_least=1)
    pooling: str = stated(
        "attention", "a learned query, or a dense layer over all tokens", choices=("attention", "dense")
    )
    relative_bias: bool = chosen(
        True, "where tokens tile the frame, the per-frame encoder has a learned bias for each offset"
    )
    smooth_places: bool = chosen(True, "the places' embeddings start as slow waves, and not at random")
    window: int = chosen(8, "frames in the causal stack's reach", at_least=1)
