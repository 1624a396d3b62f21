"""Where a Gymnasium game's picture comes from: `observation`, `render`, or a key of a `Dict` observation."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from tokwm_jax.core.errors import InputError
from tokwm_jax.envs import pictures
from tokwm_jax.stored.pictures import first_source
from tokwm_jax.stored.settings import FIRST_PICTURE_RULE

Draw = Callable[[Any], np.ndarray]  # from the present observation to a frame


class OutOfBounds(InputError):
    """The game is at fault, so no other source is tried."""


def renders(env: gymnasium.Env) -> bool:
    return env.render_mode == "rgb_array" or "rgb_array" in env.metadata.get("render_modes", ())


def candidates(env: gymnasium.Env, picture: str) -> list[str]:
    """The sources that `env.picture` allows, in the order in which they are tried."""
    space = env.observation_space
    parts = dict(space.items()) if isinstance(space, Dict) else {"observation": space}
    boxes = {key: part for key, part in parts.items() if isinstance(part, Box)}
    if picture == FIRST_PICTURE_RULE:
        return [first_source(boxes, renders(env))]
    if picture in ("auto", "observation"):
        shaped = []
        for key, box in boxes.items():
            with contextlib.suppress(InputError):
                pictures.arrange(box.low, False)
                shaped.append(key)
        if len(shaped) > 1:
            raise InputError(f"it observes several pictures; set env.picture to one of {shaped}, or render")
        observed = shaped or ["observation"]
        return [*observed, "render"] if picture == "auto" else observed
    if picture != "render" and picture not in parts:
        raise InputError(f"env.picture is {picture!r}, and not among {['auto', *parts, 'render']}")
    return [picture]


def drawing(env: gymnasium.Env, source: str, strict: bool) -> Draw:
    """Unless `strict`, any grey or RGB array is a picture, and it is clipped to its bounds."""
    if source == "render":
        if not renders(env):
            raise InputError("offers no rgb_array")
        return lambda _: pictures.from_rendering(env.render())
    space: Any = env.observation_space
    box = space if source == "observation" else space[source]
    if not isinstance(box, Box):
        raise InputError(f"is {str(box)[:120]}")
    low, high = float(box.low.min()), float(box.high.max())
    binary = box.dtype is not None and box.dtype.kind in "biu" and (low, high) == (0, 1)

    def arrange(array: np.ndarray) -> np.ndarray:
        plain = None if strict else pictures.channels_last(array)
        return pictures.arrange(array, binary) if plain is None else plain

    arrange(box.low)
    if not box.is_bounded():
        raise InputError("has no finite bounds to scale by")

    def draw(observation: Any) -> np.ndarray:
        array, slack = np.asarray(observation if box is space else observation[source]), 0.01 * (high - low)
        least, most = float(array.min()), float(array.max())
        if strict and not low - slack <= least <= most <= high + slack:
            raise OutOfBounds(f"holds {least:g} to {most:g}, outside its bounds of {low:g} to {high:g}")
        return pictures.to_frame(arrange(array), low, high)

    return draw


def describe(source: str) -> str:
    return {"observation": "its observation", "render": "its rendering"}.get(
        source, f"its observation[{source!r}]"
    )
