"""A study as SLURM arrays: each pretraining, the runs that wait for it, and those that need not."""

import logging
import shlex
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.runs.study import LOG, Job

log = logging.getLogger(__name__)

MOST_TASKS = 1000  # in one array, under SLURM's default MaxArraySize

# SLURM warns the shell alone, and `wait` returns at a trapped signal, so it is called until the run ends.
_SCRIPT = """#!/bin/bash
#SBATCH --job-name=tokwm
#SBATCH --array=0-{last}
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
cd {folder} || exit 2
case "$SLURM_ARRAY_TASK_ID" in
{cases}
    *) echo "no task $SLURM_ARRAY_TASK_ID in this array" >&2; exit 2 ;;
esac
run=$!
trap 'warned=1; kill -USR1 $run' USR1
trap 'kill -TERM $run' TERM
while wait $run; status=$?; kill -0 $run 2> /dev/null; do :; done
if [ -n "$warned" ] && [ $status -ne 0 ]; then
    scontrol requeue "${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID"
fi
exit $status
"""


def script(jobs: Sequence[Job]) -> str:
    cases = [
        f"    {index}) {shlex.join(job.command)} >> {shlex.quote(str(job.folder / LOG))} 2>&1 & ;;"
        for index, job in enumerate(jobs)
    ]
    return _SCRIPT.format(last=len(jobs) - 1, folder=shlex.quote(str(Path.cwd())), cases="\n".join(cases))


class _Array(NamedTuple):
    name: str
    jobs: Sequence[Job]
    after: str | None  # the array that must succeed first


def _pretraining_array(job: Job) -> str:
    return f"pretrain_{job.folder.name}"


def _arrays(jobs: Sequence[Job]) -> Iterator[_Array]:
    """In the order of the jobs, among which the pretrainings come first."""
    groups: dict[tuple[str, str | None], list[Job]] = defaultdict(list)
    for job in jobs:
        if job.pretrains:
            groups[_pretraining_array(job), None].append(job)
        elif job.needs and not job.needs.finished:
            groups[f"runs_after_{job.needs.folder.name}", _pretraining_array(job.needs)].append(job)
        else:
            groups["runs", None].append(job)
    for (name, after), members in groups.items():
        for number, start in enumerate(range(0, len(members), MOST_TASKS), 1):
            own_name = name if number == 1 else f"{name}_{number}"
            yield _Array(own_name, members[start : start + MOST_TASKS], after)


def submit(jobs: Sequence[Job], folder: Path, extra: str, dry_run: bool) -> None:
    """`extra` is more arguments for sbatch. A dry run writes the scripts and submits nothing."""
    try:
        arguments = shlex.split(extra)
    except ValueError as error:
        raise InputError(f"--sbatch: {error}") from error
    if not jobs:
        return
    if not dry_run and not shutil.which("sbatch"):
        raise InputError("--slurm needs sbatch, which is not on the PATH; --dry-run only writes the scripts")
    if running := [job.name for job in jobs if job.running]:
        raise InputError(f"{running[0]} is running; wait for it, or choose others with --arms and --seeds")
    (folder / "slurm").mkdir(parents=True, exist_ok=True)
    place = Path(tempfile.mkdtemp(prefix="sweep-", dir=folder / "slurm")).resolve()
    for job in jobs:
        job.prepare()

    numbers: dict[str, str] = {}
    for name, members, after in _arrays(jobs):
        path = place / f"{name}.sbatch"
        path.write_text(script(members), encoding="utf-8")
        if dry_run:
            log.info("Wrote %s", path)
            continue
        command = ["sbatch", "--parsable", f"--output={str(place).replace('%', '%%')}/%A_%a.out"]
        if after:
            command += [f"--dependency=afterok:{numbers[after]}", "--kill-on-invalid-dep=yes"]
        result = subprocess.run([*command, *arguments, str(path)], capture_output=True, text=True)
        if result.returncode:
            raise RunError(f"sbatch refused {path}: {result.stderr.strip()}")
        numbers[name] = result.stdout.strip().partition(";")[0]
        log.info("Submitted %s as array %s, of %d", path, numbers[name], len(members))
