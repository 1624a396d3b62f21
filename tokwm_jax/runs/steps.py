"""The compiled steps of a run, each with the shapes of its arguments. Nothing here runs or takes memory."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import ShapeDtypeStruct

from tokwm_jax.baselines import unrolls
from tokwm_jax.baselines.clear import Clear
from tokwm_jax.baselines.ewc import Ewc
from tokwm_jax.baselines.progress_compress import ProgressCompress
from tokwm_jax.core import replay, settings, streams, types
from tokwm_jax.core.types import NUM_ACTIONS, Agent, Game, Task, Tree
from tokwm_jax.method import objectives, pretrained
from tokwm_jax.method.adapters import FULL, Adapter, split
from tokwm_jax.method.agent import WorldModelAgent, param_shapes
from tokwm_jax.method.model_config import ModelLearningConfig
from tokwm_jax.method.model_learning import ModelLearner, ModelState
from tokwm_jax.method.policy_learning import PolicyLearner, PolicyState
from tokwm_jax.runs import agents
from tokwm_jax.runs.config import Config

KEY = streams.key(0, "shapes")


class Program(NamedTuple):
    function: Callable[..., Tree]
    arguments: tuple[Tree, ...]
    batch: int
    parallel: bool = False  # an update, which takes its batch first and reduces over devices
    in_place: bool = False  # its first result replaces its second argument


def rows(example: Tree, batch: int) -> Tree:
    """The shapes of a batch of that size."""
    return jax.tree.map(lambda x: ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype), example)


def _frames(config: Config, batch: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct((batch, *config.frame), np.uint8)


def _act(agent: Agent, params: Tree, config: Config) -> Program:
    batch = config.env.count
    flag = ShapeDtypeStruct((batch,), bool)
    seen: Any = _frames(config, batch), ShapeDtypeStruct((batch,), np.float32), flag, flag, flag
    task = Task(np.array(0, np.int32), np.array(True), np.ones(NUM_ACTIONS, bool))

    def act(params: Tree, carry: Tree, step: Tree, key: Tree) -> Tree:
        return agent.act(params, carry, step, task, key)

    carry = jax.tree.map(lambda x: rows(x, batch) if x.ndim else x, agent.initial_carry(1))
    return Program(act, (params, carry, types.Step(*seen), KEY), batch)


class MethodSteps:
    """Each method named in `names` gives a `Program`."""

    def __init__(self, config: Config) -> None:
        self.config, self.legal = config, np.ones((len(config.distinct_games), NUM_ACTIONS), bool)
        self.weights = pretrained.shapes(config, len(self.legal))
        games = [Game(name, self.legal[0], lambda options: NotImplemented) for name in config.distinct_games]
        self.agent = WorldModelAgent(config, games, self.weights, 1, 1)
        self.networks = self.agent.networks
        self.params = param_shapes(config, self.networks, self.weights)
        trained = ["tokenizer_update"] if self.networks.tokenizer.learner else []
        self.names = ["act", "tokenize", *trained, "pretraining_update", "model_update", "policy_update"]

    def example(self, learner: ModelLearner | PolicyLearner) -> Tree:
        """What the learner draws from a replay of one row."""
        store = replay.empty(1, 1, 1, self.networks.tokenizer.tokens)
        store.written[:], store.priority[:] = 1, 1
        return learner.sample(store, np.zeros(1, int), np.random.default_rng(0))

    def act(self) -> Program:
        return _act(self.agent, self.params, self.config)

    def tokenize(self) -> Program:
        batch = self.config.pretrain.tokenizer.batch
        return Program(self.networks.tokenize, (self.weights.tokenizer, _frames(self.config, batch)), batch)

    def tokenizer_update(self) -> Program:
        learner = self.networks.tokenizer.learner
        state, frames = jax.eval_shape(learner.init, KEY), _frames(self.config, learner.config.batch)
        return Program(learner.step, ((frames, frames), state, KEY), learner.config.batch, parallel=True)

    def _model_update(
        self, config: ModelLearningConfig, adapter: Adapter, frozen: Tree, plastic: Tree
    ) -> Program:
        make = functools.partial(ModelLearner, self.networks, targets=self.config.targets)
        learner = make(config, adapter=adapter)
        batch = rows(self.example(make(dataclasses.replace(config, batch=1))), config.batch)
        state = ModelState(plastic, jax.eval_shape(learner.optimiser.init, plastic), self.weights.scale)
        return Program(learner.step, (batch, state, frozen, KEY), config.batch, parallel=True)

    def pretraining_update(self) -> Program:
        return self._model_update(
            self.config.pretrain.model,
            FULL,
            *split(FULL, self.weights.model, KEY, self.networks.family.fixed_parts),
        )

    def model_update(self) -> Program:
        return self._model_update(
            self.config.adapt, self.agent.adapter, self.params.frozen, self.params.plastic
        )

    def policy_batch(self) -> Tree:
        dreamed, real = min(self.config.imagine.batch, 1), min(self.config.imagine.real.batch, 1)
        small = settings.replace(
            self.config, {"imagine.batch": dreamed, "imagine.siblings": 1, "imagine.real.batch": real}
        )
        _, examples = self.example(
            PolicyLearner(small.imagine, objectives.make(small, self.networks, self.legal))
        )
        return tuple(
            rows(x, part.rows) for x, part in zip(examples, self.agent.policy_learner.objectives, strict=True)
        )

    def online_calls(self) -> dict[str, int]:
        """Of each update, over the whole run."""
        config = self.config
        rounds = sum(math.ceil(steps / config.env.count / config.env.unroll) for steps in config.visit_steps)
        return {
            "model_update": rounds * config.adapt.updates,
            "policy_update": rounds * config.imagine.updates,
        }

    def policy_update(self) -> Program:
        """Its imagination included."""
        learner, params = self.agent.policy_learner, self.params
        state = PolicyState(params.policy, jax.eval_shape(learner.optimiser.init, params.policy))
        arguments = (
            self.policy_batch(),
            state,
            objectives.Model(params.frozen, params.plastic, params.scale),
            np.float32(0),
            KEY,
        )
        return Program(learner.step, arguments, learner.objectives[0].rows, parallel=True)


class BaselineSteps:
    def __init__(self, config: Config) -> None:
        self.config, self.agent = config, agents.baseline(config)
        self.params, self.training = jax.eval_shape(self.agent.init_weights, KEY)
        self.batch = rows(unrolls.empty(1, config.impala.unroll, config.frame).unrolls, config.impala.batch)
        self.names = ["act", "policy_update"]
        if isinstance(self.agent, Ewc):
            self.names.append("fisher")
        if isinstance(self.agent, ProgressCompress):
            self.names.append("compress_update")

    def online_calls(self) -> dict[str, int]:
        config = self.config
        unrolled = [config.impala.whole_unrolls(config.env.count, steps) for steps in config.visit_steps]
        updates = sum(count // config.impala.batch for count in unrolled) * (1 + config.impala.replays)
        compressing = updates // 2 if "compress_update" in self.names else 0
        fisher = (config.visits - 1) * config.ewc.batches
        return {"policy_update": updates - compressing, "compress_update": compressing, "fisher": fisher}

    def _update(self, function: Callable[..., Tree], batch: Tree) -> Program:
        arguments = batch, self.params, self.training, np.float32(0)
        return Program(function, arguments, self.config.impala.batch, parallel=True)

    def act(self) -> Program:
        return _act(self.agent, self.params, self.config)

    def policy_update(self) -> Program:
        return self._update(
            self.agent.step, (self.batch,) * 2 if isinstance(self.agent, Clear) else self.batch
        )

    def compress_update(self) -> Program:
        assert isinstance(self.agent, ProgressCompress)
        return self._update(self.agent.compress, self.batch)

    def fisher(self) -> Program:
        assert isinstance(self.agent, Ewc)
        params = self.training["anchor"].centre
        arguments = self.batch, params, params
        return Program(self.agent.add_squared_gradient, arguments, self.config.impala.batch, parallel=True)


def of(config: Config) -> MethodSteps | BaselineSteps | None:
    """None for an agent whose steps we cannot know, or that has none."""
    if agents.has_world_model(config):
        return MethodSteps(config)
    return BaselineSteps(config) if config.agent in agents.BASELINES else None
