"""How each kind of output says what its numbers are."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokwm_jax.analysis.cora import WINDOW

SMOKE = "The smoke preset only checks that every stage runs, so its scores mean nothing."


def sentence(cora: bool) -> str:
    if cora:
        return (
            f"CORA's convention: a return is the mean of the last {WINDOW} evaluations, and an arm's seeds "
            "share the normaliser of F and Z."
        )
    return "The paper's convention: returns are not smoothed, and each run has its own normaliser of F and Z."


def stamp(comparison: Mapping[str, Any]) -> str:
    """For a figure, which stays bare unless its numbers are other than they seem."""
    parts = [f"CORA's smoothing over {WINDOW} evaluations."] if comparison["cora"] else []
    if comparison["smoke"]:
        parts.append("A smoke test: the scores mean nothing.")
    return " ".join(parts)


def marked(records: Sequence[Sequence[Any]], comparison: Mapping[str, Any]) -> list[list[Any]]:
    """CSV records that start with an arm, with the labels, the convention and whether it is a smoke test."""
    (header, *rows), arms = records, comparison["arms"]
    convention, game = "cora" if comparison["cora"] else "paper", header.index("game")

    def marks(row: Sequence[Any]) -> list[Any]:
        arm = arms[row[0]]
        return [arm["label"], convention, arm["smoke"], comparison["games"].get(row[game], "")]

    return [[*header, "label", "convention", "smoke", "game_label"], *([*row, *marks(row)] for row in rows)]
