"""Games by name. A prefix names the suite, and Atari has none."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokwm_jax.core.errors import InputError, unknown
from tokwm_jax.core.types import CONSOLE_SHAPE, FRAME_SHAPE, NUM_ACTIONS, Env, EnvOptions, Game
from tokwm_jax.envs import atari, gym, minatar, probe, procgen, variants


class Suite(NamedTuple):
    """Each function takes a name without its prefix."""

    spell: Callable[[str], str | None]  # the canonical name, if there is such a game
    legal_actions: Callable[[str], np.ndarray]
    pool: Callable[[str, EnvOptions], Env]
    examples: tuple[str, ...] = ()  # to offer after a mistake
    frame: tuple[int, int, int] = FRAME_SHAPE
    order: Callable[[str], tuple[int, ...]] = lambda name: ()  # see `Game`
    full: tuple[int, ...] = tuple(range(NUM_ACTIONS))  # the order for `env.actions=full`
    # The ids that its pool takes, if more than the legal ones. Any other acts as the game's first action.
    accepted: Callable[[str], tuple[int, ...]] = lambda name: ()
    joystick: bool = True  # whether its ids mean what ALE's do


def _among(names: Iterable[str]) -> Callable[[str], str | None]:
    return lambda typed: typed.lower() if typed.lower() in names else None


SUITES = {
    "": Suite(
        atari.canonical_name, atari.legal_actions, atari.AtariPool, order=atari.order, accepted=atari.accepted
    ),
    "probe": Suite(_among(probe.BACKGROUNDS), probe.legal_actions, probe.ProbePool, tuple(probe.BACKGROUNDS)),
    "minatar": Suite(
        _among(minatar.GAMES),
        minatar.legal_actions,
        minatar.MinAtarPool,
        minatar.GAMES,
        minatar.FRAME,
        minatar.order,
        minatar.FULL,
        lambda name: minatar.FULL,
    ),
    "procgen": Suite(
        _among(procgen.GAMES), procgen.legal_actions, procgen.ProcgenPool, procgen.GAMES, joystick=False
    ),
    "gym": Suite(str.strip, gym.legal_actions, gym.GymPool, ("ID",), joystick=False),
}


def base(name: str) -> str:
    """The game that this is a variant of, or else itself."""
    return variants.split(name)[0]


def _split(name: str) -> tuple[str, str]:
    prefix, colon, rest = base(name).partition(":")
    return (prefix.lower(), rest) if colon and prefix else ("", base(name))


def canonical_name(typed: str) -> str:
    """The one spelling that configs, logs and id embeddings use."""
    plain, options = variants.split(typed)
    name = _canonical_base(plain)
    return variants.spell(name, options, _choices(name)) if options else name


def _choices(name: str) -> variants.Choices:
    prefix, short = _split(name)
    if prefix == "gym":
        raise InputError(f"{name} has no variants; register a Gymnasium wrapper of it as a game")
    choices = {"rewards": variants.NORMAL_OR_REVERSED} | ({} if prefix else atari.switches(short))
    if SUITES[prefix].joystick:
        legal = SUITES[prefix].legal_actions(short)
        if (variants.reversal(legal) != np.arange(NUM_ACTIONS))[legal].any():
            choices["controls"] = variants.NORMAL_OR_REVERSED
    return choices


def _canonical_base(typed: str) -> str:
    prefix, name = _split(typed.strip())
    others = {f"{own}:{game}": game for own, suite in SUITES.items() for game in suite.examples}
    lacks_prefix = not prefix and name.lower() in probe.BACKGROUNDS  # MinAtar's names are Atari's too
    if prefix in SUITES and not lacks_prefix and (spelled := SUITES[prefix].spell(name)):
        return f"{prefix}:{spelled}" if prefix else spelled
    meant = [full for full, game in others.items() if game == name.lower()]
    raise unknown("game", typed, others, spelled=meant[0] if meant else None)


def load(name: str, frame: tuple[int, int, int] | None = None, actions: str = "minimal") -> Game:
    """The game with this canonical name. `frame` is the run's: Atari can show one of two sizes."""
    prefix, short = _split(name)
    suite, options = SUITES[prefix], variants.split(name)[1]
    given: dict[str, Any] = {key: int(options[key]) for key in variants.CONSOLE if key in options}
    if frame and frame != suite.frame:
        given["frame"] = frame
    pool = functools.partial(suite.pool, short, **given)
    game = Game(name, suite.legal_actions(short), pool, suite.order(short))

    does = variants.reversal(game.legal) if "controls" in options else np.arange(NUM_ACTIONS)
    if actions == "full":
        accepted = suite.accepted(short) or game.ids
        does = np.where(np.isin(does, accepted), does, game.ids[0])
        game = game._replace(legal=np.isin(np.arange(NUM_ACTIONS), suite.full), order=suite.full)
    if "rewards" in options or (does != np.arange(NUM_ACTIONS)).any():
        return game._replace(make=lambda asked: variants.Rewired(pool(asked), does, "rewards" in options))
    return game


def frame_shape(names: Sequence[str], console: bool = False) -> tuple[int, int, int]:
    """The one that all these games show. `console` asks for Atari's own screen, for objects."""
    if console and (others := [name for name in names if _split(name)[0]]):
        raise InputError(
            f"tokenizer.kind=objects cannot read {others[0]}, because it needs Atari's own screen "
            "and its few flat colours; use tokenizer.kind=patches"
        )
    if console:
        return CONSOLE_SHAPE
    first, *shapes = (SUITES[_split(name)[0]].frame for name in names)
    for name, shape in zip(names[1:], shapes, strict=True):
        if shape != first:
            raise InputError(
                f"a run's games must share a frame size; {names[0]} has {first} and {name} {shape}"
            )
    return first


def module_of(name: str) -> str | None:
    """The module that loading this game imports, as in `gym:MODULE:ID`."""
    prefix, short = _split(name)
    return short.rpartition(":")[0] if prefix == "gym" and ":" in short else None


def from_gym(names: Iterable[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if _split(name)[0] == "gym"]


def check(names: Sequence[str], picture: str) -> dict[str, gym.Trial]:
    """Tries those that can fail although their name is right, and gives what Gymnasium's showed."""
    for name in dict.fromkeys(names):
        if _split(name)[0] in ("minatar", "procgen"):
            load(name)
    return {name: gym.trial(_split(name)[1], picture) for name in from_gym(names)}


def sources(trials: Mapping[str, gym.Trial]) -> dict[str, dict[str, str | None]]:
    return {name: {"picture": trial.source, "package": trial.package} for name, trial in trials.items()}
