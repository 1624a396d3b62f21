"""A trained agent, from its run's folder alone."""

from pathlib import Path
from typing import NamedTuple

from tokwm_jax.cli.config import Config, resolve
from tokwm_jax.core import checkpoint, devices, files, settings
from tokwm_jax.core.errors import InputError, unknown
from tokwm_jax.core.types import Game
from tokwm_jax.envs import games
from tokwm_jax.method import pretrained
from tokwm_jax.method.agent import Params, WorldModelAgent, param_shapes

_ANYWHERE = {"hosts": 1, "platform": "auto", "attention": "auto"}  # where it was trained does not bind us


class Saved(NamedTuple):
    config: Config
    games: list[Game]
    agent: WorldModelAgent
    params: Params
    step: int


def load(folder: Path, name: str = "latest") -> Saved:
    """Only reads, so the run may still be training."""
    if not (folder / "config.json").exists():
        raise InputError(f"{folder} is not a run's folder: it has no config.json")
    config = resolve("paper", settings.flatten(files.read_json(folder / "config.json")) | _ANYWHERE)
    if config.agent != "tokwm":
        raise InputError(f"{folder} holds the {config.agent!r} agent, which has no world model")
    kept = sorted(path.parent.name for path in folder.glob("checkpoints/*/manifest.json"))
    paths = {label: folder / "checkpoints" / label for label in kept if "." not in label}
    if numbered := checkpoint.Checkpoints(folder / "checkpoints" / "latest").numbered():
        paths["latest"] = numbered[-1]
    if not paths:
        raise InputError(f"{folder} has no checkpoint of an agent; `tokwm continual` makes them")
    if name not in paths:
        raise unknown("checkpoint", name, paths)
    checkpoint.check_path(folder)
    arrays, facts = checkpoint.read(paths[name])

    played = [games.load(game) for game in config.distinct_games]
    weights = pretrained.shapes(config, len(played))
    agent = WorldModelAgent(config, played, weights, config.env.count, config.most_steps_in_a_game)
    shapes = param_shapes(config, agent.networks, weights)
    params = checkpoint.fill(shapes, {key.removeprefix("agent/params/"): x for key, x in arrays.items()})
    return Saved(config, played, agent, devices.on_first_device(params), facts["step"])
