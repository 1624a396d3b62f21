"""Many runs as the arms of a study, and what a fair comparison of them must be warned of."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tokwm_jax.analysis.discovery import is_seed
from tokwm_jax.analysis.runs import RunLogs
from tokwm_jax.core import settings
from tokwm_jax.core.errors import InputError, unknown
from tokwm_jax.stored.settings import migrated

Arms = dict[str, list[RunLogs]]

# What must agree for scores to be comparable, and what may differ between the seeds of one arm.
PROTOCOL = (
    "games",
    "cycles",
    "env.actions",
    "env.sticky",
    "env.life_loss_ends_episode",
    "env.max_steps",
    "evaluation.every",
    "evaluation.max_steps",
)
INCIDENTAL = (
    "seed",
    "platform",
    "attention",
    "hosts",
    "save_seconds",
    "log_every",
    "clip_steps",
    "wandb",
    "preset",
)


def settings_of(run: RunLogs) -> dict[str, Any]:
    ours = "model" in run.config  # and not logs that another program wrote
    flat = migrated(run.config) if ours else settings.flatten(run.config)
    return {key: value for key, value in flat.items() if key not in INCIDENTAL}


def group(runs: Sequence[RunLogs]) -> Arms:
    """ARM/seedN belongs to ARM. Other runs with equal settings form an arm, named after the first."""
    groups: dict[Any, tuple[Path, list[RunLogs]]] = {}
    for run in runs:
        # A link belongs to the arm in which it stands, wherever it leads.
        folder = Path(os.path.normpath(run.folder.absolute()))
        if not is_seed(folder) and is_seed(folder.resolve()):
            folder = folder.resolve()
        seeded = is_seed(folder)
        key = folder.parent.resolve() if seeded else repr(sorted(settings_of(run).items()))
        groups.setdefault(key, (folder.parent if seeded else folder, []))[1].append(run)

    def name(place: Path) -> str:
        """As much of the path's end as tells it from the others."""
        others = [other for other, _ in groups.values() if other != place]
        for parts in range(1, len(place.parts)):
            if all(other.parts[-parts:] != place.parts[-parts:] for other in others):
                return "/".join(place.parts[-parts:])
        return str(place)

    return {name(place): members for place, members in groups.values()}


def precedence(name: str, agent: Any) -> tuple[bool, bool]:
    """A key for sorting that puts the method first, and then its variants."""
    return agent != "tokwm", name.rpartition("/")[2] != "tokwm"


class Labels(NamedTuple):
    """What to call each arm and each game."""

    arms: dict[str, str]
    games: dict[str, str]


def labels(arms: Arms, requests: Sequence[str] = ()) -> Labels:
    """Given some NAME=TEXT. Both sides may hold an equals sign."""
    games = (game for runs in arms.values() for run in runs for game in run.games + run.untrained)
    shown = Labels({name: name for name in arms}, {game: game for game in games})
    names = [*shown.arms, *shown.games]
    for request in requests:
        name = max((name for name in names if request.startswith(f"{name}=")), key=len, default=None)
        if name is None and "=" in request:
            raise InputError(f"--label: {unknown('arm or game', request.partition('=')[0], names)}")
        if name is None or not (text := request.removeprefix(f"{name}=").strip()):
            raise InputError(f"--label takes ARM=TEXT or GAME=TEXT, got {request!r}")
        for kind in shown:
            if name in kind:
                kind[name] = text
    for kind in shown:
        for text in kind.values():
            if len(named := [name for name in kind if kind[name] == text]) > 1:
                raise InputError(f"--label would call {' and '.join(named)} by the same name, {text!r}")
    return shown


def _listed(values: Sequence[Any]) -> str:
    return ", ".join(map(str, values))


def warnings(arms: Arms) -> Iterator[str]:
    seeds = {name: [run.config.get("seed") for run in runs] for name, runs in arms.items()}
    everyone = sorted({seed for own in seeds.values() for seed in own if isinstance(seed, int)})
    for name, runs in arms.items():
        if missing := [seed for seed in everyone if seed not in seeds[name]]:
            yield f"{name} lacks {'seeds' if len(missing) > 1 else 'seed'} {_listed(missing)}"
        if twice := [seed for seed in everyone if seeds[name].count(seed) > 1]:
            yield f"{name} has seed {_listed(twice)} more than once, and such runs count as one"
        if (kin := Counter(run.lineage for run in runs if run.grown)) and max(kin.values()) > 1:
            yield f"{max(kin.values())} runs of {name} grew from one run, so they count as one seed"
        different = {
            key for run in runs for key in settings.differences(settings_of(runs[0]), settings_of(run))
        }
        if different:
            yield f"the runs of {name} differ in {_listed(sorted(different)[:5])}"
    yield from _disagreement(arms, "budgets differ: the real steps in all are", _real_steps)
    for key in PROTOCOL:
        yield from _disagreement(arms, f"protocols differ: {key} is", functools.partial(_setting, key))


def _real_steps(run: RunLogs) -> str:
    return f"{run.boundaries[-1] + (run.offline_steps or 0):,}"


def _setting(key: str, run: RunLogs) -> str | None:
    flat = settings_of(run)
    return str(flat[key]) if key in flat else None


def _disagreement(arms: Arms, opening: str, value_of: Callable[[RunLogs], str | None]) -> Iterator[str]:
    users: dict[str, dict[str, None]] = {}
    for name, runs in arms.items():
        for value in filter(None, map(value_of, runs)):
            users.setdefault(value, {})[name] = None
    if len(users) > 1:
        yield f"{opening} " + "; ".join(
            f"{value} for {_listed(list(names))}" for value, names in users.items()
        )
