"""A whole online iteration, of the real agent in the first game, as late in a run: every replay is full."""

import collections
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import command, timing, traffic
from benchmarks.command import Result
from benchmarks.live import Live
from benchmarks.workloads import Workloads
from tokwm_jax.core.types import Env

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
        self.watch = watch = Stopwatch()

        def watched(env: Env) -> Env:
            watch.watch(env, "step", "stepping the games")
            return env

        self.live = Live(workloads.config, workloads.untrained(), watched)
        agent = self.live.agent
        watch.watch(agent, "act", "acting")
        watch.watch(agent.single, "sample", "sampling replay")
        watch.watch(agent.single, "compiled_update", "updates")
        self.live.run(WARM_UP)
        self.live.fill_replay()

    def phases(self) -> dict[str, float]:
        """Seconds of one iteration that waits at each phase's end."""
        self.watch.on = True
        self.watch.seconds.clear()
        whole = _each(self.live.iterate, 1)
        self.watch.on = False
        return {**self.watch.seconds, "the rest": whole - sum(self.watch.seconds.values())}

    def whole(self, count: int) -> float:
        """Seconds of an iteration as a run does it."""
        return _each(lambda: self.live.run(count), 1) / count

    def device_alone(self, count: int) -> float:
        """Seconds of an iteration's compiled calls, queued with nothing between them."""
        calls, unroll = self.watch.calls, self.live.unroll
        return _each(calls["updates"], count) + unroll * _each(calls["acting"], count * unroll)


def _each(call: Callable[[], Any], count: int) -> float:
    began = time.perf_counter()
    for _ in range(count):
        result = call()
    jax.block_until_ready(result)
    return (time.perf_counter() - began) / count


def measure(workloads: Workloads, count: int) -> Result:
    online, config, stretch = Online(workloads), workloads.config, min(count, 5)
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
        **traffic.count(online.live.iterate),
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
