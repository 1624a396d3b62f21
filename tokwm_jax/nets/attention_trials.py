"""Trials of cuDNN's attention beside the plain one. What it accepts and how fast it is vary by version."""

import functools
import logging
import timeit
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.nets import attention

log = logging.getLogger(__name__)

TOLERANCE = 0.05  # of the norm, in bfloat16
CHAIN = 6  # calls in a row in one timed program, so that launching it is not all that is timed
REPEATS = 5

Attend = Callable[..., Array]


class Shape(NamedTuple):
    heads: int
    head_size: int
    queries: int
    keys: int  # more than the queries in a step against a cache
    biased: bool = False

    @property
    def differentiated(self) -> bool:
        """A step against a cache needs no gradient."""
        return self.queries == self.keys


class Load(NamedTuple):
    shape: Shape
    batch: int
    calls: int


def _example(shape: Shape, batch: int) -> tuple[dict[str, Array], Array]:
    """The arguments that take a gradient, and a mask."""
    rng = np.random.default_rng(0)
    lengths = {"query": shape.queries, "key": shape.keys, "value": shape.keys}
    sizes = {name: (batch, shape.heads, length, shape.head_size) for name, length in lengths.items()}
    if shape.biased:
        sizes["bias"] = (1, shape.heads, shape.queries, shape.keys)
    inputs = {
        name: rng.standard_normal(size, np.float32).astype(jnp.bfloat16) for name, size in sizes.items()
    }
    mask = rng.random((batch, 1, shape.queries, shape.keys)) < 0.5
    return jax.device_put((inputs, mask | np.eye(shape.queries, shape.keys, dtype=bool)))


def _results(attend: Attend, shape: Shape, inputs: dict[str, Array], mask: Array) -> dict[str, Array]:
    found = {"forward": attend(**inputs, mask=mask)}
    if shape.differentiated:
        gradients = jax.grad(lambda inputs: jnp.square(attend(**inputs, mask=mask)).sum())(inputs)
        found["gradient"] = jnp.stack([gradients[name] for name in ("query", "key", "value")])
        if shape.biased:
            found["bias gradient"] = gradients["bias"]
    return {name: x.astype(jnp.float32) for name, x in found.items()}


def flash_errors(shape: Shape, batch: int = 2) -> dict[str, float]:
    """How far `flash` lies from `plain`, as a share of the norm."""
    example = _example(shape, batch)
    found, expected = (
        jax.device_get(jax.jit(functools.partial(_results, attend, shape))(*example))
        for attend in (attention.flash, attention.plain)
    )
    return {name: float(np.linalg.norm(found[name] - x) / np.linalg.norm(x)) for name, x in expected.items()}


@functools.cache
def flash_works(shapes: tuple[Shape, ...]) -> bool:
    for shape in shapes:
        try:
            if all(error < TOLERANCE for error in flash_errors(shape).values()):
                continue
            problem = "its result is wrong"
        except Exception as error:  # XLA's C++ errors arrive as many types, IndexError among them
            problem = str(error)[:200]
        log.warning("cuDNN's attention does not work here on %s: %s", shape, problem)
        return False
    return True


def seconds(attend: Attend, load: Load) -> float:
    """What the load's calls take, with their gradients where a run takes them."""

    def chain(inputs: dict[str, Array], mask: Array) -> Array:
        for _ in range(CHAIN):
            inputs = inputs | {"query": attend(**inputs, mask=mask).swapaxes(1, 2)}
        return inputs["query"].astype(jnp.float32).sum()

    program = jax.jit(jax.grad(chain) if load.shape.differentiated else chain)
    example = _example(load.shape, load.batch)
    # The first turn compiles, and the least of them is taken.
    turns = timeit.repeat(lambda: jax.block_until_ready(program(*example)), number=1, repeat=1 + REPEATS)
    return min(turns) * load.calls / CHAIN


@functools.cache
def flash_is_faster(loads: tuple[Load, ...]) -> bool:
    try:
        flash = sum(seconds(attention.flash, load) for load in loads)
    except Exception as error:
        log.warning("cuDNN's attention does not work here at the run's batch sizes: %s", str(error)[:200])
        return False
    plain = sum(seconds(attention.plain, load) for load in loads)
    log.info("A round's attention takes %.1f ms with cuDNN, and %.1f ms with XLA", 1e3 * flash, 1e3 * plain)
    return flash < plain
