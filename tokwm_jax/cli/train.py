"""The `pretrain` and `continual` commands."""

import argparse
import contextlib
import dataclasses
import logging
import urllib.parse
from pathlib import Path
from typing import Any

import jax

from tokwm_jax.analysis import tables
from tokwm_jax.baselines.random_agent import RandomAgent
from tokwm_jax.cli import report
from tokwm_jax.core import devices, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.diagnostics import model as model_diagnostics
from tokwm_jax.diagnostics import tokens as token_diagnostics
from tokwm_jax.envs import games
from tokwm_jax.method import pretrained
from tokwm_jax.method.pretraining import Pretrainer, tokenized
from tokwm_jax.protocol.collect import collect_random
from tokwm_jax.protocol.driver import Driver
from tokwm_jax.runs import agents, plan, workdir
from tokwm_jax.runs.config import Config, resolve
from tokwm_jax.runs.presets import NOTICES
from tokwm_jax.runtime import checkpoint, files, hosts
from tokwm_jax.runtime.dataset import Dataset

log = logging.getLogger(__name__)


def run(options: argparse.Namespace, overrides: dict[str, str]) -> None:
    config = resolve(options.config, overrides)
    folder: Path = options.workdir or Path("runs") / Path(options.config).stem
    # A dry run meets no other host.
    address = (1, None, None) if options.dry_run else (config.hosts, options.host, options.coordinator)
    with hosts.connected(*address):
        devices.select(config.platform)
        devices.cache_compilations()
        _run(config, options, hosts.own_folder(folder))


def _run(config: Config, options: argparse.Namespace, folder: Path) -> None:
    """Checks all that can be checked, and only then starts the work."""
    online = options.command == "continual"
    given: Path | None = options.pretrained if online else None
    own = not online or (config.agent == "tokwm" and not given)  # whether this folder has the pretraining
    with hosts.together():
        kernel = config.attention_kernel()
        model = _check_folders(config, folder, online, own, given)
    hosts.require_same(repr((options.command, config)), "their command or settings")
    dtype = devices.compute_dtype(config.precision).name
    hosts.require_same(repr((jax.local_device_count(), dtype, kernel)), "their devices")
    hosts.require_same(repr(model and origin(model)), "their pretrained model")

    pretrains = own and not hosts.gather((folder / "pretrain" / pretrained.FOLDER).exists()).all()
    finished = hosts.gather((folder / "run.json").exists()).all() if online else not pretrains
    if finished and not options.dry_run:
        log.info("%s is finished; there is nothing to do", folder)
        return
    if options.dry_run:
        needs = plan.make(config, pretrains, online)
        print(plan.describe(needs), flush=True)
        try:
            plan.check_fits(needs, folder)
        except InputError as error:  # only a warning, because this may be a login node
            log.warning("this machine would refuse the run: %s", error)
        return

    with contextlib.ExitStack() as held:
        with hosts.together():
            if online and pretrains and (folder / "provenance.json").exists():
                raise InputError(
                    f"{folder} began with a pretrained model that it does not hold; pass it as --pretrained"
                )
            plan.check_fits(plan.make(config, pretrains, online), folder)
            held.enter_context(workdir.locked(folder))
        hardware = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
        log.info("Running in %s on %s, in %s, with %s attention", folder, hardware, dtype, kernel)
        if online:
            workdir.claim(folder, dataclasses.asdict(config))
        if pretrains:
            pretrain(config, folder / "pretrain")
            hosts.wait()
        if online:
            continual(config, folder, pretrained.load(folder, config) if own else model)
            hosts.wait()
    if options.config in NOTICES:
        log.info(NOTICES[options.config])


def _check_folders(
    config: Config, folder: Path, online: bool, own: bool, given: Path | None
) -> pretrained.Pretrained | None:
    """Also loads the pretrained model, if one is given."""
    if given and config.agent != "tokwm":
        raise InputError(f"--pretrained is for the tokwm agent; {config.agent!r} has no use for it")
    checkpoint.check_path(folder)
    workdir.refuse_study(folder)
    if online:
        workdir.check(folder, dataclasses.asdict(config))
    # The user's own games and agent are tried now, so that a faulty one claims no folder.
    games.check(config.distinct_games * online + config.pretraining_games * own)
    if online and config.agent not in agents.NAMES:
        agents.build(config, [games.load(name) for name in config.distinct_games])
    if own:
        workdir.check(folder / "pretrain", workdir.pretraining_settings(config))
    model = pretrained.load(given, config) if given else None
    if model:
        workdir.check_pretrained(folder, origin(model))
    if online and config.agent == "tokwm" and config.tokenizer.kind == "sprites":
        seen = model.games if model else config.pretraining_games
        if unseen := [name for name in config.distinct_games if name not in seen]:
            raise InputError(
                f"sprite tokens know only the games of their pretraining, and {unseen[0]} is not one; "
                "add it to pretrain.games, or use tokenizer.kind=vqvae"
            )
    return model


def pretrain(config: Config, folder: Path) -> None:
    workdir.claim(folder, workdir.pretraining_settings(config))
    workdir.record_provenance(folder, config)
    names, steps, data = config.pretraining_games, config.pretrain.steps_per_game, []
    played = [games.load(name) for name in names]
    for index, game in enumerate(played):
        path = folder / "data" / urllib.parse.quote(game.name.replace(":", "_"), safe="")
        if not path.exists():
            seed = streams.env_seed(config.seed, hosts.own("collecting"), index)
            rng = streams.generator(config.seed, hosts.own("random play"), index)
            options = config.env.options(config.pretrain.envs, seed)
            collect_random(game, options, hosts.share(steps), path, rng)
        data.append(Dataset(path))

    trainer = Pretrainer(config, data, folder, config.seed, config.save_seconds)
    tokenizer = trainer.train_tokenizer()
    picture = folder / "reconstructions.png"
    validation = token_diagnostics.examine(trainer.networks, tokenizer, trainer.validation, picture)
    state = trainer.train_model(tokenizer)
    held_out = tokenized(trainer.networks, tokenizer, trainer.validation)
    predictions = model_diagnostics.validate(
        trainer.model_learner, state.plastic, state.scale, held_out, played
    )
    validation = {name: validation[name] | predictions[name] for name in names}
    files.write_json(folder / "validation.json", {"games": validation})
    log.info(
        "%s\nReconstructions: %s",
        tables.figures_table("Validation on held-out episodes", validation),
        picture,
    )

    weights = pretrained.Weights(tokenizer, state.plastic, state.scale)
    hosts.require_same(checkpoint.digest(weights), "their pretrained weights")
    pretrained.save(folder, pretrained.Pretrained(weights, names, steps * len(names)), config)


def origin(model: pretrained.Pretrained) -> dict[str, Any]:
    return {"sha256": checkpoint.digest(model.weights), "games": list(model.games), "steps": model.steps}


def continual(config: Config, folder: Path, model: pretrained.Pretrained | None) -> None:
    played = {name: games.load(name) for name in config.distinct_games}
    weights = pretrained.for_games(model, config.distinct_games, config.seed) if model else None
    agent = agents.build(config, list(played.values()), weights)
    provenance = workdir.record_provenance(folder, config, origin(model) if model else None)
    facts = Driver(config, played, agent, RandomAgent(), folder).run()
    if hosts.index() == 0:
        report.report([folder])
    files.write_json(folder / "run.json", facts | provenance)  # last, because it marks the run as finished
