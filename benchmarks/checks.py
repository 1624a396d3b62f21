"""Whether the fast arithmetic is right: bfloat16 against float32, and cuDNN's attention against XLA's."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.command import Result
from benchmarks.workloads import Workloads
from tokwm_jax.core import devices, settings
from tokwm_jax.core.types import NUM_ACTIONS, Tree
from tokwm_jax.method import adapters
from tokwm_jax.method.networks import Networks
from tokwm_jax.models.objects.looks import NEVER
from tokwm_jax.nets import attention, attention_trials
from tokwm_jax.nets.attention_trials import Shape
from tokwm_jax.runs.config import Config
from tokwm_jax.runs.steps import KEY, rows

LAYERS = 2  # more repeat the same shapes, and only take longer to compile
BATCH = 32  # with fewer, the odd ReLU that rounding tips over is a large share of the gradient


def attention_shapes(config: Config) -> list[tuple[int, Shape]]:
    """Each batch size and shape with which a step of the run attends."""
    workloads, seen = Workloads(dataclasses.replace(config, attention="xla")), set()
    plain = attention.plain

    def noting(query: Array, key: Array, value: Array, mask: Array, bias: Array | None) -> Array:
        batch, heads, queries, size = query.shape
        seen.add((batch, Shape(heads, size, queries, key.shape[2], bias is not None)))
        return plain(query, key, value, mask, bias)

    steps = [getattr(workloads, name)() for name in workloads.names if not name.startswith("tokeniz")]
    with mock.patch.object(attention, "plain", noting):
        for step in steps:
            jax.make_jaxpr(step.function, axis_env=[(devices.AXIS, 1)])(*step.arguments)
    return sorted(seen)


def cudnn(config: Config) -> Result:
    found: Result = {}
    for batch, shape in attention_shapes(config):
        name = "batch {}, {} heads of {}, {} queries, {} keys".format(batch, *shape)
        name += ", with a bias" if shape.biased else ""
        try:
            found[name] = _judged(attention_trials.flash_errors(shape, batch))
        except Exception as error:
            found[name] = {"agrees": False, "error": str(error)[:300]}
    return found


def _judged(errors: dict[str, Any]) -> Result:
    rounded = {name: float(f"{error:.2g}") if np.isfinite(error) else None for name, error in errors.items()}
    return {"agrees": all(error < attention_trials.TOLERANCE for error in errors.values()), **rounded}


def _split(networks: Networks, model: Tree, windows: Tree) -> list[tuple[Tree, Tree]]:
    """The rows and their FiLM: for all steps but the last, and then for that one."""
    lead_in, parts = networks.lead_in, []
    for steps in slice(None, -1), slice(-lead_in - 1, None):
        read = jax.tree.map(operator.itemgetter((slice(None), steps)), windows.rows)
        film = networks.see(model, read.tokens, read.first, windows.game, windows.known)
        parts.append((jax.tree.map(lambda x: x[:, lead_in:], read), film))
    return parts


def _model(networks: Networks, trained: Tree, given: Tree, cached: bool) -> tuple[Tree, Tree]:
    fixed, windows = given
    model = fixed | trained
    (early, early_film), (last, last_film) = _split(networks, model, windows)
    opening = networks.family.opening(windows.rows.action[:, : networks.lead_in])
    whole, cache = networks.predict(model, early.tokens, early.action, early.first, early_film, opening)
    if not cached:
        return whole, ()
    return whole, networks.predict(model, last.tokens, last.action, last.first, last_film, cache)[0]


def _policy(networks: Networks, policy: Tree, given: Tree, cached: bool) -> tuple[Tree, Tree]:
    (early, early_film), (last, last_film) = _split(networks, *given)
    legal = jnp.ones((BATCH, NUM_ACTIONS), bool)
    whole, cache = networks.decide(policy, early.tokens, early.first, early_film, legal)
    if not cached:
        return whole, ()
    return whole, networks.decide(policy, last.tokens, last.first, last_film, legal, cache)[0]


def _tokenizer(networks: Networks, tokenizer: Tree, given: Tree, cached: bool) -> tuple[Tree, Tree]:
    """Its halves apart, since a token that tips over would hide the arithmetic."""
    frames, tokens = given
    vectors = networks.tokenizer.learner.network.apply({"params": tokenizer}, frames)[1]
    return (vectors, networks.decode(tokenizer, tokens)), ()


def _numbers(tree: Tree) -> list[Array]:
    """In float32. A prediction may also hold tokens, flags and masked logits, which no rounding touches."""
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return [jnp.where(x == NEVER, 0, x).astype(jnp.float32) for x in floats]


def _results(forward: Callable[..., Tree], networks: Networks, params: Tree, given: Tree) -> dict[str, Any]:
    def loss(params: Tree, given: Tree) -> Array:
        whole, _ = forward(networks, params, given, cached=False)
        return jnp.stack([jnp.square(x).mean() for x in _numbers(whole)]).sum()

    # Apart, because cuDNN refuses a cached step's odd length wherever a gradient is being taken.
    gradient = jax.jit(jax.grad(loss))(params, given)
    whole, cached = jax.jit(functools.partial(forward, networks, cached=True))(params, given)
    parts = {"forward": whole, "cached": cached, "gradient": gradient}
    leaves = {name: _numbers(jax.device_get(part)) for name, part in parts.items()}
    return {name: np.concatenate([x.ravel() for x in part]) for name, part in leaves.items() if part}


def bfloat16(config: Config) -> Result:
    """Each network on the sequences that it is trained on, with the attention that a run would use."""
    depths = {key: value for key, value, _ in settings.walk(config) if key.endswith("layers")}
    config = settings.replace(config, {key: min(depth, LAYERS) for key, depth in depths.items()})
    half = Workloads(dataclasses.replace(config, precision="bfloat16"))
    full = Networks(dataclasses.replace(config, precision="float32", attention="xla"), len(half.legal))
    model, policy, tokenizer = half.filled((half.weights.model, half.params.policy, half.weights.tokenizer))
    windows = half.filled(rows(half.model_update().arguments[0].windows, BATCH))
    steps = full.lead_in + full.family.context + config.imagine.horizon + 1
    dreamed = windows._replace(
        rows=jax.tree.map(lambda x: jax.ShapeDtypeStruct((BATCH, steps, *x.shape[2:]), x.dtype), windows.rows)
    )
    fixed, trained = adapters.split(adapters.FULL, model, KEY, full.family.fixed_parts)
    cases: dict[str, Any] = {
        "world model": (_model, trained, (fixed, windows)),
        "policy": (_policy, policy, (model, half.filled(dreamed))),
    }
    if "tokenizer_update" in half.names:
        frames = half.filled(rows(half.tokenize().arguments[1], BATCH))
        cases["tokenizer"] = _tokenizer, tokenizer, (frames, windows.rows.tokens[:, 0])

    found = {}
    for name, (forward, *arguments) in cases.items():
        results = functools.partial(_results, forward)
        with jax.default_matmul_precision("highest"):
            expected = results(full, *arguments)
        rounded = results(half.networks, *arguments)
        found[name] = _judged(
            {k: np.linalg.norm(rounded[k] - x) / np.linalg.norm(x) for k, x in expected.items()}
        )
    return found
