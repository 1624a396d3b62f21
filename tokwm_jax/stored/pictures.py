"""Where release 0.1.0 took a Gymnasium game's picture from."""

from collections.abc import Mapping

from gymnasium.spaces import Box


def _is_picture(box: Box) -> bool:
    """Grey or RGB, with its channels at either end."""
    shape = box.shape
    return box.is_bounded() and (len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3})))


def first_source(boxes: Mapping[str, Box], renders: bool) -> str:
    """`boxes` are the entries of a Dict observation, or else the whole one as "observation"."""
    plain = [key for key, box in boxes.items() if _is_picture(box)]
    if renders and plain != ["observation"]:
        return "render"
    return plain[0] if plain else "observation"
