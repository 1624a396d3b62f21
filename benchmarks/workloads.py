"""The product's own steps, at a configuration's sizes, on random weights and data."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tokwm_jax.core import devices
from tokwm_jax.core.types import NUM_ACTIONS, Tree
from tokwm_jax.method import imagination
from tokwm_jax.method.pretrained import Weights
from tokwm_jax.nets.transformer import Cache
from tokwm_jax.runs import flops
from tokwm_jax.runs.steps import KEY, MethodSteps, Program, rows
from tokwm_jax.tokenizers.objects import layout


class Compiled(NamedTuple):
    run: Callable[[], Tree]  # blocks until the result is there
    memory: int  # bytes at the peak, by the compiler's plan: arguments, results and scratch space


def jitted(step: Program) -> Any:
    function = devices.parallel(step.function) if step.parallel else step.function
    return jax.jit(function, donate_argnums=1 if step.in_place else ())


def compiled(step: Program) -> Compiled:
    place = devices.replicate if step.parallel else jax.device_put
    arguments = list(place(step.arguments))
    program = jitted(step).lower(*arguments).compile()

    def run() -> Tree:
        result = jax.block_until_ready(program(*arguments))
        if step.in_place:
            arguments[1] = result[0]
        return result

    plan = program.memory_analysis()
    given = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    return Compiled(run, given + plan.temp_size_in_bytes)


def _random_scenes(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Tokens of objects. Any numbers will do, except for the book, the room and the cut."""
    tokens = rng.integers(2**layout.BITS, size=shape)
    tokens[..., : layout.HEAD] = 0
    return tokens


def _random_weight(rng: np.random.Generator, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Of the usual scale, and with no zeros, which would hide faults and can run faster."""
    noise = rng.standard_normal(shape, np.float32)
    if name.endswith("['scale']"):
        return 1 + 0.1 * noise
    return noise * (float(np.prod(shape[:-1])) ** -0.5 if len(shape) > 1 else 0.1)


def random_weights(shapes: Tree) -> Tree:
    rng = np.random.default_rng(0)
    return jax.tree.map_with_path(
        lambda path, x: _random_weight(rng, jax.tree_util.keystr(path), x.shape), shapes
    )


class Workloads(MethodSteps):
    @property
    def timed(self) -> list[str]:
        """The steps that random data can time. A tracker needs real frames, and so a whole iteration."""
        return [name for name in self.names if not self.networks.tracker or name.endswith("_update")]

    def filled(self, tree: Tree) -> Tree:
        """`tree` with likely values in the place of its shapes, which it tells apart by their names."""
        rng = np.random.default_rng(0)
        counts = {"tokens": self.networks.tokenizer.codes, "action": NUM_ACTIONS, "game": len(self.legal)}
        constants = {"weight": 1, "log_prob": -np.log(NUM_ACTIONS), "discount": self.config.imagine.discount}

        def draw(name: str, leaf: Any) -> Any:
            field = name.rpartition(".")[2]
            if re.search(r"\.(optimiser|scale|magnitude|usage|idle|cache)\b", name):
                return 0
            if field == "tokens" and self.config.tokenizer.kind == "objects":
                return _random_scenes(rng, leaf.shape)
            if leaf.dtype == np.uint8 or field in counts:
                return rng.integers(counts.get(field, 256), size=leaf.shape, dtype=leaf.dtype)
            if leaf.dtype == bool or field == "reward":
                return rng.random(leaf.shape) < (0.5 if field == "known" else 0.02)
            if field in constants:
                return constants[field]
            return _random_weight(rng, name, leaf.shape)

        def fill(path: tuple[Any, ...], leaf: Any) -> Any:
            if not isinstance(leaf, jax.ShapeDtypeStruct):
                return leaf
            return np.full(leaf.shape, draw(jax.tree_util.keystr(path), leaf), leaf.dtype)

        return jax.tree.map_with_path(fill, tree)

    def untrained(self) -> Weights:
        """Weights with which an agent can play: a fresh tokenizer, and a random model that reads it."""
        tokenizer = self.networks.init_tokenizer(KEY)
        weights = self.filled(self.weights._replace(tokenizer=None))
        return weights._replace(
            tokenizer=tokenizer, model=weights.model | self.networks.family.fixed(tokenizer)
        )

    def step(self, name: str, *sizes: int | None) -> Program:
        """The step of that name, ready to run."""
        step = getattr(self, name)(*sizes)
        return step._replace(arguments=self.filled(step.arguments))

    def work(self, name: str, *sizes: int | None) -> flops.MatrixWork:
        """Its matrix work. cuDNN's is opaque, so XLA's attention stands in."""
        step = getattr(Workloads(dataclasses.replace(self.config, attention="xla")), name)(*sizes)
        return flops.count(step.function, *step.arguments)

    def starts(self, batch: int | None = None) -> Tree:
        return rows(self.policy_batch()[0].batch, batch or self.config.imagine.batch)

    def _noise(self, batch: int, horizon: int | None, draws: int) -> np.ndarray:
        shape = (batch, horizon or self.config.imagine.horizon, draws)
        return np.random.default_rng(1).random(shape, np.float32)

    def model_alone(self, batch: int | None = None, horizon: int | None = None) -> Program:
        """From a full cache, under given actions."""
        start, model, window = self.starts(batch), self.weights.model, self.config.model.window
        belief, _ = jax.eval_shape(functools.partial(imagination.enter, self.networks), model, start)
        rng, size = np.random.default_rng(4), len(start.game)
        cache = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), belief.state)
        if isinstance(cache, Cache):
            rings = jax.tree.map(
                lambda x: rng.standard_normal(x.shape, np.float32).astype(x.dtype), cache.rings
            )
            cache = cache._replace(rings=rings, time=jnp.int32(window), age=jnp.full(size, window, jnp.int32))
        noise = self._noise(size, horizon, self.networks.draws)
        actions = rng.integers(NUM_ACTIONS, size=noise.shape[:2], dtype=np.int32)
        follow = functools.partial(imagination.follow, self.networks)
        return Program(follow, (model, belief._replace(state=cache), actions, noise), size, in_place=True)

    def with_policy(self, batch: int | None = None) -> Program:
        """As training runs it: it fills both caches from real frames, and the policy chooses."""
        start = self.starts(batch)
        noise = self._noise(len(start.game), None, 1 + self.networks.draws)
        arguments = (self.weights.model, self.params.policy, start, np.ones((len(noise), NUM_ACTIONS), bool))
        return Program(functools.partial(imagination.imagine, self.networks), (*arguments, noise), len(noise))
