"""LoRA as two functions on any tree of Flax parameters."""

from tokwm_jax.nets.lora import make, merge

__all__ = ["make", "merge"]
