"""A whole online iteration, of the real agent in the first game, as late in a run: every replay is full."""

import collections
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import command, timing, traffic
from benchmarks.command import Result
from benchmarks.workloads import Workloads
from tokwm_jax.core import devices, streams
from tokwm_jax.core.types import AgentState, Task
from tokwm_jax.envs import games
from tokwm_jax.method.agent import WorldModelAgent
from tokwm_jax.protocol.collect import Collector

WARM_UP = 3  # iterations


class Stopwatch:
    def __init__(self) -> None:
        self.on = False  # it waits for the device, and so stops any overlap
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.calls: dict[str, Callable[[], Any]] = {}  # each phase's latest, to repeat

    def watch(self, owner: Any, method: str, phase: str) -> None:
        """Adds each call of the method, with the device's work, to the phase's time."""
        function: Callable[..., Any] = getattr(owner, method)

        def timed(*arguments: Any) -> Any:
            if not self.on:
                return function(*arguments)
            self.calls[phase], began = lambda: function(*arguments), time.perf_counter()
            result = jax.block_until_ready(function(*arguments))
            self.seconds[phase] += time.perf_counter() - began
            return result

        setattr(owner, method, timed)


class Online:
    def __init__(self, workloads: Workloads) -> None:
        config, self.rng, self.watch = workloads.config, np.random.default_rng(0), Stopwatch()
        played = [games.load(name, config.frame) for name in config.distinct_games]
        weights, self.unroll = workloads.filled(workloads.weights), config.env.unroll
        self.agent = WorldModelAgent(config, played, weights, config.env.count, config.most_steps_in_a_game)
        params, training, store = self.agent.init(streams.key(0, "benchmarks"))
        self.state = AgentState(devices.replicate(params), devices.replicate(training), store)
        rows = store.rows
        rows.tokens[:] = self.rng.integers(
            workloads.networks.tokenizer.codes, size=rows.tokens.shape, dtype=np.int16
        )
        rows.reward[:], rows.terminal[:] = self.rng.random((2, *rows.reward.shape)) < 0.02
        store.priority[:], store.written[:] = 1, store.priority.shape[2]

        def make(options: Any) -> Any:
            env = played[0].make(options)
            self.watch.watch(env, "step", "stepping the games")
            return env

        options, carry = config.env.options(config.env.count, 0), self.agent.initial_carry(config.env.count)
        self.collector = Collector(played[0]._replace(make=make), options, carry)
        self.task = Task(np.array(0, np.int32), np.array(True), played[0].legal)
        for method, phase in {
            "act": "acting",
            "sample": "sampling replay",
            "compiled_update": "updates",
        }.items():
            self.watch.watch(self.agent, method, phase)

    def iterate(self) -> None:
        given = self.task, self.unroll, 0.0, self.rng, streams.draw_key(self.rng)
        self.state, _, _ = self.collector.iterate(self.agent, self.state, *given)

    def phases(self) -> dict[str, float]:
        """Seconds of one iteration that waits at each phase's end."""
        self.watch.on = True
        self.watch.seconds.clear()
        whole = _each(self.iterate, 1)
        self.watch.on = False
        return {**self.watch.seconds, "the rest": whole - sum(self.watch.seconds.values())}

    def whole(self, count: int) -> float:
        """Seconds of an iteration as a run does it."""

        def iterate() -> Any:
            self.iterate()
            return self.state.params.policy

        return _each(iterate, count)

    def device_alone(self, count: int) -> float:
        """Seconds of an iteration's compiled calls, queued with nothing between them."""
        calls = self.watch.calls
        return _each(calls["updates"], count) + self.unroll * _each(calls["acting"], count * self.unroll)


def _each(call: Callable[[], Any], count: int) -> float:
    began = time.perf_counter()
    for _ in range(count):
        result = call()
    jax.block_until_ready(result)
    return (time.perf_counter() - began) / count


def measure(workloads: Workloads, count: int) -> Result:
    online, config, stretch = Online(workloads), workloads.config, min(count, 5)
    online.whole(WARM_UP)
    rows = [online.phases() for _ in range(count)]
    pairs = np.array([(online.whole(stretch), online.device_alone(stretch)) for _ in range(count // stretch)])
    steps, ms = (
        config.env.count * config.env.unroll,
        {phase: [row[phase] for row in rows] for phase in rows[0]},
    )
    return {
        "game": config.games[0],
        "steps": steps,
        "ms": {name: timing.spread(1e3 * np.array(x)) for name, x in (ms | {"whole": pairs[:, 0]}).items()},
        "collected_per_s": timing.spread(
            [steps / (row["acting"] + row["stepping the games"]) for row in rows]
        ),
        "host_wait_fraction": timing.spread(1 - pairs[:, 1] / pairs[:, 0]),
        **traffic.count(online.iterate),
    }


def describe(result: Result) -> str:
    lines = [f"An online iteration of {result['steps']} steps in {result['game']}, ms:"]
    lines += [f"  {phase:<20}{command.ranged(figure)}" for phase, figure in result["ms"].items()]
    lines += [
        f"Collection, steps/s: {command.ranged(result['collected_per_s'], ',.0f')}",
        f"The device waits for the host: {command.ranged(result['host_wait_fraction'], '.0%')}",
        f"Dispatches: {result['dispatches']}. Blocking transfers: {result['blocking_transfers']}.",
    ]
    return "\n".join(lines)
