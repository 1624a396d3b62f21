"""The baselines' settings. Stated values are CORA's, and assume a loss that is summed over the batch."""

import dataclasses

from tokwm_jax.core.settings import chosen, stated


@dataclasses.dataclass(frozen=True)
class ImpalaConfig:
    channels: int = stated(32, "of the narrowest convolution; the others have twice as many", at_least=1)
    hidden: int = stated(512, "size of the dense layer", at_least=1)
    batch: int = stated(32, "fresh unrolls in an update", at_least=1)
    unroll: int = stated(20, "transitions in each", at_least=1)
    replays: int = chosen(0, "more updates after each, on unrolls replayed from the same game", at_least=0)
    memory: int = chosen(20_000, "newest steps of the game that those are drawn from", at_least=1)
    discount: float = stated(0.99, "gamma", above=0, below=1)
    value_weight: float = stated(0.25, "weight of the squared value error", at_least=0)
    entropy_weight: float = stated(0.01, "weight of the entropy bonus", at_least=0)
    rate: float = stated(4e-4, "RMSProp's learning rate; it falls to 0 within each game", at_least=0)
    epsilon: float = stated(0.01, "RMSProp's epsilon, outside the root", above=0)
    clip: float = stated(40.0, "largest gradient norm", above=0)

    def whole_unrolls(self, envs: int, steps: int) -> int:
        """Those that a game's `steps` give, shared over `envs`."""
        return steps // envs // self.unroll * envs


@dataclasses.dataclass(frozen=True)
class EwcConfig:
    weight: float = stated(10_000.0, "lambda of EWC", at_least=0)
    online_weight: float = stated(175.0, "lambda of Online EWC", at_least=0)
    compress_weight: float = stated(3000.0, "lambda of Progress & Compress", at_least=0)
    decay: float = stated(0.99, "of the earlier Fisher, in those two", at_least=0, at_most=1)
    warm_up: float = stated(0.004, "share of each game without the penalty", at_least=0, at_most=1)
    batches: int = stated(100, "replayed batches that estimate a game's Fisher", at_least=1)
    memory: int = chosen(20_000, "newest steps of the game that they are drawn from", at_least=1)


@dataclasses.dataclass(frozen=True)
class ClearConfig:
    reservoir: float = stated(0.5, "its size, as a share of the longest game's steps", above=0)
    policy_weight: float = stated(0.01, "weight of KL(stored policy, current)", at_least=0)
    value_weight: float = stated(0.005, "weight of the squared distance to the stored value", at_least=0)


@dataclasses.dataclass(frozen=True)
class BaselinesConfig:
    impala: ImpalaConfig = ImpalaConfig()
    ewc: EwcConfig = EwcConfig()
    clear: ClearConfig = ClearConfig()
