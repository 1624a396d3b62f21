"""A whole online iteration on real play, in imagined steps a second, updates included.

It needs a pretraining, because what patch tokens cost follows how many of them change.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

from benchmarks import command, timing
from benchmarks.command import Result
from benchmarks.workloads import Workloads
from tokwm_jax.core import devices, streams
from tokwm_jax.core.types import AgentState, Task
from tokwm_jax.envs import games
from tokwm_jax.method import pretrained
from tokwm_jax.protocol.collect import Collector
from tokwm_jax.runs import agents
from tokwm_jax.runs.config import Config

WARM_UP, STRETCH = 60, 20  # iterations: to fill the replay a little, and in each turn


def measure(config: Config, options: argparse.Namespace) -> Result:
    model, rng = pretrained.load(options.pretrained, config), np.random.default_rng(0)
    played = [games.load(name, config.frame) for name in config.distinct_games]
    agent = agents.build(config, played, pretrained.for_games(model, config.distinct_games, config.seed))
    params, training, store = agent.init(streams.key(0, "benchmarks"))
    state = AgentState(devices.replicate(params), devices.replicate(training), store)
    count, unroll = config.env.count, config.env.unroll
    collector = Collector(played[0], config.env.options(count, 0), agent.initial_carry(count))
    task = Task(np.array(0, np.int32), np.array(True), played[0].legal)

    def iterate(times: int = STRETCH) -> None:
        nonlocal state
        for _ in range(times):
            state, _, _ = collector.iterate(agent, state, task, unroll, 0.0, rng, streams.draw_key(rng))
        jax.block_until_ready(state.params)

    iterate(WARM_UP)
    workloads, imagine = Workloads(config), config.imagine
    calls = {"act": unroll, "model_update": config.adapt.updates, "policy_update": imagine.updates}
    flops = sum(times * workloads.work(name).flops for name, times in calls.items())
    work = workloads.work("policy_update")._replace(flops=flops // jax.device_count())
    limit = timing.Limit(work.largest, devices.compute_dtype(config.precision))
    seconds, limits = timing.in_turns({"iteration": iterate}, limit, options.rounds)
    imagined, each = imagine.updates * imagine.batch * imagine.horizon, seconds["iteration"] / STRETCH
    return {
        "game": config.games[0],
        "imagined": timing.figures(each, limits, imagined, work),
        "real_per_s": timing.spread(count * unroll / each),
    }


def describe(result: Result) -> str:
    table = command.table({f"imagined steps of {result['game']}": result["imagined"]})
    return f"{table}\nReal steps/s: {command.ranged(result['real_per_s'], ',.0f')}"


if __name__ == "__main__":
    parser = command.parser("online", __doc__)
    parser.add_argument("--pretrained", type=Path, required=True, help="a folder of `tokwm pretrain`")
    command.main(parser, measure, describe)
