"""Trying a user's own parts on shapes alone, so that a faulty one claims no folder."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.interpreters import partial_eval

from tokwm_jax.core import devices, settings
from tokwm_jax.core.types import Tree
from tokwm_jax.method import actor_critic, adapters, pretrained
from tokwm_jax.method.agent import Params
from tokwm_jax.method.model_learning import Windows
from tokwm_jax.models import families
from tokwm_jax.models.family import MODEL_PARTS, POLICY_PARTS
from tokwm_jax.nets.predictions import Prediction
from tokwm_jax.runs.config import Config
from tokwm_jax.runs.steps import KEY, MethodSteps, Program
from tokwm_jax.runtime import imports
from tokwm_jax.tokenizers import kinds


def _trace(step: Program) -> None:
    jax.make_jaxpr(step.function, axis_env=[(devices.AXIS, 1)])(*step.arguments)


def _tokenizer(config: Config) -> None:
    tokenizer, frames = kinds.make(config), jnp.zeros((3, *config.frame), jnp.uint8)
    weights = jax.eval_shape(lambda key: tokenizer.init(key, 1), KEY)
    if not isinstance(weights, dict):
        raise TypeError(f"init must give a dictionary, got {type(weights).__name__}")
    tokens = jax.eval_shape(tokenizer.encode, weights, frames)
    if tokens.shape != (3, tokenizer.tokens) or not jnp.issubdtype(tokens.dtype, jnp.integer):
        found = f"{tokens.dtype} {list(tokens.shape)}"
        raise ValueError(f"encode must give whole numbers [3, {tokenizer.tokens}] for 3 frames, got {found}")
    decoded = jax.eval_shape(tokenizer.decode, weights, tokens)
    if decoded.shape != frames.shape or not jnp.issubdtype(decoded.dtype, jnp.floating):
        raise ValueError(
            f"decode must give floats {list(frames.shape)}, got {decoded.dtype} {list(decoded.shape)}"
        )
    pretrained.shapes(config, 1)  # its embedding and head


def _family(config: Config) -> None:
    steps = MethodSteps(settings.replace(config, {"adapt.mode": "lora", "imagine.objective": "actor_critic"}))
    family = steps.networks.family
    own = (*MODEL_PARTS, "conditioner", *family.own_parts, *family.fixed_parts)
    for name, tree, allowed in (
        ("world model", steps.weights.model, own),
        ("policy", steps.params.policy, POLICY_PARTS),
    ):
        if strays := sorted(set(tree) - set(allowed)):
            raise ValueError(f"its {name}'s top-level modules must be among {allowed}, got {strays[0]!r}")
    for program in steps.pretraining_update(), steps.policy_update(), steps.act():
        _trace(program)


def _require_effect(steps: MethodSteps) -> None:
    """A layer that does not know of `down` and `up` would pass over them in silence."""
    own = {name: part for name, part in steps.params.plastic.items() if name in adapters.ADAPTED}

    def predict(own: Tree, params: Params, batch: Windows) -> Prediction:
        model = adapters.assemble(
            steps.agent.adapter, params.frozen, params.plastic | own, batch.game, batch.known
        )
        return steps.agent.model_learner.predict(model, params.scale, batch)[0]

    traced = jax.make_jaxpr(predict)(own, steps.params, steps.model_update().arguments[0].windows).jaxpr
    _, used = partial_eval.dce_jaxpr(traced, [True] * len(traced.outvars))
    count = len(jax.tree.leaves(own))
    if count and not any(used[:count]):
        raise ValueError("the model reads none of its weights; only tokwm_jax.Dense takes `down` and `up`")


def _adapter(config: Config) -> None:
    steps = MethodSteps(settings.replace(config, {"imagine.objective": "actor_critic"}))
    _trace(steps.model_update())
    _require_effect(steps)
    if hasattr(adapter := steps.agent.adapter, "begin_game"):
        before = steps.params.plastic
        after = jax.eval_shape(lambda plastic: adapters.begin_game(adapter, plastic, jnp.int32(0)), before)
        if jax.tree.map(jnp.shape, after) != jax.tree.map(jnp.shape, before):
            raise ValueError("begin_game must keep the names and shapes of the plastic tree")


def _objective(config: Config) -> None:
    _trace(MethodSteps(config).policy_update())


def make(config: Config, online: bool) -> None:
    """Calls the factories, which name their own faults. `online` is whether the second stage runs."""
    tokenizer = kinds.make(config)
    if families.kind_of(config) not in families.KINDS:  # ours would start JAX, to choose a kernel
        families.make(config, tokenizer)
    if online:
        adapters.make(config)
        actor_critic.make(config, len(config.distinct_games))


def own(config: Config) -> dict[str, str]:
    """The settings that name a user's `module:factory`."""
    return {key: x for key, x, field in settings.walk(config) if field.metadata["rule"].factory and ":" in x}


def check(config: Config, online: bool) -> None:
    make(config, online)
    plain = dataclasses.replace(config, attention="xla")
    trials = {"tokenizer.kind": _tokenizer, "model.kind": _family}
    if online:
        trials |= {"adapt.mode": _adapter, "imagine.objective": _objective}
    for key, name in own(config).items():
        if key in trials:
            with imports.blamed(f"{key}={name}"):
                trials[key](plain)
