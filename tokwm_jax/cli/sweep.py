"""The `sweep` command, and running a study on this machine."""

import argparse
import contextlib
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tokwm_jax.analysis import tables
from tokwm_jax.cli import report
from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.runs import advance, extras, slurm, study, study_cost
from tokwm_jax.runs.config import Config
from tokwm_jax.runs.study import Job
from tokwm_jax.runtime import checkpoint, interrupt

log = logging.getLogger(__name__)


def run(options: argparse.Namespace, overrides: Mapping[str, str]) -> None:
    folder: Path = options.workdir or Path("runs/studies") / options.study.stem
    if options.sbatch and not options.slurm:
        raise InputError("--sbatch goes with --slurm")
    if options.minutes and options.slurm:
        raise InputError('--minutes is for this machine; with --slurm, give --sbatch="--time=N"')
    if (folder / "config.json").exists():
        raise InputError(f"{folder} holds a single run; use another --workdir")
    jobs = study.load(options.study, folder, overrides, options.arms, options.seeds, options.trust_code)
    for job in jobs:
        checkpoint.check_path(job.folder)
    if options.status:
        _show(jobs, folder, options.json)
        return
    for job in jobs:
        if not job.finished:
            job.check()
    _check_extras(
        jobs,
        lambda: study.load(options.study, folder, overrides, [], [jobs[-1].config.seed], options.trust_code),
    )
    if options.slurm:
        slurm.submit([job for job in jobs if not job.finished], folder, options.sbatch, options.dry_run)
    if options.slurm or options.dry_run:
        _show(jobs, folder, options.json, study_cost.count(jobs) if options.dry_run else None)
    else:
        with advance.required([job.folder for job in jobs]):
            _run_here(jobs, options.jobs)
        _show(jobs, folder, options.json)
        if left := [job for job in jobs if not job.finished]:
            raise RunError(
                f"{len(left)} of {len(jobs)} jobs are unfinished; each has a {study.LOG} in its folder"
            )
        with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):
            report.report([folder])


def _check_extras(chosen: Sequence[Job], every_arm: Callable[[], Sequence[Job]]) -> None:
    """Each must be read in some arm, chosen or not. An arm that has begun was checked then."""

    def with_extras(jobs: Sequence[Job]) -> dict[Path, Config]:
        return {job.folder.parent: job.config for job in jobs if not job.pretrains and job.config.extra}

    fresh = [config for arm, config in with_extras(chosen).items() if not any(arm.glob("seed*/config.json"))]
    if fresh:
        asked = set[str]().union(*map(extras.asked_for, with_extras(every_arm()).values()))
        extras.require_read([name for config in fresh for name in config.extra], asked)


def _show(jobs: Sequence[Job], folder: Path, as_json: bool, cost: study_cost.Cost | None = None) -> None:
    states = {job.name: job.state() for job in jobs}
    width = max(map(len, states))
    lines = [tables.printable(f"{name:<{width}}  {state}") for name, state in states.items()]
    facts: dict[str, Any] = {"folder": str(folder), "jobs": states}
    if cost:
        facts["cost"] = cost._asdict()
        lines += ["", study_cost.describe(cost)]
    print(json.dumps(facts, indent=2) if as_json else "\n".join(lines) + "\n")


def _gpus() -> list[str]:
    """Those that CUDA_VISIBLE_DEVICES lists, or else all. Starting JAX to ask would take their memory."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        found = subprocess.run(
            ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"], capture_output=True, text=True
        )
        return [] if found.returncode else found.stdout.split()
    return listed.split(",") if listed else []


def _start(job: Job, slot: int, slots: int) -> subprocess.Popen:
    """Each slot has its own share of the cores and of the GPUs."""

    def share(items: Sequence) -> Sequence:
        return items[slot::slots] or [items[slot % len(items)]]

    environment = os.environ | {interrupt.TIED: "1"}
    if slots > 1 and (gpus := _gpus()):
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(share(gpus))
    if slots > 1:  # they may share a GPU
        environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    job.prepare()
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_setaffinity") else []
    with (job.folder / study.LOG).open("ab") as output:
        try:
            if cores:  # a child inherits them, before its libraries count them
                os.sched_setaffinity(0, share(cores))
            return subprocess.Popen(
                job.command,
                stdin=subprocess.PIPE,  # which closes when this process ends, however it ends
                stdout=output,
                stderr=output,
                env=environment,
            )
        finally:
            if cores:
                os.sched_setaffinity(0, cores)


def _run_here(jobs: Sequence[Job], slots: int) -> None:
    """Tries each unfinished job once. One that fails stops only those that need it."""
    waiting, active = [job for job in jobs if not job.finished], dict[int, tuple[Job, subprocess.Popen]]()
    try:
        while True:
            interrupt.check()
            for slot, (job, process) in list(active.items()):
                if process.poll() is not None:
                    del active[slot]
                    process.communicate()
                    if process.returncode < 0:  # as by the out-of-memory killer, which leaves no message
                        with (job.folder / study.LOG).open("a") as output:
                            print(
                                f"\ntokwm: error: killed by {signal.Signals(-process.returncode).name}",
                                file=output,
                            )
                    log.info("%s", tables.printable(f"{job.name}: {job.state()}"))
            ready = [job for job in waiting if not job.needs or job.needs.finished]
            if not ready and not active:
                return
            for slot, job in zip(sorted(set(range(slots)) - set(active)), ready, strict=False):
                waiting.remove(job)
                if not job.finished and not job.running:  # another sweep may have taken it
                    log.info("%s", tables.printable(f"{job.name}: started"))
                    active[slot] = job, _start(job, slot, slots)
            time.sleep(0.2)
    finally:
        for _, process in active.values():
            process.send_signal(signal.SIGTERM)
        for _, process in active.values():
            process.communicate()
