"""Tokens as a picture: the room's scenery where its cells are filled, and each look's own sprite."""

import jax
import jax.numpy as jnp
from jax import Array

from tokwm_jax.tokenizers.objects import layout
from tokwm_jax.tokenizers.objects.books import SPRITE, Book
from tokwm_jax.tokenizers.objects.layout import CELL, COLUMNS, HEIGHT, ROWS, WIDTH, Objects


def _sprites(sprites: Array, objects: Objects) -> Array:
    """Colours [height, width], and 0 where there is no object. The player lies on top."""

    def lay(canvas: Array, one: Objects) -> tuple[Array, None]:
        sprite = jnp.where(one.unseen == 0, sprites[one.look], 0)
        under = jax.lax.dynamic_slice(canvas, (one.y, one.x), SPRITE)
        return jax.lax.dynamic_update_slice(
            canvas, jnp.where(sprite > 0, sprite, under), (one.y, one.x)
        ), None

    canvas = jnp.zeros((HEIGHT + SPRITE[0], WIDTH + SPRITE[1]), sprites.dtype)
    canvas, _ = jax.lax.scan(lay, canvas, objects, reverse=True)
    return canvas[SPRITE[0] // 2 : -SPRITE[0] // 2, SPRITE[1] // 2 : -SPRITE[1] // 2]


def draw(library: Book, tokens: Array) -> Array:
    """uint8 [height, width, 3], from one frame's tokens."""
    scene = layout.split(tokens.astype(jnp.int32))
    palette, (space, ink) = library.palette[scene.book], library.shades[scene.book, scene.room]
    backdrop = library.backdrop[scene.book, scene.room]

    def enlarged(cells: Array) -> Array:
        return cells.repeat(CELL[0], 0).repeat(CELL[1], 1)[..., None]

    painted = enlarged(backdrop.reshape(ROWS, CELL[0], COLUMNS, CELL[1]).any((1, 3)))
    scenery = jnp.where(backdrop[..., None] > 0, palette[backdrop], jnp.where(painted, space, ink))
    scenery = jnp.where(enlarged(layout.to_cells(scene.scenery, jnp)), scenery, space)
    sprites = _sprites(library.sprite[scene.book], layout.unpack(scene.words))
    return jnp.where(sprites[..., None] > 0, palette[sprites], scenery)
