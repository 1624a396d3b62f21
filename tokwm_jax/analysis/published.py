"""Our own runs' logs, by the name `published:STUDY` or `published:STUDY/ARM`."""

from pathlib import Path

from tokwm_jax.core.errors import unknown

PREFIX = "published:"
_PACKAGE = Path(__file__).parent.parent
# The wheel holds a copy of what a checkout keeps beside the package.
FOLDER = (
    _PACKAGE / "results" if (_PACKAGE / "results").exists() else _PACKAGE.parent / "experiments" / "results"
)
# pyproject.toml names them too.
STUDIES = (
    "atari",
    "atari_more",
    "atari_three",
    "imagination",
    "ladder",
    "look_alikes",
    "minatar",
    "paper_small",
    "plasticity",
    "plasticity_paper",
    "probe",
    "tracks",
)


def is_named(path: Path) -> bool:
    return str(path).startswith(PREFIX)


def folder(path: Path) -> Path:
    """Where that name leads. Any other path leads to itself."""
    if not is_named(path):
        return path
    arms = [f"{study}/{arm.name}" for study in STUDIES for arm in (FOLDER / study).iterdir()]
    if (name := path.as_posix().removeprefix(PREFIX)) not in (*STUDIES, *arms):
        raise unknown("published study", name, arms if "/" in name else STUDIES)
    return FOLDER / name
