"""How much work a run is: its updates, its evaluation episodes and its FLOPs, counted before it starts."""

import dataclasses
import math
from typing import NamedTuple

from tokwm_jax.core.types import abilities
from tokwm_jax.runs import agents, flops, steps
from tokwm_jax.runs.config import Config
from tokwm_jax.runs.steps import BaselineSteps, MethodSteps


class StepWork(NamedTuple):
    calls: int
    flops: int  # of each


class Work(NamedTuple):
    """None is what only a user's own agent knows."""

    tokenizer_updates: int
    pretraining_updates: int
    model_updates: int | None
    policy_updates: int | None
    evaluation_episodes: int  # all that are logged, the controls' included
    training_calls: int  # of the policy, one after another
    most_evaluation_calls: int  # if every evaluation reaches its time limit
    steps: dict[str, StepWork]
    flops: int | None  # of all `steps`; evaluation's depend on the length of its episodes


def _flops(known: MethodSteps | BaselineSteps, name: str) -> int:
    step = getattr(known, name)()
    return flops.count(step.function, *step.arguments).flops


def step_flops(config: Config) -> dict[str, int]:
    """The matrix work of one call of each of the agent's compiled steps."""
    known = steps.of(dataclasses.replace(config, attention="xla"))  # cuDNN's work is opaque
    return {name: _flops(known, name) for name in known.names} if known else {}


def _evaluation_steps(config: Config) -> int:
    """Steps at which every game is scored: the first, each game's last, and the ends of rollouts between."""
    size, every = config.env.count * config.env.unroll, config.evaluation.every

    def between(start: int, length: int) -> int:
        within = (length - 1) // size  # rollouts that end before their game does
        return min(within, (start + within * size) // every - start // every) if every else 0

    return 1 + config.visits + sum(map(between, config.boundaries, config.visit_steps))


def _pretraining_calls(config: Config) -> dict[str, int]:
    pretrain = config.pretrain
    frames = pretrain.steps_per_game * len(config.pretraining_games)
    # An estimate, because whole episodes are held out.
    drawn = pretrain.tokenizer.epochs * frames * (1 - pretrain.validation_share)
    return {
        "tokenize": math.ceil(frames / pretrain.tokenizer.batch),
        "tokenizer_update": math.ceil(drawn / pretrain.tokenizer.batch),
        "pretraining_update": pretrain.model.updates,
    }


def evaluation(config: Config) -> tuple[int, int]:
    """Its episodes, and the most policy calls in a row."""
    scoring, count, tasks = config.evaluation, len(config.distinct_games), config.visits
    agent = agents.build(config, [config.game(name) for name in config.distinct_games])
    modes, mixed = len(agent.modes), abilities(agent).mixed_batches
    times, blindfolds = _evaluation_steps(config), tasks * scoring.controls
    matches = count * modes + len(config.scored_games) - count
    final, controls = scoring.episodes_at_the_end, 2 * len(config.scored_games) * scoring.controls
    episodes = (times - 1) * matches * scoring.episodes + (matches + controls) * final
    for least in [scoring.episodes] * (tasks - 1) + [final]:
        closely = max(scoring.just_trained_episodes, least)
        episodes += closely - least + closely * scoring.controls
    return episodes, scoring.max_steps * (times if mixed else times * matches + blindfolds)


def count(config: Config, pretraining: bool, online: bool) -> Work:
    """For the stages that the command has to run."""
    plain, acts = (
        dataclasses.replace(config, attention="xla"),
        online * sum(config.visit_steps) // config.env.count,
    )
    stages: list[tuple[MethodSteps | BaselineSteps, dict[str, int]]] = []
    if pretraining:
        stages.append((MethodSteps(plain), _pretraining_calls(config)))
    if online and (own := steps.of(plain)):
        stages.append((own, {"act": acts} | own.online_calls()))
    counted = {
        name: StepWork(calls[name], _flops(stage, name))
        for stage, calls in stages
        for name in stage.names
        if name in calls
    }

    def updates(*names: str) -> int:
        return sum(counted[name].calls for name in names if name in counted)

    episodes, most_calls = evaluation(config) if online else (0, 0)
    known = not online or config.agent in agents.NAMES
    return Work(
        tokenizer_updates=updates("tokenizer_update"),
        pretraining_updates=updates("pretraining_update"),
        model_updates=updates("model_update") if known else None,
        policy_updates=updates("policy_update", "compress_update") if known else None,
        evaluation_episodes=episodes,
        training_calls=acts,
        most_evaluation_calls=most_calls,
        steps=counted,
        flops=sum(step.calls * step.flops for step in counted.values()) if known else None,
    )
