"""A study: arms x seeds as the commands that run them, and how far each has come."""

import dataclasses
import hashlib
import json
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from tokwm_jax.core import devices, limits, settings
from tokwm_jax.core.errors import InputError, unknown
from tokwm_jax.envs import games
from tokwm_jax.method import pretrained
from tokwm_jax.runs import agents, grids, parts, suitability, trust, workdir
from tokwm_jax.runs.config import Config, resolve, values
from tokwm_jax.runs.presets import PRESETS
from tokwm_jax.runs.studies import STUDIES
from tokwm_jax.runtime import files, imports
from tokwm_jax.stored import studies as stored_studies

KEYS = ("config", "arms", "grid", "seeds", "overrides", "pretraining_seed")
RESERVED = ("pretrain", "report", "slurm")  # folders beside the arms'
LOG = "sweep.log"
SETTINGS = "sweep.json"  # a job reads these, so that a config file may change while it waits


def _last_line(path: Path) -> str:
    """A job's output may hold any bytes."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").strip().split("\n")
    return lines[-1].strip()


class Job(NamedTuple):
    name: str  # its folder within the study's
    folder: Path
    command: list[str]
    config: Config
    needs: "Job | None" = None  # the pretraining

    @property
    def pretrains(self) -> bool:
        return self.name.startswith("pretrain/")

    @property
    def finished(self) -> bool:
        return (self.folder / (f"pretrain/{pretrained.FOLDER}" if self.pretrains else "run.json")).exists()

    @property
    def running(self) -> bool:
        if not (self.folder / ".lock").exists():
            return False
        try:
            with filelock.FileLock(self.folder / ".lock", blocking=False):
                return False
        except filelock.Timeout:
            return True

    def check(self) -> None:
        """Tries the user's own games and agent."""
        config = self.config
        try:
            names = config.pretraining_games if self.pretrains else config.scored_games
            games.check(names, config.env.picture)
            suitability.check(config, config.pretraining_games if self.pretrains else config.games)
            if not self.pretrains and config.agent not in agents.NAMES:
                agents.build(config, [config.game(name) for name in config.distinct_games])
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error

    def prepare(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        path, wanted = self.folder / SETTINGS, dataclasses.asdict(self.config)
        # An earlier release's file says that it began the study, so it stays while it is right.
        if not stored_studies.is_earlier(path) or workdir.differences(path, wanted):
            files.write_json(path, workdir.without_paths(wanted))

    def state(self) -> str:
        if self.finished:
            return "finished"
        logs = [path for path in (self.folder / LOG, self.folder / "metrics.jsonl") if path.exists()]
        last = {path.name: line for path in logs if (line := _last_line(path))}
        step = re.match(r'\{"step": (\d+),', last.get("metrics.jsonl", ""))
        place = f" at step {int(step[1]):,} of {self.config.total_steps:,}" if step else ""
        if self.running:
            return "running" + place
        if re.match(r"tokwm: error|[\w.]*(Error|Exception)\b", last.get(LOG, "")):
            return f"failed{place}: {last[LOG].removeprefix('tokwm: error: ')[:160]}"
        if last or any(self.folder.glob("**/config.json")):
            return "stopped" + place
        return "waiting for pretraining" if self.needs and not self.needs.finished else "not started"


def _read(path: Path) -> dict[str, Any]:
    if not path.suffix and not path.is_file() and str(path) not in STUDIES:
        raise unknown("study", str(path), STUDIES)
    study = STUDIES[str(path)]() if str(path) in STUDIES else imports.call(path, "get_study", "study")
    if not isinstance(study, Mapping):
        raise InputError(f"the study file {path} must define get_study(), returning a dict")
    for key in set(study) - set(KEYS):
        raise unknown("key of a study", str(key), KEYS)
    is_only_grid = "grid" in study and "arms" not in study
    study = {"seeds": [0], "overrides": {}, **study} | ({"arms": {"grid": {}}} if is_only_grid else {})
    arms, seeds = study.get("arms"), study["seeds"]
    for key, holds, wanted in [
        ("config", isinstance(study.get("config"), str | Path), "a preset's name or a config file"),
        ("arms", isinstance(arms, Mapping) and arms, "a dict from each arm's name to its settings"),
        ("seeds", isinstance(seeds, list | tuple | range) and seeds, "a list of whole numbers"),
        ("overrides", isinstance(study["overrides"], Mapping), "a dict of settings"),
    ]:
        if not holds:
            raise InputError(f"{path}: {key} must be {wanted}")
    if seeds[limits.SEEDS :]:
        raise InputError(f"{path}: a study has at most {limits.SEEDS:,} seeds")
    for name, changes in study["arms"].items():
        if not isinstance(name, str) or not re.fullmatch(r"[^./\\][^/\\]*", name) or name in RESERVED:
            raise InputError(
                f"{path}: the arm {name!r} needs a name that a folder can have, and not {RESERVED}"
            )
        if not isinstance(changes, Mapping):
            raise InputError(f"{path}: the arm {name!r} must be a dict of settings")
    if "grid" in study:
        try:
            study["arms"] = grids.crossed({"": {}} if is_only_grid else study["arms"], study["grid"])
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    if study["config"] not in PRESETS and (beside := path.parent / study["config"]).is_file():
        study["config"] = beside.resolve()
    return study


def _command(name: str, folder: Path, config: Config) -> list[str]:
    """The settings file is the sweep's own, so its parts are trusted. It holds no absolute path."""
    command = [
        sys.executable,
        "-m",
        "tokwm_jax",
        name,
        f"--config={folder / SETTINGS}",
        f"--workdir={folder}",
    ]
    if config.pretrain.data:
        command.append(f"--config.pretrain.data={config.pretrain.data}")
    if any(trust.parts(config)):
        command.append("--trust-code")
    return command


def _check_other_seeds(arm: Path, config: Config) -> None:
    for path in sorted(arm.glob("seed*/config.json")):
        different = workdir.differences(path, dataclasses.asdict(config))
        if changed := [phrase for key, phrase in different.items() if key != "seed"]:
            raise InputError(
                f"{path.parent} has other settings: {'; '.join(changed[:5])}. "
                "An arm's seeds must agree, so rename the arm or use another --workdir"
            )


def _chosen(typed: Sequence[str], names: Collection[str]) -> list[str]:
    """The arms in each A,B. A comma that is part of an arm's name divides nothing."""
    chosen = []
    for text in typed:
        pieces = text.split(",")
        while pieces:
            lengths = [n for n in range(1, len(pieces) + 1) if ",".join(pieces[:n]).strip() in names]
            if lengths:
                chosen.append(",".join(pieces[: lengths[-1]]).strip())
            elif pieces[0].strip():
                raise unknown("arm", pieces[0].strip(), names)
            pieces = pieces[max(lengths, default=1) :]
    if typed and not chosen:
        raise InputError("--arms: the list is empty")
    return chosen


def load(
    path: Path,
    folder: Path,
    overrides: Mapping[str, Any],
    arms: Sequence[str],
    seeds: Sequence[Any],
    trust_code: bool = False,
) -> list[Job]:
    """The pretrainings, then the runs seed by seed. Empty `arms` or `seeds` are the study's own.

    All settings are checked here, so a mistake in the last arm is found before the first starts.
    """
    study, root = _read(path), folder.resolve()
    if len(seeds) > limits.SEEDS:
        raise InputError(f"a study has at most {limits.SEEDS:,} seeds")
    source, jobs = str(study["config"]), dict[str, Job]()
    begun, pretrainings = stored_studies.begun_arms(root), _pretrainings(root)
    if begun:
        study = stored_studies.as_begun(study, str(path), begun, str(path) in STUDIES)
    arms = _chosen(arms, study["arms"])

    for seed in seeds or study["seeds"]:
        for name in arms or study["arms"]:
            own = settings.flatten(study["overrides"]) | settings.flatten(study["arms"][name])
            if name in begun and str(path) in STUDIES:
                own = {}  # our own arms may have been retuned since
            changes, stored = own | dict(overrides), stored_studies.base(begun, study["arms"], name)
            try:
                if "seed" in changes:
                    raise InputError("seed is the sweep's to set; use --seeds, or the study's seeds")
                config = resolve(source, changes | {"seed": seed}, stored)
                named = trust.named(config, source, changes)
                if stored:  # a part counts as named only if the study itself still names it
                    todays = list(map(str, values(source, changes).values()))
                    named = {part for part in named if any(part in value for value in todays)}
                trust.check(config, root if stored else source, trust_code, named)
                if config.hosts > 1:
                    raise InputError("a sweep gives each run one host")
                if parts.own(config):
                    devices.share()  # a user's module may start JAX here, beside the runs
                if agents.needs_pretraining(config):
                    parts.make(config, agents.has_world_model(config))
                place, shared = f"{name}/seed{config.seed}", None
                workdir.check(root / place, dataclasses.asdict(config))
                _check_other_seeds(root / name, config)
                command = _command("continual", root / place, config)
                if agents.needs_pretraining(config):
                    seeded = changes | {"seed": study.get("pretraining_seed", config.seed)}
                    shared = _pretraining(root, resolve(source, seeded, stored), pretrainings)
                    shared = jobs.setdefault(shared.name, shared)
                    command.append(f"--pretrained={shared.folder}")
            except InputError as error:
                raise InputError(f"arm {name}: {error}") from error
            jobs[place] = Job(place, root / place, command, config, shared)
    needed = {job.needs.name for job in jobs.values() if job.needs and not job.finished}
    kept = [job for job in jobs.values() if not job.pretrains or job.finished or job.name in needed]
    return sorted(kept, key=lambda job: not job.pretrains)


def _fingerprint(config: Config) -> str:
    """Of the settings that a pretraining depends on."""
    own = settings.flatten(workdir.without_paths(workdir.pretraining_settings(config)))
    binding = {key: value for key, value in own.items() if key not in workdir.MAY_CHANGE}
    return hashlib.sha256(json.dumps(binding, sort_keys=True).encode()).hexdigest()[:8]


def _pretrainings(root: Path) -> dict[str, str]:
    """The folders of those that have begun, by their fingerprints, which new settings may have changed."""
    stored = sorted(root.glob("pretrain/*/pretrain/config.json"))
    return {_fingerprint(resolve(str(path))): path.parent.parent.name for path in stored}


def _pretraining(root: Path, config: Config, begun: Mapping[str, str]) -> Job:
    """All who agree on its settings share it."""
    fingerprint = _fingerprint(config)
    name = f"pretrain/{begun.get(fingerprint, fingerprint)}"
    return Job(name, root / name, _command("pretrain", root / name, config), config)
