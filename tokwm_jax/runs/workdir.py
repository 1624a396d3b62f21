"""Who may write to a run's folder, and the record of what did."""

import contextlib
import dataclasses
import os
import platform
import shlex
import subprocess
import zlib
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import jax

import tokwm_jax
from tokwm_jax.core import devices, settings
from tokwm_jax.core.errors import InputError
from tokwm_jax.envs import games
from tokwm_jax.method import pretrained
from tokwm_jax.runs import agents
from tokwm_jax.runs.config import Config
from tokwm_jax.runtime import files
from tokwm_jax.stored.settings import as_asked

# On a resume. They change where and how, not what is computed.
MAY_CHANGE = (
    *("platform", "attention", "save_seconds", "clip_steps", "wandb", "preset"),
    *("pretrain.model.piece", "adapt.piece", "imagine.piece"),
)
ELSEWHERE = ".../"  # starts what is stored of an absolute path
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "envpool", "ale-py", "minatar")
_OUTPUTS = ("evaluations.jsonl", "metrics.jsonl", "run.json", "checkpoints", "data", "pretrained")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system holds the lock, so it ends with its process, however that ends."""
    lock = filelock.FileLock(folder / ".lock", timeout=0.5)  # `sweep --status` takes it for a moment
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(
            f"another process is running in {folder}; stop it or use another --workdir"
        ) from error
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def pretraining_settings(config: Config) -> dict[str, Any]:
    """The part of a configuration that pretraining depends on."""
    whole = dataclasses.asdict(config)
    kept = ("seed", "hosts", "precision", "tokenizer", "conditioner", "model", "targets")
    part = {key: whole[key] for key in kept}
    if pretrained.reads_extra(config):
        part["extra"] = whole["extra"]
    protocol = ("actions", "sticky", "life_loss_ends_episode", "max_steps", "picture")
    part["env"] = {key: whole["env"][key] for key in protocol}
    return part | {"pretrain": whole["pretrain"] | {"games": config.pretraining_games}}


def portable(data: str) -> str:
    """`pretrain.data` as it is stored. Folders get shared, so of an absolute path only the end is."""
    path = Path(data)
    return f"{ELSEWHERE}{path.name} ({zlib.crc32(os.fsencode(path)):08x})" if path.is_absolute() else data


def without_paths(config: Mapping[str, Any]) -> dict[str, Any]:
    if "data" not in config.get("pretrain", {}):
        return dict(config)
    return {**config, "pretrain": config["pretrain"] | {"data": portable(config["pretrain"]["data"])}}


def differences(path: Path, config: Mapping[str, Any]) -> dict[str, str]:
    """Between a `config.json` and those settings, but for what may change on a resume."""
    stored = as_asked(files.read_json(path), config)
    if "pretrain.data" in stored:
        stored["pretrain.data"] = portable(stored["pretrain.data"])
    different = settings.differences(stored, without_paths(config))
    return {key: phrase for key, phrase in different.items() if key not in MAY_CHANGE}


def check(folder: Path, config: Mapping[str, Any], top: Path | None = None) -> None:
    """Refuses a folder that holds anything but this very run. `top` is the --workdir that it lies in."""
    if (folder / "config.json").exists():
        if changed := list(differences(folder / "config.json", config).values()):
            listed = "; ".join(changed[:5]) + (f"; and {len(changed) - 5} more" if len(changed) > 5 else "")
            command = [
                "tokwm",
                "continual" if "agent" in config else "pretrain",
                "--workdir",
                str(top or folder),
            ]
            raise InputError(
                f"{folder} holds a run with other settings: {listed}. "
                f"Use another --workdir, or go on by its own settings with: {shlex.join(command)}"
            )
    elif strays := [name for name in _OUTPUTS if (folder / name).exists()]:
        raise InputError(
            f"{folder} has {strays[0]} but no config.json, so it is not this run; use another --workdir"
        )


def stored_settings(folder: Path, online: bool) -> Path:
    """The file by which a folder goes on when no --config is given."""
    if (folder / "config.json").exists():
        return folder / "config.json"
    if not online and (folder / "pretrain" / "config.json").exists():
        return folder / "pretrain" / "config.json"
    raise InputError(f"{folder} holds no run to go on with; start one with --config")


def refuse_study(folder: Path) -> None:
    if jobs := sorted([*folder.glob("*/seed*/config.json"), *folder.glob("pretrain/*/pretrain/config.json")]):
        raise InputError(f"{folder} holds a study, such as {jobs[0].parent}; use another --workdir")


def claim(folder: Path, config: Mapping[str, Any]) -> None:
    check(folder, config)
    if not (folder / "config.json").exists():
        folder.mkdir(exist_ok=True)
        files.write_json(folder / "config.json", without_paths(config))


def check_pretrained(folder: Path, origin: Mapping[str, Any]) -> None:
    """Holds a run to the model that it began with."""
    path = folder / "provenance.json"
    began = files.read_json(path)["pretrained"] if path.exists() else origin
    if not began:
        raise InputError(f"{folder} began with no pretrained model")
    if began["sha256"] != origin["sha256"]:
        raise InputError(
            f"{folder} began with another pretrained model (sha256 {began['sha256'][:12]}, "
            f"not {origin['sha256'][:12]}), and its replay holds that tokenizer's tokens; pass that one"
        )


def record_provenance(
    folder: Path,
    config: Config,
    played: Sequence[str],
    origin: Mapping[str, Any] | None = None,
    grown: Mapping[str, Any] | None = None,
    pretraining: bool = False,
) -> dict[str, Any]:
    """Notes the pretrained model, the checkpoint that it has `grown` from, and each set-up that ran it."""
    if origin:
        check_pretrained(folder, origin)
    path = folder / "provenance.json"
    record = files.read_json(path) if path.exists() else {"pretrained": origin, "setups": []}
    record |= {"from": grown} if grown else {}
    setup = {
        "tokwm_jax": tokwm_jax.__version__,
        "commit": _commit(),
        "python": platform.python_version(),
        "libraries": {name: _version(name) for name in LIBRARIES},
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "precision": devices.compute_dtype(config.precision).name,
        "attention": agents.attention_kernel(config, pretraining),
    }
    if trials := games.check(played, config.env.picture):
        setup["games"] = games.sources(trials)
    if is_new := setup not in record["setups"]:
        record["setups"].append(setup)
    if grown or is_new:
        files.write_json(path, record)
    return record


def _version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def _commit() -> str | None:
    """Of the checkout that this code runs from, if it does."""
    root = Path(tokwm_jax.__file__).parent.parent
    if not (root / ".git").exists():
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
