"""The settings that every agent shares, and the schedule that follows from them."""

import bisect
import dataclasses
import functools
import itertools

from tokwm_jax.core import limits
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.settings import chosen, require_multiple, stated
from tokwm_jax.core.types import EnvOptions

CORA_GAMES = ("SpaceInvaders", "Krull", "BeamRider", "Hero", "StarGunner", "MsPacman")


@dataclasses.dataclass(frozen=True)
class EnvConfig:
    count: int = chosen(4, "training environments, over all hosts", at_least=1, at_most=limits.EPISODES)
    unroll: int = chosen(4, "steps in each environment between rounds of updates", at_least=2)
    warm_up: int = chosen(
        0, "first online steps of each game, in which held random actions replace the agent's", at_least=0
    )
    actions: str = stated(
        "minimal", "each game's own set of actions, or one set for every game", choices=("minimal", "full")
    )
    sticky: float = stated(0.25, "chance that Atari repeats the previous action", at_least=0, at_most=1)
    life_loss_ends_episode: bool = chosen(True, "in training and pretraining; evaluation plays whole games")
    max_steps: int = chosen(27_000, "time limit of a training episode", at_least=2, at_most=limits.STEPS)
    renew_every: int = chosen(
        200_000, "steps after which a game gets new environments; bounds a resume's cost", at_least=1
    )
    picture: str = chosen(
        "auto", "what a Gymnasium game shows: `auto`, `observation`, `render`, or a key of its observation"
    )

    def options(self, count: int, seed: int) -> EnvOptions:
        return EnvOptions(count, seed, self.sticky, self.max_steps, self.life_loss_ends_episode, self.picture)

    def whole_games(self, count: int, seed: int, max_steps: int | None = None) -> EnvOptions:
        """For scoring and watching, where a lost life ends nothing."""
        return EnvOptions(
            count, seed, self.sticky, max_steps or self.max_steps, False, self.picture, scoring=True
        )


@dataclasses.dataclass(frozen=True)
class EvaluationConfig:
    every: int = chosen(
        50_000, "steps between evaluations, beside those at boundaries; 0 is none", at_least=0
    )
    episodes: int = chosen(
        10,
        "episodes of each game, one from each of as many environments",
        at_least=1,
        at_most=limits.EPISODES,
    )
    just_trained_episodes: int = chosen(
        0,
        "if more, the episodes of a game just after its training, and of its blindfold",
        at_least=0,
        at_most=limits.EPISODES,
    )
    final_episodes: int = chosen(
        0,
        "if more, the episodes of each game when the run ends, and of random play and the held action",
        at_least=0,
        at_most=limits.EPISODES,
    )
    max_steps: int = chosen(
        10_000, "time limit of an evaluation episode, as in CORA", at_least=2, at_most=limits.STEPS
    )
    games: tuple[str, ...] = chosen((), "more games, to score without a task id and never train on")
    controls: bool = chosen(True, "also score random play, the best held action, and the agent blindfolded")

    @property
    def most_episodes(self) -> int:
        return max(self.episodes, self.just_trained_episodes)

    @property
    def episodes_at_the_end(self) -> int:
        return max(self.episodes, self.final_episodes)


@dataclasses.dataclass(frozen=True)
class EarlierConfig:
    games: tuple[str, ...] = chosen((), "the sequence that was played before this run; `--from` sets it")
    steps: int = chosen(0, "the online steps that it took", at_least=0)


@dataclasses.dataclass(frozen=True)
class ProtocolConfig:
    preset: str = chosen("paper", "the preset that these settings began from")
    seed: int = chosen(0, "the source of every random stream", at_least=0)
    games: tuple[str, ...] = stated(CORA_GAMES, "the sequence of games")
    agent: str = chosen("tokwm", "who plays: `tokwm`, `random`, a baseline or `module:factory`", factory=True)
    steps_per_game: int = chosen(
        100_000, "online steps in each game, in each cycle", at_least=1, at_most=limits.STEPS
    )
    budgets: tuple[int, ...] = chosen(
        (), "in its place, the online steps of each of `games`", at_least=1, at_most=limits.STEPS
    )
    cycles: int = chosen(1, "times through the sequence", at_least=1, at_most=limits.CYCLES)
    platform: str = chosen("auto", "refuse to run on anything else", choices=("auto", "cpu", "gpu", "tpu"))
    hosts: int = chosen(1, "machines that share the environments and each batch", at_least=1)
    save_seconds: float = chosen(300.0, "time between checkpoints", at_least=0)
    log_every: int = chosen(1000, "online steps between rows of the training log", at_least=1)
    clip_steps: int = chosen(
        30, "length of TensorBoard's clip of each game at an evaluation; 0 is none", at_least=0
    )
    wandb: str = chosen(
        "", "a Weights & Biases project that also gets the online stage's scalars", cased=True
    )
    env: EnvConfig = EnvConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    earlier: EarlierConfig = EarlierConfig()

    @property
    def distinct_games(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.earlier.games + self.games))

    @property
    def scored_games(self) -> tuple[str, ...]:
        """Those that are trained on come first."""
        return tuple(dict.fromkeys(self.distinct_games + self.evaluation.games))

    @property
    def visits(self) -> int:
        """Times that a game begins."""
        return len(self.games) * self.cycles

    @property
    def visit_steps(self) -> tuple[int, ...]:
        """The online steps of each visit."""
        return (self.budgets or (self.steps_per_game,) * len(self.games)) * self.cycles

    @functools.cached_property
    def boundaries(self) -> tuple[int, ...]:
        """The step at which each visit begins, and the last one's end."""
        return tuple(itertools.accumulate(self.visit_steps, initial=self.earlier.steps))

    @property
    def total_steps(self) -> int:
        """The earlier ones included."""
        return self.boundaries[-1]

    @property
    def most_steps_in_a_game(self) -> int:
        steps = dict.fromkeys(self.games, self.earlier.steps)
        for game, length in zip(self.games * self.cycles, self.visit_steps, strict=True):
            steps[game] += length
        return max(steps.values())

    def _visit(self, step: int) -> int:
        return bisect.bisect_right(self.boundaries, step) - 1

    def steps_of_game_at(self, step: int) -> int:
        """The length of the visit in which the step after `step` is taken."""
        return self.visit_steps[self._visit(step)]

    def place(self, step: int) -> tuple[int, int]:
        """The games that are done by then, the earlier ones included, and the steps taken in the next."""
        done = self._visit(step)
        return len(self.earlier.games) + done, step - self.boundaries[done]

    def game_at(self, step: int) -> str:
        """The game in which the step after `step` is taken."""
        if step < self.earlier.steps:
            return self.earlier.games[-1]
        return self.games[self._visit(step) % len(self.games)]

    def check_protocol(self) -> None:
        if self.budgets and len(self.budgets) != len(self.games):
            raise InputError(
                f"budgets must have a number for each of the {len(self.games)} games, or be empty; "
                f"it has {len(self.budgets)}"
            )
        for steps in self.budgets or [self.steps_per_game]:
            key = "each of budgets" if self.budgets else "steps_per_game"
            require_multiple(key, steps, "env.count", self.env.count)
        require_multiple("env.count", self.env.count, "hosts", self.hosts)
