"""Checkpoints: arrays through Orbax, and plain facts in JSON. Loading runs no stored code."""

import dataclasses
import errno
import hashlib
import logging
import os
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.core.packed import Packed
from tokwm_jax.core.types import Tree
from tokwm_jax.runtime import files, hosts
from tokwm_jax.stored.arrays import as_hashed, migrated

log = logging.getLogger(__name__)


class DamagedError(InputError):
    """A checkpoint is not what was written."""


class Stored(NamedTuple):
    arrays: dict[str, np.ndarray]  # by path in the tree, such as "params/policy/actor/kernel"
    facts: dict[str, Any]


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _is_packed(node: Tree) -> bool:
    return isinstance(node, Packed)


def named_arrays(tree: Tree) -> dict[str, np.ndarray]:
    """A `Packed` vector is named piece by piece, as the parameters that it stands for are."""
    unpacked = jax.tree.map(lambda x: x.unpack(np) if _is_packed(x) else x, tree, is_leaf=_is_packed)
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(unpacked)}


def digest(tree: Tree) -> str:
    """SHA-256 of a tree's names, types, shapes and values."""
    result = hashlib.sha256()
    for name, array in sorted(as_hashed(named_arrays(tree)).items()):
        result.update(f"{name} {array.dtype} {array.shape}".encode())
        result.update(array.tobytes())
    return result.hexdigest()


def _orbax() -> Any:
    """For this host alone. Left to itself, Orbax waits for all hosts at each save and load."""
    own = hosts.index()
    alone = ocp.options.MultiprocessingOptions(own, {own}, f"host{own}")
    return ocp.Checkpointer(
        ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone
    )


def write(path: Path, tree: Tree, facts: dict[str, Any]) -> None:
    arrays = named_arrays(tree)
    with files.new_folder(path) as folder:
        if hosts.index():  # Orbax writes NumPy arrays on the first host only
            np.savez(folder / "arrays.npz", allow_pickle=False, **arrays)
        elif arrays:
            try:
                with _orbax() as checkpointer:
                    checkpointer.save(folder.resolve() / "arrays", arrays)
            except ValueError as error:  # how TensorStore reports the operating system's errors
                full = [code for code in files.DISK_FULL if os.strerror(code) in str(error)]
                raise OSError(full[0] if full else errno.EIO, str(error)[:200], str(path)) from error
        for note in folder.glob(
            "arrays/commit_success.txt"
        ):  # Orbax names the path in it, and folders get shared
            note.write_text("Checkpoint commit was successful")
        files.write_json(folder / "facts.json", facts)
        written = sorted(filter(Path.is_file, folder.rglob("*")))
        hashes = {file.relative_to(folder).as_posix(): _file_digest(file) for file in written}
        files.write_json(folder / "manifest.json", {"files": hashes})


def check_path(folder: Path) -> None:
    """Refuses a place where Orbax would write checkpoints that it cannot read.

    It takes a path for a glob pattern, and a backslash for a separator.
    """
    for char in folder.resolve().as_posix():
        if char in "[\\" or unicodedata.category(char) == "Cs":  # the last: bytes that are not UTF-8
            raise InputError(
                f"checkpoints cannot be stored under {folder.resolve()}: the path holds {char!r}"
            )


def read(path: Path) -> Stored:
    """A checkpoint whose files are checked first, so that no other failure is taken for damage."""
    try:
        hashes = files.read_json(path / "manifest.json")["files"]
        for name, expected in hashes.items():
            if _file_digest(path / name) != expected:
                raise ValueError(f"{name} does not match its hash")
    except files.NewerFormatError:
        raise
    except (FileNotFoundError, KeyError, ValueError) as error:
        raise DamagedError(f"checkpoint {path} is damaged: {error}") from error
    version, facts = files.read_stamped(path / "facts.json")
    return Stored(migrated(_read_arrays(path, list(hashes)), version, path), facts)


def _read_arrays(path: Path, names: list[str]) -> dict[str, np.ndarray]:
    if names == ["facts.json"]:  # Orbax cannot store an empty tree
        return {}
    if "arrays.npz" in names:
        with np.load(path / "arrays.npz") as arrays:
            return dict(arrays)
    with _orbax() as checkpointer:
        return checkpointer.restore(path.resolve() / "arrays")


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_type(stored: np.ndarray, dtype: Any) -> np.ndarray:
    """A copy. `np.savez` keeps only the bytes of a type that is not NumPy's own, such as bfloat16."""
    return np.array(stored.view(dtype) if stored.dtype.type is np.void else stored, dtype)


def cut_like(template: Tree, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Any vector that a migration had to leave whole is cut as `template` packs it."""
    pieces: dict[str, np.ndarray] = {}
    for path, leaf in jax.tree.leaves_with_path(template, is_leaf=_is_packed):
        name = _name(path)
        if _is_packed(leaf) and name in arrays and arrays[name].shape == leaf.vector.shape:
            pieces |= named_arrays({name: dataclasses.replace(leaf, vector=arrays[name])})
    return arrays | pieces


def fill(template: Tree, arrays: dict[str, np.ndarray]) -> Tree:
    """`template` with each leaf taken from `arrays`, which must match it in name and shape."""
    arrays = cut_like(template, arrays)

    def stored(path: tuple[Any, ...], leaf: Any) -> np.ndarray | Packed:
        if _is_packed(leaf):
            pieces = jax.tree.map_with_path(lambda inner, x: stored(path + inner, x), leaf.shapes())
            return Packed.of(pieces, np)
        name = _name(path)
        found = arrays[name].shape if name in arrays else "missing"
        if found != np.shape(leaf):
            raise InputError(f"the checkpoint does not fit: {name} is {found}, not {np.shape(leaf)}")
        return as_type(arrays[name], leaf.dtype)

    return jax.tree.map_with_path(stored, template, is_leaf=_is_packed)


class Checkpoints:
    """A run's two newest checkpoints. The older one is there in case the newer is damaged."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def numbered(self) -> list[Path]:
        found = [path for path in self.folder.glob("*") if path.name.isdigit()]
        return sorted(found, key=lambda path: int(path.name))

    def save(self, tree: Tree, facts: dict[str, Any]) -> None:
        earlier = self.numbered()
        write(self.folder / f"{int(earlier[-1].name) + 1 if earlier else 1:06d}", tree, facts)
        hosts.wait()  # no host drops a checkpoint that another may need
        for path in earlier[:-1]:
            files.remove_folder(path)

    def latest(self) -> Stored | None:
        """The newest checkpoint that is whole on every host, or None before the first save."""
        with hosts.together():
            stored = self._newest_whole()
        numbered = self.numbered()
        newest = hosts.gather(int(numbered[-1].name) if numbered else 0)
        if newest.max() > newest.min() + 1:
            raise RunError(
                f"host {newest.argmin()} has lost checkpoints: its newest is number {newest.min()}, and "
                f"host {newest.argmax()}'s is {newest.max()}; restore its folder, or start a new run"
            )
        with hosts.together():
            if newest[hosts.index()] > newest.min():  # another host did not finish that save
                log.warning("Host %d lacks checkpoint %s; going back one", newest.argmin(), numbered[-1])
                stored = read(self.folder / f"{newest.min():06d}") if newest.min() else None
                files.remove_folder(numbered[-1])
        return stored

    def _newest_whole(self) -> Stored | None:
        damaged: list[Path] = []
        for path in reversed(self.numbered()):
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
            raise RunError(f"no checkpoint in {self.folder} is whole; restore one, or start a new run")
        return None
