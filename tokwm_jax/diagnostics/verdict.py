"""Which link of the chain from frames to score is the first to fail.

Each link rests on those before it, so the first to fail is the one to mend.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokwm_jax.core import statistics

Figures = Mapping[str, float | None]


class Bound(NamedTuple):
    figure: str
    least: float
    most: float = math.inf


class Link(NamedTuple):
    holds: bool | None  # None where it could not be measured
    evidence: str


# Rules of thumb: see docs/diagnostics.md.
BOUNDS = {
    "tokens": (Bound("sprites_kept", 0.9), Bound("worst_sprites_kept", 0.5)),
    "actions": (Bound("wrong_action_nats", 1.0),),
    "rewards": (Bound("reward_skill", 0.25),),
    "dreams": (Bound("open_loop_correlation", 0.3), Bound("open_loop_size", 0.33, 3.0)),
}


def _within(figures: Figures, bounds: Sequence[Bound]) -> Link:
    measured = [(bound, value) for bound in bounds if (value := figures[bound.figure]) is not None]
    if not measured:
        return Link(None, f"{bounds[0].figure} is undefined on this play")
    phrases = [
        f"{name} {value:.2f} (needs {least:g}{f' to {most:g}' if most < math.inf else ''})"
        for (name, least, most), value in measured
    ]
    return Link(all(bound.least <= value <= bound.most for bound, value in measured), ", ".join(phrases))


def _above_controls(returns: Mapping[str, Sequence[float]]) -> Link:
    own, controls = returns["agent"], {name: x for name, x in returns.items() if name != "agent"}
    unbeaten = [name for name, theirs in controls.items() if not statistics.above(own, theirs)]
    means = ", ".join(f"{name} {np.mean(x):,.1f}" for name, x in returns.items())
    return Link(not unbeaten, means + (f" (not above {' or '.join(unbeaten)} at 95%)" if unbeaten else ""))


def judge(random: Figures, own: Figures, returns: Mapping[str, Sequence[float]]) -> dict[str, Any]:
    """From the figures of random play and of the agent's own, and the returns of it and its controls.

    Actions are judged on random play, since the frames of a policy's own play give its actions away.
    """
    links = {name: _within(random if name == "actions" else own, bounds) for name, bounds in BOUNDS.items()}
    links["policy"] = _above_controls(returns)
    return {
        "first_failure": next((name for name, link in links.items() if link.holds is False), None),
        "links": {name: link._asdict() for name, link in links.items()},
    }


def describe(game: str, verdict: Mapping[str, Any]) -> str:
    words = {True: "holds", False: "FAILS", None: "unknown"}
    if verdict["first_failure"]:
        headline = f"the first link to fail is {verdict['first_failure']}"
    elif all(link["holds"] for link in verdict["links"].values()):
        headline = "every link holds"
    else:
        headline = "no link fails that could be measured"
    lines = [
        f"  {name:<9}{words[link['holds']]:<9}{link['evidence']}" for name, link in verdict["links"].items()
    ]
    return "\n".join([f"Verdict on {game}: {headline}.", *lines]) + "\n"
