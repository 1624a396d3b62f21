"""Starting or continuing a run in its folder: the checks, pretraining, and the online stage."""

import contextlib
import dataclasses
import logging
import math
import urllib.parse
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from tokwm_jax.analysis import tables
from tokwm_jax.baselines.random_agent import RandomAgent
from tokwm_jax.core import devices, settings, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Agent, Game, Task, Tree
from tokwm_jax.diagnostics import model as model_diagnostics
from tokwm_jax.diagnostics import pictures
from tokwm_jax.diagnostics import tokens as token_diagnostics
from tokwm_jax.envs import games, gym_sources
from tokwm_jax.method import pretrained
from tokwm_jax.method.experts import Dreaming
from tokwm_jax.method.objectives import Model
from tokwm_jax.method.pretraining import Pretrainer, tokenized
from tokwm_jax.method.simulator import Simulator
from tokwm_jax.protocol.collect import collect_random
from tokwm_jax.protocol.driver import ClipMaker, Driver, Past
from tokwm_jax.runs import agents, growth, own_data, parts, plan, saved, suitability, workdir
from tokwm_jax.runs.config import Config, refuse_retired
from tokwm_jax.runtime import checkpoint, compiling, files, hosts, tracking
from tokwm_jax.runtime.checkpoint import Checkpoints
from tokwm_jax.runtime.clock import Clock
from tokwm_jax.runtime.dataset import Dataset
from tokwm_jax.tokenizers import kinds
from tokwm_jax.viewer import clips, video

log = logging.getLogger(__name__)


