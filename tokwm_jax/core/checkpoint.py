"""Checkpoints: arrays through Orbax, and plain facts in a JSON manifest. Loading runs no stored code."""

import errno
import hashlib
import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from tokwm_jax.core import files
from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.core.types import Tree

log = logging.getLogger(__name__)


class DamagedError(InputError):
    """A checkpoint is not what was written."""


class Stored(NamedTuple):
    arrays: dict[str, np.ndarray]  # by path in the tree, such as "params/policy/actor/kernel"
    facts: dict[str, Any]


def named_arrays(tree: Tree) -> dict[str, np.ndarray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def digest(tree: Tree) -> str:
    """SHA-256 of a tree's names, types, shapes and values."""
    result = hashlib.sha256()
    for name, array in sorted(named_arrays(tree).items()):
        result.update(f"{name} {array.dtype} {array.shape}".encode())
        result.update(array.tobytes())
    return result.hexdigest()


def write(path: Path, tree: Tree, facts: dict[str, Any]) -> None:
    arrays = named_arrays(tree)
    with files.new_folder(path) as folder:
        if arrays:
            try:
                with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
                    checkpointer.save(folder.resolve() / "arrays", arrays)
            except ValueError as error:  # how TensorStore reports the operating system's errors
                full = os.strerror(errno.ENOSPC) in str(error)
                raise OSError(errno.ENOSPC if full else errno.EIO, _brief(error), str(path)) from error
        manifest = {"sha256": digest(arrays), "arrays": len(arrays), "facts": facts}
        files.write_json(folder / "manifest.json", manifest)


def read(path: Path) -> Stored:
    """A checkpoint, verified against its hash."""
    try:
        manifest = files.read_json(path / "manifest.json")
        arrays = {}
        if manifest["arrays"]:
            with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
                arrays = checkpointer.restore(path.resolve() / "arrays")
        if digest(arrays) != manifest["sha256"]:
            raise ValueError("its contents do not match their hash")
        return Stored(arrays, manifest["facts"])
    except files.NewerFormatError:
        raise
    except Exception as error:  # Orbax raises many types, a bare Exception among them
        raise DamagedError(f"checkpoint {path} is damaged: {_brief(error)}") from error


def fill(template: Tree, arrays: dict[str, np.ndarray]) -> Tree:
    """`template` with each leaf taken from `arrays`, which must match it in name and shape."""

    def stored(path: tuple[Any, ...], leaf: Any) -> np.ndarray:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        found = arrays[name].shape if name in arrays else "missing"
        if found != np.shape(leaf):
            raise InputError(f"the checkpoint does not fit: {name} is {found}, not {np.shape(leaf)}")
        return np.array(arrays[name], leaf.dtype)

    return jax.tree.map_with_path(stored, template)


def _brief(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


class Checkpoints:
    """A run's two newest checkpoints. The older one is there in case the newer is damaged."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _numbered(self) -> list[Path]:
        found = [path for path in self.folder.glob("*") if path.name.isdigit()]
        return sorted(found, key=lambda path: int(path.name))

    def save(self, tree: Tree, facts: dict[str, Any]) -> None:
        earlier = self._numbered()
        write(self.folder / f"{int(earlier[-1].name) + 1 if earlier else 1:06d}", tree, facts)
        for path in earlier[:-1]:
            files.remove_folder(path)

    def latest(self) -> Stored | None:
        """The newest checkpoint that is whole, or None before the first save."""
        damaged: list[Path] = []
        for path in reversed(self._numbered()):
            try:
                stored = read(path)
            except DamagedError as error:
                log.warning("%s", error)
                damaged.append(path)
                continue
            for bad in damaged:
                log.warning("Going back from checkpoint %s to %s", bad.name, path.name)
                files.remove_folder(bad)
            return stored
        if damaged:
            raise RunError(f"no checkpoint in {self.folder} is whole; delete that folder to start again")
        return None
