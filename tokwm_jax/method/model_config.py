"""The settings of the world model's update."""

import dataclasses

from jax import Array

from tokwm_jax.core import optim
from tokwm_jax.core.settings import chosen, stated
from tokwm_jax.method import losses


@dataclasses.dataclass(frozen=True)
class TargetsConfig:
    """What the reward and done heads' outputs mean. The same in both stages."""

    huber_delta: float = chosen(1.0, "delta of Eq. 7", above=0)
    focal_alpha: float = chosen(0.25, "alpha of Eq. 8", above=0, below=1)
    focal_gamma: float = chosen(2.0, "gamma of Eq. 8", at_least=0)
    scale_decay: float = chosen(
        0.999, "decay of a game's reward scale, per non-zero reward trained on", above=0, below=1
    )
    scale_floor: float = chosen(0.01, "smallest reward scale", above=0)

    def done_probability(self, logit: Array) -> Array:
        return losses.done_probability(logit, self.focal_alpha, self.focal_gamma)


@dataclasses.dataclass(frozen=True)
class ModelLearningConfig:
    """Table 14's online values."""

    batch: int = stated(32, "windows in a batch", at_least=1)
    piece: int = chosen(0, "most of them that a device holds activations for at once; 0 is all", at_least=0)
    optimiser: str = stated(
        "adamw", "`soap` is AdamW in the eigenbasis of each kernel's gradients", choices=optim.KINDS
    )
    trunk_rate: float = stated(1e-4, "learning rate of the trunk, or its adapters", at_least=0)
    token_head_rate: float = stated(1e-4, "learning rate of the token head, or its adapter", at_least=0)
    heads_rate: float = stated(1e-5, "learning rate of the reward and done heads", at_least=0)
    conditioner_rate: float = stated(1e-4, "learning rate of the task module", at_least=0)
    weight_decay: float = stated(1e-2, "weight decay of the trunk and token head", at_least=0)
    clip: float = stated(1.0, "largest gradient norm", above=0)
    reward_weight: float = stated(10.0, "lambda_r of Eq. 9", at_least=0)
    done_weight: float = stated(50.0, "lambda_d of Eq. 9", at_least=0)
