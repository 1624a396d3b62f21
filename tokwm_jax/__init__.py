"""Tokenized Transformer world models for continual reinforcement learning.

Axis letters, used in every shape comment:

    B  batch          T  time             K  tokens per frame   S  slots per time step
    D  width          V  codebook size    A  actions (18)       G  distinct games
    H  imagination horizon
"""

from typing import Any

__version__ = "0.1.0.dev0"
__all__ = ["get_config"]


def get_config(preset: str = "paper") -> Any:
    """A preset as an `ml_collections.ConfigDict`, for a config file to change and return."""
    from tokwm_jax.cli.config import as_config_dict  # imports JAX, which `report` does without

    return as_config_dict(preset)
