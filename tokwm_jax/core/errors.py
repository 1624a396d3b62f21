"""The failures that a command reports in one line, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The user asked for something that cannot be done. Exit status 2."""


class RunError(RuntimeError):
    """A run cannot go on. Exit status 1."""


def unknown(kind: str, name: str, known: Iterable[str], spelled: str | None = None) -> InputError:
    """The error for a name that is not in `known`, offering the one nearest to it, or to `spelled`."""
    sought = (spelled or name).lower()
    by_lower = {option.lower(): option for option in known}
    same_ending = [option for option in by_lower if option.endswith("." + sought)]
    near = same_ending or difflib.get_close_matches(sought, by_lower, n=1, cutoff=0.5)
    if near:
        hint = "; did you mean " + " or ".join(repr(by_lower[option]) for option in near) + "?"
    elif len(by_lower) <= 12:
        hint = "; choose from " + ", ".join(by_lower.values())
    else:
        hint = ""
    return InputError(f"unknown {kind} {name!r}{hint}")