class Training:
    """Checks all that can be checked when it is made. Nothing is written until `run`."""

    def __init__(
        self,
        config: Config,
        top: Path,
        online: bool,
        given: Path | None = None,
        by_itself: bool = False,
        source: growth.Source | None = None,
    ) -> None:
        """`top` is the --workdir and `given` the pretrained folder. A run that goes on `by_itself` needs
        none, since its checkpoints hold every weight."""
        self.config, self.folder, self.online = config, hosts.folder_of(hosts.index(), top), online
        has_pretrained = hosts.gather((self.folder / "pretrain" / pretrained.FOLDER).exists()).all()
        has_begun = hosts.gather(bool(Checkpoints(self.folder / "checkpoints" / "latest").numbered())).all()
        with hosts.together():
            if source:
                given = source.check(config, top, given)
            elif online and (config.earlier.steps or config.earlier.games) and not has_begun:
                raise InputError(f"{top} has yet to take over from its earlier run; give that as --from")
        borrowed = bool(given) or (by_itself and has_begun and not has_pretrained)
        self.own = not online or (
            agents.needs_pretraining(config) and not borrowed
        )  # the folder has the pretraining
        self.pretrains = bool(self.own and not has_pretrained)
        self.finished = hosts.gather((self.folder / "run.json").exists()).all() if online else has_pretrained
        self.counted = config  # for plans: with the steps that a user's own episodes really have
        with hosts.together():
            self.kernel = agents.attention_kernel(config, self.own)
            self.model = self._check(top, given)
            self._source, self.past = source if not has_begun else None, None
            if self._source:
                # Taking over builds the agent, and holds a new game's random play twice over.
                frames = 2 * self._source.meeting_steps(config, self.model) * math.prod(config.frame)
                plan.check_host_memory(plan.make(config, self.pretrains, online).host + frames)
                self.past = self._source.past(config, self.model)
        hosts.require_same(repr((online, config)), "their command or settings")
        if config.attention == "auto" and np.ptp(hosts.gather(int(self.kernel == "cudnn"))):
            # Their timings came out differently, and all must run one program.
            self.config, self.kernel = dataclasses.replace(config, attention="xla"), "xla"
        self.dtype = devices.compute_dtype(config.precision).name
        hosts.require_same(repr((jax.local_device_count(), self.dtype, self.kernel)), "their devices")
        hosts.require_same(repr(self.model and pretrained.origin(self.model)), "their pretrained model")

    def _check(self, top: Path, given: Path | None) -> pretrained.PretrainedModel | None:
        """Also loads the pretrained model, if one is given."""
        config, folder, online, own = self.config, self.folder, self.online, self.own
        if given and not agents.needs_pretraining(config):
            raise InputError(
                f"--pretrained is for agents that use a pretrained model; {config.agent!r} has no use for it"
            )
        checkpoint.check_path(folder)
        workdir.refuse_study(folder)
        if (folder / saved.EXPORTED).exists():
            raise InputError(f"{folder} is an export, which holds weights only; use another --workdir")
        if online:
            workdir.check(folder, dataclasses.asdict(config), top)
        if online and config.wandb:
            tracking.library()
        # The user's own games and agent are tried now, so that a faulty one claims no folder.
        played = (config.scored_games if online else ()) + (config.pretraining_games if own else ())
        self.trials = games.check(played, config.env.picture)
        if not (folder / ("config.json" if online else "pretrain/config.json")).exists():
            suitability.check(
                config, (config.games if online else ()) + (config.pretraining_games if own else ())
            )
        if own or agents.needs_pretraining(config):
            parts.check(config, online and agents.has_world_model(config))
        if online and config.agent not in agents.NAMES:
            agent = agents.build(config, [config.game(name) for name in config.distinct_games])
            for name in config.scored_games[len(config.distinct_games) :]:
                agents.require_agnostic(agent, name)
        if own:
            workdir.check(folder / "pretrain", workdir.pretraining_settings(config), top)
        if self.pretrains and not (folder / "pretrain" / "config.json").exists():
            refuse_retired("tokenizer.kind", config.tokenizer.kind)  # so that nothing new is fitted with it
        stored = all(_data_of(folder / "pretrain", name).exists() for name in config.pretraining_games)
        if config.pretrain.data and self.pretrains and not stored:
            self.counted = own_data.check(config)
        model = pretrained.load(given, config) if given else None
        if model:
            workdir.check_pretrained(folder, pretrained.origin(model))
        if online and (own or model) and not (tokenizer := kinds.make(config)).knows_unseen_games:
            seen = model.games if model else config.pretraining_games
            if tokenizer.meets_games and config.earlier.games and agents.has_world_model(config):
                seen += config.distinct_games
            if unseen := [name for name in config.scored_games if name not in seen]:
                raise InputError(
                    f"tokenizer.kind={config.tokenizer.kind} knows only the games of its pretraining, "
                    f"and {unseen[0]} is not one; "
                    "add it to pretrain.games, or use another kind"
                )
        return model

    def meeting_steps(self) -> dict[str, int]:
        """For a dry run's list of steps."""
        steps = self._source.meeting_steps(self.config, self.model) if self._source else 0
        return {"random play of new games": steps} if steps else {}

    def shown(self) -> str:
        """What the agent sees of each Gymnasium game."""
        return "\n".join(
            f"{name} ({trial.package or 'no package'}) shows {gym_sources.describe(trial.source)}"
            for name, trial in self.trials.items()
        )

    def run(self, report: Callable[[Path], None]) -> None:
        """`report` is called on the folder once the last game has been scored."""
        config, folder = self.config, self.folder
        with contextlib.ExitStack() as held:
            with hosts.together():
                if self.online and self.pretrains and (folder / "provenance.json").exists():
                    raise InputError(
                        f"{folder} began with a pretrained model that it does not hold; "
                        "pass it as --pretrained"
                    )
                plan.check_fits(plan.make(self.counted, self.pretrains, self.online), folder)
                held.enter_context(workdir.locked(folder))
            held.enter_context(compiling.announced())
            held.enter_context(devices.products(config.precision))
            hardware = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
            log.info(
                "Running in %s on %s, in %s, with %s attention", folder, hardware, self.dtype, self.kernel
            )
            if self.online:
                workdir.claim(folder, dataclasses.asdict(config))
            if self.trials:
                frames = {name: [trial.frames / 255] for name, trial in self.trials.items()}
                pictures.save(frames, folder / "first_frames.png")
                log.info("%s\nFirst frames: %s", self.shown(), folder / "first_frames.png")
            if self.pretrains:
                pretrain(config, folder / "pretrain")
                hosts.wait()
            if self.online:
                continual(
                    config,
                    folder,
                    pretrained.load(folder, config) if self.own else self.model,
                    report,
                    self.past,
                )
                hosts.wait()


def pretrain(config: Config, folder: Path) -> None:
    workdir.claim(folder, workdir.pretraining_settings(config))
    workdir.record_provenance(folder, config, config.pretraining_games, pretraining=True)
    clock = Clock(folder)
    try:
        with clock.phase("pretraining"):
            _pretrain(config, folder, clock)
    finally:
        clock.save()


