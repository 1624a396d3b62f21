"""What a run will need, worked out from shapes alone, and whether this machine has it."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

from tokwm_jax.baselines import unrolls
from tokwm_jax.core import devices, optim, replay, settings, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Tree
from tokwm_jax.method import agent, experts, pretrained
from tokwm_jax.method.networks import Networks
from tokwm_jax.protocol.evaluate import BLINDFOLD_EPISODES
from tokwm_jax.runs import agents
from tokwm_jax.runs.config import FIELDS, Config
from tokwm_jax.runs.work import Work

FRAME_BYTES = 3000  # compressed; an allowance for the busier Atari games, at either size
PROCESS_BYTES = 1.5e9  # Python, JAX and the compiler
EMULATOR_BYTES = 2e6
LONGEST_EPISODE = 27_000  # that is planned for, where the time limit is longer still


class Plan(NamedTuple):
    parameters: dict[str, int]
    steps: dict[str, int]
    updates: dict[str, float]  # bytes that each update needs on one device, by the setting that sizes it
    host: float  # bytes beside those
    disk: float


def _count(tree: Tree) -> int:
    return sum(int(np.prod(leaf.shape)) for leaf in jax.tree.leaves(tree))


def check_batches(config: Config, pretraining: bool, online: bool) -> None:
    """Each device takes an equal part of a batch, and siblings stay together."""
    keys = ["pretrain.tokenizer.batch", "pretrain.model.batch"] if pretraining else []
    if online and agents.has_world_model(config):
        keys += ["adapt.batch", "imagine.batch", "imagine.real.batch"]
        keys += ["rehearsal.batch"] if config.rehearsal.starts else []
    if online and config.agent in agents.BASELINES:
        keys.append("impala.batch")
    values, count = settings.flatten(dataclasses.asdict(config)), jax.local_device_count() * config.hosts
    for key in keys:
        siblings = config.imagine.siblings if key == "imagine.batch" else 1
        of = "the number of devices x imagine.siblings" if siblings > 1 else "the number of devices"
        settings.require_multiple(key, values[key], of, count * siblings)


def _check_budget(config: Config) -> None:
    sizes = config.impala
    unrolled = sizes.whole_unrolls(config.env.count, min(config.visit_steps))
    if unrolled < sizes.batch:
        raise InputError(
            f"{config.agent} would never update: a game gives {unrolled} unrolls of {sizes.unroll} steps, "
            f"and impala.batch is {sizes.batch}; lower it or impala.unroll, or raise steps_per_game"
        )


def make(config: Config, pretraining: bool, online: bool) -> Plan:
    """For the stages that the command has to run."""
    games, method = len(config.distinct_games), agents.has_world_model(config) or pretraining
    check_batches(config, pretraining, online)
    plan = Plan({}, {}, {}, PROCESS_BYTES, 0)
    if online:
        plan.steps["online"] = config.total_steps - config.earlier.steps
        players = 2 * (
            games * config.evaluation.episodes_at_the_end + config.evaluation.most_episodes
        )  # at most
        emulators = EMULATOR_BYTES * (config.env.count + players)
        frames = config.env.count * (config.env.unroll + 1)
        rollout = 3 * frames * np.prod(config.frame, dtype=float)  # it is copied
        recorded = min(BLINDFOLD_EPISODES, config.evaluation.most_episodes) * config.evaluation.controls
        recordings = recorded * min(config.evaluation.max_steps, LONGEST_EPISODE) * FRAME_BYTES
        plan = plan._replace(host=plan.host + emulators + rollout + recordings, disk=1e6)
    if online and config.agent in agents.BASELINES:
        _check_budget(config)
        return _with_baseline(plan, config)
    if not method:
        return plan

    networks, weights = Networks(config, games), pretrained.shapes(config, games)
    params = agent.param_shapes(config, networks, weights)
    tokenizer, model, plastic, policy = map(
        _count, (weights.tokenizer, weights.model, params.plastic, params.policy)
    )
    plan.parameters.update({"tokenizer": tokenizer, "world model and task module": model})
    plan.parameters.update({f"plastic online ({config.adapt.mode})": plastic, "policy": policy})
    copies = max(experts.count(config, games), 1 + bool(config.rehearsal.starts))  # the teacher is one
    held_weights = _count(params) + (copies - 1) * (plastic + policy)
    if copies > 1:
        plan.parameters[f"the last two, {copies} times"] = copies * (plastic + policy)

    # For each batch size: the parameters trained, and the numbers kept for each item of the batch.
    batches: dict[str, tuple[int, int]] = {}
    per_frame, per_window, per_rollout = _activations(config, networks)
    row_bytes = sum(x.nbytes for x in jax.tree.leaves(replay.empty(1, 1, 1, networks.tokenizer.tokens)[:3]))
    host, disk = plan.host, plan.disk
    if pretraining:
        steps = plan.steps["pretraining"] = config.pretrain.steps_per_game * len(config.pretraining_games)
        batches |= {
            "pretrain.tokenizer.batch": (tokenizer, per_frame),
            "pretrain.model.batch": (model, per_window),
        }
        host += 2 * steps * row_bytes
        disk += steps * FRAME_BYTES + 4 * (tokenizer + model) * (3 * 3 + 1)  # three checkpoints during a save
    if online and agents.has_world_model(config):
        batches |= {"adapt.batch": (model, per_window), "imagine.batch": (policy, per_rollout)}
        steps = config.total_steps if config.adapt.mode == "mixture" else config.most_steps_in_a_game
        store = row_bytes * games * min(config.replay_capacity, steps)
        host += 3 * store  # a save or a resume copies it
        kept = len(config.games) * config.cycles + 2
        if not pretraining:
            disk += 4 * (tokenizer + model)  # its copy of the pretrained model
        disk += 4 * held_weights * kept + 3 * (4 * (held_weights + 2 * (plastic + policy)) + store)

    values = settings.flatten(dataclasses.asdict(config))
    count = jax.local_device_count() * config.hosts  # a dry run has not met the other hosts
    for key, (trained, activations) in batches.items():
        size = devices.compute_dtype(config.precision).itemsize
        # Weights and two moments, before and after the step, and the gradient.
        held = optim.piece_size(max(values[key] // count, 1), values.get(key.replace("batch", "piece"), 0))
        plan.updates[key] = 4 * (held_weights + 7 * trained) + size * activations * held
    return plan._replace(host=host, disk=disk)


def _with_baseline(plan: Plan, config: Config) -> Plan:
    baseline, sizes = agents.baseline(config), config.impala
    count = jax.local_device_count() * config.hosts
    params, training = map(_count, jax.eval_shape(baseline.init_weights, streams.key(0, "shapes")))
    plan.parameters[config.agent] = params
    per_state = 4 * (2 * 400 * 256 + 6000 * sizes.channels)  # the convolutions' inputs, mostly
    plan.updates["impala.batch"] = (
        12 * (params + training) + 2 * per_state * sizes.batch * (sizes.unroll + 1) / count
    )
    store = sum(baseline.stores().values()) * sum(
        x.nbytes for x in unrolls.empty(1, sizes.unroll, config.frame).unrolls
    )
    kept = len(config.games) * config.cycles + 2
    # Checkpoints are compressed; a quarter is an allowance for the frames.
    disk = 4 * params * kept + 3 * (4 * (params + training) + store / 4)
    return plan._replace(host=plan.host + 3 * store, disk=plan.disk + disk)


def _activations(config: Config, networks: Networks) -> tuple[int, int, int]:
    """Roughly how many numbers the backward pass keeps for a frame, a window and a rollout."""
    tokenizer, imagine, family = networks.tokenizer, config.imagine, networks.family
    frame = 84 * 84 * 3 * 4 + 21 * 21 * config.tokenizer.channels * (8 + 10 * config.tokenizer.blocks)
    window, policy_frame = family.activations(config, tokenizer.tokens, tokenizer.codes)
    dreamed = family.context + imagine.horizon if imagine.batch else 0
    # The frames of real play are shared out over the rollouts.
    real = imagine.real.batch * (family.policy_context + imagine.real.length) / max(imagine.batch, 1)
    dreaming = 4 * config.model.layers * (config.model.window + 1) * tokenizer.tokens * config.model.width
    return frame, window, max(int(policy_frame * (dreamed + real)), dreaming)


def in_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def describe(plan: Plan, work: Work) -> str:
    lines = [(f"parameters: {name}", f"{count:,}") for name, count in plan.parameters.items()]
    lines += [(f"steps: {name}", f"{count:,}") for name, count in plan.steps.items()]
    counts = {
        "updates: tokenizer": work.tokenizer_updates,
        "updates: model, in pretraining": work.pretraining_updates,
        "updates: model, online": work.model_updates,
        "updates: policy": work.policy_updates,
        "evaluation episodes": work.evaluation_episodes,
        "policy calls in a row: training": work.training_calls,
        "policy calls in a row: evaluation, at most": work.most_evaluation_calls,
    }
    lines += [(name, "unknown" if count is None else f"{count:,}") for name, count in counts.items()]
    lines += [
        (f"TFLOP: {name}", f"{step.calls * step.flops / 1e12:,.3f}") for name, step in work.steps.items()
    ]
    lines += [
        ("TFLOP in all, without evaluation", "unknown" if work.flops is None else f"{work.flops / 1e12:,.3f}")
    ]
    lines += [(f"memory per device, estimated: {key}", in_bytes(size)) for key, size in plan.updates.items()]
    lines += [
        ("memory beside that, estimated", in_bytes(plan.host)),
        ("disk, estimated", in_bytes(plan.disk)),
    ]
    return "\n".join(f"{name:<56}{value:>14}" for name, value in lines)


def as_json(plan: Plan, work: Work) -> dict[str, Any]:
    sizes = {"device_bytes": plan.updates, "host_bytes": plan.host, "disk_bytes": plan.disk}
    matrix_work = {name: step._asdict() for name, step in work.steps.items()}
    counts = {name: value for name, value in work._asdict().items() if name != "steps"}
    return {"parameters": plan.parameters, "steps": plan.steps, **counts, "work": matrix_work, **sizes}


def host_memory() -> float:
    """This machine's, or the smaller limit of the job or container."""
    limits = [psutil.virtual_memory().total]
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        for folder in (Path(group), *Path(group).parents) if name else ():
            limit = Path(f"/sys/fs/cgroup/{controller}/{folder}/{name}")
            if limit.exists() and (text := limit.read_text().strip()).isdigit():
                limits.append(int(text))
    return min(limits)


