"""Agents by name."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tokwm_jax.baselines.clear import Clear
from tokwm_jax.baselines.ewc import Ewc, OnlineEwc
from tokwm_jax.baselines.impala import Budget, Impala
from tokwm_jax.baselines.progress_compress import ProgressCompress
from tokwm_jax.baselines.random_agent import RandomAgent
from tokwm_jax.core.errors import InputError, unknown
from tokwm_jax.core.types import Agent, Game
from tokwm_jax.method.agent import WorldModelAgent
from tokwm_jax.method.pretrained import Weights
from tokwm_jax.runtime import imports

if TYPE_CHECKING:
    from tokwm_jax.runs.config import Config

BASELINES: dict[str, type[Impala]] = {
    "impala": Impala,
    "ewc": Ewc,
    "online_ewc": OnlineEwc,
    "progress_compress": ProgressCompress,
    "clear": Clear,
}
NAMES = ("tokwm", "random", *BASELINES)
MODES = (("aware", "agnostic"), ("aware",), ("agnostic",))


def canonical_name(typed: str) -> str:
    """One of `NAMES`, or `module:factory` as it was typed. Nothing is imported yet."""
    if ":" in typed:
        if not all(part.isidentifier() for side in typed.split(":", 1) for part in side.split(".")):
            raise InputError(f"an agent of your own is named module:factory, got {typed!r}")
        return typed
    name = typed.lower().replace("-", "_")
    if name not in NAMES:
        raise unknown("agent", typed, NAMES)
    return name


def baseline(config: "Config") -> Impala:
    return BASELINES[config.agent](config, Budget(config.env.count, config.steps_per_game))


def factory(name: str) -> Callable[..., Any]:
    """What `module:factory` names."""
    module, _, path = name.partition(":")
    found: Any = imports.module(module, f"agent {name}")
    for part in path.split("."):
        if not hasattr(found, part):
            raise unknown(f"name in module {module}:", part, [x for x in dir(found) if x[0] != "_"])
        found = getattr(found, part)
    return found


def build(config: "Config", games: Sequence[Game], weights: Weights | None = None) -> Agent:
    """`weights` are the pretrained ones, or their shapes, and for the tokwm agent alone."""
    if config.agent == "tokwm":
        assert weights is not None
        return WorldModelAgent(config, games, weights, config.env.count, config.most_steps_in_a_game)
    if config.agent in NAMES:
        return RandomAgent() if config.agent == "random" else baseline(config)

    make = factory(config.agent)
    try:
        agent = make(config, games)
    except Exception as error:  # the user's own code
        raise InputError(f"{config.agent}(config, games) failed: {type(error).__name__}: {error}") from error
    if missing := [
        name for name in ("modes", "init", "initial_carry", "act", "learn") if not hasattr(agent, name)
    ]:
        raise InputError(f"{config.agent} returned no agent: it lacks {', '.join(missing)}")
    if agent.modes not in MODES:
        raise InputError(
            f"{config.agent}: modes must be {' or '.join(map(repr, MODES))}, got {agent.modes!r}"
        )
    return agent