def _data_of(folder: Path, game: str) -> Path:
    return folder / "data" / urllib.parse.quote(game.replace(":", "_"), safe="")


def _pretrain(config: Config, folder: Path, clock: Clock) -> None:
    names, steps, data = config.pretraining_games, config.pretrain.steps_per_game, []
    played = [config.game(name) for name in names]
    for index, game in enumerate(played):
        path = _data_of(folder, game.name)
        if config.pretrain.data and not path.exists():
            own_data.store(config, game, path)
        elif not path.exists():
            seed = streams.env_seed(config.seed, hosts.own("collecting"), index)
            rng = streams.generator(config.seed, hosts.own("random play"), index)
            options = config.env.options(config.pretrain.envs, seed)
            collect_random(game, options, hosts.share(steps), path, rng, config.pretrain.hold)
        data.append(Dataset(path))

    trainer = Pretrainer(config, data, folder, config.seed, config.save_seconds, clock)
    tokenizer = trainer.train_tokenizer()
    picture = folder / "reconstructions.png"
    held_out = tokenized(trainer.networks, tokenizer, trainer.validation)
    validation = token_diagnostics.examine(trainer.networks, tokenizer, trainer.validation, held_out, picture)
    state = trainer.train_model(tokenizer)
    fixed = trainer.networks.family.fixed(tokenizer)
    predictions = model_diagnostics.validate(
        trainer.model_learner, Model(fixed, state.plastic, state.scale), held_out, played
    )
    validation = {name: validation[name] | predictions[name] for name in names}
    files.write_json(folder / "validation.json", {"games": validation})
    log.info(
        "%s\nReconstructions: %s",
        tables.figures_table("Validation on held-out episodes", validation),
        picture,
    )

    weights = pretrained.Weights(tokenizer, fixed | state.plastic, state.scale)
    hosts.require_same(checkpoint.digest(weights), "their pretrained weights")
    played_steps = int(hosts.gather(sum(len(game.rows) for game in data)).sum())
    pretrained.save(folder, pretrained.PretrainedModel(weights, names, played_steps), config)


def _clip_maker(config: Config, agent: Agent) -> ClipMaker | None:
    if not config.clip_steps or not isinstance(agent, Dreaming):
        return None
    options = config.env.whole_games(1, streams.env_seed(config.seed, "clips"))
    simulator: Simulator | None = None

    def make_clip(params: Tree, game: Game, task: Task) -> bytes:
        nonlocal simulator
        simulator = simulator.of(params) if simulator else Simulator(agent, params)
        return video.gif(clips.clip(simulator, game, task, options, config.clip_steps))

    return make_clip


def continual(
    config: Config,
    folder: Path,
    model: pretrained.PretrainedModel | None,
    report: Callable[[Path], None],
    past: Past | None = None,
) -> None:
    played = {name: config.game(name) for name in config.scored_games}
    if agents.needs_pretraining(config) and not agents.has_world_model(config):
        model = model or pretrained.load(folder, config)  # a user's agent need not keep these in its state
    if model and not pretrained.find(folder):
        pretrained.save(folder, model, config)  # so that the run can be exported and grown by itself
    weights = pretrained.for_games(model, config.distinct_games, config.seed) if model else None
    if agents.has_world_model(config) and not model:  # a checkpoint will replace them
        weights = pretrained.zeros(saved.weight_shapes(config, folder))
    agent = agents.build(config, [played[name] for name in config.distinct_games], weights)
    provenance = workdir.record_provenance(
        folder, config, config.scored_games, pretrained.origin(model) if model else None, past and past.facts
    )
    portable = settings.replace(config, {"pretrain.data": workdir.portable(config.pretrain.data)})
    facts = Driver(portable, played, agent, RandomAgent(), folder, _clip_maker(config, agent), past).run()
    if hosts.index() == 0:
        report(folder)
    seconds = dict.fromkeys(("pretraining", "training", "evaluation", "saving"), 0.0)
    seconds |= Clock(folder / "pretrain").seconds | Clock(folder).seconds
    # Last, because it marks the run as finished.
    files.write_json(folder / "run.json", facts | {"seconds": seconds} | provenance)
