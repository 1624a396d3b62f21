"""`diagnose --forgetting`: what the world model itself loses of each game as it learns the later ones."""

import argparse
import json
import logging
import math
import operator
import tempfile
from pathlib import Path
from typing import Any

import jax

from tokwm_jax.analysis import tables
from tokwm_jax.core import devices, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.diagnostics import model, recording
from tokwm_jax.method.experts import sharing_weights
from tokwm_jax.method.objectives import Model
from tokwm_jax.method.pretraining import Part, tokenized
from tokwm_jax.runs import saved
from tokwm_jax.runs.config import Config
from tokwm_jax.runtime import files, shipped

log = logging.getLogger(__name__)

ENVS = 8
TITLES = {
    "nats": "Loss on the next frame, in nats",
    "reward_skill": "Reward skill",
    "done_skill": "Done skill",
}


def _record(loaded: saved.Saved, name: str, steps: int, folder: Path) -> Part:
    config = loaded.config
    place = config.seed, "forgetting", config.distinct_games.index(name)
    options, rng = config.env.options(ENVS, streams.env_seed(*place)), streams.generator(*place)
    game, task = loaded.game(name), loaded.task(name)
    return recording.record(loaded.agent, loaded.params, game, options, task, steps // ENVS, folder, rng).part


def _score(loaded: saved.Saved, parts: list[Part]) -> dict[str, dict[str, float | None]]:
    """`parts` are of the run's first games."""
    agent, results = loaded.world_model_agent(), {}
    store = tokenized(agent.networks, loaded.params.tokenizer, parts)
    for group in sharing_weights(agent, len(parts)):
        own, held = agent.view(loaded.params, group[0]), jax.tree.map(operator.itemgetter(group), store)
        weights, games = Model(own.frozen, own.plastic, own.scale), [loaded.games[index] for index in group]
        for name, found in model.validate(agent.single.model_learner, weights, held, games).items():
            nats = found["perplexity"] and math.log(found["perplexity"]) * agent.networks.tokenizer.tokens
            results[name] = {"nats": nats, **{key: found[key] for key in ("reward_skill", "done_skill")}}
    return results


def run(options: argparse.Namespace, config: Config) -> None:
    """Each game is recorded once, as the agent played it just after its first training. No network has
    learned from that recording, and every later checkpoint is scored on it."""
    if options.checkpoint != "latest":
        raise InputError("--forgetting reads the checkpoint after each game, so it takes no --checkpoint")
    if config.earlier.games or not (options.run / "run.json").exists():
        raise InputError("--forgetting needs the folder of a finished run that did not grow from another")
    sequence, parts = config.games * config.cycles, list[Part]()
    result: dict[str, Any] = {"steps_played": options.steps // ENVS * ENVS, "after": []}
    with tempfile.TemporaryDirectory() as scratch, devices.products(config.precision):
        for done, name in enumerate(sequence, 1):
            loaded = saved.load(options.run, f"after_game_{done}", options.trust_code)
            log.info("Scoring the model as it was after game %d, %s", done, tables.printable(name))
            if name not in sequence[: done - 1]:
                parts.append(_record(loaded, name, options.steps, Path(scratch) / str(done)))
            result["after"].append({"trained": name, "games": _score(loaded, parts)})

    out: Path = options.out or shipped.writable(options.run) / "diagnostics"
    out.mkdir(parents=True, exist_ok=True)
    files.write_json(out / "forgetting.json", result)
    print(json.dumps(result, indent=2) if options.json else _as_text(result["after"]))
    log.info("Figures: %s", out / "forgetting.json")


def _as_text(after: list[dict[str, Any]]) -> str:
    def row(game: str, figure: str) -> list[str]:
        scored = [each["games"].get(game) for each in after]
        return [game, *(tables.number(own[figure]) if own else "-" for own in scored)]

    header = ["Game \\ after", *(each["trained"] for each in after)]
    return "\n".join(
        tables.table(title, header, [row(game, figure) for game in after[-1]["games"]])
        for figure, title in TITLES.items()
    )
