"""The trained agent inside the package, by the name `shipped:atari`. It is an export of a run."""

from pathlib import Path

from tokwm_jax.core.errors import unknown

PREFIX = "shipped:"
FOLDER = Path(__file__).parent.parent / "shipped"
NAMES = ("atari",)


def folder(path: Path) -> Path:
    """Where that name leads. Any other path leads to itself."""
    if not str(path).startswith(PREFIX):
        return path
    if (name := str(path).removeprefix(PREFIX)) not in NAMES:
        raise unknown("shipped agent", name, NAMES)
    return FOLDER / name


def writable(run: Path) -> Path:
    """Where files about a run go unless the user says otherwise: its own folder, but never the package."""
    return Path() if run.parent == FOLDER else run
