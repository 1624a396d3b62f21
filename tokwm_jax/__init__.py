"""Tokenized Transformer world models for continual reinforcement learning.

Axis letters, used in every shape comment:

    B  batch          T  time             K  tokens per frame   S  slots per time step
    D  width          V  codebook size    A  actions (18)       G  distinct games
    H  imagination horizon
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokwm_jax import lora, rl
    from tokwm_jax.analysis.metrics import Changes, forgetting_and_transfer
    from tokwm_jax.api import Imagined, Player, Run, build, load_run
    from tokwm_jax.core.errors import InputError
    from tokwm_jax.core.types import Agent, AgentState, Game, Rollout, Step, Task
    from tokwm_jax.method.actor_critic import Dreams
    from tokwm_jax.method.lent import Pretrained
    from tokwm_jax.method.world import Outcome, State, Trajectory, World
    from tokwm_jax.models.family import Family
    from tokwm_jax.nets.conditioner import Film
    from tokwm_jax.nets.decisions import Decision, PolicyHeads
    from tokwm_jax.nets.layers import Dense
    from tokwm_jax.nets.predictions import Logits, Prediction
    from tokwm_jax.runs.config import get_config
    from tokwm_jax.tokenizers.protocol import Tokenizer

__version__ = "0.3.0"
__all__ = [
    "Agent",
    "AgentState",
    "Changes",
    "Decision",
    "Dense",
    "Dreams",
    "Family",
    "Film",
    "Game",
    "Imagined",
    "InputError",
    "Logits",
    "Outcome",
    "Player",
    "PolicyHeads",
    "Prediction",
    "Pretrained",
    "Rollout",
    "Run",
    "State",
    "Step",
    "Task",
    "Tokenizer",
    "Trajectory",
    "World",
    "build",
    "forgetting_and_transfer",
    "get_config",
    "load_run",
    "lora",
    "rl",
]
_HOMES = {
    "analysis.metrics": ("Changes", "forgetting_and_transfer"),
    "api": ("Imagined", "Player", "Run", "build", "load_run"),
    "core.errors": ("InputError",),
    "core.types": ("Agent", "AgentState", "Game", "Rollout", "Step", "Task"),
    "method.actor_critic": ("Dreams",),
    "method.lent": ("Pretrained",),
    "method.world": ("Outcome", "State", "Trajectory", "World"),
    "models.family": ("Family",),
    "nets.conditioner": ("Film",),
    "nets.decisions": ("Decision", "PolicyHeads"),
    "nets.layers": ("Dense",),
    "nets.predictions": ("Logits", "Prediction"),
    "runs.config": ("get_config",),
    "tokenizers.protocol": ("Tokenizer",),
}


def __getattr__(name: str) -> Any:
    """The public names load on first use, so that `report` does without JAX."""
    if name in ("lora", "rl"):
        return importlib.import_module(f"tokwm_jax.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"tokwm_jax.{module}"), name)
    raise AttributeError(f"module 'tokwm_jax' has no attribute {name!r}")
