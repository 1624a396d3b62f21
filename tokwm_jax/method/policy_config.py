"""The settings of the policy's update."""

import dataclasses

from tokwm_jax.core import optim
from tokwm_jax.core.settings import chosen, stated


@dataclasses.dataclass(frozen=True)
class RealConfig:
    batch: int = chosen(0, "windows of real play that join each policy update; 0 is none", at_least=0)
    length: int = chosen(16, "transitions in each", at_least=1)
    actor_weight: float = chosen(
        1.0, "weight of Eq. 12 and the hinge there; 0 trains only the critic", at_least=0
    )


@dataclasses.dataclass(frozen=True)
class PolicyLearningConfig:
    objective: str = stated(
        "actor_critic", "the policy's loss on imagined steps", choices=("actor_critic",), factory=True
    )
    updates: int = chosen(4, "policy updates after each rollout", at_least=1)
    games: str = chosen(
        "all", "imagine all games so far (rehearsal), or the current one", choices=("all", "current")
    )
    batch: int = stated(
        128, "imagined rollouts in a batch; with 0, the policy learns from real play alone", at_least=0
    )
    piece: int = chosen(0, "most of them that a device holds activations for at once; 0 is all", at_least=0)
    siblings: int = chosen(
        1,
        "rollouts that share a start state and the model's noise, and are judged against each other",
        at_least=1,
    )
    horizon: int = stated(15, "imagined steps H", at_least=1)
    prioritised: float = chosen(
        0.5, "share of start states drawn by the critic's sigma", at_least=0, at_most=1
    )
    eventful: float = chosen(
        0.3, "share of them that lie within two horizons before a reward or an end", at_least=0, at_most=1
    )
    discount: float = stated(0.99, "gamma_0 of Eq. 10", above=0, below=1)
    rewards_ahead: float = chosen(
        0.0, "lowers it in a game that pays often, to look only this many rewards ahead; 0 is off", at_least=0
    )
    stop_threshold: float = stated(0.9, "a rollout is absorbed once p_done exceeds this", above=0, at_most=1)
    trace_decay: float = stated(0.95, "lambda of GAE", at_least=0, at_most=1)
    per_game: bool = chosen(False, "take the statistics of Eq. 13 within each game, not over the batch")
    advantage_floor: float = chosen(0.1, "smallest sigma in Eq. 13", above=0)
    actor_weight: float = stated(1.0, "weight of Eq. 12 on imagined steps", at_least=0)
    critic_weight: float = stated(1.0, "weight of Eq. 14", at_least=0)
    variance_weight: float = chosen(
        0.0, "Eq. 14 is weighted by the critic's variance to this power", at_least=0, at_most=1
    )
    entropy_weight: float = stated(0.02, "eta, the weight of the entropy hinge", at_least=0)
    entropy_target: float = stated(
        0.3, "H*, the normalised entropy below which the hinge acts", at_least=0, at_most=1
    )
    uncertainty_gate: bool = chosen(True, "scale the hinge by the critic's relative sigma")
    optimiser: str = stated(
        "adamw", "`soap` is AdamW in the eigenbasis of each kernel's gradients", choices=optim.KINDS
    )
    rate: float = stated(1e-4, "learning rate of trunk, heads and temperature", at_least=0)
    weight_decay: float = stated(3e-4, "weight decay of the trunk", at_least=0)
    clip: float = stated(1.0, "largest gradient norm", above=0)
    cosine_periods: int = stated(
        200, "T_max: steps of the cosine schedule in each game; 0 is none", at_least=0
    )
    real: RealConfig = RealConfig()
