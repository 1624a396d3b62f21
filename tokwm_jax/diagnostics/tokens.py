"""What the tokenizer keeps of held-out frames."""

from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core.types import Tree
from tokwm_jax.diagnostics import pictures, sprites
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.pretraining import Part, chunks
from tokwm_jax.runtime import interrupt
from tokwm_jax.tokenizers.protocol import moving_pixels, to_unit

SPRITE_FRAMES = 512


def examine(networks: Networks, tokenizer: Tree, parts: Sequence[Part], picture: Path) -> dict[str, dict]:
    """Each game's sprites kept, pixel errors and codes used. Draws reconstructions in `picture`."""

    @jax.jit
    def measure(params: Tree, frames: Array, earlier: Array) -> tuple[Array, Array, Array]:
        tokens = networks.tokenize(params, frames)
        reconstruction = networks.decode(params, tokens)
        error = jnp.square(reconstruction - to_unit(frames)).mean(-1, keepdims=True)
        moving = moving_pixels(frames, earlier)
        sums = [x.sum((1, 2, 3)) for x in (error, jnp.ones_like(error), error * moving, moving)]
        return reconstruction, tokens, jnp.stack(sums, -1)

    results, strips = {}, {}
    for data, indices in parts:
        used, totals = set(), np.zeros(4)
        for piece, count in chunks(indices):
            interrupt.check()
            _, tokens, sums = jax.device_get(
                measure(tokenizer, data.frames(piece), data.frames(data.earlier(piece)))
            )
            used |= set(tokens[:count].ravel())
            totals += sums[:count].sum(0)
        error, pixels, moving_error, moving = totals.tolist()
        drawn = np.random.default_rng(0).permutation(indices)[:SPRITE_FRAMES]
        shown = [(data.frames(piece), count) for piece, count in chunks(np.sort(drawn))]
        real = np.concatenate([frames[:count] for frames, count in shown]) / np.float32(255)
        decoded = np.concatenate([np.asarray(measure(tokenizer, x, x)[0])[:count] for x, count in shown])
        results[data.name] = {
            **sprites.kept(real, decoded),
            "pixel_mse": error / pixels,
            "moving_pixel_mse": moving_error / moving if moving else None,
            "codes_used": len(used),
        }
        ((spread, _),) = chunks(indices[np.linspace(0, len(indices) - 1, pictures.COLUMNS).astype(int)])
        frames = data.frames(spread)
        rows = frames / 255, np.asarray(measure(tokenizer, frames, frames)[0])
        codes = f"{len(used)} of {networks.tokenizer.codes} codes used"
        title = f"{data.name}: held-out frames above their reconstructions ({codes})"
        strips[title] = [row[: pictures.COLUMNS] for row in rows]
    pictures.save(strips, picture)
    return results
