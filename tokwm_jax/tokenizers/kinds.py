"""Tokenizers by name."""

from collections.abc import Callable

from tokwm_jax.core.errors import InputError
from tokwm_jax.runtime import imports
from tokwm_jax.stored.sprites import Sprites
from tokwm_jax.tokenizers.config import TokenizingConfig
from tokwm_jax.tokenizers.objects.tokenizer import ObjectTracker
from tokwm_jax.tokenizers.patches import Patches
from tokwm_jax.tokenizers.protocol import Tokenizer
from tokwm_jax.tokenizers.tracks import Tracks
from tokwm_jax.tokenizers.vqvae import VqVae

KINDS: dict[str, Callable[[TokenizingConfig], Tokenizer]] = {
    "vqvae": VqVae,
    "patches": Patches,
    "sprites": Sprites,
    "tracks": Tracks,
    "objects": ObjectTracker,
}
MOST_CODES = 2**15  # replay holds int16


def make(config: TokenizingConfig) -> Tokenizer:
    """From a run's whole configuration."""
    kind = config.tokenizer.kind
    tokenizer = imports.part("tokenizer.kind", kind, KINDS, config)
    if not isinstance(tokenizer, Tokenizer):
        raise InputError(f"tokenizer.kind={kind} must return a Tokenizer, got {type(tokenizer).__name__}")
    for name, least in ("tokens", 1), ("codes", 2):
        count = getattr(tokenizer, name, None)
        if not isinstance(count, int) or not least <= count <= MOST_CODES:
            raise InputError(f"tokenizer.kind={kind}: {name} must be {least} to {MOST_CODES}, got {count!r}")
    if tuple(tokenizer.frame) != config.frame:
        raise InputError(
            f"tokenizer.kind={kind} takes frames of {tokenizer.frame}, and these are {config.frame}; "
            "the kinds vqvae and patches take any"
        )
    return tokenizer
