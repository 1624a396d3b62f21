"""The `diagnose` command: which link of a run fails first, and the figures behind that, on fresh play."""

import argparse
import itertools
import json
import logging
import operator
import tempfile
from pathlib import Path
from typing import Any

import jax

from tokwm_jax.analysis import tables
from tokwm_jax.baselines.random_agent import RandomAgent
from tokwm_jax.cli import forgetting
from tokwm_jax.core import devices, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Agent, Env, Game
from tokwm_jax.diagnostics import model, pictures, position, recording, routing, task, tokens, verdict
from tokwm_jax.diagnostics.dreams import Dreamer
from tokwm_jax.method.experts import Experts, sharing_weights
from tokwm_jax.method.objectives import Model
from tokwm_jax.method.pretraining import tokenized
from tokwm_jax.protocol.evaluate import against_controls
from tokwm_jax.runs import saved
from tokwm_jax.runtime import files, shipped

log = logging.getLogger(__name__)

ENVS = 8
EPISODES = 24  # of the agent and of each control
TITLES = {"random": "On random play", "agent": "On the agent's own play"}


def run(options: argparse.Namespace) -> None:
    devices.share()
    devices.select("auto")
    devices.cache_compilations()
    loaded = saved.load(options.run, options.checkpoint, options.trust_code)
    loaded.world_model_agent()
    least = ENVS * (loaded.config.imagine.horizon + 1)
    if options.steps < least:
        raise InputError(
            f"--steps must be at least {least}, a horizon in each environment; got {options.steps}"
        )
    if options.forgetting:
        return forgetting.run(options, loaded.config)
    out: Path = options.out or shipped.writable(options.run) / "diagnostics" / options.checkpoint
    out.mkdir(parents=True, exist_ok=True)
    result: dict[str, Any] = {"step": loaded.step, "steps_played": options.steps // ENVS * ENVS}
    length = options.steps // ENVS
    with devices.products(loaded.config.precision):
        for player in TITLES:
            with tempfile.TemporaryDirectory() as scratch:
                result[player] = _examine(loaded, player, length, Path(scratch), out)
        result["returns"] = {game.name: _returns(loaded, game, length) for game in loaded.games}
    result["verdict"] = {
        name: verdict.judge(result["random"][name], result["agent"][name], returns)
        for name, returns in result["returns"].items()
    }
    files.write_json(out / "diagnostics.json", result)
    blocks = [verdict.describe(tables.printable(name), found) for name, found in result["verdict"].items()]
    blocks += [
        tables.figures_table(f"{title}, at step {loaded.step:,}", result[key])
        for key, title in TITLES.items()
    ]
    print(json.dumps(result, indent=2) if options.json else "\n".join(blocks))
    log.info("Pictures and figures: %s", out)


def _returns(loaded: saved.Saved, game: Game, length: int) -> dict[str, list[float]]:
    """Of episodes that are cut after `length` steps."""
    log.info("Scoring the agent and its controls on %s", game.name)
    config, pools = loaded.config, itertools.count()
    place = config.seed, "diagnosing scores", config.distinct_games.index(game.name)

    def make(size: int) -> Env:
        return game.make(config.env.whole_games(size, streams.env_seed(*place, next(pools)), length))

    players = loaded.agent, loaded.params, RandomAgent()
    return against_controls(*players, loaded.task(game.name), make, EPISODES, streams.generator(*place))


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
    results = tokens.examine(agent.networks, params.tokenizer, parts, store, out / f"tokens_{player}.png")
    if isinstance(agent, Experts):
        surprises = routing.model_surprises(agent, params, store)
        routed = routing.examine(params, agent.networks.tokenizer, store, surprises, rng)
        for name, figures in zip(results, routed, strict=True):
            results[name] |= figures
    single, strips = agent.single, dict[str, Any]()
    for group in sharing_weights(agent, len(games)):
        own, held = agent.view(params, group[0]), jax.tree.map(operator.itemgetter(group), store)
        dreamer, played = Dreamer(single.config, agent.networks, own, held), [games[index] for index in group]
        predictions = model.validate(
            single.model_learner, Model(own.frozen, own.plastic, own.scale), held, played
        )
        identified = task.identify(agent.networks, own.plastic, held)
        for row, game in enumerate(played):
            figures, positions = results[game.name], recordings[group[row]].positions
            seen = agent.networks.tokenizer.spelled(held.rows.tokens[row]).reshape(ENVS, length, -1)
            for axis, name in enumerate("xy"):
                figures[f"position_{name}_r2"] = position.read_out(seen, positions[..., axis])
            figures |= predictions[game.name]
            figures |= dreamer.open_loop(row, rng)
            if player == "agent":
                figures |= dreamer.returns(row, game.legal, rng)
                figures |= dreamer.survival(row, positions.reshape(-1, 2), rng)
            for frames, accuracy in enumerate(identified[row].tolist(), 1):
                figures[f"identified_after_{frames}"] = accuracy if len(group) > 1 else None
        strips |= dreamer.strips([parts[index] for index in group], rng)
    pictures.save(strips, out / f"dreams_{player}.png")
    return results
