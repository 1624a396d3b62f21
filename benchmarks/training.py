"""Each training step on its own, and a whole online iteration, split by phase, in the first game."""

import argparse
import collections
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import command, timing
from benchmarks.command import Result
from benchmarks.workloads import KEY, Workloads
from tokwm_jax.core import devices, streams
from tokwm_jax.core.types import Task
from tokwm_jax.envs import games
from tokwm_jax.method.agent import WorldModelAgent
from tokwm_jax.protocol.collect import Collector
from tokwm_jax.runs import plan
from tokwm_jax.runs.config import Config

STEPS = ("act", "tokenize", "tokenizer_update", "pretraining_update", "model_update", "policy_update")
WARM_UP = 3  # iterations


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)

    def watch(self, owner: Any, method: str, phase: str) -> None:
        """Adds each call of the method, with the device's work, to the phase's time."""
        function: Callable[..., Any] = getattr(owner, method)

        def timed(*arguments: Any) -> Any:
            began = time.perf_counter()
            result = jax.block_until_ready(function(*arguments))
            self.seconds[phase] += time.perf_counter() - began
            return result

        setattr(owner, method, timed)


def iteration(workloads: Workloads, count: int) -> Result:
    """The real agent and game, as late in a run: every game's replay is full, of random tokens."""
    config, rng, watch = workloads.config, np.random.default_rng(0), Stopwatch()
    played = [games.load(name) for name in config.distinct_games]
    agent = WorldModelAgent(config, played, workloads.weights, config.env.count, config.most_steps_in_a_game)
    state = agent.init(KEY)
    state = state._replace(params=devices.replicate(state.params), training=devices.replicate(state.training))
    store = state.host
    store.rows.tokens[:] = rng.integers(config.tokenizer.codes, size=store.rows.tokens.shape, dtype=np.int16)
    store.priority[:], store.written[:] = 1, store.priority.shape[2]

    def make(options: Any) -> Any:
        env = played[0].make(options)
        watch.watch(env, "step", "stepping the games")
        return env

    options = config.env.options(config.env.count, 0)
    player = Collector(played[0]._replace(make=make), options, agent.initial_carry(config.env.count))
    watch.watch(agent, "act", "acting")
    for learner, phase in (agent.model_learner, "model updates"), (agent.policy_learner, "policy updates"):
        watch.watch(learner, "sample", "sampling replay")
        watch.watch(learner, "update", phase)
    task, rows = Task(np.array(0, np.int32), np.array(True), played[0].legal), []
    for index in range(WARM_UP + count):
        watch.seconds.clear()
        began = time.perf_counter()
        rollout, _ = player.unroll(agent, devices.first_copy(state.params), task, config.env.unroll, rng)
        state, _ = agent.learn(state, rollout, task, 0.0, streams.draw_key(rng))
        whole = time.perf_counter() - began
        if index >= WARM_UP:
            rows.append({**watch.seconds, "the rest": whole - sum(watch.seconds.values()), "whole": whole})
    steps = config.env.count * config.env.unroll
    return {
        "game": played[0].name,
        "steps": steps,
        "ms": {phase: timing.spread([1e3 * row[phase] for row in rows]) for phase in rows[0]},
        "collected_per_s": timing.spread(
            [steps / (row["acting"] + row["stepping the games"]) for row in rows]
        ),
    }


def measure(config: Config, options: argparse.Namespace) -> Result:
    plan.check_batches(config, pretraining=True, online=True)
    workloads, dtype = Workloads(config), devices.compute_dtype(config.precision)
    result: Result = {"rows": {}}
    for name in options.only:
        command.note(f"Timing {name}")
        if name == "iteration":
            result[name] = iteration(workloads, 10 * options.rounds)
        else:
            step, work = getattr(workloads, name)(), workloads.work(name)
            if step.parallel:  # the limit is one device's
                work = work._replace(flops=work.flops // jax.device_count())
            result["rows"][name] = timing.measure(step.compile(), step.batch, work, dtype, options.rounds)
    return result


def describe(result: Result) -> str:
    parts = [command.table(result["rows"])] if result["rows"] else []
    if whole := result.get("iteration"):
        lines = [f"An online iteration of {whole['steps']} steps in {whole['game']}, ms:"]
        lines += [f"  {phase:<20}{command.ranged(figure)}" for phase, figure in whole["ms"].items()]
        lines.append(f"Collection, steps/s: {command.ranged(whole['collected_per_s'], ',.0f')}")
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


if __name__ == "__main__":
    parser = command.parser("training", __doc__)
    every = (*STEPS, "iteration")
    parser.add_argument("--only", nargs="+", choices=every, default=every, help="time these and no others")
    command.main(parser, measure, describe)
