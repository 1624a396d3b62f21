"""Agents by name."""

import dataclasses
import inspect
from collections.abc import Sequence

from tokwm_jax.baselines.clear import Clear
from tokwm_jax.baselines.config import BaselinesConfig
from tokwm_jax.baselines.ewc import Ewc, OnlineEwc
from tokwm_jax.baselines.impala import Budget, Impala
from tokwm_jax.baselines.progress_compress import ProgressCompress
from tokwm_jax.baselines.random_agent import RandomAgent
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Agent, Game
from tokwm_jax.envs.games import frame_shape, load
from tokwm_jax.method import pretrained, variants
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.lent import Pretrained
from tokwm_jax.method.pretrained import Weights
from tokwm_jax.models import families
from tokwm_jax.models.config import Batches, Workload
from tokwm_jax.models.family import NO_ATTENTION
from tokwm_jax.protocol.config import ProtocolConfig
from tokwm_jax.runs.checked import Checked
from tokwm_jax.runtime import imports
from tokwm_jax.tokenizers import kinds


@dataclasses.dataclass(frozen=True)
class Settings(BaselinesConfig, MethodConfig, ProtocolConfig):
    """All of the package's own."""

    @property
    def frame(self) -> tuple[int, int, int]:
        console = self.tokenizer.kind == "objects" and self.agent not in WITHOUT_TOKENS
        return frame_shape(self.scored_games + self.pretrain.games, console)

    def game(self, name: str) -> Game:
        """As this run plays it."""
        return load(name, self.frame, self.env.actions)

    @property
    def pretraining_games(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.pretrain.games)) or self.distinct_games

    @property
    def workload(self) -> Workload:
        adapt, imagine = self.adapt, self.imagine
        windows = Batches(adapt.updates, adapt.batch // self.hosts, adapt.piece)
        dreams = Batches(imagine.updates, imagine.batch // self.hosts, imagine.piece)
        return Workload(windows, dreams, imagine.horizon)


METHOD = "tokwm"
BASELINES: dict[str, type[Impala]] = {
    "impala": Impala,
    "ewc": Ewc,
    "online_ewc": OnlineEwc,
    "progress_compress": ProgressCompress,
    "clear": Clear,
}
WITHOUT_TOKENS = ("random", *BASELINES)
NAMES = (METHOD, *WITHOUT_TOKENS)
MODES = (("aware", "agnostic"), ("aware",), ("agnostic",))


def has_world_model(config: Settings) -> bool:
    return config.agent == METHOD


def attention_kernel(config: Settings, pretraining: bool) -> str:
    """Of the world model, if the command trains or uses one."""
    if pretraining or needs_pretraining(config):
        return families.make(config, kinds.make(config)).attention
    return NO_ATTENTION


def needs_pretraining(config: Settings) -> bool:
    """A user's factory asks for it with a parameter named `pretrained`."""
    if config.agent in NAMES:
        return has_world_model(config)
    make = imports.factory(config.agent, f"agent {config.agent}")
    try:
        return "pretrained" in inspect.signature(make).parameters
    except (TypeError, ValueError):  # it has no signature, and `build` says what is wrong with it
        return False


def baseline(config: Settings) -> Impala:
    return BASELINES[config.agent](config, Budget(config.env.count, max(config.visit_steps)), config.frame)


def build(config: Settings, games: Sequence[Game], weights: Weights | None = None) -> Agent:
    """`weights` are the pretrained ones. Without them, zeros stand in: enough to try the agent out."""
    if weights is None and needs_pretraining(config):
        weights = pretrained.zeros(pretrained.shapes(config, len(games)))
    schedule = variants.Schedule(
        config.env.count, max(config.visit_steps), config.most_steps_in_a_game, config.total_steps
    )
    if weights and has_world_model(config):
        return variants.make(config, games, weights, schedule)
    if config.agent in NAMES:
        return RandomAgent() if config.agent == "random" else baseline(config)

    make = imports.factory(config.agent, f"agent {config.agent}")
    lent = {"pretrained": Pretrained(config, games, weights, schedule)} if weights else {}
    with imports.blamed(f"{config.agent}(config, games)"):
        agent = make(config, games, **lent)
    if missing := [
        name for name in ("modes", "init", "initial_carry", "act", "learn") if not hasattr(agent, name)
    ]:
        raise InputError(f"{config.agent} returned no agent: it lacks {', '.join(missing)}")
    if agent.modes not in MODES:
        raise InputError(
            f"{config.agent}: modes must be {' or '.join(map(repr, MODES))}, got {agent.modes!r}"
        )
    return Checked(agent, config.agent)


def require_agnostic(agent: Agent, game: str) -> None:
    if "agnostic" not in agent.modes:
        raise InputError(f"{game} is not trained on, so it has no task id, and this agent needs one")
