"""A run's own agent in its first game, one online iteration at a time."""

from collections.abc import Callable

import jax
import numpy as np

from tokwm_jax.core import devices, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.replay import Replay
from tokwm_jax.core.types import AgentState, Env, Task
from tokwm_jax.method.experts import Dreaming
from tokwm_jax.method.pretrained import Weights
from tokwm_jax.protocol.collect import Collector
from tokwm_jax.runs import agents
from tokwm_jax.runs.config import Config


class Live:
    def __init__(self, config: Config, weights: Weights, wrap: Callable[[Env], Env] = lambda x: x) -> None:
        played, count = [config.game(name) for name in config.distinct_games], config.env.count
        agent = agents.build(config, played, weights)
        if not isinstance(agent, Dreaming):
            raise InputError(f"this benchmark is for an agent that dreams, and {config.agent} does not")
        self.agent, self.unroll, self._rng = agent, config.env.unroll, np.random.default_rng(0)
        params, training, host = agent.init(streams.key(0, "benchmarks"))
        self.state = AgentState(devices.replicate(params), devices.replicate(training), host)
        game = played[0]._replace(make=lambda options: wrap(played[0].make(options)))
        self._collector = Collector(game, config.env.options(count, 0), agent.initial_carry(count))
        self._task = Task(np.array(0, np.int32), np.array(True), game.legal)

    def iterate(self) -> None:
        given = self._task, self.unroll, 0.0, self._rng, streams.draw_key(self._rng)
        self.state, _, _ = self._collector.iterate(self.agent, self.state, *given)

    def run(self, iterations: int) -> None:
        """Also waits for the device."""
        for _ in range(iterations):
            self.iterate()
        jax.block_until_ready(self.state.params)

    def fill_replay(self) -> None:
        """With what has been played so far, over and over, since drawing from a full replay costs more."""
        host = self.state.host
        store = host if isinstance(host, Replay) else host.replay
        capacity = store.priority.shape[2]
        rows = slice(None) if store is host else slice(1)  # the others hold one game at a time
        for array in (*store.rows, store.priority, store.log_prob):
            array[rows] = array[0][:, np.arange(capacity) % store.written[0]]
        store.written[rows] = capacity
