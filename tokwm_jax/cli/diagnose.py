"""The `diagnose` command: what a run's tokens, model and task vector have learned, on fresh play."""

import argparse
import json
import logging
import operator
import tempfile
from pathlib import Path
from typing import Any

import jax

from tokwm_jax.analysis import tables
from tokwm_jax.baselines.random_agent import RandomAgent
from tokwm_jax.core import devices, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Agent
from tokwm_jax.diagnostics import model, pictures, position, recording, routing, task, tokens
from tokwm_jax.diagnostics.dreams import Dreamer
from tokwm_jax.method.experts import Experts
from tokwm_jax.method.objectives import Model
from tokwm_jax.method.pretraining import tokenized
from tokwm_jax.runs import saved
from tokwm_jax.runtime import files, shipped

log = logging.getLogger(__name__)

ENVS = 8
TITLES = {"random": "On random play", "agent": "On the agent's own play"}


def run(options: argparse.Namespace) -> None:
    devices.share()
    devices.select("auto")
    devices.cache_compilations()
    loaded = saved.load(options.run, options.checkpoint)
    loaded.world_model_agent()
    least = ENVS * (loaded.config.imagine.horizon + 1)
    if options.steps < least:
        raise InputError(
            f"--steps must be at least {least}, a horizon in each environment; got {options.steps}"
        )
    out: Path = options.out or shipped.writable(options.run) / "diagnostics" / options.checkpoint
    out.mkdir(parents=True, exist_ok=True)
    result: dict[str, Any] = {"step": loaded.step, "steps_played": options.steps // ENVS * ENVS}
    for player in TITLES:
        with tempfile.TemporaryDirectory() as scratch:
            result[player] = _examine(loaded, player, options.steps // ENVS, Path(scratch), out)
    files.write_json(out / "diagnostics.json", result)
    text = "\n".join(
        tables.figures_table(f"{title}, at step {loaded.step:,}", result[key])
        for key, title in TITLES.items()
    )
    print(json.dumps(result, indent=2) if options.json else text)
    log.info("Pictures and figures: %s", out)


def _examine(loaded: saved.Saved, player: str, length: int, scratch: Path, out: Path) -> dict[str, dict]:
    config, games, agent, params = loaded.config, loaded.games, loaded.world_model_agent(), loaded.params
    playing: Agent = agent if player == "agent" else RandomAgent()
    rng, recordings = streams.generator(config.seed, "diagnosing"), []
    for index, game in enumerate(games):
        log.info("Recording %s play of %s", player, game.name)
        options = config.env.options(ENVS, streams.env_seed(config.seed, "diagnosing", index))
        given = loaded.task(game.name)
        recordings.append(
            recording.record(playing, params, game, options, given, length, scratch / str(index), rng)
        )

    parts = [recorded.part for recorded in recordings]
    store = tokenized(agent.networks, params.tokenizer, parts)
    results = tokens.examine(agent.networks, params.tokenizer, parts, out / f"tokens_{player}.png")
    if isinstance(agent, Experts):
        for name, figures in zip(results, routing.examine(params, store, rng), strict=True):
            results[name] |= figures
    # Games that share weights are examined together, and each expert's game alone.
    groups = (
        [[index] for index in range(len(games))] if isinstance(agent, Experts) else [list(range(len(games)))]
    )
    single, strips = agent.single, dict[str, Any]()
    for group in groups:
        own, held = agent.view(params, group[0]), jax.tree.map(operator.itemgetter(group), store)
        dreamer, played = Dreamer(single.config, agent.networks, own, held), [games[index] for index in group]
        predictions = model.validate(
            single.model_learner, Model(own.frozen, own.plastic, own.scale), held, played
        )
        identified = task.identify(agent.networks, own.plastic, held)
        for row, game in enumerate(played):
            figures, positions = results[game.name], recordings[group[row]].positions
            seen = held.rows.tokens[row].reshape(ENVS, length, -1)
            for axis, name in enumerate("xy"):
                figures[f"position_{name}_r2"] = position.read_out(seen, positions[..., axis])
            figures |= predictions[game.name]
            if player == "agent":
                figures |= dreamer.returns(row, game.legal, rng)
                figures |= dreamer.survival(row, positions.reshape(-1, 2), rng)
            for frames, accuracy in enumerate(identified[row].tolist(), 1):
                figures[f"identified_after_{frames}"] = accuracy if len(group) > 1 else None
        strips |= dreamer.strips([parts[index] for index in group], rng)
    pictures.save(strips, out / f"dreams_{player}.png")
    return results
