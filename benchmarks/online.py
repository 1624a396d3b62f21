"""A whole online iteration on real play, in imagined steps a second, updates included.

It needs a pretraining, because what patch tokens cost follows how many of them change.
"""

import argparse
import tempfile
from pathlib import Path

import jax

from benchmarks import command, timing
from benchmarks.command import Result
from benchmarks.live import Live
from benchmarks.workloads import Workloads
from tokwm_jax.core import devices
from tokwm_jax.method import pretrained
from tokwm_jax.runs.config import Config
from tokwm_jax.runs.training import Training

WARM_UP, STRETCH = 60, 20  # iterations: to fill the replay a little, and in each turn


def _pretrained(config: Config, given: Path | None) -> pretrained.PretrainedModel:
    if given:
        return pretrained.load(given, config)
    command.note("Pretraining")
    with tempfile.TemporaryDirectory() as folder:
        Training(config, Path(folder), online=False).run(report=lambda _: None)
        return pretrained.load(Path(folder), config)


def measure(config: Config, options: argparse.Namespace) -> Result:
    workloads, imagine, unroll = Workloads(config), config.imagine, config.env.unroll
    model = _pretrained(config, options.pretrained)
    live = Live(config, pretrained.for_games(model, config.distinct_games, config.seed))
    live.run(WARM_UP)
    calls = {"act": unroll, "model_update": config.adapt.updates, "policy_update": imagine.updates}
    flops = sum(times * workloads.work(name).flops for name, times in calls.items())
    work = workloads.work("policy_update")._replace(flops=flops // jax.device_count())
    limit = timing.Limit(work.largest, devices.compute_dtype(config.precision))
    seconds, limits = timing.in_turns({"iteration": lambda: live.run(STRETCH)}, limit, options.rounds)
    imagined, each = imagine.updates * imagine.batch * imagine.horizon, seconds["iteration"] / STRETCH
    figures = timing.figures(each, limits, imagined, work)
    return {
        "game": config.games[0],
        "imagined_steps_per_s": figures["per_s"]["median"],
        "imagined": figures,
        "real_per_s": timing.spread(config.env.count * unroll / each),
    }


def describe(result: Result) -> str:
    table = command.table({f"imagined steps of {result['game']}": result["imagined"]})
    return f"{table}\nReal steps/s: {command.ranged(result['real_per_s'], ',.0f')}"


if __name__ == "__main__":
    parser = command.parser("online", __doc__)
    parser.add_argument(
        "--pretrained", type=Path, help="a folder of `tokwm pretrain`; by default it makes one"
    )
    command.main(parser, measure, describe)
