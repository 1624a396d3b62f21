"""All of the method's settings."""

import dataclasses

from tokwm_jax.core import limits
from tokwm_jax.core.settings import chosen, stated
from tokwm_jax.method.model_config import ModelLearningConfig, TargetsConfig
from tokwm_jax.method.policy_config import PolicyLearningConfig
from tokwm_jax.models.config import NetworksConfig
from tokwm_jax.tokenizers.config import TokenizerLearningConfig


@dataclasses.dataclass(frozen=True)
class ModelPretrainingConfig(ModelLearningConfig):
    """Where Table 14's pretraining values differ from its online ones."""

    batch: int = stated(512, "windows in a batch", at_least=1)
    # The whole batch would not fit in 16 GB.
    piece: int = chosen(128, "most of them that a device holds activations for at once; 0 is all", at_least=0)
    clip: float = stated(5.0, "largest gradient norm", above=0)
    reward_weight: float = stated(1.0, "lambda_r of Eq. 9", at_least=0)
    done_weight: float = stated(1.0, "lambda_d of Eq. 9", at_least=0)
    updates: int = chosen(20_000, "updates in all", at_least=1)
    cooldown: float = chosen(
        0.25, "last share of them, over which the rates fall to 0 and the heads settle", at_least=0, at_most=1
    )

    def rate_factor(self, done: int) -> float:
        return min((self.updates - done) / (self.cooldown * self.updates), 1.0) if self.cooldown else 1.0


@dataclasses.dataclass(frozen=True)
class PretrainingConfig:
    games: tuple[str, ...] = stated((), "games to pretrain on; empty means the run's own")
    steps_per_game: int = chosen(
        100_000, "steps of random play in each game", at_least=16, at_most=limits.STEPS
    )
    envs: int = chosen(8, "environments that collect them, on each host", at_least=2, at_most=limits.EPISODES)
    data: str = chosen("", "a path to your own episodes, to use in the place of random play", cased=True)
    hold: float = chosen(1.0, "they hold each action for 1 to this many steps, on average", at_least=1)
    validation_share: float = chosen(0.1, "share of steps held out, in whole episodes", above=0, below=1)
    tokenizer: TokenizerLearningConfig = TokenizerLearningConfig()
    model: ModelPretrainingConfig = ModelPretrainingConfig()


@dataclasses.dataclass(frozen=True)
class AdaptationConfig(ModelLearningConfig):
    mode: str = stated(
        "lora",
        "what adapts beside heads and task module: adapters, nothing or all; or an expert for each game",
        choices=("lora", "heads", "full", "per_game", "mixture"),
        factory=True,
    )
    rank: int = chosen(8, "LoRA's rank", at_least=1)
    alpha: float = chosen(16.0, "LoRA's scale is alpha / rank", above=0)
    experts: int = chosen(8, "the most that `mixture` may open", at_least=1, at_most=limits.LAYERS)
    half_life: int = chosen(
        4000, "steps after which an expert of `mixture` is half-way down the rates' schedules", at_least=1
    )
    updates: int = chosen(4, "model updates after each rollout", at_least=1)
    fall: float = chosen(0.0, "share by which the rates fall, evenly, over each game", at_least=0, at_most=1)
    games: str = chosen(
        "all", "train the model on all games so far, or the current one", choices=("all", "current")
    )


@dataclasses.dataclass(frozen=True)
class RehearsalConfig:
    starts: int = chosen(
        0,
        "states that a game leaves to dream from, in the place of its replay; 0 keeps the replay",
        at_least=0,
    )
    batch: int = chosen(16, "dreams from them in each round of updates", at_least=1)
    horizon: int = chosen(16, "steps in each", at_least=1)
    weight: float = chosen(1.0, "weight of imitating the earlier policy there", at_least=0)


@dataclasses.dataclass(frozen=True)
class MethodConfig(NetworksConfig):
    targets: TargetsConfig = TargetsConfig()
    pretrain: PretrainingConfig = PretrainingConfig()
    replay_capacity: int = chosen(100_000, "newest steps that replay keeps of each game", at_least=1)
    current_share: float = chosen(
        0.5,
        "least share of online batches, on average, for the game being played; 0 gives all equal shares",
        at_least=0,
        below=1,
    )
    adapt: AdaptationConfig = AdaptationConfig()
    imagine: PolicyLearningConfig = PolicyLearningConfig()
    rehearsal: RehearsalConfig = RehearsalConfig()

    @property
    def tokenizer_learning(self) -> TokenizerLearningConfig:
        return self.pretrain.tokenizer