def _piece_hint(key: str) -> str:
    piece = key.replace("batch", "piece")
    return f", or lower {piece}, which leaves the result the same" if piece in FIELDS else ""


def check_host_memory(needed: float) -> None:
    if needed > (host := host_memory()):
        raise InputError(
            f"the run needs about {in_bytes(needed)} of memory and {in_bytes(host)} is here; "
            "lower replay_capacity, pretrain.steps_per_game, clear.reservoir, ewc.memory, "
            "env.unroll or the number of environments"
        )


def check_fits(plan: Plan, folder: Path) -> None:
    check_host_memory(plan.host)
    on_cpu = (host_memory() - plan.host) / jax.local_device_count()
    room = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", on_cpu)
    for key, size in plan.updates.items():
        if size > room:
            raise InputError(
                f"an update needs about {in_bytes(size)} of memory and a device has {in_bytes(room)}; "
                f"lower {key} or use smaller networks{_piece_hint(key)}"
            )
    existing = next(filter(Path.exists, (folder, *folder.resolve().parents)))
    # What an unfinished run has already written is part of the plan.
    ours = [folder / {"online": "checkpoints", "pretraining": "pretrain"}[stage] for stage in plan.steps]
    written = sum(file.stat().st_size for part in ours for file in part.rglob("*") if file.is_file())
    free = shutil.disk_usage(existing).free
    if plan.disk - written > free:
        raise InputError(
            f"the run needs about {in_bytes(plan.disk - written)} more disk "
            f"and {existing} has {in_bytes(free)}; free some or use another --workdir"
        )
