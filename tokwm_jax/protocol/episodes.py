"""Episodes as users bring and take them: `.npz` files, or a Minari dataset. Nothing is unpickled."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokwm_jax.core import limits
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Env, Game, Step
from tokwm_jax.protocol import minari_data

FORMAT = 2  # of the files that `Recorder` writes. In 1, MinAtar's actions were numbered in ALE's order.
TIME_LIMITS = ("truncations", "truncated", "timeouts")  # what an array that marks them may be called


class Episode(NamedTuple):
    frames: Any  # T + 1 pictures, or a dictionary of such observations
    actions: np.ndarray  # [T], indices into the game's own
    rewards: np.ndarray  # [T]
    terminations: np.ndarray  # [T]


class Found(NamedTuple):
    place: str  # for messages
    game: str | None  # if it says
    episode: Episode
    format: int | None = None  # if we recorded it
    minari: minari_data.Origin | None = None
    action_set: str | None = None  # the `env.actions` that numbers its actions, if we recorded it


def _require_uncut(truncations: np.ndarray) -> None:
    if np.ravel(truncations)[:-1].any():
        raise ValueError("it goes on after a time limit; give each episode a file")


def _require_sane_sizes(declared: Mapping[str, int]) -> None:
    """A reader would first make room for whatever a header declares."""
    for name, size in declared.items():
        if size > limits.ARRAY_BYTES:
            raise ValueError(
                f"{name} declares {size // 10**9:,} GB, and the most is {limits.ARRAY_BYTES // 10**9}"
            )


def _declared_bytes(archive: zipfile.ZipFile) -> dict[str, int]:
    sizes = {}
    for name in archive.namelist():
        with archive.open(name) as member:
            short = np.lib.format.read_magic(member) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if short else np.lib.format.read_array_header_2_0
            shape, _, dtype = header(member)
        sizes[name] = math.prod(shape) * dtype.itemsize
    return sizes


def _read_npz(path: Path) -> Found:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if missing := [name for name in Episode._fields if name not in arrays]:
                raise ValueError(f"it has no {missing[0]}, only {', '.join(arrays) or 'nothing'}")
            with zipfile.ZipFile(path) as archive:
                _require_sane_sizes(_declared_bytes(archive))
            version = arrays["format"].tolist() if "format" in arrays else None
            if version not in (None, *range(FORMAT + 1)):
                raise ValueError(f"its format is {version}; upgrade tokwm-jax")
            for name in set(TIME_LIMITS) & set(arrays):
                _require_uncut(arrays[name])
            game = str(arrays["game"]) if "game" in arrays else None
            action_set = None if version is None else str(arrays.get("action_set", "minimal"))
            episode = Episode(*(arrays[name] for name in Episode._fields))
            return Found(str(path), game, episode, version, action_set=action_set)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as an episode: {error}") from error


def _read_minari(path: Path) -> Iterator[Found]:
    try:
        import minari

        origin = minari_data.origin(path)
        _require_sane_sizes(minari_data.declared_bytes(path))
        for x in minari.MinariDataset(path).iterate_episodes():
            _require_uncut(x.truncations)
            episode = Episode(x.observations, *map(np.asarray, (x.actions, x.rewards, x.terminations)))
            yield Found(f"{path}, episode {x.id}", origin.game, episode, minari=origin)
    except ImportError as error:
        raise InputError(f'{path} needs Minari: pip install "tokwm-jax[minari]" ({error})') from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # Minari's own are of many kinds
        raise InputError(f"Minari cannot read {path}: {type(error).__name__}: {error}") from error


def _files_below(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Links are followed, once each. What is hidden, such as an editor's copies, is passed over."""
    for path in sorted(folder.glob("[!.]*")):
        if path.name == "__MACOSX" or (real := path.resolve()) in visited:
            continue
        visited.add(real)
        if path.is_dir():
            yield from _files_below(path, visited)
        elif path.suffix.lower() == ".npz":
            yield path


def minari_folder(path: Path) -> Path | None:
    return path / "data" if (path / "data" / "metadata.json").exists() else None


def read(path: Path) -> Iterator[Found]:
    """One at a time, unchecked."""
    if folder := minari_folder(path):
        return _read_minari(folder)
    found = [path] if path.is_file() else list(_files_below(path, {path.resolve()}))
    if not found:
        raise InputError(
            f"{path} holds no .npz file and no Minari dataset" if path.exists() else f"{path} does not exist"
        )
    return map(_read_npz, found)


def fault(episode: Episode, actions: int) -> str | None:
    """What is wrong with all but the frames' looks, for a game with that many actions."""
    frames, taken, rewards, terminations = episode
    if frames.dtype.kind not in "biuf" or frames.ndim < 3:
        return f"frames must be pictures, and are {frames.dtype} {list(frames.shape)}"
    if len(frames) < 2:
        return "it has no step"
    for name, array in zip(Episode._fields[1:], episode[1:], strict=True):
        if array.shape != (len(frames) - 1,) or array.dtype.kind not in "biuf":
            return f"{name} must be {len(frames) - 1} numbers, and is {array.dtype} {list(array.shape)}"
    if not np.isin(taken, range(actions)).all():
        return f"actions must be whole numbers from 0 to {actions - 1}"
    if not (np.abs(rewards.astype(float)) <= np.finfo(np.float32).max).all():
        return "rewards must be finite"
    return "it goes on after a termination; give each episode a file" if terminations[:-1].any() else None


def steps(episodes: Iterable[Episode], game: Game) -> Iterator[tuple[Step, np.ndarray]]:
    """As a pool of one environment would play them."""
    for frames, actions, rewards, terminations in episodes:
        first, last = np.arange(len(frames)) == 0, np.arange(len(frames)) == len(actions)
        whole = Step(frames, np.append(0, rewards), first, last, last & bool(terminations[-1]))
        for time, action in enumerate(game.ids[np.append(actions, 0).astype(int)]):
            yield Step(*(field[time : time + 1] for field in whole)), np.array([action])


class Recorder:
    """A pool that writes each environment's first episode as it ends."""

    def __init__(self, env: Env, game: Game, folder: Path, action_set: str) -> None:
        self._env, self._game, self._folder, self._action_set = env, game, folder, action_set
        self._played: dict[int, list[tuple]] = {}

    def reset(self) -> Step:
        step = self._env.reset()
        self._played = {index: [(frame.copy(), 0, 0.0, False)] for index, frame in enumerate(step.frame)}
        return step

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> Step:
        step, own = self._env.step(actions, ids), self._game.own(actions)
        for row, index in enumerate(range(len(actions)) if ids is None else ids.tolist()):
            self._played[index].append(
                (step.frame[row].copy(), own[row], step.reward[row], step.terminal[row])
            )
            if step.last[row]:
                self._write(index, self._played.pop(index))
        return step

    def _write(self, index: int, rows: Sequence[tuple]) -> None:
        frames, *rest = map(np.array, zip(*rows, strict=True))
        path = self._folder / re.sub(r"[^A-Za-z0-9.-]", "_", self._game.name) / f"{index:04d}.npz"
        path.parent.mkdir(parents=True, exist_ok=True)
        with (partial := path.with_suffix(".partial")).open("wb") as file:
            np.savez_compressed(
                file,
                game=self._game.name,
                format=FORMAT,
                action_set=self._action_set,
                **Episode(frames, *(x[1:] for x in rest))._asdict(),
            )
        partial.replace(path)
