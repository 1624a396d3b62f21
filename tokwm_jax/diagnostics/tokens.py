"""What the tokenizer keeps of held-out frames."""

import math
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core.replay import Replay
from tokwm_jax.core.types import Tree
from tokwm_jax.diagnostics import pictures, sprites
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.pretraining import Part, chunks
from tokwm_jax.runtime import interrupt
from tokwm_jax.tokenizers.protocol import moving_pixels, to_unit

SPRITE_PIXELS = 512 * 84 * 84  # in all the frames on which sprites are counted, which are at most 512


def examine(
    networks: Networks, tokenizer: Tree, parts: Sequence[Part], store: Replay, picture: Path
) -> dict[str, dict]:
    """Each game's sprites kept, pixel errors and codes used. Draws reconstructions in `picture`.

    `store` holds the parts' tokens.
    """

    @jax.jit
    def measure(params: Tree, tokens: Array, frames: Array, earlier: Array) -> Array:
        error = jnp.square(networks.decode(params, tokens) - to_unit(frames)).mean(-1, keepdims=True)
        moving = moving_pixels(frames, earlier)
        return jnp.stack(
            [x.sum((1, 2, 3)) for x in (error, jnp.ones_like(error), error * moving, moving)], -1
        )

    def beside(part: Part, tokens: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those real frames, and their tokens decoded."""
        pieces = [np.asarray(decode(tokenizer, tokens[piece]))[:count] for piece, count in chunks(places)]
        return part.data.frames(part.indices[places]) / np.float32(255), np.concatenate(pieces)

    results, strips, decode = {}, {}, jax.jit(networks.decode)
    judged = min(SPRITE_PIXELS // math.prod(networks.config.frame[:2]), 512)
    for game, part in enumerate(parts):
        (data, indices), totals = part, np.zeros(4)
        tokens = store.rows.tokens[game, 0, : len(indices)].astype(np.int32)
        for places, count in chunks(np.arange(len(indices))):
            interrupt.check()
            frames, earlier = data.frames(indices[places]), data.frames(data.earlier(indices[places]))
            totals += np.asarray(measure(tokenizer, tokens[places], frames, earlier))[:count].sum(0)
        error, pixels, moving_error, moving = totals.tolist()
        drawn, used = np.random.default_rng(0).permutation(len(indices))[:judged], len(np.unique(tokens))
        results[data.name] = {
            **sprites.kept(*beside(part, tokens, np.sort(drawn))),
            "pixel_mse": error / pixels,
            "moving_pixel_mse": moving_error / moving if moving else None,
            "codes_used": used,
        }
        codes = f"{used} of {networks.tokenizer.codes} codes used"
        title = f"{data.name}: held-out frames above their reconstructions ({codes})"
        strips[title] = beside(part, tokens, np.linspace(0, len(indices) - 1, pictures.COLUMNS).astype(int))
    pictures.save(strips, picture)
    return results
