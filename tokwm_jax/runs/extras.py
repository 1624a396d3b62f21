"""A user's own settings have no list to check a spelling against, so we see which of them are read."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

from tokwm_jax.core.errors import InputError
from tokwm_jax.runs import agents, parts
from tokwm_jax.runs.config import EXTRA, Config


class Watched(dict[str, Any]):
    """Notes the names that are looked up. Going through all of them counts as reading each."""

    def __init__(self, *values: Any) -> None:
        super().__init__(*values)
        self.asked: set[Any] = set()

    def __getitem__(self, name: str) -> Any:
        self.asked.add(name)
        return super().__getitem__(name)

    def __contains__(self, name: object) -> bool:
        self.asked.add(name)
        return super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.asked.add(name)
        return super().get(name, default)

    def __iter__(self) -> Iterator[str]:  # with this, `**extra` and copies look up each name
        self.asked.update(self.keys())
        return super().__iter__()

    def items(self) -> Any:
        self.asked.update(self.keys())
        return super().items()


def asked_for(config: Config) -> set[str]:
    """The names that the user's parts and agent look up when they are made and tried."""
    watched = Watched(config.extra)
    trial = dataclasses.replace(config, extra=watched)
    if agents.needs_pretraining(config):
        parts.check(trial, agents.has_world_model(config))
    if config.agent not in agents.NAMES:
        agents.build(trial, [config.game(name) for name in config.distinct_games])
    return watched.asked


def require_read(given: Collection[str], asked: Collection[str]) -> None:
    if unread := sorted(set(given) - set(asked)):
        hint = f"; they read {', '.join(EXTRA + name for name in sorted(asked))}" if asked else ""
        raise InputError(f"no part or agent of yours reads {EXTRA}{unread[0]} when it is made{hint}")
