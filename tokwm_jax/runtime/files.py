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

FORMAT = 1  # of run folders, pretraining folders and everything inside them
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


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines of a JSONL file that are not blank, with their numbers, however Windows has re-saved it."""
    with path.open(encoding=json.detect_encoding(path.read_bytes()), errors="replace") as file:
        return [(number, line.strip()) for number, line in enumerate(file, 1) if line.strip()]


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object without its format stamp, which must not be newer than this code."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    if not isinstance(content, dict):
        raise InputError(f"cannot read {path}: expected a JSON object")
    version = content.pop("format", FORMAT)
    if not isinstance(version, int | float):
        raise InputError(f"cannot read {path}: format must be a number, got {version!r}")
    if version > FORMAT:
        raise NewerFormatError(
            f"{path} has format {version!r}, and this tokwm-jax reads up to {FORMAT}; upgrade it"
        )
    return content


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
