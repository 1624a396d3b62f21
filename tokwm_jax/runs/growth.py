"""`continual --from`: a new run that begins where another stands. That one is only read."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tokwm_jax.analysis import runs
from tokwm_jax.core import settings, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import AgentState, Tree
from tokwm_jax.method import experts, pretrained
from tokwm_jax.protocol import collect
from tokwm_jax.protocol.driver import Past
from tokwm_jax.runs import agents, rows_by_game, saved, workdir
from tokwm_jax.runs.config import Config, resolve
from tokwm_jax.runtime import checkpoint, files, hosts
from tokwm_jax.tokenizers import kinds

log = logging.getLogger(__name__)

# What gives the agent's arrays their meaning, beside the settings that its pretrained model fixes.
BINDING = ("agent", "policy.", "adapt.mode", "adapt.rank", "adapt.alpha", "env.picture")
# What gives its optimisers' arrays theirs.
OPTIMISERS = ("adapt.optimiser", "imagine.optimiser")
# What gives an earlier game's scores their meaning.
SCORING = ("evaluation.max_steps", "env.sticky", "env.actions")


def ancestor(folder: Path) -> str:
    """Names the run at the start of the line, whichever checkpoint is taken and wherever it lies."""
    provenance = files.read_json(folder / "provenance.json")
    if began := provenance.get("from"):
        return began.get("ancestor", began["weights_sha256"])
    if recorded := provenance.get("exported", {}).get("ancestor"):
        return recorded
    facts = [files.read_json(folder / "config.json"), provenance.get("pretrained")]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


class Source(NamedTuple):
    folder: Path
    name: str  # of the checkpoint
    config: Config
    step: int
    arrays: rows_by_game.Arrays
    whole: bool  # or else weights only

    @property
    def visits(self) -> tuple[str, ...]:
        """The games played so far, in order. One that the checkpoint interrupts ends there."""
        config = self.config
        begun = sum(start < self.step for start in config.boundaries[:-1])
        return config.earlier.games + (config.games * config.cycles)[:begun]

    def settings(self) -> dict[str, Any]:
        """What the new run's configuration must say of it."""
        past = {"earlier.games": self.visits, "earlier.steps": self.step}
        if self._provenance.get("pretrained"):
            return past | {"pretrain.games": saved.pretraining_games(self.folder)}
        return past

    @property
    def _provenance(self) -> dict[str, Any]:
        return files.read_json(self.folder / "provenance.json")

    @property
    def weights_sha256(self) -> str:
        return checkpoint.digest(
            {key[len("params/") :]: x for key, x in self.arrays.items() if key.startswith("params")}
        )

    def _check_scoring(self, config: Config, different: Mapping[str, str]) -> None:
        changed = [phrase for key, phrase in different.items() if key in SCORING]
        told = {each.conditioner.id_dropout < 1 for each in (config, self.config)}
        if len(told) > 1 and agents.has_world_model(config):
            changed.append(different["conditioner.id_dropout"])
        if changed and self.step:
            raise InputError(
                f"the new scores could not be set beside those of {self.folder}: {'; '.join(changed)}"
            )

    def _check_memory(self, config: Config) -> None:
        """Weights alone lack the replay, the Fisher or the teacher by which an agent keeps old games."""
        if self.whole or not self.step:
            return
        lacks = f"{self.folder}'s checkpoint {self.name!r} holds weights alone"
        remedy = "grow from a run's latest checkpoint"
        if config.agent in agents.BASELINES and config.agent != "impala":
            raise InputError(f"{lacks}, so {config.agent} would not protect the earlier games; {remedy}")
        if not agents.has_world_model(config) or experts.count(config, 1):
            return
        if config.rehearsal.starts or "all" in (config.imagine.games, config.adapt.games):
            raise InputError(
                f"{lacks}, so the earlier games would not be rehearsed; {remedy}, or do without: "
                "--config.imagine.games=current --config.adapt.games=current --config.rehearsal.starts=0"
            )

    def _check_taken_over(self, folder: Path) -> None:
        """A run that has begun stays with the weights that it grew from."""
        began = files.read_json(folder / "provenance.json").get("from", {})
        same_run = began.get("ancestor", self.ancestor) == self.ancestor
        if began.get("weights_sha256") != self.weights_sha256 or not same_run:
            raise InputError(
                f"{folder} holds a run that did not grow from {self.folder}; use another --workdir"
            )

    @property
    def ancestor(self) -> str:
        return ancestor(self.folder)

    def unmet(self, config: Config, model: pretrained.PretrainedModel | None) -> list[str]:
        """The games that the method's tokenizer has yet to see."""
        if not model or not agents.has_world_model(config):
            return []
        return [name for name in config.distinct_games if name not in (*model.games, *self._met(config))]

    def _met(self, config: Config) -> tuple[str, ...]:
        """One that is fitted to each game knows all of its run's. One that grows knows those played."""
        return self.config.distinct_games if kinds.make(config).meets_games else self.visits

    def meeting_steps(self, config: Config, model: pretrained.PretrainedModel | None) -> int:
        """Of random play, to fit the tokenizer to those."""
        unmet = self.unmet(config, model)
        return len(unmet) * config.pretrain.steps_per_game if unmet and kinds.make(config).meets_games else 0

    def check(self, config: Config, folder: Path, given: Path | None) -> Path | None:
        """Gives the folder of the pretrained model, if the agent has one."""
        if folder.resolve().is_relative_to(self.folder.resolve()):
            raise InputError(f"--from only reads {self.folder}; give a --workdir outside it")
        different = settings.differences(dataclasses.asdict(self.config), dataclasses.asdict(config))
        binding = BINDING + OPTIMISERS * self.whole
        if changed := [phrase for key, phrase in different.items() if key.startswith(binding)]:
            raise InputError(f"the agent in {self.folder} does not fit: {'; '.join(changed[:5])}")
        if config.adapt.mode == "mixture" and config.adapt.experts < self.config.adapt.experts:
            raise InputError(f"the agent in {self.folder} would lose experts: {different['adapt.experts']}")
        if checkpoint.Checkpoints(folder / "checkpoints" / "latest").numbered():
            self._check_taken_over(folder)
        else:
            self._check_scoring(config, different)
            self._check_memory(config)
        if not agents.needs_pretraining(config):
            return given
        if not given and not pretrained.find(self.folder):
            raise InputError(f"{self.folder} does not hold its pretrained model; pass that as --pretrained")
        workdir.check_pretrained(
            self.folder, pretrained.origin(pretrained.load(given or self.folder, config))
        )
        return given or self.folder

    def past(self, config: Config, model: pretrained.PretrainedModel | None) -> Past:
        """Its evaluations are those before the checkpoint's step, which the new run scores itself."""
        weights = pretrained.for_games(model, config.distinct_games, config.seed) if model else None
        agent = agents.build(config, [config.game(name) for name in config.distinct_games], weights)
        state = self._inherit(config, agent.init(streams.key(config.seed, "agent")))
        if unmet := self.unmet(config, model):
            tokenizer = _make_known(config, state.params.tokenizer, unmet)
            state = state._replace(params=state.params._replace(tokenizer=tokenizer))
        found = runs.read(self.folder).evaluations if self.step else []
        rows = [row.as_logged() for row in found if row.step < self.step and row.game in config.scored_games]
        random_steps = self._provenance.get("from", {}).get("random_steps", 0)
        facts = {
            "checkpoint": self.name,
            "step": self.step,
            "weights_sha256": self.weights_sha256,
            "ancestor": self.ancestor,
            "half": self._provenance.get("exported", {}).get("half", False),
            "random_steps": random_steps + self.meeting_steps(config, model),
        }
        return Past(state, rows, facts)

    def _inherit(self, config: Config, fresh: AgentState) -> AgentState:
        """`fresh`, with all that the checkpoint holds."""
        if not self.whole and self.step and config.agent not in agents.NAMES and jax.tree.leaves(fresh[1:]):
            raise InputError(
                f"{self.folder}'s checkpoint {self.name!r} holds weights alone, and {config.agent} also has "
                "`training` or `host` state; grow from a run's latest checkpoint"
            )
        arrays = {name: np.array(x) for name, x in checkpoint.named_arrays(fresh).items()}
        if not self.whole:
            log.info("Only weights are taken over, so the optimisers start anew")
        due = {name: x for name, x in arrays.items() if self.whole or name.startswith("params")}
        old = checkpoint.cut_like(fresh, self.arrays)
        if agents.has_world_model(config):
            due = rows_by_game.carry_over(due, old, len(set(self.visits)))
        for name, new in due.items():
            if (found := old[name].shape if name in old else "missing") != new.shape:
                raise InputError(
                    f"the agent in {self.folder} does not fit: {name} is {found}, and these settings make it "
                    f"{new.shape}"
                )
            new[...] = checkpoint.as_type(old[name], new.dtype)
        return checkpoint.fill(fresh, arrays)


