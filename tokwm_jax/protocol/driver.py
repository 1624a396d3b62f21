"""The continual run. One driver serves every agent, so budgets, evaluation and resume are equal."""

import dataclasses
import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tokwm_jax.core import devices, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Agent, AgentState, Game, Task, Tree, abilities
from tokwm_jax.protocol import best
from tokwm_jax.protocol.collect import Collector
from tokwm_jax.protocol.config import ProtocolConfig
from tokwm_jax.protocol.scorer import CONTROLS, Scorer
from tokwm_jax.runtime import checkpoint, files, hosts, interrupt, replicas
from tokwm_jax.runtime.clock import Clock
from tokwm_jax.runtime.logs import Journal, MetricsLog, checksum
from tokwm_jax.runtime.progress import Progress
from tokwm_jax.runtime.tracking import Tracker

log = logging.getLogger(__name__)

ClipMaker = Callable[[Tree, Game, Task], bytes]  # from the parameters, a GIF of that game


@dataclasses.dataclass
class Position:
    """Where a run stands. With the arrays of a checkpoint, it determines all that follows."""

    step: int = 0
    pool_step: int = 0  # when the training environments were made
    unscored: list[list[str]] = dataclasses.field(default_factory=list)  # [game, mode] due at this step
    evaluation_steps: int = 0
    resumed_at: list[int] = dataclasses.field(default_factory=list)
    evaluation_rows: int = 0
    evaluation_checksum: int | None = None  # of those rows, if the checkpoint has one
    metrics: dict[str, Any] | None = None


_POSITION = {field.name for field in dataclasses.fields(Position)}


class Past(NamedTuple):
    """What a run takes over from an earlier one."""

    state: AgentState
    evaluations: list[dict[str, Any]]
    facts: dict[str, Any]  # for its provenance


def _crossed(before: int, after: int, every: int) -> bool:
    return every > 0 and before // every != after // every


def _check_state(state: AgentState) -> None:
    """A device holds 32 bits, so wider numbers would be rounded on a resume and not otherwise."""
    for path, leaf in jax.tree.leaves_with_path(state):
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        if not hasattr(leaf, "dtype"):
            raise InputError(f"the agent's {name} must be an array, got {type(leaf).__name__}")
        if not name.startswith("host") and jax.dtypes.canonicalize_dtype(leaf.dtype) != leaf.dtype:
            raise InputError(f"the agent's {name} is {leaf.dtype}; use 32 bits, or keep it in `host`")


