"""The `pretrain` and `continual` commands."""

import argparse
import json
import logging
from collections.abc import Mapping
from pathlib import Path

from tokwm_jax.cli import report
from tokwm_jax.core import devices
from tokwm_jax.core.errors import InputError
from tokwm_jax.envs import games
from tokwm_jax.runs import advance, extras, growth, plan, saved, trust, work, workdir
from tokwm_jax.runs.config import EXTRA, Config, resolve
from tokwm_jax.runs.presets import NOTICES
from tokwm_jax.runs.training import Training
from tokwm_jax.runtime import hosts

log = logging.getLogger(__name__)


def run(options: argparse.Namespace, overrides: dict[str, str]) -> None:
    online = options.command == "continual"
    grows = online and options.source is not None
    by_itself = options.config is None and not grows
    if options.config is None and not options.workdir:
        raise InputError(
            "--from needs a new --workdir"
            if grows
            else "give --config to start a run, or --workdir to go on with one"
        )
    if options.json and not options.dry_run:
        raise InputError("--json goes with --dry-run; `tokwm report --json` gives a run's results")
    if online and options.checkpoint and not grows:
        raise InputError("--checkpoint goes with --from")
    folder: Path = options.workdir or Path("runs") / Path(options.config).stem
    if by_itself:
        source = workdir.stored_settings(hosts.folder_of(options.host, folder), online)
    else:
        source = options.config or saved.settings_of(options.source)
    data = {"pretrain.data": str(options.data)} if not online and options.data else {}
    config = resolve(str(source), overrides | data)
    named = trust.named(config, source, overrides)
    own_folder = hosts.folder_of(options.host, folder)
    # A dry run meets no other host.
    address = (
        (1, None, None, None)
        if options.dry_run
        else (config.hosts, options.host, options.coordinator, options.bind)
    )
    if options.dry_run:
        devices.share()
    with advance.required([own_folder]), hosts.connected(*address):
        devices.select(config.platform)
        devices.cache_compilations()
        with hosts.together():
            if earlier := growth.read(options.source, options.checkpoint or "latest") if grows else None:
                config = resolve(str(source), overrides | earlier.settings())
            trust.check(config, options.source if grows else source, options.trust_code, named)
            if not (own_folder / ("config.json" if online else "pretrain/config.json")).exists():
                _check_extras(config, source, overrides)
        training = Training(
            config, folder, online, options.pretrained if online else None, by_itself, earlier
        )
        if options.dry_run:
            _show_plan(training, options.json)
        elif training.finished:
            log.info("%s is finished; there is nothing to do", training.folder)
        else:
            training.run(lambda finished: report.report([finished]))
            if options.config in NOTICES:
                log.info(NOTICES[options.config])


def _check_extras(config: Config, source: str | Path, overrides: Mapping[str, str]) -> None:
    """Those that were stored were checked then, perhaps for a whole study."""
    if typed := [name for name in config.extra if EXTRA + name in overrides or not trust.is_stored(source)]:
        extras.require_read(typed, extras.asked_for(config))


def _show_plan(training: Training, as_json: bool) -> None:
    stages = training.counted, training.pretrains, training.online
    needs, counted = plan.make(*stages), work.count(*stages)
    shown = needs._replace(steps=needs.steps | training.meeting_steps())
    if as_json:
        sources = {"games": games.sources(training.trials)}
        print(json.dumps(plan.as_json(shown, counted) | sources, indent=2), flush=True)
    else:
        print(f"{training.shown()}\n{plan.describe(shown, counted)}".lstrip("\n"), flush=True)
    try:
        plan.check_fits(needs, training.folder)
    except InputError as error:  # only a warning, because this may be a login node
        log.warning("this machine would refuse the run: %s", error)