def _make_known(config: Config, weights: Tree, unmet: Sequence[str]) -> Tree:
    """The tokenizer's weights, ready for those games."""
    tokenizer = kinds.make(config)
    if not tokenizer.has_room(weights, len(unmet) / len(config.distinct_games)):
        raise InputError(
            f"the earlier games have used up the tokenizer's spare codes, so {unmet[0]} could not be seen; "
            "start a new run with all the games, or one with more tokenizer.codes"
        )
    for name in unmet if tokenizer.meets_games else ():
        weights = _meet(config, weights, name)
    return weights


def _meet(config: Config, tokenizer: Tree, name: str) -> Tree:
    """Fits it to as much random play as each game of its pretraining had. Every host plays the same."""
    place, pretrain = (config.seed, "meeting", config.distinct_games.index(name)), config.pretrain
    options, rng = config.env.options(pretrain.envs, streams.env_seed(*place)), streams.generator(*place)
    play = collect.random_play(config.game(name), options, pretrain.steps_per_game, rng, pretrain.hold)
    frames = np.concatenate([step.frame for step, _ in play])
    return kinds.make(config).meet(tokenizer, frames, rng)


def read(top: Path, name: str) -> Source:
    """Each host has its own replay, and only host 0 has the named checkpoints."""
    whole = name == "latest" and not (top / saved.EXPORTED).exists()
    arrays, facts = checkpoint.read(saved.find(hosts.folder_of(hosts.index(), top) if whole else top, name))
    if whole:
        arrays = {key.removeprefix("agent/"): x for key, x in arrays.items() if key.startswith("agent/")}
    else:
        arrays = {f"params/{key}".rstrip("/"): x for key, x in arrays.items()}
    return Source(top, name, resolve(str(top / "config.json")), facts["step"], arrays, whole)