class Driver:
    def __init__(
        self,
        config: ProtocolConfig,
        games: Mapping[str, Game],
        agent: Agent,
        control: Agent,
        folder: Path,
        make_clip: ClipMaker | None = None,
        past: Past | None = None,
    ) -> None:
        """`control` is the random player. Goes on from the newest checkpoint in `folder`, if there is one."""
        self.config, self.games, self.agent, self.folder = config, games, agent, folder
        self.make_clip = make_clip
        self.scorer, self.clock = Scorer(config, games, control), Clock(folder)
        self.checkpoints = checkpoint.Checkpoints(folder / "checkpoints" / "latest")
        controlled = (
            {(row["game"], row["mode"]) for row in past.evaluations if row["mode"] in CONTROLS}
            if past
            else ()
        )
        unscored = [entry for entry in self._evaluations(first=True) if tuple(entry) not in controlled]
        self.position = Position(config.earlier.steps, unscored=unscored)
        self.collector: Collector | None = None
        self.envs = hosts.share(config.env.count)
        state = past.state if past else agent.init(streams.key(config.seed, "agent"))
        _check_state(state)
        if stored := self.checkpoints.latest():
            self.position = Position(**{key: x for key, x in stored.facts.items() if key in _POSITION})
            self.position.resumed_at.append(self.position.step)
            log.info("Resuming at step %d of %d", self.position.step, config.total_steps)
            state = checkpoint.fill({"agent": state}, stored.arrays)["agent"]
            if "actions" in stored.arrays:
                carry = checkpoint.fill({"carry": agent.initial_carry(self.envs)}, stored.arrays)["carry"]
                self.collector = self._new_collector(carry, stored.arrays["actions"])
        self.state = AgentState(
            devices.replicate(state.params), devices.replicate(state.training), state.host
        )
        with hosts.together():
            self.evaluations = self._open_evaluations(folder / "evaluations.jsonl", bool(stored or past))
        for row in past.evaluations if past else ():
            self.evaluations.write(row)
        self.metrics = MetricsLog(folder, "metrics", self.position.metrics, self.position.step)
        self.metrics.describe("settings", dataclasses.asdict(config), self.position.step)
        if config.wandb and hosts.index() == 0:
            self.metrics.tracker = Tracker(config.wandb, folder, dataclasses.asdict(config))

    def _open_evaluations(self, path: Path, resumed: bool) -> Journal:
        found, saved = len(files.read_lines(path)) if path.exists() else 0, self.position.evaluation_rows
        if found and not resumed:
            raise InputError(
                f"{path} has results but {self.checkpoints.folder} is gone; restore it, or start a new run"
            )
        if found < saved:
            raise InputError(f"{path} has {found} rows, and had {saved} when the run was saved; restore it")
        if self.position.evaluation_checksum not in (None, checksum(path, saved)):
            raise InputError(f"the first {saved} rows of {path} are not those that the run saved; restore it")
        return Journal(path, saved)

    def run(self) -> dict[str, Any]:
        """Trains and evaluates to the end, and returns the facts of the finished run."""
        config, position = self.config, self.position
        with (
            self.metrics,
            Progress("Online", config.total_steps, position.step) as progress,
            interrupt.saving(self._save, config.save_seconds) as safe_point,
        ):
            self._save()  # so that `resumed_at` is complete, however soon a kill comes
            while position.unscored or position.step < config.total_steps:
                safe_point()
                if position.unscored:
                    progress.update(position.step, "evaluating")
                    with self.clock.phase("evaluation"):
                        self._evaluate()
                else:
                    game = config.game_at(position.step)
                    with self.clock.phase("training"):
                        self._train(game)
                    progress.update(position.step, game)
            self._save()
        return {
            "devices": jax.device_count(),
            "hosts": hosts.count(),
            "weights_sha256": checkpoint.digest(self.state.params),
            "resumed_at": position.resumed_at,
            "online_steps": position.step,
            "evaluation_steps": position.evaluation_steps,
        }

    def _new_collector(self, carry: Tree, actions: Tree = ()) -> Collector:
        config, step = self.config, self.position.pool_step
        options = config.env.options(self.envs, streams.env_seed(config.seed, hosts.own("training"), step))
        return Collector(self.games[config.game_at(step)], options, carry, actions)

    def _train(self, name: str) -> None:
        """One rollout, and the agent's updates on it."""
        config, position = self.config, self.position
        before, count, task = position.step, config.env.count, self.scorer.task(name, known=True)
        if self.collector is None:
            position.pool_step = before
            self.collector = self._new_collector(self.agent.initial_carry(self.envs))

        done, taken = config.place(before)
        budget = config.steps_of_game_at(before)
        length = min(config.env.unroll, (budget - taken) // count)
        rng = streams.generator(config.seed, hosts.own("acting"), before)
        key, progress = streams.key(config.seed, "learning", before), taken / budget
        self.state, metrics, returns = self.collector.iterate(
            self.agent, self.state, task, length, progress, rng, key, taken < config.env.warm_up
        )

        after = position.step = before + length * count
        boundary = taken + length * count == budget
        self.metrics.add(metrics, after)
        for score in returns:
            self.metrics.add({"episode_return": score}, after)
        if boundary or _crossed(before, after, config.log_every):
            self.metrics.write(after, game=name)
        if boundary or _crossed(taken, taken + length * count, config.env.renew_every):
            self.collector = None
        if boundary or _crossed(before, after, config.evaluation.every):
            self.metrics.settle()  # diverged weights are not worth scoring
            position.unscored = self._evaluations()
        if boundary:
            self._keep(f"after_game_{done + 1}")

    def _evaluations(self, first: bool = False) -> list[list[str]]:
        config, controls = self.config, CONTROLS * (first and self.config.evaluation.controls)
        return [
            [game, mode]
            for game in config.scored_games
            for mode in controls + (self.agent.modes if game in config.distinct_games else ("agnostic",))
        ]

    def _evaluate(self) -> None:
        """Scores one control, or else all that is due and can share a batch. It changes nothing until it has
        finished, so it may be interrupted."""
        position, scorer = self.position, self.scorer
        if due := [entry for entry in position.unscored if entry[1] in CONTROLS][:1]:
            results = {(name, mode): scorer.control(name, mode, position.step) for name, mode in due}
        else:
            due = position.unscored[: None if abilities(self.agent).mixed_batches else 1]
            results = scorer.score(self.agent, devices.first_copy(self.state.params), due, position.step)

        tasks_done, taken = self.config.place(position.step)
        for (name, mode), played in results.items():
            row = {"step": position.step, "tasks_done": tasks_done, "boundary": taken == 0, "game": name}
            cut = played.cut(self.config.evaluation.max_steps)
            self.evaluations.write(row | {"mode": mode, "returns": played.returns, "cut": cut})
            mean = float(np.mean(played.returns))
            self.metrics.plot({f"evaluation_{mode}/{name}": mean}, position.step)
            log.info(
                "Step %d, %s: %s %s", position.step, name, mode, f"{mean:,.1f}", extra={"step": position.step}
            )
            position.evaluation_steps += played.steps
        position.unscored = [entry for entry in position.unscored if entry not in due]
        if not position.unscored:
            if self._best_step() == position.step:
                self._keep("best")
            self._show_clips()

    def _best_step(self) -> int:
        """Among this run's own evaluations, of the games that it trains on, in the agent's first mode."""
        rows = (json.loads(line) for _, line in files.read_lines(self.evaluations.path))
        own = (row for row in rows if row["step"] >= self.config.earlier.steps)
        games, mode = self.config.distinct_games, self.agent.modes[0]
        return best.step_of(row for row in own if row["game"] in games and row["mode"] == mode)

    def _show_clips(self) -> None:
        if self.make_clip and hosts.index() == 0:
            for name in self.config.distinct_games:
                given = devices.first_copy(self.state.params), self.games[name], self.scorer.task(name, True)
                self.metrics.show(f"real_tokens_dream/{name}", self.make_clip(*given), self.position.step)

    def _keep(self, name: str) -> None:
        """Weights for export. No metric depends on them."""
        if hosts.index() == 0:
            path = self.folder / "checkpoints" / name
            checkpoint.write(path, self.state.params, {"step": self.position.step})

    def _save(self) -> None:
        self.position.evaluation_rows, self.position.metrics = self.evaluations.rows, self.metrics.state()
        self.position.evaluation_checksum = checksum(self.evaluations.path, self.evaluations.rows)
        if abilities(self.agent).replicated:
            params, training = replicas.realigned((self.state.params, self.state.training))
            self.state = AgentState(params, training, self.state.host)
        tree: dict[str, Tree] = {"agent": self.state}
        if self.collector is not None:
            tree |= {"carry": self.collector.carry, "actions": np.array(self.collector.actions, np.int8)}
        with self.clock.phase("saving"):
            self.checkpoints.save(tree, dataclasses.asdict(self.position))
        self.clock.save()
