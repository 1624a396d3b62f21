import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

from tests import console
from tokwm_jax.core import devices, replay, streams
from tokwm_jax.core.types import FRAME_SHAPE, NUM_ACTIONS, Game, Step
from tokwm_jax.method import adapters, pretrained
from tokwm_jax.method.agent import WorldModelAgent
from tokwm_jax.method.model_learning import Windows
from tokwm_jax.runs.config import resolve
from tokwm_jax.runtime import checkpoint, interrupt

ROOT = Path(__file__).parent.parent
KEY = streams.key(0, "tests")


def tiny(**changes):
    """The smoke preset on probe games. Write a dotted key with `__`."""
    base = {"games": "probe:catch,probe:shoot", "model.dropout": 0, "policy.frame_layers": 0}
    return resolve("smoke", base | {key.replace("__", "."): value for key, value in changes.items()})


def stop_in_training(monkeypatch, kind, envs, step):
    """Time is up, once, at that step of the training environments, which are `envs` of that kind of pool."""
    original, taken = kind.step, []

    def stopping(pool, actions, ids=None):
        taken.append(len(actions) == envs and ids is None)
        if sum(taken) == step and taken[-1]:
            interrupt._received.append(interrupt.TIME_UP)
        return original(pool, actions, ids)

    monkeypatch.setattr(kind, "step", stopping)


def randomised(shapes, seed=0, scale=0.3):
    """Weights with no zeros: a fresh network's zero layers would hide faults in the wiring."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: rng.normal(0, scale, x.shape).astype(x.dtype), shapes)


def family_config(name, **changes):
    """A tiny one, with every aid of the paper's networks."""
    aids = ("copy_logit", "action_everywhere", "relative_bias", "change_together")
    own = {
        "sequence": {"model.layers": 2, "policy.frame_layers": 1} | {f"model.{aid}": True for aid in aids},
        "grid": {
            "games": "minatar:breakout,minatar:asterix",
            "tokenizer.kind": "patches",
            "model.history": 4,
        },
        "objects": {"games": "Pong,Breakout", "tokenizer.kind": "objects", "model.active": 4},
        "tracks": {"tokenizer.kind": "tracks", "model.history": 4},
        "recurrent": {"model.kind": "examples.own_model:make"},
    }
    return tiny(**own[name] | changes)


def random_weights(networks):
    """A model and a policy."""
    model, policy = (
        randomised(jax.eval_shape(init, KEY)) for init in (networks.init_model, networks.init_policy)
    )
    if "codes" in model:
        model["codes"]["used"][:] = True
    if "looks" in model:
        model |= networks.family.fixed(console.learned())
        model["reward_head"]["output"]["bias"] += 3  # it starts by expecting next to nothing
    return jax.device_put((model, policy))


def random_play(networks, batch, length, seed=0):
    windows = random_windows(batch, length, networks.tokenizer.codes, seed, networks.tokenizer.tokens)
    if networks.tracker:  # most numbers are no frame of objects
        play = console.stretches(0, batch, length, np.random.default_rng(seed))
        windows.rows.tokens[:] = networks.tracker.follow_along(console.learned(), play.frames, play.first)
    return windows


def make_agent(config, games):
    shapes = pretrained.shapes(config, len(games))
    weights = randomised(shapes)._replace(
        scale=jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes.scale)
    )
    return WorldModelAgent(config, games, weights, config.env.count, config.most_steps_in_a_game)


def assembled(agent, params):
    """For an adapter that is the same in every row."""
    return adapters.assemble(agent.adapter, params.frozen, params.plastic, None, None)


def random_windows(batch, length, codes, seed=0, tokens=16):
    rng, shape = np.random.default_rng(seed), (batch, length)
    rows = replay.Rows(
        rng.integers(codes, size=(*shape, tokens)).astype(np.int16),
        rng.integers(NUM_ACTIONS, size=shape).astype(np.int8),
        rng.choice([0, 0, 5, -20], shape).astype(np.float32),
        *(rng.random((3, *shape)) < 0.2),
    )
    return Windows(rows, rng.integers(2, size=batch).astype(np.int32), rng.random(batch) < 0.5)


def on_one_device(function, *arguments):
    """Calls a function that reduces over devices."""
    result = jax.vmap(lambda _: function(*arguments), axis_name=devices.AXIS)(np.zeros(1))
    return jax.tree.map(lambda x: x[0], result)


def same(one, other):
    return checkpoint.digest(one) == checkpoint.digest(other)


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=os.environ | environment)


def learn(*arguments):
    """A run that must learn, where the time goes into running and not into compiling."""
    command = "-m", "tokwm_jax", "continual", "--config.clip_steps=0", *arguments
    result = python(*command, XLA_FLAGS="")
    assert result.returncode == 0, result.stderr


class CountingPool:
    """Shows its step count. An action pays 100 x the count it was taken on, plus its own id.

    Environment i plays 3 + 2i steps. The even ones then terminate, and the odd ones run out of time.
    """

    def __init__(self, options):
        self.length = 3 + 2 * np.arange(options.size)
        self.count = self.length.copy()

    def reset(self):
        return self.step(np.zeros(len(self.count), int))

    def step(self, actions, ids=None):
        ids = np.arange(len(self.count)) if ids is None else ids
        first = self.count[ids] == self.length[ids]
        reward = np.where(first, 0, 100 * self.count[ids] + actions).astype(np.float32)
        count = self.count[ids] = np.where(first, 0, self.count[ids] + 1)
        last = count == self.length[ids]
        frame = np.broadcast_to(count[:, None, None, None], (len(ids), *FRAME_SHAPE)).astype(np.uint8)
        return Step(frame, reward, first, last, last & (ids % 2 == 0))


COUNTING = Game("counting", np.ones(NUM_ACTIONS, bool), CountingPool)
