"""Whether the fast arithmetic is right: bfloat16 against float32, and cuDNN's attention against XLA's."""

import dataclasses
import functools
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
from tokwm_jax.method.networks import Networks
from tokwm_jax.nets import attention
from tokwm_jax.runs.config import Config
from tokwm_jax.runs.steps import rows

LAYERS = 2  # more repeat the same shapes, and only take longer to compile
BATCH = 8


def attention_shapes(config: Config) -> list[tuple[int, attention.Shape]]:
    """Each batch size and shape with which a step of the run attends."""
    workloads, seen = Workloads(dataclasses.replace(config, attention="xla")), set()
    plain = attention.plain

    def noting(query: Array, key: Array, value: Array, mask: Array) -> Array:
        batch, heads, queries, size = query.shape
        seen.add((batch, attention.Shape(heads, size, queries, key.shape[2])))
        return plain(query, key, value, mask)

    steps = [getattr(workloads, name)() for name in workloads.names if not name.startswith("tokeniz")]
    with mock.patch.object(attention, "plain", noting):
        for step in steps:
            jax.make_jaxpr(step.function, axis_env=[(devices.AXIS, 1)])(*step.arguments)
    return sorted(seen)


def cudnn(config: Config) -> Result:
    found: Result = {}
    for batch, shape in attention_shapes(config):
        name = "batch {}, {} heads of {}, {} queries, {} keys".format(batch, *shape)
        try:
            found[name] = _judged(attention.flash_errors(shape, batch))
        except (RuntimeError, ValueError) as error:
            found[name] = {"agrees": False, "error": str(error)[:300]}
    return found


def _judged(errors: dict[str, Any]) -> Result:
    rounded = {name: float(f"{error:.2g}") if np.isfinite(error) else None for name, error in errors.items()}
    return {"agrees": all(error < attention.TOLERANCE for error in errors.values()), **rounded}


def _model(networks: Networks, model: Tree, windows: Tree, cached: bool) -> tuple[Tree, Tree]:
    """Over all rows but the last, and then that one against the cache."""
    film = networks.film(model, windows.rows.tokens, windows.rows.first, windows.game, windows.known)
    own = jax.tree.map(lambda x: x[:, networks.lead_in :], windows.rows)
    before, (tokens, action, first, film) = _split((own.tokens, own.action, own.first, film))
    whole, cache = networks.predict(model, *before)
    return whole, networks.predict(model, tokens, action, first, film, cache)[0] if cached else ()


def _policy(networks: Networks, policy: Tree, given: Tree, cached: bool) -> tuple[Tree, Tree]:
    (tokens, first, film), last = _split(given)
    legal = jnp.ones((BATCH, NUM_ACTIONS), bool)
    whole, cache = networks.decide(policy, tokens, first, film, legal)
    tokens, first, film = last
    return whole, networks.decide(policy, tokens, first, film, legal, cache)[0] if cached else ()


def _tokenizer(networks: Networks, tokenizer: Tree, given: Tree, cached: bool) -> tuple[Tree, Tree]:
    """Its halves apart, since a token that tips over would hide the arithmetic."""
    frames, tokens = given
    vectors = networks.tokenizer.learner.network.apply({"params": tokenizer}, frames)[1]
    return (vectors, networks.decode(tokenizer, tokens)), ()


def _split(sequence: Tree) -> Tree:
    return jax.tree.map(lambda x: x[:, :-1], sequence), jax.tree.map(lambda x: x[:, -1:], sequence)


def _results(forward: Callable[..., Tree], networks: Networks, params: Tree, given: Tree) -> dict[str, Any]:
    def loss(params: Tree, given: Tree) -> Array:
        whole, _ = forward(networks, params, given, cached=False)
        return jnp.stack([jnp.square(x).mean() for x in jax.tree.leaves(whole)]).sum()

    # Apart, because cuDNN refuses a cached step's odd length wherever a gradient is being taken.
    gradient = jax.jit(jax.grad(loss))(params, given)
    whole, cached = jax.jit(functools.partial(forward, networks, cached=True))(params, given)
    parts = {"forward": whole, "cached": cached, "gradient": gradient}
    leaves = {name: jax.tree.leaves(jax.device_get(part)) for name, part in parts.items()}
    return {name: np.concatenate([x.ravel() for x in part]) for name, part in leaves.items() if part}


def bfloat16(config: Config) -> Result:
    """Each network on the sequences that it is trained on, with the attention that a run would use."""
    depths = {key: value for key, value, _ in settings.walk(config) if key.endswith("layers")}
    config = settings.replace(config, {key: min(depth, LAYERS) for key, depth in depths.items()})
    half = Workloads(dataclasses.replace(config, precision="bfloat16"))
    full = Networks(dataclasses.replace(config, precision="float32", attention="xla"), len(half.legal))
    model, policy, tokenizer = half.filled((half.weights.model, half.params.policy, half.weights.tokenizer))
    windows = half.filled(rows(half.model_update().arguments[0].windows, BATCH))
    rng = np.random.default_rng(0)
    steps = half.starts().rows.first.shape[1] + config.imagine.horizon + 1
    tokens = rng.integers(full.tokenizer.codes, size=(BATCH, steps, windows.rows.tokens.shape[-1]))
    first = rng.random(tokens.shape[:2]) < 0.05
    film = jax.jit(full.film)(model, tokens, first, windows.game, windows.known)
    cases: dict[str, Any] = {
        "world model": (_model, model, windows),
        "policy": (_policy, policy, (tokens[:, full.lead_in :], first[:, full.lead_in :], film)),
    }
    if "tokenizer_update" in half.names:
        frames = half.filled(rows(half.tokenize().arguments[1], BATCH))
        cases["tokenizer"] = _tokenizer, tokenizer, (frames, tokens[:, 0])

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
