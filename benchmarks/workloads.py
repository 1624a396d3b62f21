"""The product's own steps, at a configuration's sizes, on random weights and data."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks import flops
from tokwm_jax.core import devices, replay, reward_scale, streams, types
from tokwm_jax.core.types import FRAME_SHAPE, NUM_ACTIONS, Game, Task, Tree
from tokwm_jax.method import imagination, pretrained
from tokwm_jax.method.agent import WorldModelAgent, param_shapes
from tokwm_jax.method.model_learning import ModelLearner, ModelState, gather_windows
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.policy_learning import PolicyLearner, PolicyState
from tokwm_jax.method.tokenizer_learning import TokenizerLearner
from tokwm_jax.nets.tokenizer import TOKENS
from tokwm_jax.runs.config import Config

KEY = streams.key(0, "benchmarks")


class Compiled(NamedTuple):
    run: Callable[[], Tree]  # blocks until the result is there
    memory: int  # bytes at the peak, by the compiler's plan: arguments, results and scratch space


class Step(NamedTuple):
    function: Callable[..., Tree]
    arguments: tuple[Tree, ...]
    batch: int
    parallel: bool = False  # an update, which takes its batch first and reduces over devices
    in_place: bool = False  # its first result replaces its second argument

    def jitted(self) -> Any:
        function = devices.parallel(self.function) if self.parallel else self.function
        return jax.jit(function, donate_argnums=1 if self.in_place else ())

    def compile(self) -> Compiled:
        place = devices.replicate if self.parallel else jax.device_put
        arguments = list(place(self.arguments))
        compiled = self.jitted().lower(*arguments).compile()

        def run() -> Tree:
            result = jax.block_until_ready(compiled(*arguments))
            if self.in_place:
                arguments[1] = result[0]
            return result

        plan = compiled.memory_analysis()
        given = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
        return Compiled(run, given + plan.temp_size_in_bytes)


def random_weights(shapes: Tree) -> Tree:
    """Of the usual scale, and with no zeros, which would hide faults and can run faster."""
    rng = np.random.default_rng(0)

    def draw(path: tuple[Any, ...], leaf: Any) -> np.ndarray:
        noise = rng.standard_normal(leaf.shape, np.float32)
        if jax.tree_util.keystr(path).endswith("['scale']"):
            return 1 + 0.1 * noise
        return noise * (float(np.prod(leaf.shape[:-1])) ** -0.5 if leaf.ndim > 1 else 0.1)

    return jax.tree.map_with_path(draw, shapes)


def _zeros(shapes: Tree) -> Tree:
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


class Workloads:
    def __init__(self, config: Config) -> None:
        self.config, self.games = config, len(config.distinct_games)
        self.networks = Networks(config, self.games)
        scale = reward_scale.initial(self.games)
        self.weights = random_weights(pretrained.shapes(config, self.games))._replace(scale=scale)

    @functools.cached_property
    def params(self) -> Tree:
        shapes = param_shapes(self.config, self.networks, self.weights)
        return random_weights(shapes)._replace(scale=self.weights.scale)

    @functools.cached_property
    def store(self) -> replay.Replay:
        rng = np.random.default_rng(0)
        store = replay.empty(self.games, 1, 1000, TOKENS)
        rows = store.rows
        rows.tokens[:] = rng.integers(self.config.tokenizer.codes, size=rows.tokens.shape)
        rows.action[:] = rng.integers(NUM_ACTIONS, size=rows.action.shape)
        rows.reward[:], rows.first[:] = rng.random((2, *rows.reward.shape)) < 0.02
        store.written[:], store.priority[:], store.log_prob[:] = 1000, 1, -np.log(NUM_ACTIONS)
        return store

    def windows(self, batch: int, length: int) -> Tree:
        rng, store = np.random.default_rng(0), self.store
        places = replay.uniform_places(store, replay.balanced(range(self.games), batch, rng), rng)
        return gather_windows(self.networks, store, places, length, rng)

    def starts(self, batch: int | None = None) -> Tree:
        return self.windows(batch or self.config.imagine.batch, imagination.context_length(self.networks))

    def _noise(self, batch: int, horizon: int | None, draws: int) -> np.ndarray:
        shape = (batch, horizon or self.config.imagine.horizon, draws)
        return np.random.default_rng(1).random(shape, np.float32)

    def _frames(self, batch: int) -> np.ndarray:
        return np.random.default_rng(2).integers(256, size=(batch, *FRAME_SHAPE), dtype=np.uint8)

    def model_alone(self, batch: int | None = None, horizon: int | None = None) -> Step:
        """From a full cache, under given actions."""
        start, model = self.starts(batch), self.weights.model
        shapes, _ = jax.eval_shape(functools.partial(imagination.enter, self.networks), model, start)
        rng, lead_in = np.random.default_rng(4), self.networks.lead_in
        cache = shapes.cache._replace(
            rings=jax.tree.map(
                lambda ring: rng.standard_normal(ring.shape, np.float32).astype(ring.dtype),
                shapes.cache.rings,
            ),
            time=np.int32(self.config.model.window),
            age=np.full(len(start.game), self.config.model.window, np.int32),
        )
        tokens, first = start.rows.tokens[:, -lead_in - 1 :], start.rows.first[:, -lead_in - 1 :]
        history = imagination.History(tokens.astype(np.int32), first)
        world = imagination.World(history, cache, start.game, start.known)
        noise = self._noise(len(start.game), horizon, TOKENS)
        actions = np.random.default_rng(3).integers(NUM_ACTIONS, size=noise.shape[:2], dtype=np.int32)
        follow = functools.partial(imagination.follow, self.networks)
        return Step(follow, (model, world, actions, noise), len(noise), in_place=True)

    def with_policy(self, batch: int | None = None) -> Step:
        """As training runs it: it fills both caches from real frames, and the policy chooses."""
        start = self.starts(batch)
        noise = self._noise(len(start.game), None, 1 + TOKENS)
        arguments = (self.weights.model, self.params.policy, start, np.ones((len(noise), NUM_ACTIONS), bool))
        return Step(functools.partial(imagination.imagine, self.networks), (*arguments, noise), len(noise))

    def tokenize(self) -> Step:
        batch = self.config.pretrain.tokenizer.batch
        return Step(self.networks.tokenize, (self.weights.tokenizer, self._frames(batch)), batch)

    def act(self) -> Step:
        config, legal = self.config, np.ones(NUM_ACTIONS, bool)
        games = [Game(name, legal, lambda options: NotImplemented) for name in config.distinct_games]
        agent, no = WorldModelAgent(config, games, self.weights, 1, 1), np.zeros(config.env.count, bool)
        agent.networks = self.networks
        seen = types.Step(self._frames(len(no)), no.astype(np.float32), no, no, no)
        task = Task(np.array(0, np.int32), np.array(True), legal)
        return Step(agent.act, (self.params, agent.initial_carry(len(no)), seen, task, KEY), len(no))

    def tokenizer_update(self) -> Step:
        learner = TokenizerLearner(self.networks, self.config.pretrain.tokenizer)
        state = _zeros(jax.eval_shape(learner.init, KEY))._replace(params=self.weights.tokenizer)
        frames = self._frames(learner.config.batch)
        return Step(learner.step, ((frames, frames[::-1].copy()), state, KEY), len(frames), parallel=True)

    def _model_update(self, config: Any, frozen: Tree, plastic: Tree) -> Step:
        learner = ModelLearner(self.networks, config, self.config.targets, self.config.adapt.alpha)
        optimiser = _zeros(jax.eval_shape(learner.optimiser.init, plastic))
        batch = self.windows(config.batch, self.config.model.window + 1)
        state = ModelState(plastic, optimiser, self.weights.scale)
        return Step(learner.step, (batch, state, frozen, KEY), config.batch, parallel=True)

    def pretraining_update(self) -> Step:
        return self._model_update(self.config.pretrain.model, {}, self.weights.model)

    def model_update(self) -> Step:
        return self._model_update(self.config.adapt, self.params.frozen, self.params.plastic)

    def policy_update(self) -> Step:
        """Its imagination included."""
        config, params, legal = self.config, self.params, np.ones((self.games, NUM_ACTIONS), bool)
        learner = PolicyLearner(self.networks, config.imagine, config.targets, config.adapt.alpha, legal)
        state = PolicyState(params.policy, _zeros(jax.eval_shape(learner.optimiser.init, params.policy)))
        _, batch = learner.sample(self.store, np.arange(self.games), np.random.default_rng(0))
        arguments = (batch, state, params.frozen, params.plastic, params.scale, np.float32(0), KEY)
        return Step(learner.step, arguments, config.imagine.batch, parallel=True)

    def work(self, name: str, *sizes: int | None) -> flops.Work:
        """The matrix work of the step of that name. cuDNN's is opaque, so XLA's attention stands in."""
        plain = copy.copy(self)
        plain.networks = Networks(dataclasses.replace(self.config, attention="xla"), self.games)
        step = getattr(plain, name)(*sizes)
        return flops.count(step.function, *step.arguments)
