"""What a study's unfinished jobs will cost in all, counted from shapes as a run's `--dry-run` is."""

import dataclasses
import json
from collections.abc import Sequence
from typing import NamedTuple

from tokwm_jax.core import devices
from tokwm_jax.runs import own_data, plan, work
from tokwm_jax.runs.study import Job


class Cost(NamedTuple):
    """A job that has begun counts whole."""

    pretrainings: int = 0
    runs: int = 0
    real_steps: int = 0  # of pretraining and online play
    evaluation_episodes: int = 0
    flops: int = 0  # of matrix work, without evaluation's
    uncounted_runs: int = 0  # those of a user's own agent, whose work only it knows
    disk_bytes: float = 0.0


def _of(job: Job) -> Cost:
    config = own_data.check(job.config) if job.pretrains and job.config.pretrain.data else job.config
    stages = dataclasses.replace(config, attention="xla"), job.pretrains, not job.pretrains
    needs, counted = plan.make(*stages), work.count(*stages)
    return Cost(
        pretrainings=int(job.pretrains),
        runs=int(not job.pretrains),
        real_steps=sum(needs.steps.values()),
        evaluation_episodes=counted.evaluation_episodes,
        flops=counted.flops or 0,
        uncounted_runs=int(counted.flops is None),
        disk_bytes=needs.disk,
    )


def count(jobs: Sequence[Job]) -> Cost:
    devices.share()  # counting starts JAX, perhaps beside the study's own runs
    known: dict[str, Cost] = {}  # the seed changes no cost, so each arm is traced once
    costs = [Cost()]
    for job in jobs:
        if not job.finished:
            key = json.dumps([job.pretrains, dataclasses.asdict(job.config) | {"seed": 0}])
            if key not in known:
                known[key] = _of(job)
            costs.append(known[key])
    return Cost(*map(sum, zip(*costs, strict=True)))


def describe(cost: Cost) -> str:
    lines = {
        "pretrainings": f"{cost.pretrainings:,}",
        "runs": f"{cost.runs:,}",
        "real steps": f"{cost.real_steps:,}",
        "evaluation episodes": f"{cost.evaluation_episodes:,}",
        "TFLOP, without evaluation": f"{cost.flops / 1e12:,.3f}",
        "disk, estimated": plan.in_bytes(cost.disk_bytes),
    }
    if cost.uncounted_runs:
        lines["runs of your own agent, not in the TFLOP"] = f"{cost.uncounted_runs:,}"
    return "\n".join(["The unfinished jobs, in all:", *(f"  {name:<42}{x:>16}" for name, x in lines.items())])
