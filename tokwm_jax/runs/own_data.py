"""`pretrain.data`: a user's episodes, checked against the run's games."""

import collections
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tokwm_jax.core import settings
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Game
from tokwm_jax.envs import games, minatar
from tokwm_jax.envs.recorded import Painter
from tokwm_jax.protocol import episodes, minari_data
from tokwm_jax.protocol.episodes import Episode, Found
from tokwm_jax.runs import workdir
from tokwm_jax.runs.config import Config
from tokwm_jax.runtime import dataset, hosts, interrupt

log = logging.getLogger(__name__)

EXACT_COLOURS = (
    "patches",
    "objects",
    "tracks",
)  # tokenizers that take any change of colour for another thing


def _path(config: Config) -> Path:
    if config.pretrain.data.startswith(workdir.ELSEWHERE):
        raise InputError(
            f"a run does not store where its episodes lie ({config.pretrain.data}); "
            "give --config.pretrain.data again"
        )
    return Path(config.pretrain.data).expanduser()


def _game_of(found: Found, names: Sequence[str]) -> str:
    made_by = found.minari.env if found.minari and not found.game else None
    if made_by:  # it is neither Atari's nor MinAtar's
        if matching := [name for name in games.from_gym(names) if name.rpartition(":")[2] == made_by]:
            return matching[0]
        raise InputError(f"it is of {made_by}, which is not among {', '.join(names)}")
    if found.minari and found.minari.env in (by_id := {name.rpartition(":")[2]: name for name in names}):
        return by_id[found.minari.env]  # such as gym:ALE/Pong-v5
    if found.game is None and len(names) > 1:
        raise InputError("it does not name its game, so pretrain.games must be that one alone")
    if (name := games.canonical_name(found.game) if found.game else names[0]) not in names:
        raise InputError(f"it is of {name}, which is not among {', '.join(names)}")
    return name


def _pictures(found: Found, painter: Painter) -> np.ndarray:
    frames = found.episode.frames
    if found.minari and found.minari.env and painter.source == "render":
        raise InputError("it holds observations, and the agent sees this game's rendering")
    if not isinstance(frames, Mapping):
        return np.asarray(frames)
    if painter.source not in frames:
        raise InputError(f"its observations have the parts {list(frames)}, and the agent sees none of them")
    return np.asarray(frames[painter.source])


def _as_played(found: Found, game: Game, painter: Painter) -> Episode:
    """The episode as the live game would have shown it."""
    recorded = games.load(game.name, actions=found.action_set) if found.action_set else game
    count, episode = len(recorded.ids), found.episode._replace(frames=_pictures(found, painter))
    if found.minari and found.minari.unlike and not games.from_gym([game.name]):
        raise InputError(found.minari.unlike)
    if found.minari and found.minari.actions not in (None, count):
        raise InputError(f"it was played with {found.minari.actions} actions, and {game.name} has {count}")
    if fault := episodes.fault(episode, count):
        raise InputError(fault)
    order = np.flatnonzero(recorded.legal) if found.format == 1 else recorded.ids
    ids = order[episode.actions.astype(int)]
    if not game.legal[ids].all():
        raise InputError("it was played with env.actions=full, and has an action outside the minimal set")
    episode = episode._replace(actions=game.own(ids))
    if games.base(game.name) in minatar.TIMED:
        episode = episode._replace(terminations=np.zeros_like(episode.terminations))
    return episode._replace(frames=painter.frames(episode.frames, drawn=found.format is not None))


def _checked(config: Config) -> Iterator[tuple[str, Episode]]:
    names = config.pretraining_games
    played = {name: (config.game(name), Painter(name, config.env.picture, config.frame)) for name in names}
    for found in episodes.read(_path(config)):
        interrupt.check()
        try:
            name = _game_of(found, names)
            yield name, _as_played(found, *played[name])
        except InputError as error:
            raise InputError(f"{found.place}: {error}") from error


def _check_colours(config: Config, folder: Path) -> None:
    if not minari_data.is_lossy(folder):
        return
    lossy = f"{folder.parent} keeps pictures as JPEG, so their colours are not quite the game's"
    remedy = "record with jpeg_encoding=False to keep them"
    if config.tokenizer.kind in EXACT_COLOURS:
        raise InputError(f"{lossy}, and tokenizer.kind={config.tokenizer.kind} needs them exact; {remedy}")
    log.warning("%s; %s", lossy, remedy)


def check(config: Config) -> Config:
    """Gives the configuration as a plan must count it, with the episodes' own mean steps for each game."""
    counts, steps = collections.Counter[str](), 0
    for name, episode in _checked(config):
        counts[name] += 1
        steps += len(episode.frames)
    for name in config.pretraining_games:
        if counts[name] < 2 * config.hosts:
            raise InputError(
                f"{config.pretrain.data} has {counts[name]} episodes of {name}, and pretraining needs "
                f"{2 * config.hosts}, since some are held out"
            )
    if folder := episodes.minari_folder(_path(config)):
        _check_colours(config, folder)
    return settings.replace(config, {"pretrain.steps_per_game": round(steps / len(counts))})


def store(config: Config, game: Game, folder: Path) -> None:
    """This host's share of the game's episodes, as pretraining reads them."""
    own = (episode for name, episode in _checked(config) if name == game.name)
    dataset.write(
        folder, game.name, episodes.steps(itertools.islice(own, hosts.index(), None, hosts.count()), game)
    )
