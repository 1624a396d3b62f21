"""A trained agent, from its run's folder alone."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from tokwm_jax.core import devices, streams
from tokwm_jax.core.errors import InputError, unknown
from tokwm_jax.core.types import CONSOLE_SHAPE, Agent, Game, Task, Tree
from tokwm_jax.envs import games
from tokwm_jax.method import pretrained, world
from tokwm_jax.method.experts import Dreaming
from tokwm_jax.method.world import World
from tokwm_jax.runs import agents, trust
from tokwm_jax.runs.config import Config, resolve
from tokwm_jax.runtime import checkpoint, files
from tokwm_jax.tokenizers import kinds

EXPORTED = "checkpoints/exported"  # an export's only one, which stands for `latest`
_ANYWHERE = {"hosts": 1, "platform": "auto", "attention": "auto"}  # where it was trained does not bind us


class Saved(NamedTuple):
    config: Config
    games: list[Game]
    agent: Agent
    params: Tree
    step: int
    seen: tuple[str, ...] = ()  # in pretraining

    def world_model_agent(self) -> Dreaming:
        if not isinstance(self.agent, Dreaming):
            raise InputError(f"the run holds the {self.config.agent!r} agent, which has no world model")
        return self.agent

    def game(self, typed: str) -> Game:
        name, known = games.canonical_name(typed), self.config.distinct_games
        if name not in known:
            raise InputError(f"the run did not play {name}; its games are {', '.join(known)}")
        return self.games[known.index(name)]

    def any_game(self, typed: str) -> Game:
        """Also one that the run did not play, if the agent can see it."""
        name, config = games.canonical_name(typed), self.config
        if name in config.distinct_games:
            return self.game(name)
        games.frame_shape([*config.games, name], config.frame == CONSOLE_SHAPE)
        games.check([name], config.env.picture)
        agents.require_agnostic(self.agent, name)
        if self.seen and name not in self.seen and not kinds.make(config).knows_unseen_games:
            raise InputError(f"tokenizer.kind={config.tokenizer.kind} knows only {', '.join(self.seen)}")
        return self.config.game(name)

    def task(self, typed: str, task_id: bool = True) -> Task:
        """The game is `known` only to an agent that takes an id."""
        game = self.game(typed) if task_id else self.any_game(typed)
        # The index also picks the reward scale.
        index = self.config.distinct_games.index(game.name) if task_id else 0
        return Task(np.array(index, np.int32), np.array(task_id and "aware" in self.agent.modes), game.legal)

    def world(self, typed: str) -> World:
        agent, task = self.world_model_agent(), self.task(typed)
        task = task._replace(known=np.array("aware" in agent.single.modes))
        params = world.parameters(self.config, agent.view(self.params, int(task.game)), task)
        return World(self.config, agent.networks, self.game(typed), task, params)


def pretraining_games(folder: Path) -> tuple[str, ...]:
    return tuple(files.read_json(folder / "provenance.json")["pretrained"]["games"])


def weight_shapes(config: Config, folder: Path) -> pretrained.Weights:
    """The model has a row for each of the run's games, and the tokenizer for each of its pretraining's."""
    seen = len(pretraining_games(folder))
    shapes = pretrained.shapes(config, len(config.distinct_games))
    return shapes._replace(tokenizer=pretrained.shapes(config, seen).tokenizer)


def settings_of(folder: Path) -> Path:
    if not (folder / "config.json").exists():
        raise InputError(f"{folder} is not a run's folder: it has no config.json")
    return folder / "config.json"


def find(folder: Path, name: str) -> Path:
    """The checkpoint of that name."""
    settings_of(folder)
    kept = sorted(path.parent.name for path in folder.glob("checkpoints/*/manifest.json"))
    paths = {label: folder / "checkpoints" / label for label in kept if "." not in label}
    if numbered := checkpoint.Checkpoints(folder / "checkpoints" / "latest").numbered():
        paths["latest"] = numbered[-1]
    elif (folder / EXPORTED).exists():
        paths = {"latest": folder / EXPORTED}
    if not paths:
        raise InputError(f"{folder} has no checkpoint of an agent; `tokwm continual` makes them")
    if name not in paths:
        raise unknown("checkpoint", name, paths)
    checkpoint.check_path(folder)
    return paths[name]


def load(folder: Path, name: str = "latest", trust_code: bool = False, named: Collection[str] = ()) -> Saved:
    """Only reads, so the run may still be training. `named` are the games that the user has typed."""
    path, config = find(folder, name), resolve(str(folder / "config.json"), _ANYWHERE)
    trust.check(config, folder, trust_code, [games.canonical_name(game) for game in named])
    arrays, facts = checkpoint.read(path)

    played, weights = [config.game(game) for game in config.distinct_games], None
    if agents.has_world_model(config):
        weights = weight_shapes(config, folder)
    elif agents.needs_pretraining(config):
        weights = pretrained.for_games(pretrained.load(folder, config), config.distinct_games, config.seed)
    agent = agents.build(config, played, weights)
    if weights and isinstance(agent, Dreaming):
        template: Tree = jax.eval_shape(agent.initial_params, weights, streams.key(0, "shapes"))
    else:
        template = jax.device_get(agent.init(streams.key(config.seed, "agent")).params)
    if name == "latest":
        arrays = {key.removeprefix("agent/params").lstrip("/"): x for key, x in arrays.items()}
    params = devices.on_first_device(checkpoint.fill(template, arrays))
    return Saved(config, played, agent, params, facts["step"], pretraining_games(folder) if weights else ())
