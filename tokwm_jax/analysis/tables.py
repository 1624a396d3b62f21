"""Numbers, names and tables as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

MODE_TITLES = {"aware": "task-aware", "agnostic": "task-agnostic"}
UNDEFINED = "n/a"
HUGE = 1e12  # from here on, a number is written with an exponent


def printable(text: str) -> str:
    """A name from a file must not reach a terminal as control characters."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def some(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]
    return "\n".join([title, lines[0], "-" * len(lines[0]), *lines[1:]]) + "\n"


def number(value: float | None, digits: int = 2) -> str:
    if value is None:
        return UNDEFINED
    return f"{value:z,.{digits}f}" if abs(value) < HUGE else f"{value:.2e}"


def digits_for(score: float | None) -> int:
    return 2 if score is not None and abs(score) < 100 else 0


def points(value: float | None) -> str:
    return number(value, digits_for(value))


def score(found: Mapping[str, Any] | None) -> str:
    """One run's, over episodes. The sign ± is kept for intervals over seeds."""
    if found is None:
        return UNDEFINED
    error = found["standard_error"]
    digits = digits_for(found["mean"])
    return points(found["mean"]) + ("" if error is None else f" (s.e. {number(error, digits)})")


def figures_table(title: str, games: Mapping[str, Mapping[str, Any]]) -> str:
    names = next(iter(games.values()))
    rows = [
        [name, *(UNDEFINED if game[name] is None else f"{game[name]:.4g}" for game in games.values())]
        for name in names
    ]
    return table(title, ["", *games], rows)
