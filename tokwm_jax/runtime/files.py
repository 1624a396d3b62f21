"""Files that a kill cannot leave half written, and the versions of what we store."""

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tokwm_jax.core.errors import InputError

FORMAT = 2  # of run folders, pretraining folders and everything inside them
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class NewerFormatError(InputError):
    """A later release wrote the file."""


def write_text(path: Path, text: str) -> None:
    """Replaces `path` in one step."""
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=2) + "\n")


def read_text(path: Path) -> str:
    """UTF-8, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"cannot read {path}: it is not UTF-8; save it as that") from error


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines of a JSONL file that are not blank, with their numbers."""
    lines = enumerate(read_text(path).split("\n"), 1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object without its format stamp."""
    return read_stamped(path)[1]


def read_stamped(path: Path) -> tuple[float, dict[str, Any]]:
    """A JSON object's format, which must not be newer than this code, and the rest of it."""
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"cannot read {path}: expected a JSON object")
    version = content.pop("format", 1)
    if not isinstance(version, int | float):
        raise InputError(f"cannot read {path}: format must be a number, got {version!r}")
    if version > FORMAT:
        raise NewerFormatError(
            f"{path} has format {version!r}, and this tokwm-jax reads up to {FORMAT}; upgrade it"
        )
    return version, content


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `path` once it is complete and on disk."""
    partial = path.with_name(path.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        for file in filter(Path.is_file, partial.rglob("*")):
            with file.open("rb+") as opened:
                os.fsync(opened.fileno())
        remove_folder(path)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove_folder(path: Path) -> None:
    """Renames first, so that a kill leaves no half of a folder under the name that readers trust."""
    discarded = path.with_name(path.name + ".discarded")
    shutil.rmtree(discarded, ignore_errors=True)
    if path.exists():
        shutil.rmtree(path.rename(discarded))
