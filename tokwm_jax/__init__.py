"""Tokenized Transformer world models for continual reinforcement learning.

Axis letters, used in every shape comment:

    B  batch          T  time             K  tokens per frame   S  slots per time step
    D  width          V  codebook size    A  actions (18)       G  distinct games
    H  imagination horizon
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokwm_jax.analysis.metrics import Changes, forgetting_and_transfer
    from tokwm_jax.api import Imagined, Player, Run, load_run
    from tokwm_jax.core.errors import InputError
    from tokwm_jax.core.types import Agent, AgentState, Game, Rollout, Step, Task
    from tokwm_jax.method.actor_critic import Dreams
    from tokwm_jax.runs.config import get_config
    from tokwm_jax.tokenizers.protocol import Tokenizer

__version__ = "0.2.0"
__all__ = [
    "Agent",
    "AgentState",
    "Changes",
    "Dreams",
    "Game",
    "Imagined",
    "InputError",
    "Player",
    "Rollout",
    "Run",
    "Step",
    "Task",
    "Tokenizer",
    "forgetting_and_transfer",
    "get_config",
    "load_run",
]
_HOMES = {
    "analysis.metrics": ("Changes", "forgetting_and_transfer"),
    "api": ("Imagined", "Player", "Run", "load_run"),
    "core.errors": ("InputError",),
    "core.types": ("Agent", "AgentState", "Game", "Rollout", "Step", "Task"),
    "method.actor_critic": ("Dreams",),
    "runs.config": ("get_config",),
    "tokenizers.protocol": ("Tokenizer",),
}


def __getattr__(name: str) -> Any:
    """The public names load on first use, so that `report` does without JAX."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"tokwm_jax.{module}"), name)
    raise AttributeError(f"module 'tokwm_jax' has no attribute {name!r}")
